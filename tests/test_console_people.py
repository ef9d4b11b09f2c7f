"""The People and Review pages, in a real browser and with whole nodes. Walkers are rendered."""

import html
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime, timezone
from itertools import islice

import msgspec
import pytest
from console_rig import check_page, report, settle
from msgspec.structs import replace
from node_rig import ADA, BOB, KEY, Site, pictures, shared_people
from playwright.sync_api import expect

from edgegait.console import enrolments, replies
from edgegait.gallery import rows
from edgegait.gallery.store import Gallery
from edgegait.mqtt.protocol import Progress, Response

NAME = '<i>Ada</i> "O\'Neil" & co'


@pytest.fixture
def site(tmp_path, mosquitto):
    return Site(tmp_path / "gallery.db", mosquitto)


@pytest.fixture
def shows(console, eventually):
    """`shows(path, words)` waits for a page to have them, and returns its text."""
    return lambda path, words: eventually(
        lambda: words in (text := html.unescape(console.get(path).text)) and text
    )


def stored(site):
    with Gallery(site.path) as gallery:
        return gallery.people()


def relabel(site, person, **fields):
    """As a label from another node would."""
    with Gallery(site.path) as gallery, gallery.database.writing() as db:
        (label,) = (each for each in rows.labels(db) if each.person == person.id)
        rows.put_label(db, replace(label, **fields))


def test_someone_is_enrolled_with_consent_walk_by_walk_then_renamed_and_forgotten(site, console, tab):
    tab.goto("/people")
    expect(tab.get_by_text("No node is online")).to_be_visible()
    with site.node() as camera:
        tab.get_by_role("link", name="Enrol the first person").click()
        settle(tab)
        assert "consent" in console.post("/people/enrol", name="Ada", node="gate").text
        tab.get_by_role("button", name="Continue").click()
        expect(tab.get_by_label("Name")).to_be_hidden()
        check_page(tab)
        tab.get_by_label("They have understood").press("Space")
        tab.keyboard.press("Enter")
        tab.keyboard.type(NAME)
        tab.get_by_text("More", exact=True).click()
        tab.get_by_role("spinbutton").fill("2")
        tab.get_by_label("Tags").fill("Family, ")
        check_page(tab)
        tab.get_by_role("button", name="Start").click()
        expect(tab.get_by_role("heading", name="0 of 2 walks")).to_be_visible()
        camera.show(pictures(ADA, 1))
        expect(tab.get_by_role("heading", name="1 of 2 walks")).to_be_visible()
        expect(tab.locator("#walks")).to_contain_text("Counts")
        check_page(tab)
        camera.show(pictures(ADA, 2))
        expect(tab.get_by_role("heading", name=f"{NAME} is enrolled")).to_be_visible()
        expect(tab.get_by_text("has no walk to the left")).to_be_visible()
        expect(tab.get_by_role("button", name="Undo")).to_be_visible()
        guide = tab.url

        tab.get_by_role("link", name="Done").click()
        expect(tab.locator(".ways tbody td")).to_have_text(["\N{EN DASH}", "2", "\N{EN DASH}", "\N{EN DASH}"])
        expect(tab.get_by_label("Tags")).to_have_value("family")
        check_page(tab)
        tab.get_by_label("Name").fill("Ada")
        tab.get_by_label("Recognised until").fill("2099-01-31")
        tab.get_by_label("Name").press("Enter")
        expect(tab.get_by_role("heading", name="Ada", exact=True)).to_be_visible()
        (person,) = stored(site)
        assert (person.name, person.tags) == ("Ada", ("family",))
        assert f"{person.expires.astimezone():%F}" == "2099-01-31"

        tab.get_by_role("button", name="Forget").click()
        tab.get_by_role("dialog").get_by_role("button", name="Forget").click()
        expect(tab.get_by_text("Nobody is enrolled yet")).to_be_visible()
        assert stored(site) == []
        assert console.get(guide).status_code == 404


def test_an_enrolment_is_refused_cancelled_or_ended_with_the_console(site, start_console, eventually):
    site.enrol("Ada", ADA)
    with site.online() as (_, operator), ExitStack() as serving:
        console = serving.enter_context(start_console())

        def start(**form):
            return json.loads(
                console.post("/people/enrol", **{"consent": "yes", "node": "gate", **form}).text
            )

        assert "Enrol anyway" in start(name="ADA")["error"]
        assert "from 1 to 20" in start(name="Bob", walks="0")["error"]
        assert "in the past" in start(name="Bob", expires="2001-01-01")["error"]
        assert "not known" in start(name="Bob", node="hall")["error"]
        run = start(name="Bob")["to"]
        assert "nother enrolment is running" in start(name="Eve")["error"]
        eventually(lambda: "is being enrolled at gate" in console.get("/people").text)
        console.post(f"{run}/cancel")
        eventually(lambda: "Nothing was stored" in console.get(run).text)
        assert json.loads(console.post(f"{run}/again").text)["to"] != run
        serving.close()
        for _ in range(2):
            operator.next("response/enroll", lambda it: "cancelled" in it.get("error", ""))


def test_an_enrolment_is_no_longer_shown_once_the_person_is_forgotten_elsewhere(
    site, console, shows, eventually
):
    with site.online() as (camera, operator):
        eventually(lambda: (view := console.console.live.nodes.get("gate")) and view.online)
        run = console.post("/people/enrol", consent="yes", node="gate", name="Ada", walks="1").json()["to"]
        camera.show(pictures(ADA, 1))
        shows(run, "Erase the walks that were just stored")
        operator.ask("forget", person="Ada")
        assert "Ada" not in shows(run, "no longer shown")


def test_an_enrolment_does_not_seem_to_go_on_after_a_power_cut(site, console, shows, monkeypatch):
    monkeypatch.setattr(enrolments, "LAST_REPLY_S", 0)
    report(console, "gate", enrolling=True)
    with site.operator() as operator, ThreadPoolExecutor(1) as pool:
        started = pool.submit(console.post, "/people/enrol", consent="yes", node="gate", name="Bob")
        progress = Progress("Bob", 0, 4, 300.0, None, None)
        reply = Response("progress", progress, transaction=operator.next("request/enroll")["transaction"])
        operator.client.publish("edgegait/node/gate/response/enroll", msgspec.json.encode(reply))
        run = started.result().json()["to"]
    report(console, "gate", online=False, enrolling=True)
    assert "0 of 4 walks" in shows(run, "gate is off")
    report(console, "gate")
    assert "Nothing was stored" not in shows(run, "has ended it with no reply")


def test_namesakes_held_people_and_enrolments_are_settled(site, console, shows):
    expires = datetime(2099, 1, 1, 12, 30, tzinfo=timezone.utc)
    ada, bob = site.enrol("Ada", ADA, expires=expires), site.enrol("Bob", BOB)
    relabel(site, bob, name="Ada")
    with site.node():
        assert shows("/people", "2 wait for your decision").count("Namesake") == 2
        here = f"/people/{ada.id}"
        assert f'value="{bob.id}"' in shows(here, "Someone else has this name")
        day = f"{expires.astimezone():%F}"
        assert console.post(f"{here}/edit", name="Ada", tags="staff", expires=day).is_success
        assert [(it.tags, it.expires) for it in stored(site) if it.id == ada.id] == [(("staff",), expires)]
        assert "is a date" in console.post(f"{here}/edit", name="Ada", tags="", expires="soon").text
        assert console.post(f"{here}/join", other=bob.id).is_success
        assert site.people() == {"Ada": 4}
        assert console.post(f"{here}/undo", enrolment=bob.enrolments[0].id).is_success
        assert site.people() == {"Ada": 2}

        relabel(site, ada, held=True)
        shows(here, "Held, and not recognised")
        assert console.post(f"{here}/keep").is_success
        assert stored(site)[0].active
        shows("/people?q=bob", "Nobody has that name")
        shows(here, "Turn presence on")
        console.post("/presence/people", person=ada.id, on="1")
        shows(here, "Turn presence off")
        shows("/people?q=+STAFF", "2 walks")
    shows("/people", "are not listed: offline")


def test_forgetting_clears_the_broker_and_spares_a_namesake(site, start_console, eventually):
    ada, bob = site.enrol("Ada", ADA), site.enrol("Bob", BOB)
    relabel(site, bob, name="Ada")
    with site.node(KEY), start_console(KEY) as console:
        settings = console.console.config.mqtt
        eventually(lambda: len(shared_people(settings)) == 4)
        eventually(lambda: bob.id in console.get("/people").text)
        assert "Ada is forgotten" in console.post(f"/people/{bob.id}/forget").text
        assert [each.id for each in stored(site)] == [ada.id]
        assert console.post(f"/people/{ada.id}/forget").is_success
        eventually(lambda: shared_people(settings) == {})
        assert console.post(f"/people/{ada.id}/forget").status_code == 404


def test_a_visit_is_answered_with_one_tap_and_a_match_is_taken_back(site, console, tab):
    site.enrol(NAME, ADA)
    with site.node() as camera:
        tab.goto("/review")
        expect(tab.get_by_text("can be answered for 10 minutes")).to_be_visible()
        camera.show(pictures(BOB))  # stands in for her other coat
        visit = tab.locator(".visit")
        expect(visit).to_contain_text(re.compile(r"Who was this\?.*gate.*\d min left", re.DOTALL))

        def answer(name, then):
            visit.get_by_role("button", name=name).click()
            expect(visit).to_contain_text(then)
            settle(tab)

        answer("A stranger", "Nothing stored")
        answer("Undo", "Who was this?")
        answer(NAME, "Stored as theirs")
        assert site.people() == {NAME: 3}
        answer("Undo", "Who was this?")
        assert site.people() == {NAME: 2}

        visit.get_by_text("Someone else").click()
        visit.get_by_label("Who is enrolled as").fill("Eve")
        visit.get_by_role("button", name="Store").click()
        expect(visit.get_by_role("alert")).to_contain_text("enrol them first")
        check_page(tab)  # only now, since a visit that has just moved ignores taps

        tab.get_by_role("link", name="Named").click()
        camera.show(pictures(ADA))
        settle(tab)
        visit.get_by_role("button", name=f"That was not {NAME}").press("Enter")
        expect(visit).to_contain_text(f"Not {NAME}")
        expect(visit.get_by_role("button", name=NAME)).to_have_count(0)
        gone = console.post("/review/confirm", node="gate", event="0" * 32, name=NAME.upper())
        assert "no longer holds this visit" in gone.text
    expect(tab.get_by_text("No node is online")).to_be_visible()


def test_a_silent_or_old_node_holds_up_no_page_and_is_not_asked_again_and_again(
    site, console, shows, monkeypatch
):
    with site.operator() as operator:
        report(console, "gate")
        for _ in range(3):
            assert "Asking the nodes" in console.get("/review").text
        transaction = operator.next("request/recent")["transaction"]
        refusal = {"status": "error", "error": "there is no command 'recent'", "transaction": transaction}
        operator.client.publish("edgegait/node/gate/response/recent", json.dumps(refusal).encode())
        shows("/review", "its release of edgegait is too old")
        operator.next("response/recent")
        assert not operator.has("request/recent")
        monkeypatch.setattr(replies, "TIMEOUT_S", 0)
        shows("/people", "no answer within")


def test_a_page_that_is_still_loading_learns_of_a_change(console, eventually):
    since = re.search(r'data-since="(\d+)"', console.get("/review").text)[1]
    report(console, "gate")
    with console.client.stream("GET", "/updates", params={"channel": "review", "since": since}) as stream:
        assert any("review" in line for line in islice(stream.iter_lines(), 4))
