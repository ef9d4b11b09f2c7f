"""From decoded frames to events, beside OpenCV's MOG2, opening and connected components."""

import itertools
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
from benchmarks.inputs import SMALL
from benchmarks.timing import Headline, least_seconds, mog2_chain

from edgegait.api import Images, open_gallery
from edgegait.capture.source import open_clip
from edgegait.config.stages import CameraSettings

HEADINGS = (
    *("Footage", "Size", "Events (usable)", "edgegait", "MOG2 chain", "Times its speed"),
    *("Resized to 320x240", "and with no refiner"),
)
FRAMES = 300


def run(inputs):
    films = inputs.videos | {"One walker, rendered": inputs.walk()}
    ratios = {}
    with engine(inputs) as default, engine(inputs, "vision.refiner=none") as lean:
        for name, video in films.items():
            clip = open_clip(str(video), CameraSettings())
            frames = itertools.islice(clip.frames(), 100 if inputs.quick else FRAMES)
            images, fps = [frame.image.copy() for frame in frames], 1 / clip.interval_s
            small = [cv2.resize(image, SMALL, interpolation=cv2.INTER_AREA) for image in images]
            events = list(default.identify(Images(images, fps)))
            theirs, ours = frame_ms(inputs, images, fps, default)
            theirs_small, ours_small, lean_small = frame_ms(inputs, small, fps, default, lean)
            ratios[name] = theirs / ours, theirs_small / ours_small
            yield (
                name,
                "{1}x{0}".format(*images[0].shape),
                f"{len(events)} ({sum(event.result != 'unusable' for event in events)})",
                *(f"{each:.2f} ms" for each in (ours, theirs)),
                *(f"{each:.1f}x" for each in (*ratios[name], theirs_small / lean_small)),
            )
    headline = [pair for name, pair in ratios.items() if name in inputs.videos] or ratios.values()
    recorded, resized = (f"{min(each):.1f} to {max(each):.1f}" for each in zip(*headline, strict=True))
    yield Headline(
        "Frames to events, people in view",
        f"{recorded} times the speed of OpenCV's MOG2 chain on {'real' if inputs.videos else 'rendered'} "
        f"footage as recorded, and {resized} at 320x240",
    )


@contextmanager
def engine(inputs, *settings):
    """On a gallery of the usual size."""
    with TemporaryDirectory(prefix="edgegait-frames-") as folder:
        path = inputs.gallery(Path(folder, "gallery.db"), inputs.people[0])
        with open_gallery(path, settings=settings) as opened:
            yield opened


def frame_ms(inputs, images, fps, *engines):
    """The CPU time of a frame in the MOG2 chain, and then in each engine."""
    jobs = [lambda each=each: list(each.identify(Images(images, fps))) for each in engines]
    seconds = least_seconds(lambda: mog2_chain(images), *jobs, rounds=1 if inputs.quick else 3)
    return 1000 * seconds / len(images)
