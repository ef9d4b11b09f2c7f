"""A walk averaged over its steps: what the fitted projections take in.

Averaging by phase removes the noise of single masks, and with it the frame rate and the pace.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import cv2
import numpy as np

from edgegait.gait.walk import COLUMNS, ROWS, Walk
from edgegait.types import F32, F64, I16

VERSION = 1  # rises with any change that makes a walk give other features
PHASES = 8  # of a half-cycle
BANDS = ROWS // 2
CYCLE_VALUES = 3 * BANDS
CELL = 16  # the widths' units in a cell
PHASE_BLUR = 0.07  # in half-cycles
OTHER_FOOT = 0.6  # how much a step on the other foot counts; a few steps cannot fix each foot alone
EDGE_WEIGHT = 5.0  # of a row's edges in the signature, against its cells

BACK, FRONT, MASS = range(3)
HEAD, CHEST, LEGS = slice(2, 10), slice(14, 34), slice(36, 60)  # rows
USUAL_CHEST = 5.5  # cells in front of the middle


class Part(NamedTuple):
    """A region of the signature. It is centred and normalised alone, so a bag or coat spoils only its own."""

    bands: slice
    side: int | None
    anchor: Literal["head", "chest", "legs"]
    weight: float

    @property
    def values(self) -> int:
        """Three harmonics of each cell, and five of each profile."""
        cells, profiles = (COLUMNS // 2, 3) if self.side is None else (COLUMNS // 4, 1)
        return len(range(BANDS)[self.bands]) * (3 * cells + 5 * profiles)


PARTS = (
    Part(slice(0, 6), None, "head", 1.0),
    Part(slice(6, 18), BACK, "head", 0.4),
    Part(slice(6, 18), FRONT, "chest", 0.55),
    Part(slice(18, 25), None, "legs", 0.55),
    Part(slice(25, BANDS), None, "legs", 1.0),
)

_ANGLES = 2 * np.pi * np.arange(PHASES) / PHASES
_WAVES = [
    np.ones(PHASES),
    np.cos(_ANGLES),
    np.sin(_ANGLES),
    0.7 * np.cos(2 * _ANGLES),
    0.7 * np.sin(2 * _ANGLES),
]
_HARMONICS = np.array(_WAVES, np.float32) / np.float32(PHASES)
_FRAMES_AT_ONCE = 16  # bounds the memory that a long walk takes as floats


@dataclass(frozen=True, slots=True)
class Features:
    """Every value is within 2048."""

    cycle: I16  # (2 * PHASES, CYCLE_VALUES): back edge, front edge and mass of each band, over both steps
    parts: tuple[I16, ...]  # for each of PARTS, the mean and harmonics of its cells and edges
    steps: float
    height: float  # pixels


def describe(walk: Walk) -> Features:
    offsets = walk.rhythm.phases - np.arange(2 * PHASES)[:, None] / PHASES
    nearness = np.exp(-0.5 * (((offsets + 0.5) % 1 - 0.5) / PHASE_BLUR) ** 2) + 1e-9
    nearness *= walk.trajectory.height  # a nearer walker has a finer mask
    same_foot = np.abs((offsets + 1) % 2 - 1) < 0.5
    widths = walk.widths.astype(np.float32)
    cycle = np.tensordot(_shares(nearness * np.where(same_foot, 1, OTHER_FOOT)), widths, 1)

    harmonics = _HARMONICS @ _shares(nearness[:PHASES])
    edges = np.tensordot(harmonics, widths, 1)
    cells = np.zeros((ROWS, COLUMNS, 3), np.float32)
    for first in range(0, len(widths), _FRAMES_AT_ONCE):
        some = slice(first, first + _FRAMES_AT_ONCE)
        cells += np.tensordot(walk.silhouettes[some].astype(np.float32), harmonics[:3, some], (0, 1))

    mean = edges[0]
    middles = (mean[FRONT] - mean[BACK]) / (2 * CELL)
    anchors = {
        "head": np.average(middles[HEAD], weights=mean[MASS, HEAD] + 1e-3),
        "chest": mean[FRONT, CHEST].mean() / CELL - USUAL_CHEST,
        "legs": np.average(middles[LEGS], weights=mean[MASS, LEGS] + 1e-3),
    }
    # How each row's profile changes when the middle moves a cell forwards; an empty row has no edges.
    moving = np.outer([CELL, -CELL, 0], np.minimum(mean[MASS] / (3 * CELL), 1)).astype(np.float32)
    parts = tuple(_part(part, float(anchors[part.anchor]), cells, edges, moving) for part in PARTS)
    cycle = _in_bands(cycle + moving * np.float32(anchors["legs"])).reshape(2 * PHASES, CYCLE_VALUES)
    return Features(_whole(cycle), parts, walk.rhythm.steps, float(walk.trajectory.height.mean()))


def _part(part: Part, middle: float, cells: F32, edges: F32, moving: F32) -> I16:
    moved = cv2.warpAffine(cells, np.array([[1, 0, -middle], [0, 1, 0]]), (COLUMNS, ROWS))
    shape = cv2.resize(moved, (COLUMNS // 2, BANDS), interpolation=cv2.INTER_AREA)[part.bands]
    profiles = _in_bands(np.concatenate([edges[:1] + moving * middle, edges[1:]]))[..., part.bands]
    if part.side is not None:
        shape, profiles = np.hsplit(shape, 2)[part.side], profiles[:, part.side]
    return _whole(np.append(shape, EDGE_WEIGHT * profiles))


def _in_bands(rows: F32) -> F32:
    return np.asarray((rows[..., ::2] + rows[..., 1::2]) / 2, np.float32)


def _shares(weights: F64) -> F32:
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)


def _whole(values: F32) -> I16:
    return np.clip(values.round(), -2047, 2047).astype(np.int16)
