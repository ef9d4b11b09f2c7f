"""Connected regions of a foreground mask."""

from collections.abc import Iterable
from operator import itemgetter

import msgspec
import numpy as np

from edgegait.native import kernels
from edgegait.types import U8
from edgegait.vision.box import Box

MIN_AREA = 8
MAX_BLOBS = 64
PIXELS_PER_RUN = 16  # a mask with more runs than this allows is noise; its lower rows are passed over


class Blob(msgspec.Struct, gc=False):
    """One region. It is valid until its labeller is given the next mask."""

    box: Box
    area: int
    first_run: int
    ghost: bool  # it is only the place of something that the background took in, and that has left


class Labeller:
    """Finds blobs as runs of pixels, so that empty parts of the picture cost almost nothing."""

    def __init__(self, pixels: int) -> None:
        self._runs = np.empty((pixels // PIXELS_PER_RUN + 1, 4), np.int32)
        self._blobs = np.empty((len(self._runs), 7), np.int32)

    def find(self, mask: U8, pictures: tuple[U8, U8, U8] | None = None) -> list[Blob]:
        """The largest blobs, largest first. Ghosts are told by this frame, the last, and the background."""
        blobs = self._blobs[: kernels.label(mask, MIN_AREA, self._runs, self._blobs)]
        if pictures:
            kernels.mark_ghosts(self._runs, blobs, *pictures)
        rows = sorted(blobs.tolist(), key=itemgetter(4), reverse=True)[:MAX_BLOBS]
        return [
            Blob(Box(left, top, right, bottom), area, run, ghost == 1)
            for left, top, right, bottom, area, run, ghost in rows
        ]

    def pack(self, blobs: Iterable[Blob], box: Box) -> U8:
        """The bit-packed mask of some blobs, within a box that holds them all."""
        bits = np.zeros((box.bottom - box.top, (box.right - box.left + 7) >> 3), np.uint8)
        for blob in blobs:
            kernels.paint(self._runs, blob.first_run, box.left, box.top, bits)
        return bits

    def paint(self, blobs: Iterable[Blob], box: Box) -> U8:
        """The same as 0 and 1."""
        return np.unpackbits(self.pack(blobs, box), axis=1, count=box.width)
