"""From a decoded frame to tracks, beside OpenCV's MOG2, opening and connected components."""

import itertools
from dataclasses import replace

import cv2
from benchmarks.timing import least_seconds, mog2_chain

from edgegait import sim
from edgegait.capture.source import open_clip
from edgegait.vision.settings import VisionSettings
from edgegait.vision.watcher import Watcher

FRAMES = 300
LEAN = VisionSettings(refiner="none")


def footage(videos):
    """(name, a function that gives its frames) for each video, or else for a rendered walker."""
    named = [(path.name, open_clip(str(path), 25).frames) for path in videos]
    return named or [("a rendered walker", sim.crossing(sim.Person.from_seed(1), size=(640, 480)).frames)]


def watch(frames, settings):
    watcher = Watcher(settings)
    return [len(watcher.feed(frame)) for frame in frames]


def run(quick, videos):
    for name, read in footage(videos):
        for size in (320, 240), (640, 480):
            colour = [
                replace(frame, image=cv2.resize(frame.image, size, interpolation=cv2.INTER_AREA))
                for frame in itertools.islice(read(), 40 if quick else FRAMES)
            ]
            grey = [replace(frame, image=cv2.cvtColor(frame.image, cv2.COLOR_BGR2GRAY)) for frame in colour]
            what = f"{name}, {size[0]}x{size[1]}"
            yield f"Frame to tracks, {what}, grey", _ratios(grey, LEAN)[0], "8x"
            whole = VisionSettings(refiner="none", max_pixels=size[0] * size[1])
            lean, unshrunk, refined = _ratios(colour, LEAN, whole, VisionSettings())
            yield f"Frame to tracks, {what}, colour", lean, "8x"
            if size == (640, 480):
                yield "The same, not shrunk to the working resolution", unshrunk, ""
                tracks = sum(watch(colour, VisionSettings())) / len(colour)
                yield f"The same with the refiner, {tracks:.1f} tracks a frame", refined, "2x for one walker"


def _ratios(frames, *settings):
    jobs = [lambda each=each: watch(frames, each) for each in settings]
    theirs, *ours = least_seconds(lambda: mog2_chain(frame.image for frame in frames), *jobs, rounds=3)
    return [
        f"{theirs / s:.1f}x ({1e3 * s / len(frames):.2f} against {1e3 * theirs / len(frames):.2f} ms)"
        for s in ours
    ]
