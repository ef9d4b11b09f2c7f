"""What the fitted projections take in: regions of a walk's average outline, and the network's embeddings."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from edgegait.gait.camera.floor import Statures, stature_of
from edgegait.gait.rectify import slope
from edgegait.gait.walk import COLUMNS, ROWS, Walk
from edgegait.match import network
from edgegait.match.average import HALVES, Average, average, waves
from edgegait.types import F32, I16

VERSION = 3  # rises with any change that makes a walk give other features
PHASES = 8  # of a half-cycle
BANDS = ROWS // 2
CYCLE_VALUES = 3 * BANDS
CELL = 16  # the widths' units in a cell
EDGE_WEIGHT = 5.0  # of a row's edges in an outline, against its cells

# The network's estimate of the pixels' shape is acted on beyond this; people's builds stay within it.
ODD_ASPECT, MOST_ASPECT = 0.14, 0.7  # logarithms

BACK, FRONT, MASS = range(3)
HEAD, CHEST, LEGS = slice(2, 10), slice(14, 34), slice(36, 60)  # rows
USUAL_CHEST = 5.5  # cells in front of the middle


class Part(NamedTuple):
    """A region of the outline. It is centred and normalised alone, so a bag or coat spoils only its own."""

    bands: slice
    side: int | None
    anchor: Literal["head", "chest", "legs"]

    @property
    def values(self) -> int:
        """Three harmonics of each cell, and five of each profile."""
        cells, profiles = (COLUMNS // 2, 3) if self.side is None else (COLUMNS // 4, 1)
        return len(range(BANDS)[self.bands]) * (3 * cells + 5 * profiles)


PARTS = (
    Part(slice(0, 6), None, "head"),
    Part(slice(6, 18), BACK, "head"),
    Part(slice(6, 18), FRONT, "chest"),
    Part(slice(18, 25), None, "legs"),
    Part(slice(25, BANDS), None, "legs"),
)

BLOCKS = (*(part.values for part in PARTS), *network.EMBEDDINGS)  # the lengths of `Features.blocks`

# What each term of the series counts for. A few steps show little of how the two feet differ.
_GAINS = np.array([1, 0.45, 0.45, 0.24, 0.24], np.float32)[:, None, None]
_CYCLE = (waves(np.arange(2 * PHASES) / PHASES) * np.where(HALVES, 0.5, 1))[:, :9].astype(np.float32)
_OFFSETS = np.subtract.outer(*[np.arange(COLUMNS, dtype=np.float32)] * 2)


@dataclass(frozen=True, slots=True)
class Features:
    cycle: I16  # (2 * PHASES, CYCLE_VALUES): back edge, front edge and mass of each band, over both steps
    blocks: tuple[F32, ...]  # the outline of each of PARTS, then the network's embeddings
    conditions: network.Conditions
    cadence_hz: float
    step: float  # its length across the picture, in heights
    frames: int
    roughness: float  # of its masks: the share that differs from one step to the next
    stature: Statures


def describe(walk: Walk) -> Features:
    """Where the walker's proportions show that the pixels are not square, they are made so first."""
    found, embeddings, conditions = _read(walk)
    if abs(conditions.log_aspect) * math.cos(conditions.slant) > ODD_ASPECT:
        optics, stretch = (
            walk.recording.optics,
            math.exp(np.clip(conditions.log_aspect, -MOST_ASPECT, MOST_ASPECT)),
        )
        optics = replace(optics, pixel_aspect=optics.pixel_aspect * stretch)
        found, embeddings, conditions = _read(replace(walk, recording=replace(walk.recording, optics=optics)))
    cycle, parts = _outlines(found)
    rhythm, times_s = walk.rhythm, np.array([each.time_s for each in walk.recording.silhouettes])
    return Features(
        cycle,
        (*parts, *embeddings),
        conditions,
        slope(times_s, rhythm.phases),
        found.step,
        found.frames,
        found.roughness,
        stature_of(walk),
    )


def _read(walk: Walk) -> tuple[Average, list[F32], network.Conditions]:
    found = average(walk)
    return found, *network.run(found)


def _outlines(found: Average) -> tuple[I16, list[F32]]:
    """The cycle, and each of `PARTS` about its own anchor."""
    cells = np.asarray(found.cells[:3] * (_GAINS[:3] / 4), np.float32)
    cells = cells[:, ::2] + cells[:, 1::2]
    edges, cycle = found.edges[:5] * _GAINS, np.tensordot(_CYCLE, found.edges[: _CYCLE.shape[1]], 1)
    mean = edges[0]
    middles, masses = (mean[FRONT] - mean[BACK]) / (2 * CELL), mean[MASS] + 1e-3
    anchors = {
        "head": middles[HEAD] @ masses[HEAD] / masses[HEAD].sum(),
        "chest": mean[FRONT, CHEST].mean() / CELL - USUAL_CHEST,
        "legs": middles[LEGS] @ masses[LEGS] / masses[LEGS].sum(),
    }
    # How each row's profile changes when the middle moves a cell forwards; an empty row has no edges.
    moving = np.outer([CELL, -CELL, 0], np.minimum(mean[MASS] / (3 * CELL), 1)).astype(np.float32)
    parts = [_part(part, float(anchors[part.anchor]), cells, edges, moving) for part in PARTS]
    cycle = _in_bands(cycle + moving * np.float32(anchors["legs"])).reshape(2 * PHASES, CYCLE_VALUES)
    return cycle.round().astype(np.int16), parts


def _part(part: Part, middle: float, cells: F32, edges: F32, moving: F32) -> F32:
    """The `cells` are in bands already. One product moves their columns by `middle`, and halves them."""
    shares = np.maximum(1 - np.abs(_OFFSETS - np.float32(middle)), 0)
    shape = (cells[:, part.bands] @ (shares[:, ::2] + shares[:, 1::2])).transpose(1, 2, 0)
    profiles = _in_bands(np.concatenate([edges[:1] + moving * middle, edges[1:]]))[..., part.bands]
    if part.side is not None:
        half = COLUMNS // 4
        shape, profiles = shape[:, part.side * half : (part.side + 1) * half], profiles[:, part.side]
    return np.concatenate([shape, EDGE_WEIGHT * profiles], None, dtype=np.float32)


def _in_bands(rows: F32) -> F32:
    return np.asarray((rows[..., ::2] + rows[..., 1::2]) / 2, np.float32)
