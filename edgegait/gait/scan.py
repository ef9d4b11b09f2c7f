"""The walks in a whole recording."""

from collections.abc import Iterable, Iterator

from edgegait.capture.frame import Frame
from edgegait.gait.finder import WalkFinder
from edgegait.gait.settings import GaitSettings
from edgegait.gait.walk import Sighting
from edgegait.vision.settings import VisionSettings


def scan(
    frames: Iterable[Frame], vision: VisionSettings, gait: GaitSettings, *, masks: bool = False
) -> Iterator[Sighting]:
    """Each call is a scene of its own. Walks that are in view at its end are ended there."""
    finder = WalkFinder(vision, gait, masks=masks)
    for frame in frames:
        yield from finder.feed(frame)
    yield from finder.finish()
