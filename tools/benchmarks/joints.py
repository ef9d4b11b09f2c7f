"""From a walk's masks to its rectified joints, beside OpenCV's MOG2 chain on the same frames at 320x240."""

import cv2
from benchmarks.timing import least_seconds, mog2_chain

from edgegait import sim
from edgegait.evaluate.rendered import walks_in
from edgegait.gait.joints.stride import find_stride
from edgegait.gait.view.geometry import glance

HEADINGS = "", "Measured", "Target"


def run(inputs):
    cv2.setNumThreads(1)
    for azimuth_deg in (0,) if inputs.quick else (0, 45):
        scene = sim.crossing(sim.Person.from_seed(1), azimuth_deg=azimuth_deg)
        images = [cv2.cvtColor(frame.image, cv2.COLOR_BGR2GRAY) for frame in scene.frames()]
        (walk,) = walks_in(scene.masks())
        joints_s, peer_s, azimuth_s = least_seconds(
            lambda walk=walk: find_stride(walk),
            lambda images=images: mog2_chain(images),
            lambda walk=walk: glance(walk),
            rounds=3 if inputs.quick else 7,
        )
        ours_ms, peer_ms = 1000 * joints_s / len(walk.silhouettes), 1000 * peer_s / len(images)
        yield (
            f"Joints a frame, at {azimuth_deg} degrees",
            f"{ours_ms:.2f} ms, {ours_ms / peer_ms:.2f}x the MOG2 chain's {peer_ms:.2f} ms",
            "at most 1x",
        )
        yield f"An event's azimuth, at {azimuth_deg} degrees", f"{1000 * azimuth_s:.1f} ms", ""
