"""JSON from the broker, as a node and as the operator's commands take it."""

import time
from types import SimpleNamespace

import msgspec

from edgegait.clock import Moment
from edgegait.config.load import load_config
from edgegait.errors import ConfigError
from edgegait.fusion.service import FusionService
from edgegait.gait.camera.lens import homography_of
from edgegait.gallery.index import Snapshot
from edgegait.gallery.store import Gallery
from edgegait.mqtt import requests
from edgegait.mqtt.link import Message
from edgegait.mqtt.protocol import Response
from edgegait.node.inbox import Inbox
from edgegait.node.rollout import Rollout
from edgegait.pipeline.pipeline import Pipeline
from fuzzing.target import Target, recogniser, sighting, texts

QUESTION = b"QUESTION"  # stands for the id of the question that the node has asked


def request(data, folder):
    """As each command. The answer to it must be one that can be sent."""
    parsed = [requests.parse(Message(f"request/{command}", data))[1] for command in requests.COMMANDS]
    for each in parsed:
        msgspec.json.encode(Response("error", error=getattr(each, "error", ""), transaction=each.transaction))
    if not isinstance(enroll := parsed[0], requests.Enroll):
        raise ConfigError(enroll.error)
    with Gallery(folder / "gallery.db") as gallery:
        gallery.check_enrolment(enroll.person, enroll.tags, requests.expiry_of(enroll.expires))


def desired(data, folder):
    """It is applied or refused, and either outlives a restart."""
    local = load_config(None, ["node.id=gate", "mqtt.broker=mqtt://localhost"])
    applier = SimpleNamespace(
        names={},
        picture=None,
        settle=bool,
        frame_s=time.monotonic(),
        apply=lambda _, new: homography_of(new.gait.homography),
    )
    with Gallery(folder / "gallery.db") as gallery:
        rollout, inbox = Rollout(local, gallery.database), Inbox()
        inbox.configs.append(("all", data))
        rollout.work(inbox, applier)
        msgspec.json.encode([rollout.reported, Rollout(local, gallery.database).reported])
    if rollout.reported.error:
        raise ConfigError(rollout.reported.error)


def fusing(topic, *words):
    """A target that hears the input beside a walk of its own, and fuses the two."""

    def run(data, _folder):
        config, seen = load_config(None, ["node.id=gate", *words]), sighting()
        index = recogniser().index([("a", recogniser().template(seen.walk))])
        snapshot, sent, fused, clock = Snapshot(recogniser(), index, {"a": "Ada"}, {}), [], [], [0.0]
        service = FusionService(config, lambda: clock[0])
        service.see(*Pipeline(config, masks=True).decide([seen], snapshot, Moment.now()).updates)
        for clock[0] in (0.0, 6.0, 6.1, 30.0):
            if clock[0] == (6.1 if config.fusion.peer else 0.0):
                asked = msgspec.json.decode(sent[0].payload)["id"] if config.fusion.peer else ""
                service.hear(Message(topic, data.replace(QUESTION, asked.encode())))
            messages, complete = service.work(config, snapshot)
            sent += messages
            fused += [each.report for each in complete]
        if not fused:
            raise ConfigError("nothing was fused")
        assert fused[0].person in ("a", None) and all(0 <= each.score <= 1 for each in fused[0].candidates)

    return run


SCORES = '[{"person": "Ada", "score": 0.96}, {"person": "Bob", "score": 0.01}]'
TARGETS = {
    "request": Target(
        request,
        texts(
            '{"person": "Ada", "walks": 4, "timeout_s": 9, "tags": ["a"], "transaction": 1, '
            '"expires": "2999-01-01T00:00:00Z"}'
        ),
        msgspec.json,
    ),
    "desired": Target(
        desired,
        texts(
            '{"version": 1, "targets": ["gate"], "previous": {}, "config": {"match": {"threshold": 0.9}, '
            '"vision": {"refiner": "none", "ignore": [[[0, 0], [1, 0], [1, 1]]]}, "camera.rotation": 90, '
            '"alerts": {"rules": [{"name": "r", "tags": ["a"], "hours": "1:00-2:00", "cooldown_s": 1}]}}}'
        ),
        msgspec.json,
    ),
    "face": Target(
        fusing("edgegait/node/gate/face", "fusion.faces=holistic"),
        texts(f'{{"candidates": {SCORES}, "track": "17", "walk": null, "timestamp": null}}'),
        msgspec.json,
    ),
    "frigate": Target(
        fusing("frigate/tracked_object_update", "fusion.faces=hierarchical", "fusion.frigate_camera=door"),
        texts('{"type": "face", "id": "1.2-x", "camera": "door", "name": "ada", "score": 0.95, "box": [1]}'),
        msgspec.json,
    ),
    "peer": Target(
        fusing("edgegait/pair/gate/hall", "fusion.peer=hall"),
        lambda: [
            b'{"type": "answer", "id": "%s", "threshold": 0.9, "walks": [{"began_s": 10, "ended_s": 6, '
            b'"cadence_hz": %f, "candidates": %s}]}'
            % (QUESTION, sighting().walk.rhythm.cadence_hz, SCORES.encode())
        ],
        msgspec.json,
    ),
}
