"""How many are in view: the count itself, its topic, Home Assistant's sensors and the Python API."""

import json
from contextlib import nullcontext
from itertools import groupby

import jinja2
import pytest
from node_rig import ADA, BOB, Site, pictures, retained

from edgegait.api import Images, Occupancy, open_gallery
from edgegait.config.alerts import Zone
from edgegait.config.node import MqttSettings
from edgegait.errors import SourceError
from edgegait.gait.walk import Presence
from edgegait.mqtt.homeassistant import discovery, discovery_topic
from edgegait.mqtt.protocol import Topics
from edgegait.pipeline.occupancy import Headcount
from edgegait.vision.box import Box

TOPICS = Topics("edgegait", "gate")
LEFT = ((0, 0), (0.5, 0), (0.5, 1), (0, 1))
ZONES = f"alerts.zones=[{{name = 'left', polygon = {json.dumps(LEFT)}}}]"


def steadied(seen):
    """A digit for each tenth of a second, in and out."""
    headcount, counts = Headcount(()), []
    for tenth, count in enumerate(seen):
        headcount.add([Presence(0, 0, Box(0, 0, 1, 1), (0, 0), int(count), False, True)], tenth / 10)
        counts.append(headcount.occupancy.people)
    return "".join(map(str, counts))


@pytest.mark.parametrize(
    ("seen", "told"),
    [
        ("0001000100", "0"),
        ("111111" + "0" * 25 + "111111", "01"),
        ("111111" + "0" * 35, "010"),
        ("222222" + "1112" * 20, "02"),
        ("222222" + "1" * 20 + "0" * 35, "0210"),
    ],
)
def test_the_count_does_not_flicker(seen, told):
    assert "".join(count for count, _ in groupby(steadied(seen))) == told


def test_a_new_zone_has_its_count_at_once():
    headcount = Headcount(())
    for tenth in range(8):
        headcount.add([Presence(0, 0, Box(0, 0, 1, 1), (0.2, 0.9), 2, False, True)], tenth / 10)
    headcount.use([Zone("left", LEFT)])
    assert headcount.occupancy == Occupancy(2, {"left": 2})


def test_the_api_gives_it_for_each_frame(tmp_path):
    images = pictures(ADA) + pictures(ADA)[:1] * 80
    with open_gallery(tmp_path / "gallery.db", settings=[ZONES]) as gallery:
        counts = [(each.people, each.zones["left"]) for each in gallery.occupancy(Images(images))]
    assert len(counts) == len(images)
    assert [each for each, _ in groupby(counts)] == [(0, 0), (1, 1), (1, 0), (0, 0)]


def test_a_node_keeps_it_right_through_a_restart_a_push_and_a_lost_camera(tmp_path, mosquitto, eventually):
    site, settings = Site(tmp_path / "gallery.db", mosquitto, ZONES), MqttSettings(mosquitto.url)

    def held(topic=TOPICS["occupancy"]):
        return json.loads(retained(settings, topic)[topic])

    def entities():
        return {each.get("name") for each in held(discovery_topic("homeassistant", TOPICS))["cmps"].values()}

    with site.operator() as operator:
        operator.client.publish(TOPICS["occupancy"], b'{"people": 3, "zones": {}}', retained=True)
    with site.online() as (camera, operator):
        assert held() == {"people": 0, "zones": {"left": 0}}
        assert {"Occupancy", "People in view", "Occupancy of left", "People in left"} <= entities()
        camera.show(pictures(ADA)[:70])
        eventually(lambda: held() == {"people": 1, "zones": {"left": 1}})

        everywhere = {"name": "hall", "polygon": [[0, 0], [1, 0], [1, 1], [0, 1]]}
        operator.push("node/gate", 1, {"alerts": {"zones": [everywhere]}})
        eventually(lambda: held() == {"people": 1, "zones": {"hall": 1}})
        eventually(lambda: not {None, "People in left"} & entities())
        assert "People in hall" in entities()

        camera.state = "lost"
        eventually(lambda: held() == {"people": 0, "zones": {"hall": 0}})
        assert operator.next("status", lambda status: status["placement"])["placement"]["visits"] == 1
        camera.state = "streaming"
        camera.show(pictures(ADA)[:70])
        eventually(lambda: held()["people"] == 1)
    assert held()["people"] == 0


@pytest.mark.parametrize("end", ["stop", "lost", "error"])
def test_a_waiting_alert_goes_out_and_the_count_ends_at_nobody(tmp_path, mosquitto, eventually, end):
    def failing():
        raise SourceError("it has no readable frames any more")
        yield

    def people():
        return json.loads(retained(MqttSettings(mosquitto.url), TOPICS["occupancy"])[TOPICS["occupancy"]])[
            "people"
        ]

    rule = "alerts.rules=[{name = 'stranger', when = ['unknown', 'unidentifiable']}]"
    site = Site(tmp_path / "gallery.db", mosquitto, rule, "alerts.wait_s=60", "alerts.camera=false")
    site.enrol("Ada", ADA)
    with site.operator() as operator:
        with pytest.raises(SourceError) if end == "error" else nullcontext(), site.node() as camera:
            operator.online()
            camera.show(pictures(BOB)[:55] + pictures(BOB)[54:55] * 100)
            assert operator.next("event")["rules"] == []
            eventually(lambda: people() == 1)
            if end == "error":
                camera.play(failing())
            elif end == "lost":
                camera.state = "lost"
                eventually(lambda: people() == 0)
        assert operator.next("alert")["rules"] == ["stranger"] and people() == 0


@pytest.mark.parametrize("zone", ["porch", "items", "Küche 🚪", "it's {{ 7 * 7 }} \\ \"%}"])
def test_home_assistant_reads_a_zone_of_any_name(zone):
    entities = json.loads(discovery("ha", TOPICS, [zone], ["old"]).payload)["cmps"].values()
    payload = {"people": 2, "zones": {"other": 0, zone: 1}}
    states = {
        each["name"]: jinja2.Template(each["value_template"]).render(value_json=payload)
        for each in entities
        if each.get("state_topic") == TOPICS["occupancy"]
    }
    assert states == {
        "People in view": "2",
        "Occupancy": "ON",
        f"People in {zone}": "1",
        f"Occupancy of {zone}": "ON",
    }
    assert [each for each in entities if len(each) == 1] == [{"p": "sensor"}, {"p": "binary_sensor"}]
