"""`silhouette`: DTW on the binary correlation of bit-packed silhouettes (Kale, 2.6.5)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgegait.config.stages import MatchSettings
from edgegait.gait.walk import COLUMNS, ROWS, Walk
from edgegait.match import dtw
from edgegait.match.columns import Fields
from edgegait.match.methods.sequence import LEGS
from edgegait.match.methods.warping import Warping
from edgegait.native import kernels
from edgegait.types import F64, I32

# Fewer frames than for width vectors, and rows in pairs, so that a node can hold a large gallery.
FRAMES_EACH, BAND_ROWS = 8, 2
WORD_BITS = 64


class Silhouettes(Warping):
    def __init__(self, settings: MatchSettings) -> None:
        self.name = f"silhouette {'legs' if settings.legs_only else 'body'} {settings.half_cycles}"
        self._top = LEGS if settings.legs_only else 0
        super().__init__(
            settings,
            np.dtype((np.uint64, ((ROWS - self._top) // BAND_ROWS * COLUMNS // WORD_BITS,))),
            FRAMES_EACH,
        )

    def describe(self, walk: Walk) -> Fields:
        sampling = self._sampling(walk)
        used = np.flatnonzero(sampling.any(0))
        rows = walk.silhouettes[used, self._top :].reshape(len(used), -1, BAND_ROWS, COLUMNS)
        cells = rows.mean(2, dtype=np.float32).reshape(len(used), -1)
        return self._fields(np.packbits(sampling[:, used] @ cells > 127, axis=1).view(np.uint64))

    def distances(self, probe: Fields, enrolled: Fields) -> F64:
        def warp(frames: NDArray[Any], band: int) -> I32:
            costs = np.empty(len(enrolled["steps"]), np.int32)
            kernels.warp_silhouettes(frames, enrolled["steps"], band, dtw.scratch(2, len(frames)), costs)
            return costs

        return self._least(probe, warp)


measure = Silhouettes
