"""Alert rules, camera alerts, snapshots and Home Assistant's discovery."""

import base64
import json
import re
import time

import cv2
import numpy as np
import pytest
from msgspec.structs import replace
from node_rig import ADA, BLANK, BOB, NAME, Site, cli, pictures

from edgegait.admin.client import Client
from edgegait.clock import Moment
from edgegait.config.alerts import Rule, Zone
from edgegait.config.load import load_config
from edgegait.config.node import MqttSettings
from edgegait.errors import ConfigError
from edgegait.events import Reason, Report
from edgegait.mqtt.homeassistant import discovery, discovery_topic
from edgegait.mqtt.protocol import Topics
from edgegait.pipeline.alerts import Cooldowns, direction_of, rules_met

LATE = Moment(time.mktime((2027, 1, 15, 23, 30, 0, 0, 0, -1)), "boot", 0.0)
MATCH = Report("id", "gate", LATE, "0", 1, 2, "match", "a", 1.0, (), None, zones=("Door",), direction="left")
UNKNOWN = replace(MATCH, result="unknown", person=None)
TOO_FAR = replace(UNKNOWN, result="unusable", reason=Reason.TOO_SMALL)
DOG = replace(TOO_FAR, reason=Reason.NOT_A_WALKER)
ZONES = """alerts.zones=[{name = "far", polygon = [[0.9, 0], [1, 0], [1, 1], [0.9, 1]]},
    {name = "sky", polygon = [[0, 0], [1, 0], [1, 0.05]]}]"""


@pytest.fixture
def site(tmp_path, mosquitto):
    return Site(tmp_path / "gallery.db", mosquitto)


@pytest.mark.parametrize(
    ("rule", "met"),
    [
        ({}, [MATCH]),
        ({"people": ("zoe\u0308",)}, [MATCH]),
        ({"people": ("Bob",)}, []),
        ({"people": ("Bob",), "tags": ("Staff",)}, [MATCH]),
        ({"tags": ("guest",), "when": ("match", "unknown")}, [UNKNOWN]),
        ({"when": ("unidentifiable",)}, [TOO_FAR]),
        ({"zones": ("yard", "door"), "direction": "left"}, [MATCH]),
        ({"zones": ("yard",)}, []),
        ({"direction": "right"}, []),
        ({"hours": "22:00-6:00"}, [MATCH]),
        ({"hours": "23:30-24:00"}, [MATCH]),
        ({"hours": "06:00-23:30"}, []),
    ],
)
def test_what_a_rule_picks(rule, met):
    rules, reports = [Rule("r", **rule)], [MATCH, UNKNOWN, TOO_FAR, DOG]
    assert [each for each in reports if rules_met(rules, each, "Zoë", ("staff",), Cooldowns())] == met


def test_a_rule_with_an_id_picks_that_person_and_no_namesake():
    one, other, joined = (digit * 32 for digit in "abc")
    rules = [Rule("r", people=(f"@{joined}",))]
    assert rules_met(rules, replace(MATCH, person=one), None, (), Cooldowns(), (one, joined))
    assert not rules_met(rules, replace(MATCH, person=other), "Sam", (), Cooldowns(), (other,))


def test_a_cooldown_is_for_one_rule_and_one_person():
    rules, cooldowns = [Rule("calm", cooldown_s=60), Rule("eager")], Cooldowns()
    picked = [
        rules_met(
            rules, replace(MATCH, person=person, moment=replace(LATE, uptime_s=at_s)), "", (), cooldowns
        )
        for person, at_s in [("a", 0), ("a", 59), ("b", 59), ("a", 60)]
    ]
    assert picked == [("calm", "eager"), ("eager",), ("calm", "eager"), ("calm", "eager")]


def test_zones_and_directions():
    ell = Zone("L", ((0, 0), (0.5, 0), (0.5, 0.5), (1, 0.5), (1, 1), (0, 1)))
    assert [ell.holds(each) for each in [(0.2, 0.2), (0.8, 0.2), (0.8, 0.8), (1, 1)]] == [
        True,
        False,
        True,
        True,
    ]
    ends = [(0.9, 0.6), (0.1, 0.5), (0.5, 0.1), (0.6, 0.9), (0.51, 0.5)]
    assert [direction_of([(0.5, 0.5), end]) for end in ends] == ["right", "left", "up", "down", None]


def test_rules_as_people_type_them(tmp_path):
    file = tmp_path / "alerts.toml"
    file.write_text('[[Alerts.Rules]]\nName = " r "\nWhen = ["Unknown "]\ncooldown-s = "5"\n')
    assert load_config(file).alerts.rules == (Rule("r", ("unknown",), cooldown_s=5),)
    for slip, cause in [
        ("hours = '9-5'", "hours"),
        ("zone = ['a']", "unknown field `zone`"),
        ("when = ['unknown']\ntags = ['a']", "match"),
    ]:
        file.write_text(f"[[alerts.rules]]\nname = 'r'\n{slip}")
        with pytest.raises(ConfigError, match=cause):
            load_config(file)


def test_someone_named_early_still_alerts_in_a_zone_further_on(site):
    site.enrol(NAME, ADA, tags=("family",))
    rules = """alerts.rules=[{name = "in", tags = ["family"], zones = ["far"], direction = "right"},
        {name = "out", direction = "left"}, {name = "flying", zones = ["sky"]}]"""
    with site.online(ZONES, rules) as (camera, operator):
        camera.show(pictures(ADA) + pictures(ADA)[:1] * 25)
        alert, event = operator.next("alert"), operator.next("event")
        assert (alert["id"], alert["person"], alert["rules"], alert["zones"]) == (
            event["id"],
            NAME,
            ["in"],
            ["far"],
        )
        assert event["direction"] == "right" and isinstance(event["clock_set"], bool)
        operator.ask("people")
        assert not operator.has("alert")


def test_an_alert_of_an_unknown_walker_names_nobody(site):
    site.enrol(NAME, ADA)
    words = (
        'alerts.rules=[{name = "r", when = ["unknown"]}]',
        "vision.refiner=none",
        "match.threshold=0.999999999",
    )
    with site.online(*words) as (camera, operator):
        camera.show(pictures(BOB))
        alert = operator.next("alert")
        assert (alert["result"], alert["person"], alert["candidates"]) == ("unknown", None, [])


def test_a_covered_moved_or_lost_camera_is_an_alert(site):
    scene = pictures(ADA)[0]
    with site.online("vision.refiner=none") as (camera, operator):
        for picture, fault in [(np.full_like(scene, 9), "covered"), (scene[::-1, ::-1].copy(), "moved")]:
            camera.show([scene] * 160 + [picture] * 160)
            alert = operator.next("alert")
            assert (alert["result"], alert["camera"], alert["person"]) == ("camera", fault, None)
            operator.next("status", lambda status, fault=fault: status["view"] == fault)
        camera.state = "lost"
        assert operator.next("alert")["camera"] == "lost"


@pytest.mark.parametrize("words", [[], ["privacy.snapshots=after_boot", "privacy.snapshot_minutes=1e-6"]])
def test_no_picture_leaves_unless_the_local_config_allows_it(site, words):
    with site.online(*words, idle=BLANK) as (_, operator):
        assert set(operator.ask("snapshot")) == {"status", "error"}


def test_a_snapshot_shows_zones_and_tracks_and_is_not_stored(site, tmp_path):
    film = pictures(ADA)
    with site.online(ZONES, "privacy.snapshots=always") as (camera, operator):
        camera.show(film[:50])
        operator.send("snapshot", b'{"transaction": 1}')
        operator.ask("people")
        camera.show(film[50:51])
        still = operator.next("response/snapshot")["data"]
        camera.idle = BLANK
        assert "end in .jpg" in cli("fleet", "snapshot", "gate", site.path, code=1)
        cli("fleet", "snapshot", "gate", tmp_path / "seen.jpg", "--broker", site.broker.url)
    picture = cv2.imdecode(np.frombuffer(base64.b64decode(still["jpeg"]), np.uint8), cv2.IMREAD_COLOR)
    assert picture.shape[:2] == (still["height"], still["width"]) and list(still["zones"]) == ["far", "sky"]
    (left, top, _, bottom), (height, width) = still["tracks"][0], picture.shape[:2]
    blue, green, red = picture[round((top + bottom) / 2 * height), round(left * (width - 1))].tolist()
    assert min(red, green) > blue + 60
    assert cv2.imread(str(tmp_path / "seen.jpg")).shape[:2] == BLANK.shape and not site.path.exists()


def test_discovery_is_sent_again_at_home_assistant_s_birth_and_can_be_withdrawn(site):
    with (
        Client(MqttSettings(site.broker.url), ["homeassistant/device/#"]) as hub,
        site.online() as (_, operator),
    ):
        heard = hub.messages(30)
        first = next(heard)
        hub.publish("homeassistant/status", b"online")
        assert next(heard) == first
        status = operator.next("status")
        for component in json.loads(first.payload)["cmps"].values():
            if component.get("state_topic", "").endswith("/status"):
                assert set(re.findall(r"value_json\.(\w+)", component["value_template"])) <= status.keys()
        operator.push("all", 1, {"homeassistant": {"discovery": False}})
        assert next(heard).payload == b""


def test_each_node_is_its_own_device_under_an_id_that_discovery_takes():
    nodes = [
        Topics("edgegait", "a.b"),
        Topics("edgegait", "a_b"),
        Topics("edgegait", "門"),
        Topics("x", "a_b"),
    ]
    topics = {discovery_topic("ha", each) for each in nodes}
    assert len(topics) == 4 and all(
        re.fullmatch(r"ha/device/[\w-]+/config", each, re.ASCII) for each in topics
    )
    payloads = [json.loads(discovery("ha", each).payload) for each in nodes]
    ids = [component["unique_id"] for each in payloads for component in each["cmps"].values()]
    assert len(set(ids)) == len(ids) and all(each.keys() >= {"dev", "o", "cmps"} for each in payloads)
