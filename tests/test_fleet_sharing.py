"""One gallery over several whole nodes and a real broker."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from node_rig import ADA, BOB, KEY, NAME, Site, cli, pictures, retained, shared_people

from edgegait.admin.client import Client
from edgegait.config.node import MqttSettings
from edgegait.gallery import replica
from edgegait.gallery.ledger import Ledger, Outcome
from edgegait.gallery.records import Label
from edgegait.gallery.store import Gallery
from edgegait.mqtt import sync as sharing
from edgegait.mqtt.link import Link, Message
from edgegait.mqtt.protocol import Topics

DEAF = dict.fromkeys(["on_message", "on_change", "on_problem"], lambda *_: None)


@pytest.fixture(autouse=True)
def quick_repair(monkeypatch):
    monkeypatch.setattr(sharing, "REPAIR_WITHIN_S", 0.2)
    monkeypatch.setattr(sharing, "QUIET_S", 0.05)


@pytest.fixture
def sites(tmp_path, mosquitto):
    return [Site(tmp_path / node / "gallery.db", mosquitto, KEY, node=node) for node in "abc"]


@pytest.fixture
def shared(mosquitto):
    """The retained people and walks, without the tombstones."""
    return lambda: shared_people(MqttSettings(mosquitto.url))


@pytest.fixture
def fleet(mosquitto):
    def run(command, *words, code=0):
        return cli("--set", KEY, "fleet", command, "--broker", mosquitto.url, *words, code=code)

    return run


def publish(broker, messages):
    with Client(MqttSettings(broker.url), ["none"]) as client:
        for topic, payload in messages.items():
            client.publish(topic, payload, retained=True)


def people(site):
    with Gallery(site.path) as gallery:
        return [(each.id, each.name, each.walks, each.tags) for each in gallery.people()]


def test_enrolled_at_one_node_is_recognised_at_another(sites, shared):
    a, b, _ = sites
    with a.node(), b.online() as (camera, operator):
        person = a.enrol(NAME, ADA, tags=("family",))
        operator.next("status", lambda status: (status["people"], status["sharing"]) == (1, "synced"))
        camera.show(pictures(ADA))
        assert operator.next("alert")["person"] == NAME
    assert people(b) == people(a)
    with Gallery(a.path) as gallery, gallery.database.reading() as db:
        walk, template = db.execute("SELECT recording, template FROM walks, templates").fetchone()
    on_broker = b"".join(topic.encode() + payload for topic, payload in shared().items())
    assert len(on_broker) > len(walk)
    assert not any(
        each in on_broker for each in (b"Neil", b"family", person.id.encode(), walk[40:60], template[40:60])
    )


def test_nothing_is_shared_without_the_key_or_read_with_another(sites, shared, mosquitto, eventually, caplog):
    a, b, c = sites
    a.enrol("Ada", ADA)
    with a.online("fleet.key=") as (_, operator):
        assert operator.next("status")["sharing"] == "off"
    assert retained(MqttSettings(mosquitto.url)) == {}
    with a.node():
        eventually(lambda: len(shared()) == 2)
    with b.online(f"fleet.key={'x' * 32}") as (_, operator):
        operator.next("status", lambda status: status["sharing"] == "synced")
    assert "is fleet.key the same" in caplog.text
    publish(
        mosquitto, {topic: payload[:-1] + bytes([payload[-1] ^ 1]) for topic, payload in shared().items()}
    )
    with c.online() as (_, operator):
        operator.next("status", lambda status: status["sharing"] == "synced")
    assert b.people() == c.people() == {}


def test_an_erasure_reaches_a_node_that_was_off_and_nothing_undoes_it(sites, shared, mosquitto, eventually):
    a, b, c = sites
    a.enrol(NAME, ADA)
    with b.online() as (_, operator):
        with a.node():
            eventually(b.people)
        recorded = shared()
        assert operator.ask("forget", person=NAME)["status"] == "ok"
        eventually(lambda: not shared())  # although the node that enrolled her is off
        publish(mosquitto, recorded)
        eventually(lambda: not shared())
    a.enrol(NAME, ADA, [0])  # more walks, by a node that does not know
    publish(mosquitto, recorded)
    with a.node(), c.node():
        eventually(lambda: not a.people() and not shared())
        assert c.people() == {} and not any(b"Neil" in site.on_disk() for site in sites)
        c.enrol(NAME, ADA, [0])
        eventually(lambda: a.people() == {NAME: 1})


def test_events_that_waited_do_not_name_someone_erased_meanwhile(sites, mosquitto, eventually):
    a, b, _ = sites
    a.enrol(NAME, ADA)
    with a.node(), b.node():
        eventually(b.people)
    mosquitto.stop()
    with a.node() as camera:
        camera.show(pictures(ADA))
        eventually(a.outbox)
    mosquitto.start()
    with b.online() as (_, operator):
        operator.ask("forget", person=NAME)
        eventually(lambda: len(retained(MqttSettings(mosquitto.url), "edgegait/gallery/b/+")) == 2)
    with a.online() as (camera, operator):
        operator.next("status", lambda status: status["people"] == 0)
        camera.show(pictures(ADA))
        assert operator.next("event")["result"] == "unknown" and not operator.has("alert")


def test_one_name_enrolled_at_two_nodes_converges(sites, shared, eventually):
    a, b, _ = sites
    a.enrol("Ada", ADA, [0], tags=("staff",))
    b.enrol("Ada", ADA, [2])
    with a.node(), b.online() as (camera, operator):
        eventually(lambda: people(a) == people(b) and len(people(b)) == 1)
        assert people(b)[0][1:] == ("Ada", 2, ("staff",))
        assert operator.ask("rename", person="Ada", to="Countess")["status"] == "ok"
        camera.show(pictures(ADA))
        assert [each["person"] for each in operator.next("event")["candidates"]] == ["Countess"]
        eventually(lambda: a.people() == {"Countess": 2})
        operator.ask("undo", person="Countess")
        eventually(lambda: a.people() == {"Countess": 1})
        operator.ask("forget", person="Countess")
        eventually(lambda: not a.people() and not shared())


def test_a_broker_that_lost_its_messages_is_refilled(sites, shared, mosquitto, eventually):
    a, b, c = sites
    a.enrol("Bob", BOB, [0])
    with c.node(), a.node():
        eventually(c.people)
    with Gallery(a.path) as gallery:
        gallery.forget("Bob")
        (sample,) = replica.bundle(gallery, a.enrol("Ada", ADA, [0]).enrolments[0].id).samples
        for number in range(3 * sharing.WINDOW):
            gallery.enrol(f"Person {number}", [sample])
    with a.node():
        eventually(lambda: len(shared()) == 2 * len(a.people()))
        mosquitto.stop()
        mosquitto.start()
        eventually(lambda: len(shared()) == 2 * len(a.people()))
        publish(mosquitto, {max(shared(), key=len): b""})  # walks whose listing stays
        with b.node(), c.node():
            eventually(lambda: people(a) == people(b) == people(c))
    assert "Bob" not in c.people()


def test_the_operator_s_commands(sites, shared, fleet, eventually):
    a, b, c = sites
    c.enrol("Ada", ADA)
    with ExitStack() as stack:
        (camera, operator), _, _ = [
            stack.enter_context(each) for each in (a.online(), b.online(), c.online("fleet.key="))
        ]
        assert "give --node" in fleet("enroll", "Ada", code=1)
        pool = stack.enter_context(ThreadPoolExecutor(1))
        pool.submit(lambda: operator.next("response/enroll") and camera.show(pictures(ADA)))
        said = fleet("enroll", "Ada", "--node", "a", "--walks", 1, "--tags", "X")
        assert "Enrolled 1 walk for Ada" in said and "no walk to the" in said
        assert "--anyway" in fleet("enroll", "ada", "--node", "a", code=1)
        assert "time ran out" in fleet("enroll", "ada", "--node", "a", "--timeout", 1, "--anyway", code=1)
        eventually(b.people)
        fleet("label", "Ada", "--expires", "2999-01-01")
        fleet("rename", "Ada", "Countess")
        eventually(lambda: b.people() == {"Countess": 1})
        listed = [
            (each["name"], each["walks"], each["tags"]) for each in json.loads(fleet("people", "--json"))
        ]
        assert listed == [("Countess", 1, ["x"]), ("Countess", 2, [])]
        assert "nobody named" in fleet("forget", "Ada", code=1)
    assert "may remain on c (offline)" in fleet("forget", "Countess", code=1)
    assert shared() == {}
    with a.online(), c.online("fleet.key="):
        assert "waits on the broker for b" in fleet("forget", "Countess")
        eventually(lambda: a.people() == c.people() == {})


def test_walks_that_come_unasked_are_no_tombstone(sites, shared, mosquitto, eventually):
    """Another node may send walks again just as this one has fetched them, or has changed its key."""
    a = sites[0]
    a.enrol("Ada", ADA, [0])
    with a.node():
        eventually(lambda: len(shared()) == 2)
    config, link = a.config(), Link(MqttSettings(mosquitto.url), "a", ["none"], **DEAF)
    link.start()
    with closing(link), Gallery(a.path) as gallery:
        node = sharing.GallerySync(gallery, config.fleet, Topics("edgegait", "a"))
        connection = eventually(lambda: link.connection)
        node.work(connection)
        for topic, payload in shared().items():
            node.hear(Message(topic, payload))
        node.work(connection)
    assert a.people() == {"Ada": 1}


def test_a_change_fails_unless_it_reached_every_gallery_with_the_person(sites, fleet):
    a, _, c = sites
    for site, name in [(a, "Ada"), (a, "Bob"), (c, "Ada"), (c, "Cy")]:
        site.enrol(name, ADA, [0])
    assert "no node is online" in fleet("rename", "Ada", "Cy", code=1)
    with a.online() as (_, operator):
        operator.next("status", lambda status: status["sharing"] == "synced")
        with c.online("fleet.key=") as (_, alone):
            alone.next("status")
            assert "give `tags`" in alone.ask("label", person="Ada")["error"]
            assert fleet("label", "Bob", "--tags", "x") == "Changed Bob at a.\n"
            assert fleet("label", "Nobody", "--tags", "x", code=1).count("nobody named") == 1
            assert "in the past" in fleet("label", "Bob", "--expires", "2001-01-01", code=1)
            assert "at c (someone named 'Cy'" in fleet("rename", "Ada", "Cy", code=1)
            assert fleet("people", "--node", "c") == "Ada: 1 walk\nCy: 1 walk\n"
        assert "at c (offline)" in fleet("label", "Cy", "--expires", "2999-01-01", code=1)
        listed = fleet("people")
        assert "people of c (offline)" in listed and "Bob: 1 walk; tagged x" in listed
        assert "is offline" in fleet("enroll", "Ada", "--node", "c", code=1)
        assert "not known" in fleet("people", "--node", "d", code=1)
        assert "time ran out" in fleet("enroll", "Dee", "--timeout", 1, code=1)
    assert a.people() == {"Bob": 1, "Cy": 1}


def test_a_renaming_from_the_fleet_clears_the_remembered_replies(sites):
    a = sites[0]
    person = a.enrol(NAME, ADA, [0])
    with Gallery(a.path) as gallery:
        ledger = Ledger(gallery.database)
        ledger.begin(b"t", b"")
        ledger.end(b"t", Outcome(True, NAME.encode()))
        replica.merge(gallery, [], {person.id: Label(person.id, 2, "Countess")}, [], "fleet")
        assert ledger.outcome(b"t").data is None
