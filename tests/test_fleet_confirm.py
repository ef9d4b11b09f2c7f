"""`confirm` through whole nodes, a real broker, the command line and the Python API. Walkers are rendered."""

from functools import partial

import pytest
from node_rig import ADA, BLANK, BOB, KEY, NAME, Site, cli, pictures
from realistic import walk

from edgegait.api import EdgegaitError, Images, open_gallery
from edgegait.clock import Moment
from edgegait.config.load import Config
from edgegait.gallery import backup
from edgegait.gallery.index import sample_of
from edgegait.gallery.records import MAX_CONFIRMED_WALKS
from edgegait.gallery.store import Gallery
from edgegait.match import load_recogniser


@pytest.fixture
def sites(tmp_path, mosquitto):
    return [Site(tmp_path / node / "gallery.db", mosquitto, KEY, node=node) for node in "ab"]


def sees(camera, operator, seed, take=0):
    camera.show(pictures(seed, take))
    return operator.next("event", lambda event: event["result"] != "unusable")


def test_a_confirmation_reaches_the_fleet_and_so_does_its_undoing(sites, mosquitto, eventually):
    a, b = sites
    fleet = partial(cli, "--set", f"mqtt.broker={mosquitto.url}", "fleet")
    a.enrol(NAME, ADA)
    with a.online(), b.online() as (camera, operator):
        eventually(lambda: b.people() == {NAME: 2})
        operator.next("status", lambda status: status["people"] == 1)
        event = sees(camera, operator, BOB)  # stands in for her other coat
        assert (event["result"], event["candidates"]) == ("unknown", [])
        assert "enrols nobody" in fleet("confirm", event["id"], "Eve", code=1)
        assert "no such event" in fleet("confirm", "0" * 32, NAME, code=1)
        assert "PERSON or --wrong" in fleet("confirm", event["id"], code=2)
        assert f"Confirmed 1 walk for {NAME}, who now has 3" in fleet("confirm", event["id"][:8], NAME)
        eventually(lambda: a.people() == {NAME: 3})
        assert "3 walks, 1 of them confirmed" in fleet("people")
        assert sees(camera, operator, BOB)["person"] == NAME
        fleet("undo", NAME)
        eventually(lambda: a.people() == b.people() == {NAME: 2})
        match = sees(camera, operator, ADA)
        assert f"b now needs more evidence to name {NAME}" in fleet("confirm", match["id"], "--wrong")


def test_requests_are_checked_run_once_and_undone_by_their_sender(sites):
    site = sites[0]
    site.enrol(NAME, ADA)
    with site.online() as (camera, operator):
        event = sees(camera, operator, BOB)["id"]
        for fields in [
            {},
            {"event": event},
            {"person": NAME},
            {"event": event, "person": NAME, "wrong": True},
            {"event": event, "undo": True},
            {"within_s": 60, "wrong": True},
            {"within_s": 60, "person": NAME, "anyway": True},
        ]:
            assert "not valid" in operator.ask("confirm", **fields)["error"]
        request = {"event": event, "person": NAME, "by": "hub", "transaction": 1}
        reply = operator.ask("confirm", **request)
        assert operator.ask("confirm", **request) == reply | {"repeat": True} and site.people() == {NAME: 3}
        undone = operator.ask("confirm", event=event, undo=True, by="hub")["data"]
        assert undone == {"walks": 1, "confirmations": [reply["data"]["enrolment"]]}
        operator.ask("forget", person="a passer", missing_ok=True)
        assert "no such event" in operator.ask("confirm", event=event, person=NAME)["error"]
        assert site.people() == {NAME: 2}


def test_no_push_makes_a_node_hold_walks_for_longer(sites):
    with sites[0].online(idle=BLANK) as (_, operator):
        operator.push("all", 1, {"privacy": {"recent_minutes": 2880}})
        assert "only in a node's local config" in operator.config("rejected")["error"]


def test_nodes_that_confirmed_while_apart_end_with_the_same_walks(sites, eventually, tmp_path):
    def enrolments(site):
        with Gallery(site.path) as gallery:
            return gallery.person(NAME).enrolments

    recogniser, deliberate = load_recogniser(Config().match), sites[0].enrol(NAME, ADA).enrolments[0]
    with Gallery(sites[0].path) as one, Gallery(sites[1].path) as other:
        backup.export(one, tmp_path / "backup", "a passphrase")
        backup.restore(other, tmp_path / "backup", "a passphrase")
        for day in range(14):
            samples = [sample_of(walk(1, take, day), recogniser, "") for take in range(4)]
            (one if day % 2 else other).add_confirmed(NAME, samples)
    with sites[0].online(), sites[1].online():
        eventually(lambda: all(site.people() == {NAME: MAX_CONFIRMED_WALKS + 2} for site in sites))
        eventually(lambda: enrolments(sites[0]) == enrolments(sites[1]))
    assert deliberate in enrolments(sites[1])


def test_the_python_api(tmp_path):
    def sees(seed):
        (event,) = [each for each in engine.identify(Images(pictures(seed))) if each.result != "unusable"]
        return event

    (site := Site(tmp_path / "gallery.db", None)).enrol("Ada", ADA)
    with open_gallery(site.path) as engine:
        event = sees(BOB)
        with pytest.raises(EdgegaitError, match="a person, or wrong"):
            engine.confirm(event)
        done = engine.confirm(event, "Ada")
        assert done.person.walks == 3 and engine.undo("Ada", done.enrolment) == 1
        assert engine.confirm(sees(ADA).id, wrong=True).person.name == "Ada"
        site.enrol("Eve", 3)
        engine.forget("Eve")
        with pytest.raises(EdgegaitError, match="no such event"):
            engine.confirm(event, "Ada")


def test_an_endless_recording_holds_a_walk_no_longer_than_a_node(tmp_path, monkeypatch):
    def images():
        yield from pictures(BOB)
        for uptime_s in (599.0, 601.0):
            monkeypatch.setattr(Moment, "now", partial(Moment, 0.0, "boot", uptime_s))
            yield from pictures(BOB)[-2:]  # one of them may be passed over
            held.append(engine._confirmations.recent.bytes > 0)

    held = []
    monkeypatch.setattr(Moment, "now", partial(Moment, 0.0, "boot", 0.0))
    with open_gallery(tmp_path / "gallery.db") as engine:
        list(engine.identify(Images(images())))
    assert held == [True, False]
