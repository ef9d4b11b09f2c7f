"""The walks in a recording."""

from collections.abc import Iterable

from edgegait.capture.frame import Clip, Frame
from edgegait.errors import EdgegaitError
from edgegait.gait.scan import scan
from edgegait.gait.walk import Walk
from edgegait.node.config import Config


def usable_walks(clip: Clip, frames: Iterable[Frame], config: Config, *, masks: bool) -> list[Walk]:
    """Each whole walk in a clip's frames. There must be one."""
    ended = [each for each in scan(frames, config.vision, config.gait, masks=masks) if each.ended]
    if walks := [each.walk for each in ended if each.walk]:
        return walks
    cause = next((each.reason.advice for each in ended if each.reason), "no walker was seen")
    raise EdgegaitError(f"{clip.name} holds no usable walk, as {cause}")
