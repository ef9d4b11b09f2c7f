"""From a decoded frame to tracks, beside OpenCV's MOG2, opening and connected components."""

import itertools
from dataclasses import replace

import cv2
from benchmarks.timing import least_seconds, mog2_chain

from edgegait.capture.source import open_clip
from edgegait.config.stages import VisionSettings
from edgegait.vision.watcher import Watcher

HEADINGS = (
    *("Footage", "Tracks a frame", "320x240 grey", "colour", "640x480 grey", "colour"),
    *("not shrunk", "with the refiner"),
)
FRAMES = 300
LEAN = VisionSettings(refiner="none")
WHOLE = VisionSettings(refiner="none", max_pixels=640 * 480)


def run(inputs):
    for video in inputs.videos or [inputs.walk((640, 480))]:
        ratios = []
        for size, more in ((320, 240), []), ((640, 480), [WHOLE, VisionSettings()]):
            colour = [
                replace(frame, image=cv2.resize(frame.image, size, interpolation=cv2.INTER_AREA))
                for frame in itertools.islice(open_clip(str(video)).frames(), 40 if inputs.quick else FRAMES)
            ]
            grey = [replace(frame, image=cv2.cvtColor(frame.image, cv2.COLOR_BGR2GRAY)) for frame in colour]
            ratios += [*_ratios(grey, LEAN), *_ratios(colour, LEAN, *more)]
        tracks = sum(_watch(colour, VisionSettings())) / len(colour)
        yield video.stem if inputs.videos else "A rendered walker", f"{tracks:.1f}", *ratios


def _watch(frames, settings):
    watcher = Watcher(settings)
    return [len(watcher.feed(frame)) for frame in frames]


def _ratios(frames, *settings):
    jobs = [lambda each=each: _watch(frames, each) for each in settings]
    theirs, *ours = least_seconds(lambda: mog2_chain(frame.image for frame in frames), *jobs, rounds=3)
    return [f"{theirs / seconds:.1f}x" for seconds in ours]
