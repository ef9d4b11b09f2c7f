"""One object's mask in one frame."""

import numpy as np

from edgegait.types import U8
from edgegait.vision.box import Box


class Silhouette:
    """A mask cut to its bounding box, in pixels of the working resolution.

    It is held bit-packed, since a track keeps some hundreds of them.
    """

    __slots__ = ("bits", "frame", "height", "left", "time_s", "top", "width")
    height: int
    width: int

    def __init__(self, frame: int, time_s: float, left: int, top: int, mask: U8) -> None:
        self.frame = frame
        self.time_s = time_s
        self.left = left
        self.top = top
        self.height, self.width = mask.shape
        self.bits: U8 = np.packbits(mask, axis=1)  # (height, ceil(width / 8)), leftmost pixel highest

    @classmethod
    def packed(cls, frame: int, time_s: float, box: Box, bits: U8) -> "Silhouette":
        """From a mask that is bit-packed already."""
        self = cls.__new__(cls)
        self.frame, self.time_s, self.bits = frame, time_s, bits
        self.left, self.top, self.width, self.height = box.left, box.top, box.right - box.left, len(bits)
        return self

    @property
    def mask(self) -> U8:
        """(height, width), 0 or 1."""
        return np.unpackbits(self.bits, axis=1, count=self.width)
