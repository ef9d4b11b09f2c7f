"""What the recognisers that warp raw half-cycles share (Kale, 2.4.1 and 4.1.1)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgegait.config.stages import MatchSettings
from edgegait.gait.walk import Walk
from edgegait.match import dtw
from edgegait.match.columns import Fields
from edgegait.match.methods import sequence
from edgegait.types import F32, F64, I32, U8

FRAMES_EACH = 10  # in a half-cycle, as in the thesis's UMD data


class Warping:
    """Stores `half_cycles` of a walk as `steps`, and the one that follows them as `further`."""

    probe_only: tuple[str, ...] = ("further",)

    def __init__(self, settings: MatchSettings, frame: np.dtype[Any], frames_each: int = FRAMES_EACH) -> None:
        self._settings = settings
        self.variant = "interpolated" if settings.interpolate else "nearest"
        self._each, self._frames = frames_each, settings.half_cycles * frames_each
        shapes = {"steps": self._frames, "further": frames_each}
        self.layout = np.dtype([(name, frame.base, (count, *frame.shape)) for name, count in shapes.items()])

    def _sampling(self, walk: Walk) -> F32:
        count = self._settings.half_cycles + 1
        return sequence.half_cycles(walk, count, self._each, interpolate=self._settings.interpolate)

    def _fields(self, frames: NDArray[Any]) -> Fields:
        return {"steps": frames[: self._frames], "further": frames[self._frames :]}

    def _least(self, probe: Fields, warp: Callable[[NDArray[Any], int], I32]) -> F64:
        """The mean distance along the path. A silhouette hides which foot leads, so both are tried."""
        frames = np.concatenate([probe["steps"], probe["further"]])
        band = dtw.thesis_band(self._frames, self._frames)
        starts = (0, self._each) if self._settings.either_foot else (0,)
        costs = [warp(frames[start : start + self._frames], band) for start in starts]
        return np.asarray(np.min(costs, axis=0) / self._frames)


def lanes(values: int) -> int:
    """Room for that many values in whole blocks, as warping reads them."""
    return values + -values % dtw.BLOCK


def as_bytes(values: F32 | F64) -> U8:
    """Rounded, clipped and padded along the last axis."""
    padded = np.zeros((*values.shape[:-1], lanes(values.shape[-1])), np.uint8)
    padded[..., : values.shape[-1]] = np.clip(values.round(), 0, 255)
    return padded
