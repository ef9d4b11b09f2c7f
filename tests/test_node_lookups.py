"""`aim`, `recent` and `views`, through a whole node and a real broker. Walkers are rendered."""

import base64
import json

import cv2
import numpy as np
import pytest
from node_rig import ADA, BOB, NAME, Site, pictures

from edgegait.mqtt.protocol import Aimed, Tracked, Verdict
from edgegait.node import aim


@pytest.fixture
def site(tmp_path, mosquitto):
    site = Site(tmp_path / "gallery.db", mosquitto)
    site.enrol(NAME, ADA)
    return site


def test_aim_gives_boxes_and_verdicts_only_while_it_is_asked_for(site, monkeypatch):
    looks, see = [], aim.Viewfinder.see
    monkeypatch.setattr(aim.Viewfinder, "see", lambda *given: looks.append(1) or see(*given))
    monkeypatch.setattr(aim, "BUSY_INTERVAL_S", 0)  # the frames come faster than a camera's
    with site.online(idle=pictures(ADA)[0]) as (camera, operator):
        camera.show(pictures(ADA))
        assert not looks
        assert "<= 300" in operator.ask("aim", seconds=301)["error"]
        first = operator.ask("aim", seconds=300, transaction=1)["data"]
        assert first == {
            "width": 320,
            "height": 240,
            "scale": 1,
            "tracks": [],
            "walks": [],
            "snapshots": False,
        }
        camera.play(pictures(ADA))
        (track,) = operator.next("response/aim", lambda it: it["data"]["tracks"])["data"]["tracks"]
        assert track.keys() == {"track", "box", "height_px", "people", "person"}
        (walk,) = operator.next("response/aim", lambda it: it["data"]["walks"])["data"]["walks"]
        assert (walk["result"], walk["person"]) == ("match", NAME)
        assert 90 < walk["height_px"] < 130
        assert walk["path"][0][0] < 0.3 < 0.7 < walk["path"][-1][0]
        assert len(walk["path"]) <= aim.PATH_POINTS + 1

        operator.send("aim", json.dumps({"seconds": 0.01, "transaction": 2}).encode())
        ended = [operator.next("response/aim", lambda it: it["status"] == "ok") for _ in range(2)]
        assert [each["transaction"] for each in ended] == [1, 2]
        camera.show(pictures(ADA)[:3])
        looks.clear()
        camera.show(pictures(ADA)[:30])
        assert not looks


def test_aim_names_nobody_who_was_forgotten_meanwhile():
    walks = [Verdict(1, [], 80, "match", None, person, 4, 0) for person in ("gone", "here")]
    aimed = Aimed(320, 240, 1, [Tracked(1, (0, 0, 1, 1), 80, 1, "gone")], walks)
    named = aim.with_names(aimed, {"here": NAME})
    assert [each.person for each in (*named.tracks, *named.walks)] == [None, NAME]


def test_a_plain_snapshot_has_nothing_drawn_on_it(site):
    zones = 'alerts.zones=[{name="porch", polygon=[[0.2, 0.2], [0.8, 0.2], [0.5, 0.8]]}]'
    with site.online("privacy.snapshots=always", zones, idle=pictures(ADA)[0]) as (_, operator):
        assert operator.ask("aim")["data"]["snapshots"]
        jpegs = [
            base64.b64decode(operator.ask("snapshot", plain=each)["data"]["jpeg"]) for each in (False, True)
        ]
    drawn, plain = (cv2.imdecode(np.frombuffer(each, np.uint8), cv2.IMREAD_COLOR) for each in jpegs)
    assert np.ptp(plain, axis=2).max() < 10 < 100 < np.ptp(drawn, axis=2).max()


def test_recent_lists_visits_with_their_candidates_and_answers(site):
    with site.online() as (camera, operator):

        def visits():
            return operator.ask("recent")["data"]["visits"]

        assert operator.ask("recent")["data"] == {"hold_s": 600, "visits": []}
        camera.show(pictures(BOB))
        event = operator.next("event", lambda it: it["result"] == "unknown")
        camera.show(pictures(ADA))
        match, unknown = visits()
        assert (event["candidates"], unknown["event"], unknown["match"]) == ([], event["id"], None)
        assert [each["name"] for each in unknown["candidates"]] == [NAME]
        assert unknown["age_s"] + unknown["remaining_s"] == pytest.approx(600, abs=1)
        assert (match["match"]["name"], match["direction"]) == (NAME, "right")

        done = operator.ask("confirm", event=unknown["event"], person=unknown["candidates"][0]["id"])["data"]
        operator.ask("confirm", event=match["event"], wrong=True)
        match, unknown = visits()
        assert match["wrong"] == [match["match"]["id"]]
        assert (unknown["confirmed"]["name"], unknown["enrolment"]) == (NAME, done["enrolment"])
        operator.ask("undo", person=NAME, enrolment=done["enrolment"])
        assert visits()[1]["confirmed"] is None
        operator.ask("forget", person=NAME)
        assert visits() == []


def test_views_counts_walks_by_camera_and_direction(site):
    with site.online() as (camera, operator):
        camera.show([each[:, ::-1].copy() for each in pictures(ADA)])
        event = operator.next("event", lambda it: it["result"] != "unusable")
        assert operator.ask("confirm", event=event["id"], person=NAME)["status"] == "ok"
        assert operator.ask("views", person=NAME)["data"] == [
            {"camera": "gate", "way": "to the left", "walks": 1},
            {"camera": "gate", "way": "to the right", "walks": 2},
        ]
        assert "nobody named" in operator.ask("views", person="Eve")["error"]


def test_recent_leaves_out_someone_who_walks_to_be_enrolled(site):
    with site.online() as (camera, operator):
        operator.ask("enroll", person="Bob", walks=2)
        for take, status in enumerate(["progress", "ok"]):
            camera.show(pictures(BOB, take))
            assert operator.next("response/enroll")["status"] == status
            assert operator.ask("recent")["data"]["visits"] == []
