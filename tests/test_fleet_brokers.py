"""Sharing and the operator's commands, on brokers that keep no order, drop messages or limit their size.

The nodes here are only the sharing of a gallery, so that thousands of people cost little.
"""

import json
import random
import threading
from collections import Counter
from contextlib import ExitStack, closing, contextmanager

import pytest
from local_broker import Nats
from local_relay import Relay, shuffled
from node_rig import ADA, BOB, KEY, UNLIKE_ADA, Site, cli, pictures, retained, shared_people

from edgegait.admin import client as operator_client
from edgegait.admin.client import Client
from edgegait.admin.credentials import Credentials
from edgegait.config.load import load_config
from edgegait.config.node import MqttSettings
from edgegait.device.doctor import check_broker
from edgegait.gallery import replica
from edgegait.gallery.records import Bundle, Erasure, Label, Sample
from edgegait.gallery.store import Gallery
from edgegait.mqtt import fetcher, link, sync
from edgegait.mqtt.link import Link, Message
from edgegait.mqtt.protocol import Topics
from edgegait.mqtt.sync import GallerySync
from edgegait.mqtt.sync_format import SyncFormat
from edgegait.names import new_id

pytestmark = pytest.mark.usefixtures("hurried")


@pytest.fixture
def hurried(monkeypatch):
    for module, values in {
        sync: {"REPAIR_WITHIN_S": 0.05, "QUIET_S": 0.02, "BUSY_RECHECK_S": 0.2},
        fetcher: {"FIRST_PROBE_S": 0.05, "FIRST_RETRY_S": 0.05, "LAST_RETRY_S": 0.4},
        operator_client: {"SILENCE_S": 0.3, "QUIET_S": 0.05, "POLL_S": 0.01},
        link: {"FIRST_RETRY_S": 0.02, "LAST_RETRY_S": 0.1},
    }.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)


class Sharer:
    """A node's gallery and its sharing, with the config that `fleet init` first wrote for it."""

    def __init__(self, folder, node):
        self.id, self.path = node, folder.parent / node / "gallery.db"
        self.settings = load_config(folder / "nodes" / f"{node}.toml").fleet
        self.state = self.epoch = self.problem = None

    def enrol(self, *names, size=100):
        labels = {label.person: label for label in (Label(new_id(), 1, name) for name in names)}
        walks = (Sample("gate", random.Random(size).randbytes(size), "", b""),)
        bundles = [Bundle(new_id(), person, "2027-01-01T08:00:00.000Z", walks) for person in labels]
        with Gallery(self.path) as gallery:
            replica.merge(gallery, [], labels, bundles, "fleet")

    def forget(self, name):
        with Gallery(self.path) as gallery:
            gallery.forget(name)

    def names(self):
        with Gallery(self.path) as gallery:
            return set(gallery.names().values())

    def walks(self):
        with Gallery(self.path) as gallery, gallery.database.reading() as db:
            return Counter(recording for (recording,) in db.execute("SELECT recording FROM walks"))

    @contextmanager
    def on(self, broker):
        woken, ending = threading.Event(), threading.Event()
        thread = threading.Thread(target=self._run, args=(broker, woken, ending))
        self.state = None
        thread.start()
        try:
            yield self
        finally:
            ending.set()
            thread.join()

    def _run(self, broker, woken, ending):
        with Gallery(self.path) as gallery:
            sharing = GallerySync(gallery, self.settings, Topics("edgegait", self.id))
            hear = {"on_message": lambda message: sharing.hear(message) or woken.set(), "on_problem": id}
            with closing(
                Link(MqttSettings(broker.url), self.id, ["none"], on_change=woken.set, **hear)
            ) as ours:
                ours.start()
                while not ending.is_set():
                    woken.wait(0.02)
                    woken.clear()
                    sharing.work(ours.connection)
                    self.state, self.epoch, self.problem = sharing.state, sharing.epoch, sharing.problem


class Home:
    """A fleet's folder and its nodes. The broker lets anyone do anything, a revoked card too."""

    def __init__(self, folder, broker, eventually):
        self.folder, self.broker, self._eventually = folder, broker, eventually
        self.settings = MqttSettings(broker.url)
        nodes = [word for node in ("gate", "hall", "yard", "shed") for word in ("--node", node)]
        cli("fleet", "init", folder, "--existing", "mosquitto", "--broker", broker.url, *nodes)
        self.gate, self.hall, self.yard, self.shed = (Sharer(folder, node) for node in nodes[1::2])

    def fleet(self, *words, broker=None, code=0):
        url = (broker or self.broker).url
        return cli("--config", self.folder / "operator.toml", "fleet", *words, "--broker", url, code=code)

    def revoke(self, node):
        return cli("fleet", "revoke", node, "--folder", self.folder)

    @property
    def format(self):
        return SyncFormat("edgegait", Credentials.load(self.folder).keys[-1])

    def fill(self, node, *names, size=100):
        """Enrol them there, and switch the node off once the broker has them and their index."""
        node.enrol(*names, size=size)
        with Client(self.settings, [self.format.root_topic]) as client:
            list(client.catch_up())
            with node.on(self.broker):
                next(client.messages(30))

    def wipe(self):
        self.broker.stop()
        self.broker.start()

    def publish(self, messages):
        with Client(self.settings, ["none"]) as client:
            for topic, payload in messages.items():
                client.publish(topic, payload, retained=True)
            client.flush()

    def until_synced(self, node):
        self._eventually(lambda: node.state == "synced")
        return node.names()


@pytest.fixture
def home(tmp_path, mosquitto, eventually):
    return Home(tmp_path / "fleet", mosquitto, eventually)


def crowd(count):
    return {f"Person {number}" for number in range(count)}


# Keys.


def test_a_node_on_an_old_key_gets_the_new_one_and_the_erasures_from_the_others(home, eventually):
    gate, hall, yard, shed = home.gate, home.hall, home.yard, home.shed
    home.fill(gate, "Ada", "Bob")
    with yard.on(home.broker):
        for node in (hall, shed):
            with node.on(home.broker):
                assert home.until_synced(node) == {"Ada", "Bob"}
        image = hall.path.read_bytes()
        home.revoke("gate")
        home.revoke("shed")
        home.fleet("forget", "Ada")
        eventually(lambda: yard.epoch == 3 and yard.names() == {"Bob"})
    for first, second in [(hall, yard), (yard, hall)]:
        hall.path.write_bytes(image)  # a restored card
        home.wipe()
        with first.on(home.broker):
            eventually(lambda: shared_people(home.settings))
            with second.on(home.broker):
                eventually(lambda: hall.epoch == 3 and hall.names() == {"Bob"})
                eventually(lambda: len(found := shared_people(home.settings)) == 2 and opened(home, found))
    home.wipe()
    with hall.on(home.broker):  # it passes on what it was passed
        hall.enrol("Cy")
        eventually(lambda: len(shared_people(home.settings)) == 4)
        before = shared_people(home.settings)
        with gate.on(home.broker), shed.on(home.broker):
            eventually(lambda: gate.state == shed.state == "old_key")
            yard.path.unlink()  # a new card with the first config
            with yard.on(home.broker):
                eventually(lambda: yard.names() == {"Bob", "Cy"})
    assert (gate.epoch, shed.epoch) == (1, 1) and gate.names() == shed.names() == {"Ada", "Bob"}
    assert shared_people(home.settings) == before


def opened(home, messages):
    return all(home.format.version(Message(*each)) is not None for each in messages.items())


def test_a_keyring_that_was_tampered_with_is_not_kept_but_replaced(home, eventually):
    home.revoke("gate")
    topic = home.format.keyring_topic
    sound = retained(home.settings, topic)
    with home.yard.on(home.broker):
        eventually(lambda: home.yard.epoch == 2 and home.yard.state == "synced")
        home.publish({topic: sound[topic].replace(b"hall", b"gate")})
        eventually(lambda: retained(home.settings, topic) == sound)


def test_a_key_that_a_full_queue_dropped_is_asked_for_again(home, eventually):
    home.fill(home.gate, *crowd(120))
    with Relay(home.broker, live=True) as relay, home.gate.on(relay):
        home.until_synced(home.gate)
        relay.fate = lambda topic: None if "key" in topic else 0
        home.revoke("shed")
        eventually(lambda: home.gate.state == "old_key")
        relay.fate = lambda _: 0
        home.publish({f"edgegait/gallery/x/{number}": b"" for number in range(100)})
        eventually(lambda: (home.gate.epoch, home.gate.state) == (2, "synced"))


# Queues and order.


def test_two_thousand_people_on_mosquitto_at_its_stock_limits(home, eventually):
    people = crowd(2000)
    home.fill(home.gate, *people)
    with Client(home.settings, [home.format.index]) as client:
        assert len(list(client.messages(0.3))) < 1100  # all that one subscription brings
    assert "Key 2" in home.revoke("gate")
    for name in ("Person 0", "Person 1999"):
        home.fleet("forget", name)
    with home.hall.on(home.broker):
        assert home.until_synced(home.hall) == people - {"Person 0", "Person 1999"}


def test_erasures_reach_a_node_past_the_end_of_the_queue(stopped_mosquitto, tmp_path, eventually):
    home = Home(tmp_path / "fleet", stopped_mosquitto.start("max_queued_messages 70"), eventually)
    home.fill(home.gate, *crowd(200))
    with home.hall.on(home.broker):
        home.until_synced(home.hall)
    with Gallery(home.gate.path) as gallery:
        gone = [id_ for id_, name in gallery.names().items() if name not in crowd(100)]
        replica.merge(gallery, [Erasure(id_, id_) for id_ in gone], {}, [], "fleet")
    home.fill(home.gate)
    with home.hall.on(home.broker):
        assert home.until_synced(home.hall) == crowd(100)


def test_a_node_that_has_everything_reads_no_page_and_writes_nothing(home, eventually, monkeypatch):
    monkeypatch.setattr(sync, "RECHECK_S", 0.1)
    home.fill(home.gate, *crowd(20))
    home.fleet("forget", "Person 0")
    with home.hall.on(home.broker):
        home.until_synced(home.hall)
    sent = []
    with Relay(home.broker, lambda topic: sent.append(topic) or 0) as relay, home.hall.on(relay):
        eventually(lambda: sent.count(home.format.root_topic) > 3)
    assert home.hall.state == "synced" and not set(sent) & set(home.format.page_topics)
    assert {topic for topic, _ in relay.published} <= {"edgegait/node/hall/sync"}


def test_changes_that_a_full_queue_dropped_are_found_by_the_index(home, eventually):
    home.fill(home.gate, "Ada", "Bob")
    with Relay(home.broker, live=True) as relay, home.hall.on(relay), home.gate.on(home.broker):
        home.until_synced(home.hall)
        seen = Counter()

        def the_first_of_each(topic):
            seen[topic] += 1
            return None if home.format.is_entry(topic) and seen[topic] == 1 else 0

        relay.fate = the_first_of_each
        cli("rename", "Ada", "Countess", "--db", home.gate.path)
        home.gate.forget("Bob")
        eventually(lambda: home.hall.names() == {"Countess"})


def lossy(share):
    chance = random.Random(1)
    return lambda _: None if chance.random() < share else 0


@pytest.mark.parametrize("fate", [shuffled(0.15), lossy(0.2)], ids=["shuffled", "lossy"])
def test_a_node_gets_everyone_whatever_becomes_of_retained_messages(home, fate, eventually):
    home.fill(home.gate, *crowd(12))
    before = shared_people(home.settings)
    with Relay(home.broker, fate) as relay, home.hall.on(relay):
        eventually(lambda: home.hall.names() == crowd(12))
    assert shared_people(home.settings).keys() == before.keys()


def test_walks_that_do_not_come_are_reported_and_never_cleared(home, eventually):
    home.fill(home.gate, "Ada")
    before = shared_people(home.settings)
    walks = max(before, key=len)
    with Relay(home.broker, lambda topic: None if topic == walks else 0) as relay, home.hall.on(relay):
        eventually(lambda: sum(topic.endswith("/wanted") for topic, _ in relay.published) > 1)
        assert walks in home.hall.problem and home.hall.state == "syncing"
        assert shared_people(home.settings) == before
        relay.fate = lambda _: 0
        assert home.until_synced(home.hall) == {"Ada"} and home.hall.problem is None


def test_a_listing_that_comes_after_it_was_overwritten_loses_no_walks(home, eventually):
    home.fill(home.gate, "Ada")
    with home.hall.on(home.broker):
        home.until_synced(home.hall)
    with Gallery(home.gate.path) as gallery:
        gallery.enrol("Ada", [Sample("gate", b"more", "", b"")])
    home.fill(home.gate)
    listing = min(shared_people(home.settings), key=len)
    with Relay(home.broker, lambda topic: 1 if "gallery" in topic else 0) as relay, home.hall.on(relay):
        eventually(lambda: any(topic == listing for topic, _ in relay.published))
        eventually(lambda: home.hall.walks() == home.gate.walks())
        with home.yard.on(home.broker):
            eventually(lambda: home.yard.walks() == home.gate.walks())


def test_events_that_waited_outwait_a_late_tombstone(tmp_path, mosquitto, eventually, monkeypatch):
    monkeypatch.setattr(sync, "PATIENCE_S", 2.5)
    with Relay(mosquitto, lambda topic: 0.8 if "gallery" in topic else 0) as relay:
        hall = Site(tmp_path / "hall" / "gallery.db", mosquitto, KEY, node="hall")
        hall.enrol("Ada", ADA)
        with hall.node():
            eventually(lambda: shared_people(MqttSettings(mosquitto.url)))
        with hall.node("mqtt.broker=" + relay.url.replace("mqtt:", "mqtts:")) as camera:  # which fails
            camera.show(pictures(ADA))
            eventually(hall.outbox)
        cli("--set", KEY, "fleet", "forget", "Ada", "--broker", mosquitto.url)
        with hall.operator() as operator, hall.node(f"mqtt.broker={relay.url}") as camera:
            eventually(lambda: not hall.people())
            camera.show(pictures(ADA))
            assert operator.next("event")["result"] == "unknown"


def test_an_alert_does_not_wait_for_the_index_of_an_empty_broker(tmp_path, mosquitto, monkeypatch):
    monkeypatch.setattr(sync, "QUIET_S", 600)  # so no round of asking for it ends
    monkeypatch.setattr(sync, "PATIENCE_S", 600)
    site = Site(tmp_path / "gallery.db", mosquitto, KEY)
    site.enrol("Ada", ADA)
    with site.online() as (camera, operator):
        camera.show(pictures(ADA))
        assert operator.next("alert")["person"] == "Ada"


def test_only_an_alert_with_a_name_waits_for_the_erasures(tmp_path, mosquitto, monkeypatch, eventually):
    monkeypatch.setattr(sync, "PATIENCE_S", 600)
    hall = Site(
        tmp_path / "gallery.db", mosquitto, KEY, 'alerts.rules=[{name = "r", when = ["match", "unknown"]}]'
    )
    hall.enrol("Ada", ADA)
    with hall.node():
        eventually(lambda: shared_people(MqttSettings(mosquitto.url)))
    cli("--set", KEY, "fleet", "forget", "Ada", "--broker", mosquitto.url)
    with (
        Relay(mosquitto, lambda _: None) as relay,
        hall.operator() as operator,
        hall.node(f"mqtt.broker={relay.url}") as camera,
    ):
        camera.show(pictures(UNLIKE_ADA) + pictures(ADA))
        assert operator.next("alert")["result"] == "unknown"
        eventually(lambda: [each.result for each in hall.outbox()] == ["unknown", "match"])
        relay.fate = lambda _: 0
        eventually(lambda: not hall.people())
        camera.show(pictures(BOB))
        assert operator.next("alert")["result"] == "unknown"


def statuses(count):
    status = {"version": "1", "camera": "streaming", "fps": 1, "memory_mib": 1, "temperature_c": 1}
    status |= {"people": 0, "enrolling": False, "outbox": 0, "dropped": 0}
    config = {"state": "applied", "versions": {}, "config": {}, "error": None, "refused": {}}
    config |= {"groups": [], "trial_s": 1}
    leaves = {"availability": b"offline", "status": json.dumps(status), "config": json.dumps(config)}
    return {
        f"edgegait/node/n{number}/{leaf}": payload if leaf == "availability" else payload.encode()
        for number in range(count)
        for leaf, payload in leaves.items()
    }


def complete(listing):
    return sum(bool(view["status"] and view["config"]) for view in json.loads(listing))


def test_the_status_of_500_nodes_at_stock_limits_and_a_clear_error_past_them(home):
    home.publish(statuses(500))
    assert complete(home.fleet("status", "--json")) == 500
    home.publish(statuses(1300))
    assert "max_queued_messages" in home.fleet("status", code=1)


def test_commands_wait_for_retained_messages_that_come_late(home):
    home.fill(home.gate, *crowd(10))
    (home.folder / "push.toml").write_text("enroll.walks = 3")
    home.fleet("push", home.folder / "push.toml", code=1)  # it stands, though no node is known
    with Relay(home.broker, shuffled(0.15)) as relay:
        assert "0 changes" in home.fleet("push", home.folder / "push.toml", "--dry-run", broker=relay)
        home.fleet("forget", "Person 3", broker=relay)
        home.publish(statuses(10))
        assert complete(home.fleet("status", "--json", broker=relay)) == 10
    assert len(shared_people(home.settings)) == 2 * 9


def test_a_layer_that_the_broker_dropped_once_is_not_overwritten_from_a_node(tmp_path, mosquitto):
    newer, dropped = b'{"version": 9, "config": {}, "targets": ["hall"]}', []
    with Site(tmp_path / "gallery.db", mosquitto).online() as (_, operator):
        operator.push("all", 1, {})
        operator.config("applied", all=1)
        operator.client.publish("edgegait/config/all", newer, retained=True)
        with Relay(
            mosquitto, lambda topic: 0 if "config/all" not in topic or dropped else dropped.append(1)
        ) as relay:
            cli("fleet", "status", "--broker", relay.url)
    assert dropped and retained(MqttSettings(mosquitto.url), "edgegait/config/all") == {
        "edgegait/config/all": newer
    }


def test_a_broker_that_returns_no_retained_message_is_named_at_the_start(
    home, eventually, monkeypatch, caplog
):
    monkeypatch.setattr(fetcher, "PATIENCE_S", 0.3)
    home.gate.enrol("Ada")
    with Relay(home.broker, lambda _: None) as relay, home.gate.on(relay):
        assert "does not return the retained messages" in home.fleet("status", broker=relay, code=1)
        assert "does not return the retained" in list(check_broker(MqttSettings(relay.url)))[-1].detail
        assert "does not return the retained messages" in eventually(lambda: home.gate.problem)
    assert caplog.text.count("sharing: the broker does not return") == 1
    assert not any("gallery" in topic for topic, _ in relay.published)


def test_a_broker_that_forbids_retained_messages_is_named(stopped_mosquitto, tmp_path, caplog, eventually):
    url = stopped_mosquitto.start("retain_available false").url
    assert "on a retained message" in cli("fleet", "status", "--broker", url, code=1)
    with Site(tmp_path / "gallery.db", stopped_mosquitto).node():
        eventually(lambda: "allows retained messages" in caplog.text)


# Sizes.


@pytest.mark.parametrize(
    ("limit", "size"),
    [
        ("max_packet_size 1000000", 2_500_000),
        ("max_packet_size 20000", 150_000),
        ("message_size_limit 50000", 99_000),
    ],
)
def test_an_enrolment_over_the_broker_s_limit_goes_in_parts(
    stopped_mosquitto, tmp_path, eventually, limit, size
):
    home = Home(tmp_path / "fleet", stopped_mosquitto.start(limit), eventually)
    home.gate.enrol("Ada", size=size)
    with home.gate.on(home.broker), home.hall.on(home.broker):
        eventually(lambda: home.hall.walks() == home.gate.walks())
    home.revoke("gate")
    with home.yard.on(home.broker):
        eventually(lambda: home.yard.walks() == home.gate.walks())
        if size < 100_000:
            home.fleet("forget", "Ada")
        else:
            home.yard.forget("Ada")
        eventually(lambda: not shared_people(home.settings))


# Another broker.


def test_a_fleet_on_nats(program, tmp_path, eventually):
    program("nats-server")
    with Nats(tmp_path) as broker, ExitStack() as stack:
        home = Home(tmp_path / "fleet", broker.start(), eventually)
        home.gate.enrol("Large", size=1_500_000)
        home.fill(home.gate, *crowd(30))
        stack.enter_context(home.hall.on(broker))
        assert home.until_synced(home.hall) == crowd(30) | {"Large"}
        home.revoke("gate")
        home.fleet("forget", "Person 7")
        stack.enter_context(home.yard.on(broker))
        for node in (home.hall, home.yard):
            eventually(
                lambda node=node: node.epoch == 2 and node.names() == crowd(30) - {"Person 7"} | {"Large"}
            )
        assert home.yard.walks() == home.hall.walks()
        home.publish(statuses(5))
        assert complete(home.fleet("status", "--json")) == 5
