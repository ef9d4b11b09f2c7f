"""From decoded frames to events, beside OpenCV's MOG2, opening and connected components."""

import itertools
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from benchmarks.inputs import SMALL
from benchmarks.timing import Headline, least_seconds, mog2_chain

from edgegait.api import Images, open_gallery
from edgegait.capture.source import open_clip
from edgegait.config.stages import CameraSettings

HEADINGS = (
    *("Footage", "Size", "Events (usable)", "edgegait", "MOG2 chain", "Times its speed"),
    *("Resized to 320x240", "and with no refiner", "Slowest frame"),
)
# At 320x240, with the refiner and without it.
TARGETS = {"One walker": (6, None), "Two walkers": (3, 8), "Several": (3, 8), "A crowd": (2, None)}
FRAMES = 300


def run(inputs):
    films = inputs.videos | {"One walker, rendered": inputs.walk()}
    ratios = {}
    with (
        engine(inputs) as default,
        engine(inputs, "vision.refiner=none") as lean,
        engine(inputs, people=inputs.people[1]) as large,
    ):
        for name, video in films.items():
            clip = open_clip(str(video), CameraSettings())
            frames = itertools.islice(clip.frames(), 100 if inputs.quick else FRAMES)
            images, fps = [frame.image.copy() for frame in frames], 1 / clip.interval_s
            small = [cv2.resize(image, SMALL, interpolation=cv2.INTER_AREA) for image in images]
            events = list(default.identify(Images(images, fps)))
            theirs, ours = frame_ms(inputs, images, fps, default)
            theirs_small, ours_small, lean_small = frame_ms(inputs, small, fps, default, lean)
            ratios[name] = theirs / ours, theirs_small / ours_small
            targets = TARGETS.get(name.partition(":")[0], (None, None))
            yield (
                name,
                "{1}x{0}".format(*images[0].shape),
                f"{len(events)} ({sum(event.result != 'unusable' for event in events)})",
                *(f"{each:.2f} ms" for each in (ours, theirs)),
                f"{theirs / ours:.1f}x",
                *map(beside, (theirs_small / ours_small, theirs_small / lean_small), targets),
                f"{slowest_ms(large, small, fps):.1f} ms",
            )
    headline = [pair for name, pair in ratios.items() if name in inputs.videos] or ratios.values()
    recorded, resized = (f"{min(each):.1f} to {max(each):.1f}" for each in zip(*headline, strict=True))
    yield Headline(
        "Frames to events, people in view",
        f"{recorded} times the speed of OpenCV's MOG2 chain on {'real' if inputs.videos else 'rendered'} "
        f"footage as recorded, and {resized} at 320x240",
    )


def beside(ratio, target):
    return f"{ratio:.1f}x" + (f" (target {target}x{'' if ratio >= target else ', missed'})" if target else "")


@contextmanager
def engine(inputs, *settings, people=None):
    """On a gallery of the usual size, or of so many people."""
    with TemporaryDirectory(prefix="edgegait-frames-") as folder:
        path = inputs.gallery(Path(folder, "gallery.db"), people or inputs.people[0])
        with open_gallery(path, settings=settings) as opened:
            yield opened


def frame_ms(inputs, images, fps, *engines):
    """The CPU time of a frame in the MOG2 chain, and then in each engine."""
    jobs = [lambda each=each: list(each.identify(Images(images, fps))) for each in engines]
    seconds = least_seconds(lambda: mog2_chain(images), *jobs, rounds=1 if inputs.quick else 3)
    return 1000 * seconds / len(images)


def slowest_ms(engine, images, fps, rounds=3):
    """The CPU time from one picture's being taken to the next one's, at its least over some rounds."""
    stamps = []

    def stamped():
        for image in images:
            stamps.append(time.process_time())
            yield image
        stamps.append(time.process_time())

    for _ in range(rounds):
        list(engine.identify(Images(stamped(), fps)))
    return 1000 * np.diff(np.reshape(stamps, (rounds, -1))).min(0).max()
