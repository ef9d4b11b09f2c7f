"""`edgegait run` beside the `motion` daemon: both at once, on the same H.264 file at 25 frames a second."""

import time
from pathlib import Path

from benchmarks.inputs import FPS, FULL_HD, SMALL
from benchmarks.rig import Rig, until
from benchmarks.timing import cpu_s, peak_mib, status_of
from local_broker import find_program

HEADINGS = "Footage", "motion", "edgegait", "Times as much", "Target", "edgegait, no refiner"
REFINERS = "builtin", "none"
SETTLE_S = 4
# It detects with its defaults and the despeckling of Debian's config, and serves and stores nothing.
CONFIG = """
daemon off
webcontrol_port 0
stream_port 0
picture_output off
movie_output off
target_dir {folder}
netcam_url file://{video}
netcam_params capture_rate={fps}
framerate {fps}
width {size[0]}
height {size[1]}
despeckle_filter EedDl
"""


def run(inputs):
    assert find_program("motion"), "this part needs the `motion` daemon: apt install motion"
    seconds = 5 if inputs.quick else 20
    # Each with the most CPU time that a node may take, in multiples of motion's.
    films = [("Nobody, rendered", inputs.nobody(), SMALL, 1), ("A rendered walker", inputs.walk(), SMALL, 2)]
    films += [(name, video, SMALL, 3) for name, video in list(inputs.videos.items())[:1]]
    if not inputs.quick:
        films.append(("A rendered walker", inputs.walk(FULL_HD), FULL_HD, 1))
    for name, video, size, target in films:
        film = inputs.footage(video, size, seconds + 3 * SETTLE_S)
        (their_ms, theirs), (our_ms, ours), (_, lean) = _measure(inputs, film, size, seconds)
        goal = f"{target}x" + " (missed)" * (our_ms > target * their_ms)
        yield "{}, {}x{}".format(name, *size), theirs, ours, f"{our_ms / their_ms:.1f}x", goal, lean


def _measure(inputs, video, size, seconds):
    with Rig() as rig, rig.fleet() as fleet:
        config = rig.folder / "motion.conf"
        config.write_text(CONFIG.format(folder=rig.folder, video=video, fps=FPS, size=size))
        for each in REFINERS:
            inputs.gallery(rig.gallery(each), inputs.people[0])
        motion = rig.start([find_program("motion"), "-n", "-c", config])
        nodes = [
            rig.run(each, video, f"vision.refiner={each}", "mqtt.status_interval_s=5") for each in REFINERS
        ]
        until(fleet, REFINERS, lambda view: view.status.camera == "streaming")
        time.sleep(SETTLE_S)
        pids = [each.pid for each in (motion, *nodes)]
        before_s, sleeps, began_s = list(map(cpu_s, pids)), _sleeps(motion.pid), time.monotonic()
        time.sleep(seconds)
        took_s = time.monotonic() - began_s
        fleet.poll()
        rates = [
            (_sleeps(motion.pid) - sleeps) / took_s,
            *(fleet.nodes[each].status.fps for each in REFINERS),
        ]
        times_ms = [
            1000 * (cpu_s(pid) - at_s) / took_s / FPS for pid, at_s in zip(pids, before_s, strict=True)
        ]
        # One that drops frames would look cheap.
        slow = [f", at only {fps:.0f} frames a second" if fps < 0.9 * FPS else "" for fps in rates]
        return [
            (ms, f"{ms:.2f} ms, {peak_mib(pid):.0f} MiB{note}")
            for pid, ms, note in zip(pids, times_ms, slow, strict=True)
        ]


def _sleeps(pid):
    """motion reports no frame rate without its web port, but its loop sleeps after each frame."""
    threads = map(status_of, Path(f"/proc/{pid}/task").iterdir())
    return next(int(each["voluntary_ctxt_switches"]) for each in threads if each["Name"].startswith("ml"))
