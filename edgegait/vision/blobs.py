"""Connected regions of a foreground mask."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from edgegait.native import kernels
from edgegait.types import U8
from edgegait.vision.box import Box

MIN_AREA = 8
MAX_BLOBS = 64
PIXELS_PER_RUN = 16  # a mask with more runs than this allows is noise; its lower rows are passed over


@dataclass(slots=True)
class Blob:
    """One region. It is valid until its labeller is given the next mask."""

    box: Box
    area: int
    first_run: int


class Labeller:
    """Finds blobs as runs of pixels, so that empty parts of the picture cost almost nothing."""

    def __init__(self, pixels: int) -> None:
        self._runs = np.empty((pixels // PIXELS_PER_RUN + 1, 4), np.int32)
        self._blobs = np.empty((len(self._runs), 6), np.int32)
        self._blank = np.zeros(64, np.uint8)

    def find(self, mask: U8) -> list[Blob]:
        """The largest blobs, largest first."""
        count = kernels.label(mask, MIN_AREA, self._runs, self._blobs, self._blank)
        rows = sorted(self._blobs[:count].tolist(), key=itemgetter(4), reverse=True)[:MAX_BLOBS]
        return [
            Blob(Box(left, top, right, bottom), area, run) for left, top, right, bottom, area, run in rows
        ]

    def paint(self, blobs: Iterable[Blob], box: Box) -> U8:
        """The mask of some blobs, within a box that holds them all."""
        left, top, right, bottom = box
        mask = np.zeros((bottom - top, right - left), np.uint8)
        for blob in blobs:
            kernels.paint(self._runs, blob.first_run, left, top, mask)
        return mask

    def is_ghost(self, blob: Blob, luma: U8, previous: U8, background: U8) -> bool:
        """Whether the blob is only the place of something that the background took in, and that has left."""
        return bool(kernels.is_ghost(self._runs, blob.first_run, luma, previous, background))
