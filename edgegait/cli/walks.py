"""The walks in a recording."""

from collections.abc import Iterable, Iterator

from edgegait.capture.frame import Clip, Frame
from edgegait.config.load import Config
from edgegait.errors import EdgegaitError
from edgegait.gait.finder import scan
from edgegait.gait.walk import Walk


def usable_walks(clip: Clip, frames: Iterable[Frame], config: Config, *, masks: bool) -> Iterator[Walk]:
    """Each whole walk in a clip's frames, as it ends. There must be one."""
    found, reason = False, None
    for each in scan(frames, config.vision, config.gait, masks=masks):
        reason = reason or each.reason
        if each.ended and each.walk:
            found = True
            yield each.walk
    if not found:
        cause = reason.advice if reason else "no walker was seen"
        raise EdgegaitError(f"{clip.name} holds no usable walk, as {cause}")
