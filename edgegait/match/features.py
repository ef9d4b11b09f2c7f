"""A walk averaged over its steps: what the fitted projections take in.

Averaging by phase removes the noise of single masks, and with it the frame rate and the pace.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from edgegait.gait.walk import COLUMNS, ROWS, Walk
from edgegait.types import F32, F64, I16

VERSION = 1  # rises with any change that makes a walk give other features
PHASES = 8  # of a half-cycle
BANDS = ROWS // 2
CYCLE_VALUES = 3 * BANDS
PHASE_BLUR = 0.07  # in half-cycles
OTHER_FOOT = 0.6  # how much a step on the other foot counts; a few steps cannot fix each foot alone
EDGE_WEIGHT = 5.0  # of a row's edges in the signature, against its cells

# The parts of the signature, as (first band, last band + 1, side); side 0 is the back and 1 the front.
# Each is normalised alone, so that a bag or a bad mask spoils only its own part.
PARTS = ((0, 6, None), (6, 18, 0), (6, 18, 1), (18, 25, None), (25, BANDS, None))

_ANGLES = 2 * np.pi * np.arange(PHASES) / PHASES
_HARMONICS = np.array(
    [np.ones(PHASES), np.cos(_ANGLES), np.sin(_ANGLES), 0.7 * np.cos(2 * _ANGLES), 0.7 * np.sin(2 * _ANGLES)],
    np.float32,
) / np.float32(PHASES)


@dataclass(frozen=True, slots=True)
class Features:
    """Every value is within 2048."""

    cycle: I16  # (2 * PHASES, CYCLE_VALUES): left edge, right edge and mass of each band, over both steps
    parts: tuple[I16, ...]  # for each of PARTS, the mean and harmonics of its cells and edges
    steps: float
    height: float  # pixels


def describe(walk: Walk) -> Features:
    frames = len(walk.silhouettes)
    widths = walk.widths.reshape(frames, CYCLE_VALUES, 2).mean(2, dtype=np.float32)
    cells = cv2.resize(
        walk.silhouettes.reshape(-1, COLUMNS), (COLUMNS // 2, frames * BANDS), interpolation=cv2.INTER_AREA
    )
    offsets = walk.rhythm.phases - np.arange(2 * PHASES)[:, None] / PHASES
    nearness = np.exp(-0.5 * (((offsets + 0.5) % 1 - 0.5) / PHASE_BLUR) ** 2) + 1e-9
    # A nearer walker has a finer mask.
    nearness *= walk.course.height
    same_foot = np.abs((offsets + 1) % 2 - 1) < 0.5
    cycle = _shares(nearness * np.where(same_foot, 1, OTHER_FOOT)) @ widths

    harmonics = _HARMONICS @ _shares(nearness[:PHASES])
    shape = (harmonics[:3] @ cells.reshape(frames, -1).astype(np.float32)).reshape(3, BANDS, -1)
    edges = (EDGE_WEIGHT * harmonics @ widths).reshape(-1, 3, BANDS)
    parts = []
    for first, last, side in PARTS:
        half = slice(None) if side is None else slice(side * COLUMNS // 4, (side + 1) * COLUMNS // 4)
        profile = slice(None) if side is None else side
        parts.append(_whole(np.append(shape[:, first:last, half], edges[:, profile, first:last])))
    return Features(_whole(cycle), tuple(parts), walk.rhythm.steps, float(walk.course.height.mean()))


def _shares(weights: F64) -> F32:
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)


def _whole(values: F32) -> I16:
    return np.clip(values.round(), -2047, 2047).astype(np.int16)
