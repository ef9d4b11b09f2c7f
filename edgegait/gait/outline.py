"""The few numbers of a silhouette that steps and scale are read from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgegait.native import kernels
from edgegait.types import F64
from edgegait.vision.silhouette import Silhouette

NECK, HIPS, THIGHS = 0.1, 0.5, 0.55  # shares of the height, from the top
SHINS, SHOES = 0.78, 0.96


def measure(silhouette: Silhouette) -> tuple[float, ...]:
    """One frame's values of the fields of `Outlines`."""
    height = silhouette.height
    rows = np.empty((3, height), np.int32)
    kernels.measure_rows(silhouette.bits, rows)
    neck, hips, thighs = int(NECK * height), int(HIPS * height), int(THIGHS * height)
    shins, shoes = int(SHINS * height), int(SHOES * height)
    widths, areas, moments = np.add.reduceat(rows, [0, neck, hips, thighs], axis=1).tolist()
    return (
        silhouette.time_s,
        silhouette.top,
        height,
        silhouette.left + 0.5 + (moments[0] + moments[1]) / max(areas[0] + areas[1], 1),
        sum(areas),
        widths[0] / max(neck, 1),
        widths[1] / max(hips - neck, 1),
        widths[3] / (height - thighs),
        int(rows[0, shins:shoes].sum()) / max(shoes - shins, 1),
    )


@dataclass(frozen=True, slots=True)
class Outlines:
    """A value for each frame of a walk. Lengths are in pixels; a width is the mean over its rows."""

    time_s: F64
    top: F64
    height: F64
    centre: F64  # x of the upper body, which swinging legs do not move
    area: F64
    head_width: F64
    trunk_width: F64
    legs_width: F64
    shins_width: F64

    @classmethod
    def of(cls, measures: Sequence[tuple[float, ...]]) -> "Outlines":
        return cls(*np.array(measures, np.float64).T)
