"""Namesakes and held enrolments, over whole nodes and a real broker. The walkers are rendered."""

import json

import pytest
from node_rig import ADA, BOB, KEY, Site, cli, pictures

from edgegait.gallery import holding
from edgegait.gallery.store import Gallery


@pytest.fixture
def sites(tmp_path, mosquitto):
    return [Site(tmp_path / node / "gallery.db", mosquitto, KEY, node=node) for node in "ab"]


@pytest.fixture
def fleet(mosquitto):
    def run(command, *words, code=0):
        return cli("--set", KEY, "fleet", command, "--broker", mosquitto.url, *words, code=code)

    return run


def people(site):
    with Gallery(site.path) as gallery:
        return sorted((each.name, each.walks, each.tags, each.held) for each in gallery.people())


def status(operator, **wanted):
    return operator.next("status", lambda told: told | wanted | {"sharing": "synced"} == told)


@pytest.mark.parametrize("settling", ["forget", "join", "all"])
def test_namesakes_stay_apart_until_the_operator_settles_it(sites, fleet, eventually, settling):
    a, b = sites
    a.enrol("Sam", ADA, tags=("resident",))
    guest = b.enrol("Sam", BOB, tags=("visitor",))
    visitor, enrolment = guest.id, guest.enrolments[0].id
    with a.online() as (camera, operator), b.online() as (_, other):
        status(operator, people=2, conflicts=2)
        status(other, people=2, conflicts=2)
        camera.show(pictures(BOB))
        assert operator.next("event")["namesake"] == visitor
        assert "2 people have a name in conflict" in fleet("status")
        assert f"Sam ({visitor[:8]}): 2 walks; tagged visitor; name in conflict" in fleet("people")
        assert visitor[:8] in fleet("forget", "Sam", code=1) and visitor[:8] in fleet("undo", "Sam", code=1)
        assert visitor[:8] in operator.ask("forget", person="Sam")["error"]
        assert len(people(a)) == len(people(b)) == 2
        words, left = {
            "forget": (["forget", visitor[:8]], [("Sam", 2, ("resident",), False)]),
            "join": (["join", "Sam"], [("Sam", 4, ("resident", "visitor"), False)]),
            "all": (["forget", "Sam", "--all"], []),
        }[settling]
        fleet(*words)
        status(other, people=len(left), conflicts=0)
        eventually(lambda: people(a) == people(b) == left)
        if settling == "join":
            fleet("rename", "Sam", "Guest", "--enrolment", enrolment)
            eventually(lambda: a.people() == b.people() == {"Guest": 2, "Sam": 2})


def test_an_enrolment_that_crossed_an_erasure_is_held_on_every_node(sites, fleet, eventually, caplog):
    a, b = sites
    b.enrol("Bob", BOB)
    with a.online() as (camera, operator):
        with b.online():
            status(operator, people=1)
            with Gallery(b.path) as gallery, gallery.database.reading() as db:
                eventually(lambda: not db.execute("SELECT 1 FROM people WHERE unshared").fetchall())
        a.enrol("Ada", ADA)
        status(operator, people=2)
        assert "it will be held" in fleet("forget", "Ada")
        b.enrol("Ada", ADA)
        with b.online() as (own_camera, other):
            for shown, listening in ((camera, operator), (own_camera, other)):
                status(listening, people=1, held=1)
                shown.show(pictures(ADA))
                assert listening.next("event")["result"] == "unknown"
            assert "1 held" in fleet("status") and "held: 1" in caplog.text and "Ada" not in caplog.text
            assert [each["name"] for each in json.loads(fleet("people", "--json")) if "held" in each] == [
                "Ada"
            ]
            assert "is not held" in fleet("keep", "Bob", code=1)
            assert "Kept 1" in fleet("keep", "Ada")
            status(other, people=2, held=0)
            own_camera.show(pictures(ADA))
            assert other.next("event")["person"] == "Ada"


def test_it_is_held_however_late_the_erasure_returns_to_a_broker_that_lost_it(sites, eventually, monkeypatch):
    monkeypatch.setattr(holding, "GRACE_S", 0.01)
    a, b = sites
    a.enrol("Ada", ADA, [1])
    cli("forget", "Ada", "--db", a.path)
    b.enrol("Ada", ADA, [1])
    with b.online() as (_, operator):
        with Gallery(b.path) as gallery, gallery.database.reading() as db:
            eventually(lambda: not db.execute("SELECT 1 FROM people WHERE unshared").fetchall())
        with a.node():
            status(operator, people=0, held=1)


def test_fleet_undo_erases_one_enrolment_of_one_gallery(sites, fleet, eventually, tmp_path, mosquitto):
    a, b = sites
    alone = Site(tmp_path / "c" / "gallery.db", mosquitto, node="c")
    first = a.enrol("Ada", ADA).enrolments[0].id
    a.enrol("Ada", BOB, [1])
    alone.enrol("Ada", ADA, [0])
    with a.online(), b.online() as (_, operator):
        eventually(lambda: b.people() == {"Ada": 3})
        status(operator, people=1)
        assert fleet("undo", "Ada") == "Erased 1 walk of Ada, who has 2 left.\n"
        eventually(lambda: a.people() == b.people() == {"Ada": 2})
        with alone.online() as (_, lone):
            lone.next("status")
            assert "give --node" in fleet("undo", "Ada", code=1)
            assert "nobody named" in fleet("undo", "Bob", code=1)
            assert "has no enrolment" in fleet("undo", "Ada", "--enrolment", "0" * 32, code=1)
            assert "no longer enrolled" in fleet("undo", "Ada", "--enrolment", first)
        assert "may be at c (offline)" in fleet("undo", "Ada", code=1)
        eventually(lambda: a.people() == b.people() == {})
    assert alone.people() == {"Ada": 1}
