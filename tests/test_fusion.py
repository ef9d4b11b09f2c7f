"""Two cameras, and face with gait: only what is surely one person is fused."""

import json
import time
from dataclasses import replace
from functools import cache

import msgspec
import pytest
from node_rig import ADA, BOB, Site, pictures
from walking import crossing, endings

from edgegait.admin.client import Client
from edgegait.clock import Moment
from edgegait.config.load import Config, load_config
from edgegait.errors import ConfigError
from edgegait.fusion.service import FusionService
from edgegait.gallery.index import Snapshot
from edgegait.match import load_recogniser
from edgegait.mqtt.link import Message
from edgegait.pipeline.pipeline import Pipeline

STRANGER = 3  # at the same cadence as Ada
NAMES = {ADA: "Ada Lovelace", BOB: "Bob"}
VIEWS = {"gate": 0, "hall": 90}
TICK_S = 0.1


@cache
def sighting(seed, node, take=0):
    return endings(crossing(seed, take=take, azimuth_deg=VIEWS[node]).masks(), masks=True)[0]


@cache
def snapshot(node):
    """Each node has enrolled its own view, under ids of its own."""
    recogniser = load_recogniser(Config().match)
    walks = [(f"{node}{n}", sighting(n, node, take).walk) for n in NAMES for take in (1, 2)]
    index = recogniser.index((person, recogniser.template(walk)) for person, walk in walks)
    return Snapshot(recogniser, index, {f"{node}{n}": name for n, name in NAMES.items()}, {})


def update(config, seen):
    """What the node's pipeline makes of a sighting."""
    return Pipeline(config, masks=True).decide([seen], snapshot(config.node.id), Moment.now()).updates[0]


class Pair:
    """Two fusion services and the network between them, on a clock that the test turns."""

    def __init__(self, *words, paired=True, delay_s=0.0, skew_s=0.0):
        self.now_s, self._delay_s, self._flying, self.sent = 100.0, delay_s, [], []
        self.nodes, self.alerted = {}, []
        self.snapshots = {node: snapshot(node) for node in VIEWS}
        for node, peer, skew in (("gate", "hall", 0), ("hall", "gate", skew_s))[: 1 + paired]:
            config = load_config(None, [f"node.id={node}", f"fusion.peer={peer if paired else ''}", *words])
            self.nodes[node] = config, FusionService(config, lambda skew=skew: self.now_s + skew)

    def publish(self, message):
        self.sent.append(message)
        self._flying.append((self.now_s + self._delay_s, message))

    def walk(self, seed, *nodes, **changes):
        """A walk ends now."""
        for node in nodes:
            config, service = self.nodes[node]
            service.see(update(config, replace(sighting(seed, node), **changes)))

    def face(self, topic="edgegait/node/gate/face", retained=False, **content):
        self.publish(Message(topic, json.dumps(content).encode(), retained))
        self.wait(TICK_S)

    def wait(self, duration_s):
        for _ in range(round(duration_s / TICK_S)):
            self.now_s += TICK_S
            for node, (config, service) in self.nodes.items():
                for due_s, message in list(self._flying):
                    if due_s <= self.now_s and message.topic in service.topics:
                        self._flying.remove((due_s, message))
                        service.hear(message)
                messages, fused = service.work(config, self.snapshots[node])
                for message in messages:
                    self.publish(message)
                for each in fused:
                    self.alerted += [each.report] * each.new_name
                    event = msgspec.json.encode(self.snapshots[node].event(each.report))
                    self.publish(Message(f"edgegait/node/{node}/fused", event))

    def published(self, leaf="fused"):
        self.wait(20)
        return [json.loads(each.payload) for each in self.sent if each.topic.endswith(f"/{leaf}")]


def scores(**people):
    return [{"person": person, "score": score} for person, score in people.items()]


@pytest.mark.parametrize(("skew_s", "later_s"), [(0, 0), (-86400, 0), (7, 1.5)])
def test_one_walk_gives_one_fused_event_whatever_the_clocks_say(skew_s, later_s):
    pair = Pair(skew_s=skew_s)
    pair.walk(ADA, "gate")
    pair.wait(later_s)
    pair.walk(ADA, "hall")
    (event,) = pair.published()
    assert (event["node"], event["person"], event["sources"]) == ("gate", NAMES[ADA], ["gate", "hall"])
    assert pair.alerted == []  # the node's own event has named her


@pytest.mark.parametrize("seed", NAMES)
def test_namesakes_are_not_fused_as_one_person(seed):
    """Were their scores one name's, the fused event could get the other's id, and so their tags."""
    pair = Pair()
    names = {f"gate{each}": "Sam" for each in NAMES}
    pair.snapshots["gate"] = replace(snapshot("gate"), names=names, namesakes=set(names))
    shared = {f"hall{each}": f"Sam (gate{each})" for each in NAMES}  # as a peer with the same ids words them
    pair.snapshots["hall"] = replace(snapshot("hall"), names=shared)
    pair.walk(seed, "gate", "hall")
    assert [(each["person"], each["namesake"]) for each in pair.published()] == [("Sam", f"gate{seed}")]


def test_a_face_with_the_name_of_two_people_speaks_for_neither():
    pair = Pair("fusion.faces=hierarchical", paired=False)
    names = dict.fromkeys(snapshot("gate").names, "Sam")
    pair.snapshots["gate"] = replace(snapshot("gate"), names=names, namesakes=set(names))
    pair.walk(STRANGER, "gate")
    pair.face(candidates=scores(Sam=0.99))
    assert not any(each["person"] for each in pair.published())
    assert {each["person"] for each in pair.published("shortlist")[0]["candidates"]} == {
        "Sam (gate1)",
        "Sam (gate2)",
    }


def test_a_stranger_stays_unknown():
    pair = Pair()
    pair.walk(STRANGER, "gate", "hall")
    assert [each["result"] for each in pair.published()] == ["unknown"]
    assert pair.alerted == []


@pytest.mark.parametrize(
    "change", [{"names": {f"gate{BOB}": NAMES[BOB]}}, {"recogniser": load_recogniser(Config().match)}]
)
def test_a_walk_is_not_fused_once_its_walker_is_forgotten_or_the_recogniser_changes(change):
    pair = Pair()
    pair.walk(ADA, "gate", "hall")
    pair.wait(1)
    pair.snapshots["gate"] = replace(snapshot("gate"), **change)
    assert pair.published() == []


def test_a_fusion_gives_no_second_name_to_a_walk_that_was_named_early():
    pair = Pair()
    config, service = pair.nodes["gate"]
    early = update(config, sighting(BOB, "gate")).report
    service.see(replace(update(config, sighting(ADA, "gate")), report=early))
    pair.walk(ADA, "hall")
    assert (early.result, pair.published()) == ("match", [])


def test_a_missing_peer_gives_no_fusion_and_one_warning(caplog):
    pair = Pair()
    del pair.nodes["hall"]
    for serial in (-1, -2):
        pair.walk(ADA, "gate", serial=serial)
        assert pair.published() == []
    assert caplog.text.count("hall did not answer") == 1


def test_a_slow_network_cannot_shift_a_walk_onto_the_next_person():
    pair = Pair(delay_s=8)
    pair.walk(ADA, "hall")
    pair.wait(8)
    pair.walk(ADA, "gate")
    assert pair.published() == []


@pytest.mark.parametrize("second", [("gate",), ("hall",), ("gate", "hall")])
@pytest.mark.parametrize(("gap_s", "fused"), [(0.5, False), (4, False), (15, True)])
def test_a_second_person_near_in_time_to_either_camera_stops_the_fusion(second, gap_s, fused):
    pair = Pair()
    pair.walk(ADA, "gate", "hall")
    pair.wait(min(gap_s, 1))
    if gap_s < 5:
        pair.walk(BOB, *second, ended=False, last_frame=sighting(BOB, "gate").first_frame + 25)
    pair.wait(gap_s)
    pair.walk(BOB, *second)
    assert [each["person"] for each in pair.published()][:1] == [NAMES[ADA]] * fused


@pytest.mark.parametrize("other", [BOB, STRANGER])
def test_one_person_before_each_camera_at_once_is_not_fused(other):
    pair = Pair()
    pair.walk(other, "gate")
    pair.walk(ADA, "hall")
    assert [each for each in pair.published() if each["person"]] == []


def test_company_and_another_cadence_stop_the_fusion():
    walk = sighting(ADA, "hall").walk
    quicker = replace(walk, rhythm=replace(walk.rhythm, cadence_hz=1.2 * walk.rhythm.cadence_hz))
    slower = replace(walk, rhythm=replace(walk.rhythm, cadence_hz=walk.rhythm.cadence_hz / 1.2))
    for changes in ({"alone": False}, {"walk": quicker}, {"walk": slower}):
        pair = Pair()
        pair.walk(ADA, "gate")
        pair.walk(ADA, "hall", **changes)
        assert pair.published() == []


def test_a_node_is_not_its_own_peer():
    with pytest.raises(ConfigError, match="another node"):
        load_config(None, ["node.id=gate", "fusion.peer=gate"])


def frigate(name, track="1.5-abc", camera="porch", late_s=0):
    content = {"type": "face", "id": track, "name": name, "score": 0.97, "camera": camera}
    return {"topic": "frigate/tracked_object_update", "timestamp": time.time() - late_s, **content}


@pytest.mark.parametrize(
    ("faces", "fused"),
    [
        (lambda: [{"candidates": scores(**{"Ada Lovelace": 0.9, "Bob": 0.8})}], True),
        (lambda: [frigate(None), frigate("ada_lovelace"), frigate("Bob", "2", "garage")], True),
        (lambda: [{"candidates": "Ada"}, {**frigate("Bob"), "type": "lpr"}, frigate("Ada Lovelace")], True),
        (lambda: [frigate("Bob")], False),
        (lambda: [frigate("Carol")], False),
        (lambda: [frigate("Ada Lovelace"), frigate(None, "2")], False),
        (lambda: [frigate("Ada Lovelace", late_s=60)], False),
        (lambda: [{**frigate("Ada Lovelace"), "retained": True}], False),
        (lambda: [{"candidates": scores(Bob=0.5)}, {"candidates": scores(**{"Ada Lovelace": 1})}], False),
    ],
)
def test_a_face_is_fused_only_if_it_is_timely_alone_and_not_another_persons(faces, fused):
    pair = Pair("fusion.faces=holistic", "fusion.frigate_camera=porch", paired=False)
    pair.walk(ADA, "gate")
    for face in faces():
        pair.face(**face)
    assert [(each["person"], each["sources"]) for each in pair.published()] == [
        (NAMES[ADA], ["gate", "@face"])
    ] * fused


@pytest.mark.parametrize(("place", "named"), [(0, True), (1, False)])
def test_in_a_hierarchy_the_face_decides_among_the_shortlist(place, named):
    pair = Pair("fusion.faces=hierarchical", "fusion.shortlist=1", paired=False)
    pair.walk(STRANGER, "gate")
    pair.wait(2.5)
    (shortlist,) = (json.loads(each.payload) for each in pair.sent)
    (listed,) = (each["person"] for each in shortlist["candidates"])
    person = [listed, *set(NAMES.values()) - {listed}][place]
    pair.face(candidates=scores(**{person: 0.95}), walk=shortlist["id"])
    (event,) = pair.published()
    assert (event["walk"], event["person"]) == (shortlist["id"], person if named else None)


def test_whole_nodes_fuse_a_walk_over_a_broker(tmp_path, mosquitto):
    common = "fusion.window_s=0.5", "vision.refiner=none"
    gate = Site(tmp_path / "gate.db", mosquitto, *common, "fusion.peer=hall")
    hall = Site(tmp_path / "hall.db", mosquitto, *common, "fusion.peer=gate", node="hall")
    for site in (gate, hall):
        site.enrol("Ada", ADA)
    frames = pictures(ADA)
    with gate.online() as (side, operator), hall.online() as (front, _):
        for part in (frames[:-40], frames[-40:]):
            side.show(part)
            front.show(part)
        own, fused = operator.next("event"), operator.next("fused")
        assert (fused["walk"], fused["person"], fused["sources"]) == (own["id"], "Ada", ["gate", "hall"])


def test_a_name_that_only_the_fusion_gives_is_an_alert(tmp_path, mosquitto):
    words = "fusion.faces=hierarchical", "fusion.window_s=0.1", "match.threshold=0.999999999"
    site = Site(tmp_path / "gate.db", mosquitto, *words)
    site.enrol("Ada", ADA)
    with site.online() as (camera, operator), Client(site.config().mqtt, ["edgegait/#"]) as faces:
        camera.show(pictures(ADA))
        face = {"candidates": scores(Ada=0.99), "walk": operator.next("shortlist")["id"]}
        faces.publish("edgegait/node/gate/face", json.dumps(face).encode())
        own, fused, alert = map(operator.next, ("event", "fused", "alert"))
    assert (own["result"], own["rules"]) == ("unknown", [])
    assert (alert["person"], alert["rules"], alert["walk"]) == ("Ada", ["match"], own["id"])
    assert alert | {"age_s": 0} == fused | {"age_s": 0}


def test_a_fused_unknown_resembles_nobody(tmp_path, mosquitto):
    words = "fusion.faces=hierarchical", "fusion.window_s=0.1", "match.threshold=0.999999999"
    site = Site(tmp_path / "gate.db", mosquitto, *words)
    site.enrol("Ada", ADA)
    with site.online() as (camera, operator), Client(site.config().mqtt, ["edgegait/#"]) as faces:
        camera.show(pictures(ADA))
        face = {"candidates": scores(Ada=0.3), "walk": operator.next("shortlist")["id"]}
        faces.publish("edgegait/node/gate/face", json.dumps(face).encode())
        fused = operator.next("fused")
    assert (fused["result"], fused["candidates"], fused["rules"]) == ("unknown", [], [])


def test_a_pushed_method_names_people_from_the_walks_already_stored(tmp_path, mosquitto):
    site = Site(tmp_path / "gate.db", mosquitto, "fleet.trial_s=0.1")
    site.enrol("Ada", ADA, takes=(0,))
    with site.online(idle=pictures(ADA)[0]) as (camera, operator):
        operator.push("all", 1, {"match": {"method": "hmm-direct", "fuse": ["width"], "half_cycles": 2}})
        assert operator.config("applied", all=1)["config"]["match"]["method"] == "hmm-direct"
        for seed, person in ((ADA, "Ada"), (BOB, None)):
            camera.show(pictures(seed))
            assert operator.next("event")["person"] == person
