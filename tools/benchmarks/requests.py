"""Each MQTT request and config change at a node that shares its gallery, and each command of an operator.

A node's time is that of all its threads but the one that takes the frames.
"""

import time
from itertools import count

import msgspec
from benchmarks.inputs import name_of
from benchmarks.rig import PATIENCE_S, Rig, listed, until
from benchmarks.timing import EDGEGAIT, SIZES, Cost, compared, cpu_s, finished, peak_mib

from edgegait.mqtt import requests
from edgegait.mqtt.protocol import Desired, Layer

HEADINGS = SIZES
SETTINGS = "privacy.snapshots=always", "fleet.trial_s=1"
SETTLE_S = 0.5  # what a change sets off, such as sharing it, counts too
REQUESTS = {
    "people": requests.People(),
    "layers": requests.Layers(),
    "snapshot": requests.Snapshot(),
    "enroll": requests.Enroll("Ada", walks=1),
    "rename": requests.Rename("Ada", "Grace"),
    "label": requests.Relabel("Grace", tags=("staff",)),
    "undo": requests.Undo("Grace"),
    "forget": requests.Forget(name_of(0)),
}
CONFIGS = {
    "`gait.min_height`": {"gait": {"min_height": 40}},
    "`match.threshold`": {"match": {"threshold": 0.9}},
    "`match.method`, to `width`": {"match": {"method": "width"}},
}


def run(inputs):
    usual, large = (dict(_measure(inputs, people)) for people in inputs.people)
    for name in usual:
        yield compared(name, usual[name], large[name])


def _measure(inputs, people):
    with Rig(["gate", "hall", "yard"]) as rig, rig.fleet() as fleet:
        inputs.gallery(rig.gallery("gate"), people)
        for name, what in ("gate", "Sending everyone to the fleet"), ("hall", "Taking everyone in"):
            node = rig.run(name, inputs.walk(), *SETTINGS)
            until(fleet, [name], lambda view: view.status.people == listed(fleet) == people)
            yield what, Cost(cpu_s(node.pid, main_thread=False), peak_mib(node.pid))
            if name == "gate":
                node.terminate()
                node.wait()

        def cost(work, *arguments):
            before_s = cpu_s(node.pid, main_thread=False)
            work(fleet, *arguments)
            time.sleep(SETTLE_S)
            return Cost(cpu_s(node.pid, main_thread=False) - before_s, peak_mib(node.pid))

        for name, request in REQUESTS.items():
            yield f"Request `{name}`", cost(_ask, request)
        yield "Request `enroll`, then `cancel`", cost(_cancel)
        yield from _operate(rig)
        for version, (name, config) in zip(count(1), CONFIGS.items()):
            yield f"A push of {name}", cost(_push, Desired(version, config))


def _ask(fleet, request):
    *_, (_, response) = fleet.ask(["hall"], request, PATIENCE_S)
    assert response.status == "ok", response


def _cancel(fleet):
    next(fleet.ask(["hall"], requests.Enroll("Alan")))
    _ask(fleet, requests.Cancel())


def _push(fleet, desired):
    fleet.client.publish(Layer("all").topic(fleet.prefix), msgspec.json.encode(desired), retained=True)
    until(fleet, ["hall"], lambda view: view.config.versions.get("all") == desired.version)
    until(fleet, ["hall"], lambda view: view.config.state == "applied")


def _operate(rig):
    """These are the command's own time and memory."""
    folder = rig.folder.parent
    (folder / "boot").mkdir()
    (folder / "boot" / "config.txt").touch()
    (folder / "layer.toml").write_text("enroll.walks = 3")
    for words in (
        ["fleet", "status"],
        ["fleet", "people"],
        ["fleet", "snapshot", "hall", "still.jpg"],
        ["fleet", "enroll", "Alan", "--walks", "1"],
        ["fleet", "rename", "Alan", "Edsger"],
        ["fleet", "label", "Edsger", "--tags", "staff"],
        ["fleet", "forget", "Edsger"],
        ["fleet", "push", "layer.toml", "--node", "hall"],
        ["fleet", "rollback", "--node", "hall"],
        ["fleet", "init", "another", "--node", "gate"],
        ["provision", "boot", "--node", "yard"],
        ["fleet", "rekey"],
    ):
        cost, _ = finished(*EDGEGAIT, "--config", rig.folder / "operator.toml", *words, cwd=folder)
        yield f"Command `{' '.join(words[: 2 if words[0] == 'fleet' else 1])}`", cost
