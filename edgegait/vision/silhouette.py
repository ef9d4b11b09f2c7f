"""One object's mask in one frame."""

from dataclasses import dataclass

from edgegait.types import U8


@dataclass(frozen=True, slots=True)
class Silhouette:
    """A mask cut to its bounding box, in pixels of the working resolution."""

    frame: int
    time_s: float
    left: int
    top: int
    mask: U8  # (height, width), 0 or 1
