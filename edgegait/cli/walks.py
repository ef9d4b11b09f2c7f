"""The walks in a recording."""

from collections.abc import Iterable, Iterator

from edgegait.capture.frame import Frame
from edgegait.gait.finder import WalkFinder
from edgegait.gait.walk import Sighting
from edgegait.node.config import Config


def sightings(frames: Iterable[Frame], config: Config, *, masks: bool) -> Iterator[Sighting]:
    """Each call is a scene of its own."""
    finder = WalkFinder(config.vision, config.gait, masks=masks)
    for frame in frames:
        yield from finder.feed(frame)
    yield from finder.finish()
