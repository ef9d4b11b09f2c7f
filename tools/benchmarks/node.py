"""Start-up and peak memory of `edgegait run`, by the number of people and how the node came by them."""

import time
from pathlib import Path

from benchmarks.inputs import SMALL, name_of
from benchmarks.rig import Rig, listed, until
from benchmarks.timing import peak_mib

from edgegait.mqtt.requests import Forget

HEADINGS = "Node", "People", "Start", "Peak memory", "Added by the people", "Target"
LEAN = "vision.refiner=none"
# With 100 people. TLS and sharing are allowed 9 MiB.
TARGETS = {
    (False, True): "75 MiB",
    (False, False): "103 MiB",
    (True, True): "84 MiB",
    (True, False): "112 MiB",
}
LARGE_TARGET = "2 s, and 16 MiB added"


def run(inputs):
    video = inputs.footage(inputs.videos[0], SMALL, 12) if inputs.videos else inputs.walk()
    usual, large = inputs.people
    for (sharing, lean), target in TARGETS.items():
        name = ("TLS and sharing" if sharing else "Alone") + (", no refiner" if lean else "")
        for people in (usual,) if lean else (0, usual, large):
            for how, start_s, mib, later_mib in _measure(
                inputs, video, people, sharing, [LEAN] if lean else []
            ):
                if not people:
                    empty_mib, empty_later_mib = mib, later_mib
                # An empty node peaks as it starts, which would hide much of what the people add later.
                added = (
                    ""
                    if lean or not people
                    else f"{max(mib - empty_mib, later_mib - empty_later_mib):.1f} MiB"
                )
                goal = {usual: target, large: LARGE_TARGET}.get(people, "")
                yield name + how, f"{people:,}", f"{start_s:.2f} s", f"{mib:.1f} MiB", added, goal


def _measure(inputs, video, people, sharing, settings):
    """With sharing, one node hands its people to the broker, and then an empty one takes them all in."""
    with Rig(["gate", "hall"] if sharing else []) as rig, rig.fleet() as fleet:
        inputs.gallery(rig.gallery("gate"), people)
        for name in ["gate", "hall"] if sharing and people else ["gate"]:
            began_s = time.monotonic()
            node = rig.run(name, video, *settings)
            start_s = until(fleet, [name], lambda view: view.status.camera == "streaming", began_s)
            start_mib = peak_mib(node.pid)
            Path(f"/proc/{node.pid}/clear_refs").write_text("5")  # the peak starts again
            until(fleet, [name], lambda view, people=people: view.status.people == people)
            until(fleet, [name], lambda _, people=people: not sharing or listed(fleet) == people)
            if people:  # a change builds the next index while the last one serves
                fleet.result(name, Forget(name_of(people - 1)), dict)
                people -= 1
            time.sleep(3 if inputs.quick else 12)
            later_mib = peak_mib(node.pid)
            yield (
                ", filled by the fleet" if name == "hall" else "",
                start_s,
                max(start_mib, later_mib),
                later_mib,
            )
            node.kill()
