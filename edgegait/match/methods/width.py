"""`width`: the width vector and the features derived from it, under DTW (Kale, chapter 2)."""

import numpy as np

from edgegait.config.stages import MatchSettings
from edgegait.gait.walk import COLUMNS, ROWS, Walk
from edgegait.match import dtw
from edgegait.match.columns import Fields
from edgegait.match.methods import sequence
from edgegait.match.methods.warping import Warping, as_bytes, lanes
from edgegait.types import F32, F64

THESIS_ROWS = 168  # its filters are stated for vectors of this length, so ours are stretched to it
# For each feature: the points of the mean filter, and the factor of down-sampling.
FILTERS = {
    "raw": (1, 1),
    "smoothed-3": (3, 1),
    "smoothed-5": (5, 4),
    "smoothed-11": (11, 8),
    "smoothed-21": (21, 16),
    "differenced": (5, 4),
    "eigen": (5, 4),
    "eigen-differenced": (5, 4),
}
LEVELS = 255 / COLUMNS  # in a cell
CHANGE_LEVELS, NO_CHANGE = 2 * LEVELS, 128


class Width(Warping):
    def __init__(self, settings: MatchSettings) -> None:
        feature = settings.width_feature
        self._filter = smoothing(*FILTERS[feature])
        self._differenced = feature.endswith("differenced")
        self._eigenvectors = settings.eigenvectors if feature.startswith("eigen") else 0
        self.name = f"width {feature}{self._eigenvectors or ''} {settings.half_cycles}"
        super().__init__(settings, np.dtype((np.uint8, (lanes(self._filter.shape[1]),))))

    def describe(self, walk: Walk) -> Fields:
        frames = self._sampling(walk) @ sequence.widths(walk) @ self._filter
        if self._differenced:
            frames = np.roll(frames, -1, axis=0) - frames
        if self._eigenvectors:
            frames = eigen_smoothed(frames, self._eigenvectors)
        return self._fields(
            as_bytes(NO_CHANGE + CHANGE_LEVELS * frames if self._differenced else LEVELS * frames)
        )

    def distances(self, probe: Fields, enrolled: Fields) -> F64:
        return self._least(probe, lambda frames, band: dtw.distances(frames, enrolled["steps"], band))


def smoothing(points: int, factor: int) -> F32:
    """(ROWS, values): stretches a vector to `THESIS_ROWS`, takes means, and keeps every `factor`th."""
    places = np.linspace(0, ROWS - 1, THESIS_ROWS)
    stretch = np.maximum(1 - np.abs(np.arange(ROWS)[:, None] - places), 0)
    rows = np.arange(THESIS_ROWS)
    window = np.abs(rows[:, None] - rows[(THESIS_ROWS - 1) % factor // 2 :: factor]) <= points // 2
    return np.asarray(stretch @ (window / window.sum(0)), np.float32)


def eigen_smoothed(frames: F32, eigenvectors: int) -> F32:
    """The frames, rebuilt from their own mean and their most significant eigenvectors (2.3.2)."""
    mean = frames.mean(0)
    centred = frames - mean
    basis = np.linalg.eigh(centred.T @ centred)[1][:, -eigenvectors:]
    return np.asarray(mean + centred @ basis @ basis.T, np.float32)


measure = Width
