"""The walks in a recording."""

from collections.abc import Iterable, Iterator

from edgegait.capture.frame import Clip, Frame
from edgegait.errors import EdgegaitError
from edgegait.gait.finder import WalkFinder
from edgegait.gait.walk import Sighting, Walk
from edgegait.node.config import Config


def sightings(frames: Iterable[Frame], config: Config, *, masks: bool) -> Iterator[Sighting]:
    """Each call is a scene of its own."""
    finder = WalkFinder(config.vision, config.gait, masks=masks)
    for frame in frames:
        yield from finder.feed(frame)
    yield from finder.finish()


def usable_walks(clip: Clip, frames: Iterable[Frame], config: Config, *, masks: bool) -> list[Walk]:
    """Each whole walk in a clip's frames. There must be one."""
    ended = [each for each in sightings(frames, config, masks=masks) if each.ended]
    if walks := [each.walk for each in ended if each.walk]:
        return walks
    cause = next((each.reason.advice for each in ended if each.reason), "no walker was seen")
    raise EdgegaitError(f"{clip.name} holds no usable walk, as {cause}")
