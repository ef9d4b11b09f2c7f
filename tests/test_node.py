"""A whole node, from rendered walkers to a real broker."""

import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing

import numpy as np
import pytest
from msgspec.structs import replace
from node_rig import ADA, BOB, FPS, NAME, UNLIKE_ADA, FakeCamera, Site, pictures

from edgegait.capture.frame import Frame
from edgegait.clock import Moment
from edgegait.errors import GalleryError
from edgegait.events import Reason, Report
from edgegait.gallery.outbox import Outbox
from edgegait.gallery.store import Gallery
from edgegait.node.daemon import Node
from edgegait.pipeline import shedding
from edgegait.sim import write_video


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
    with site.online() as (camera, operator):
        camera.show(pictures(ADA))
        alert, event = operator.next("alert"), operator.next("event")
        assert (alert["result"], alert["person"], alert["node"]) == ("match", NAME, "gate")
        assert alert["candidates"][0] == {"person": NAME, "score": alert["score"]}
        assert alert["first_frame"] < alert["last_frame"] and alert["source"] == "camera"
        assert alert | {"age_s": 0} == event | {"age_s": 0}
        camera.show(pictures(BOB))
        stranger = operator.next("event")
        assert (stranger["result"], stranger["person"], stranger["candidates"]) == ("unknown", None, [])
        assert not operator.has("alert")
        assert site.path.stat().st_mtime_ns == written


def test_a_node_that_cannot_keep_up_says_what_it_sheds_and_still_names_a_walker(site, monkeypatch):
    monkeypatch.setattr(shedding, "OVERLOADED", 0)
    monkeypatch.setattr(shedding, "RELIEVED", 0)
    site.enrol(NAME, ADA)
    with site.online() as (camera, operator):
        camera.show([pictures(ADA)[0]] * 200)
        operator.next("status", lambda told: told["shedding"] == list(shedding.ORDER))
        camera.show(pictures(ADA))
        assert operator.next("alert")["person"] == NAME


def test_the_status_says_what_is_wrong_with_the_camera(site):
    with site.online() as (camera, operator):
        for _ in range(3):
            camera.show([image[::-1].copy() for image in pictures(ADA)])
            assert operator.next("event")["reason"] == "not_upright"
        while (advice := operator.next("status")["advice"]) is None:
            pass
        assert advice == Reason.NOT_UPRIGHT.advice
        assert operator.ask("enroll", person="Ada")["data"]["advice"] == advice


def test_an_unknown_has_candidates_if_the_config_asks(site):
    site.enrol(NAME, ADA)
    with site.online("mqtt.unknown_candidates=true") as (camera, operator):
        camera.show(pictures(BOB))
        assert [each["person"] for each in operator.next("event")["candidates"]] == [NAME]


def test_an_alert_does_not_wait_for_the_card(site):
    site.enrol(NAME, ADA)
    with site.online() as (camera, operator), closing(sqlite3.connect(site.path)) as other:
        operator.next("status")
        other.execute("BEGIN EXCLUSIVE")
        camera.show(pictures(ADA))
        assert operator.next("alert")["person"] == NAME


def test_a_lost_camera_ends_the_walk_and_shows_in_the_status(site):
    with site.online() as (camera, operator):
        camera.show(pictures(ADA)[:-30])
        camera.state = "lost"
        assert operator.next("event")["result"] == "unknown"
        operator.next("status", lambda status: status["camera"] == "lost")


def test_with_no_broker_at_boot_events_wait_and_keep_their_ids(site, eventually):
    site.enrol(NAME, ADA)
    site.broker.stop()
    with site.node() as camera:
        camera.show(pictures(ADA) + pictures(UNLIKE_ADA))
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
        for kind in ("event", "alert"):
            Outbox(gallery.database, kind, 10).add(enumerate(reports, 1))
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
from edgegait.config.load import load_config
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
    assert not {"numba", "llvmlite", "rich", "asyncio", "amqtt", "pandas", "nacl"} & set(imported)
    assert not site.path.exists()


# Without a broker


def test_events_go_to_the_callback_with_their_candidates(lone_site):
    lone_site.enrol(NAME, ADA)
    events = []
    with lone_site.node(on_event=events.append) as camera:
        camera.show(pictures(ADA) + pictures(UNLIKE_ADA)[:-30])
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

    with pytest.raises(BrokenPipeError), lone_site.node(on_event=fail) as camera:
        camera.show(pictures(ADA))


@pytest.mark.parametrize("place", ["site", "lone_site"])
def test_an_error_in_the_pipeline_ends_the_node(place, request):
    camera = FakeCamera(idle="no picture")
    with pytest.raises(AttributeError):
        Node(request.getfixturevalue(place).config(), camera).run()


def test_an_error_of_the_source_ends_the_node(lone_site):
    camera = FakeCamera()
    camera.frames = lambda: (1 / 0 for _ in "a")
    with pytest.raises(ZeroDivisionError):
        Node(lone_site.config(), camera).run()


def test_a_second_node_on_one_gallery_is_refused(lone_site):
    with lone_site.node() as camera:
        camera.show([])
        with pytest.raises(GalleryError, match="another node is running"), lone_site.node():
            pass
    with lone_site.node() as camera:
        camera.show([])


def test_a_file_that_is_no_gallery_is_refused_at_the_start(tmp_path):
    (tmp_path / "notes").write_text("a shopping list\n" * 100)
    with pytest.raises(GalleryError, match="not a database"), Site(tmp_path / "notes", None).node():
        pass
