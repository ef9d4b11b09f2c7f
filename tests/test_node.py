"""A whole node, from rendered walkers to a real broker."""

import json
import queue
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from itertools import islice

import numpy as np
import pytest
from msgspec.structs import replace

from edgegait.capture.frame import Frame
from edgegait.errors import GalleryError
from edgegait.fleet.client import Client
from edgegait.fleet.settings import MqttSettings
from edgegait.gait.finder import WalkFinder
from edgegait.gait.walk import Reason
from edgegait.gallery.clock import Moment
from edgegait.gallery.outbox import Outbox
from edgegait.gallery.report import Report
from edgegait.gallery.store import Gallery
from edgegait.match import load_recogniser
from edgegait.node.config import Config, load_config
from edgegait.node.daemon import Node
from edgegait.node.roster import Roster
from edgegait.sim import Camera, Conditions, Person, Scene, crossing, walk_across, write_video

ADA, BOB = 1, 2  # seeds
NAME = "Dr. Ada O'Neil/+#"
FPS = 25.0
PATIENCE_S = 30
GREY = Conditions(grey=True)


@cache
def pictures(seed, take=0):
    scene = crossing(Person.from_seed(seed), take=take, conditions=GREY)
    return [frame.image.copy() for frame in scene.frames()]


@cache
def walk(seed, take):
    finder = WalkFinder(Config().vision, Config().gait)
    frames = (Frame(index, index / FPS, image) for index, image in enumerate(pictures(seed, take)))
    sightings = [each for frame in frames for each in finder.feed(frame)] + finder.finish()
    return next(each.walk for each in sightings if each.ended and each.walk)


class Stage:
    """A source that shows what the test gives it, as fast as the node takes it."""

    name = "stage"

    def __init__(self):
        self.state = "streaming"
        self._acts = queue.SimpleQueue()
        self._done = queue.SimpleQueue()

    def show(self, images):
        self._acts.put(images)
        self._done.get(timeout=PATIENCE_S)

    def frames(self):
        index = 0
        for images in iter(self._acts.get, None):
            for image in images:
                yield Frame(index, index / FPS, image)
                index += 1
            self._done.put(None)

    def close(self):
        self._acts.put(None)


class Operator:
    """Hears all that the node publishes, and reads each topic in order."""

    def __init__(self, client):
        self._client = client
        self.unread = []

    def next(self, leaf, wanted=lambda _: True):
        arrivals = self._client.messages(PATIENCE_S)
        while True:
            for message in [each for each in self.unread if each.topic == f"edgegait/node/gate/{leaf}"]:
                self.unread.remove(message)
                value = message.payload.decode() if leaf == "availability" else json.loads(message.payload)
                if wanted(value):
                    return value
            self.unread.append(next(arrivals))

    def online(self):
        self.next("availability", lambda value: value == "online")

    def send(self, command, payload):
        self._client.publish(f"edgegait/node/gate/request/{command}", payload)

    def ask(self, command, **request):
        self.send(command, json.dumps(request).encode())
        return self.next(f"response/{command}")

    def has(self, leaf):
        return any(message.topic.endswith(f"/{leaf}") for message in self.unread)


class Site:
    """A gallery and a broker, with the means to put a node and an operator there."""

    def __init__(self, path, broker):
        self.path = path
        self.broker = broker

    def config(self, *words):
        broker = [] if self.broker is None else [f"mqtt.broker={self.broker.url}"]
        return load_config(None, ["node.id=gate", f"gallery.path={self.path}", *broker, *words])

    def enrol(self, name, seed, takes=(1, 2)):
        with Gallery(self.path) as gallery:
            roster = Roster(gallery, load_recogniser(Config().match))
            return gallery.enrol(name, [roster.sample(walk(seed, take), camera="gate") for take in takes])

    def people(self):
        with Gallery(self.path) as gallery:
            return {person.name: person.walks for person in gallery.people()}

    def outbox(self, lane="event"):
        with Gallery(self.path) as gallery:
            return [report for _, report in Outbox(gallery.database, lane, 100).after(0, 100)]

    def on_disk(self):
        return b"".join(file.read_bytes() for file in self.path.parent.iterdir())

    @contextmanager
    def node(self, *words, on_event=None):
        stage = Stage()
        node = Node(self.config(*words), stage, on_event)
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(node.run)
            try:
                yield stage
            finally:
                node.stop()
                running.result(PATIENCE_S)

    @contextmanager
    def operator(self):
        with Client(MqttSettings(self.broker.url), ["edgegait/node/gate/#"]) as client:
            yield Operator(client)

    @contextmanager
    def online(self, *words):
        with self.operator() as operator, self.node(*words) as stage:
            operator.online()
            yield stage, operator


@pytest.fixture
def site(tmp_path, mosquitto):
    return Site(tmp_path / "data" / "gallery.db", mosquitto)


@pytest.fixture
def lone_site(tmp_path):
    return Site(tmp_path / "data" / "gallery.db", None)


# Events and alerts


def test_a_match_is_an_alert_and_a_stranger_is_only_an_event(site):
    site.enrol(NAME, ADA)
    written = site.path.stat().st_mtime_ns
    with site.online() as (stage, operator):
        stage.show(pictures(ADA))
        alert, event = operator.next("alert"), operator.next("event")
        assert (alert["result"], alert["person"], alert["node"]) == ("match", NAME, "gate")
        assert alert["candidates"][0] == {"person": NAME, "score": alert["score"]}
        assert alert["first_frame"] < alert["last_frame"] and alert["source"] == "stage"
        assert alert | {"age_s": 0} == event | {"age_s": 0}
        stage.show(pictures(BOB))
        stranger = operator.next("event")
        assert (stranger["result"], stranger["person"], stranger["candidates"]) == ("unknown", None, [])
        assert not operator.has("alert")
    assert site.path.stat().st_mtime_ns == written


def test_an_unknown_has_candidates_if_the_config_asks(site):
    site.enrol(NAME, ADA)
    with site.online("mqtt.unknown_candidates=true") as (stage, operator):
        stage.show(pictures(BOB))
        assert [each["person"] for each in operator.next("event")["candidates"]] == [NAME]


def test_an_alert_does_not_wait_for_the_card(site):
    site.enrol(NAME, ADA)
    with site.online() as (stage, operator), closing(sqlite3.connect(site.path)) as other:
        operator.next("status")
        other.execute("BEGIN EXCLUSIVE")
        stage.show(pictures(ADA))
        assert operator.next("alert")["person"] == NAME


def test_a_lost_camera_ends_the_walk_and_shows_in_the_status(site):
    with site.online() as (stage, operator):
        stage.show(pictures(ADA)[:-30])
        stage.state = "lost"
        assert operator.next("event")["result"] == "unknown"
        operator.next("status", lambda status: status["camera"] == "lost")


def test_with_no_broker_at_boot_events_wait_and_keep_their_ids(site, eventually):
    site.enrol(NAME, ADA)
    site.broker.stop()
    with site.node() as stage:
        stage.show(pictures(ADA) + pictures(BOB))
        eventually(lambda: len(site.outbox()) == 2)
    waiting = [report.id for report in site.outbox()]
    site.broker.start()
    with site.online() as (_, operator):
        events = [operator.next("event"), operator.next("event")]
        assert [event["id"] for event in events] == waiting
        assert events[0]["age_s"] > 0 and operator.next("alert")["id"] == waiting[0]
    assert site.outbox() == site.outbox("alert") == []


def test_only_a_match_known_to_be_recent_is_alerted(site):
    ada, now = site.enrol(NAME, ADA), Moment.now()
    moments = {
        "old": replace(now, uptime_s=now.uptime_s - 61),
        "rebooted": replace(now, boot="another"),
        "clock set": replace(now, wall_s=0.0),
    }
    reports = [
        Report(id_, "gate", at, "0", 0, 1, "match", ada.id, 1, (), None) for id_, at in moments.items()
    ]
    with Gallery(site.path) as gallery:
        for lane in ("event", "alert"):
            Outbox(gallery.database, lane, 10).add(enumerate(reports, 1))
    with site.online() as (_, operator):
        assert operator.next("alert")["id"] == "clock set"
        events = [operator.next("event") for _ in moments]
        assert [event["id"] for event in events] == list(moments) and events[0]["age_s"] >= 61


# Availability and status


def test_retained_state_returns_after_a_broker_restart(site):
    site.enrol(NAME, ADA)
    with ExitStack() as later:
        with site.online():
            site.broker.stop()
            site.broker.start()
            with site.operator() as operator:
                operator.next("status")
            operator = later.enter_context(site.operator())
            status = operator.next("status")
            assert (status["people"], status["camera"], status["outbox"]) == (1, "streaming", 0)
            assert operator.next("availability") == "online"
            assert operator.ask("people")["status"] == "ok"
        assert operator.next("availability") == "offline"


RUN = """
import sys
from edgegait.node.config import load_config
from edgegait.node.daemon import Node

Node(load_config(None, sys.argv[1:])).run()
print(*{name.partition(".")[0] for name in sys.modules})
"""


@pytest.fixture
def command(site, tmp_path):
    video = tmp_path / "empty.avi"
    write_video(video, (Frame(index, index / FPS, np.zeros((48, 64), np.uint8)) for index in range(5)))
    words = ["node.id=gate", f"gallery.path={site.path}", f"mqtt.broker={site.broker.url}"]
    return [sys.executable, "-c", RUN, *words, f"camera.source={video}"]


def test_a_killed_node_is_reported_offline(site, command):
    with site.operator() as operator, subprocess.Popen([*command, "camera.loop=true"]) as process:
        try:
            operator.online()
        finally:
            process.kill()
        assert operator.next("availability") == "offline"


def test_a_node_ends_with_its_file_and_imports_nothing_heavy(site, command):
    imported = subprocess.run(command, capture_output=True, check=True, text=True).stdout.split()
    assert "paho" in imported
    assert not {"numba", "llvmlite", "rich", "asyncio", "amqtt", "pandas"} & set(imported)
    assert not site.path.exists()


# Enrolment


def test_an_enrolment_leaves_out_a_passer_by(site):
    with site.online() as (stage, operator):
        assert operator.ask("enroll", person=f" {NAME} ", walks=2, transaction=1)["data"]["walks"] == 0
        operator.next("status", lambda status: status["enrolling"])
        replies = []
        for seed, take in [(BOB, 0), (ADA, 1), (ADA, 2)]:
            stage.show(pictures(seed, take))
            replies.append(operator.next("response/enroll"))
        assert [reply["status"] for reply in replies] == ["progress", "progress", "ok"]
        assert {reply["transaction"] for reply in replies} == {1}
        assert replies[1]["data"]["problem"] == "disagrees"
        assert site.people() == {NAME: 2}
        stage.show(pictures(BOB) + pictures(ADA))
        results = [operator.next("event")["result"] for _ in range(5)]
        assert results == ["unknown"] * 4 + ["match"]


def test_an_enrolment_says_what_was_wrong_with_a_walk(site):
    camera = Camera()
    pair = [
        walk_across(Person.from_seed(ADA), camera),
        walk_across(Person.from_seed(BOB), camera, start_s=2.0),
    ]
    with site.online() as (stage, operator):
        stage.show(pictures(ADA)[:40])
        operator.ask("enroll", person=NAME, walks=1)
        stage.show(pictures(ADA)[40:])
        assert operator.next("response/enroll")["data"]["problem"] == "began_early"
        stage.show(frame.image for frame in Scene(pair, camera, conditions=GREY).frames())
        for _ in pair:
            assert operator.next("response/enroll")["data"]["advice"] == Reason.SEVERAL_PEOPLE.advice
        far = crossing(Person.from_seed(ADA), distance_m=22, fov_deg=60, conditions=GREY)
        stage.show([frame.image.copy() for frame in islice(far.frames(), 100)])
        stage.state = "lost"
        assert operator.next("response/enroll")["data"]["advice"] == Reason.TOO_SMALL.advice
    assert site.people() == {}


def test_an_enrolment_adds_to_a_person_and_can_be_undone(site):
    site.enrol(NAME, ADA)
    with site.online() as (stage, operator):
        operator.ask("enroll", person=NAME, walks=1)
        stage.show(pictures(BOB))
        done = operator.next("response/enroll")["data"]
        assert (done["person"], done["walks"], done["total_walks"]) == (NAME, 1, 3)
        assert operator.ask("undo", person=NAME, enrolment=done["enrolment"])["data"] == {"walks": 1}
        (person,) = operator.ask("people")["data"]["people"]
        assert (person["name"], person["walks"]) == (NAME, 2)
        stage.show(pictures(BOB))
        assert [operator.next("event")["result"] for _ in range(2)] == ["unknown", "unknown"]


def test_an_enrolment_that_does_not_finish_stores_nothing(site):
    with site.online() as (stage, operator):
        assert "no enrolment" in operator.ask("cancel")["error"]
        operator.ask("enroll", person=NAME, timeout_s=0.01)
        assert "time ran out with 0 of 4" in operator.next("response/enroll")["error"]

        operator.ask("enroll", person=NAME, transaction="first")
        assert "another enrolment" in operator.ask("enroll", person="Bob")["error"]
        stage.show(pictures(ADA))
        assert operator.next("response/enroll")["data"]["walks"] == 1
        assert operator.ask("cancel")["status"] == "ok"
        ended = operator.next("response/enroll")
        assert "cancelled" in ended["error"] and ended["transaction"] == "first"

        operator.ask("enroll", person=NAME)
        operator.ask("forget", person=NAME)
        assert "forgotten" in operator.next("response/enroll")["error"]

        operator.ask("enroll", person=NAME)
        stage.close()
        assert "stopping" in operator.next("response/enroll")["error"]
    assert site.people() == {} and b"O'Neil" not in site.on_disk()


# Requests


def test_bad_requests_stop_nothing(site):
    with site.online() as (_, operator):
        for command, payload in [
            ("enroll", b"{"),
            ("enroll", b'{"person": "a\\nb"}'),
            ("enroll", bytes(1_000_000)),
            ("forget", b'{"person": "Nobody"}'),
            ("reboot", b""),
        ]:
            operator.send(command, payload)
            assert operator.next(f"response/{command}")["status"] == "error"
        assert operator.ask("people") == {"status": "ok", "data": {"people": []}}


def test_a_retained_request_never_replays(site, program):
    topic = "edgegait/node/gate/request/forget"
    site.enrol("Ada", ADA)
    with site.online() as (_, operator):
        publish = [program("mosquitto_pub"), "-h", "127.0.0.1", "-p", str(site.broker.port), "-q", "1"]
        subprocess.run([*publish, "-r", "-t", topic, "-m", '{"person": "Ada"}'], check=True)
        assert operator.next("response/forget")["status"] == "ok"  # the broker passes it on without the flag
    site.enrol("Ada", ADA)
    with site.online() as (_, operator):
        assert "retained" in operator.next("response/forget")["error"]
    assert site.people() == {"Ada": 2}


def test_a_transaction_runs_once_even_across_a_restart(site):
    request = {"person": NAME, "walks": 1, "transaction": "t"}
    with site.online() as (stage, operator):
        operator.ask("enroll", **request)
        again = operator.ask("enroll", **request)
        assert (again["status"], again["repeat"]) == ("progress", True)
        stage.show(pictures(ADA))
        done = operator.next("response/enroll")
    with site.online() as (_, operator):
        assert operator.ask("enroll", **request) == done | {"repeat": True}
        assert "nobody" in operator.ask("forget", person="Bob", transaction="t")["error"]
        site.enrol("Bob", BOB, [0])
        assert "failed earlier" in operator.ask("forget", person="Bob", transaction="t")["error"]
    assert site.people() == {NAME: 1, "Bob": 1}


def test_forget_over_mqtt_leaves_nothing_and_no_repeat_undoes_it(site, caplog):
    caplog.set_level("DEBUG")
    request = {"person": NAME, "walks": 1, "transaction": f"enrol {NAME}"}
    with site.online() as (stage, operator):
        operator.ask("enroll", **request)
        stage.show(pictures(ADA))
        operator.next("response/enroll")
        with closing(sqlite3.connect(site.path)) as db:
            kept = db.execute(
                "SELECT people.id, recording, template FROM people, walks, templates"
            ).fetchone()
        traces = [b"O'Neil", kept[0].encode(), kept[1][50:80], kept[2][50:80]]
        assert all(trace in site.on_disk() for trace in traces)

        assert operator.ask("forget", person=NAME, transaction=f"forget {NAME}")["data"] == {"walks": 1}
        assert operator.ask("forget", person=NAME, transaction="again")["status"] == "error"
        assert "data" not in operator.ask("enroll", **request)
        stage.show(pictures(ADA))
        assert [operator.next("event")["result"] for _ in range(2)] == ["unknown", "unknown"]
    assert not any(trace in site.on_disk() for trace in traces) and "O'Neil" not in caplog.text


def test_the_command_line_s_changes_reach_a_running_node(site):
    with site.online() as (stage, operator):
        site.enrol(NAME, ADA)
        operator.next("status", lambda status: status["people"] == 1)
        stage.show(pictures(ADA))
        assert operator.next("event")["person"] == NAME
        operator.ask("enroll", person=NAME)
        with Gallery(site.path) as gallery:
            gallery.forget(NAME)
        assert "forgotten" in operator.next("response/enroll")["error"]
        stage.show(pictures(ADA))
        assert operator.next("event")["result"] == "unknown"


# Without a broker


def test_events_go_to_the_callback_with_their_candidates(lone_site):
    lone_site.enrol(NAME, ADA)
    events = []
    with lone_site.node(on_event=events.append) as stage:
        stage.show(pictures(ADA) + pictures(BOB)[:-30])
    assert [(event.result, event.person) for event in events] == [("match", NAME), ("unknown", None)]
    assert events[1].candidates[0].person == NAME


def test_templates_of_another_recogniser_are_rebuilt_from_the_masks(lone_site):
    lone_site.enrol(NAME, ADA)
    with closing(sqlite3.connect(lone_site.path)) as db:
        before = db.execute("SELECT * FROM templates ORDER BY walk").fetchall()
        db.executescript("UPDATE templates SET key = 'old', template = x'00'")
        with lone_site.node():
            pass
        assert db.execute("SELECT * FROM templates ORDER BY walk").fetchall() == before


def test_a_failing_callback_ends_the_node(lone_site):
    def fail(_):
        raise BrokenPipeError

    with pytest.raises(BrokenPipeError), lone_site.node(on_event=fail) as stage:
        stage.show(pictures(ADA))


def test_a_file_that_is_no_gallery_is_refused_at_the_start(tmp_path):
    (tmp_path / "notes").write_text("a shopping list\n" * 100)
    with pytest.raises(GalleryError, match="not a database"), Site(tmp_path / "notes", None).node():
        pass
