"""A walk, rectified and averaged over its steps, as a Fourier series in their phase.

That removes the noise of single masks, and with it the frame rate and the pace. The series is a ridge
regression. Where few frames leave a harmonic open, it falls back on the usual walk's: otherwise all who are
seen at a few frames a second would share the same aliasing, and look alike.
"""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgegait.gait.rectify import rectify, slant_of, slope
from edgegait.gait.walk import COLUMNS, ROWS, Walk
from edgegait.types import F32, F64, I8

USUAL = Path(__file__).with_name("usual_walk.npy")  # the mean series of rendered side views, as int8
UNIT = 2  # of that file

# In cycles a step, each with a cosine and a sine after the mean. Halves tell the two feet's steps apart.
FREQUENCIES = np.array([1, 2, 0.5, 3, 1.5, 4, 5, 6])
KEPT = 7  # terms that are described; the rest are fitted so that they do not alias
FIRST, STRIDE = slice(1, 3), slice(5, 7)  # the terms at 1 and at 0.5
HALVES = np.append(False, np.repeat(FREQUENCIES % 1 != 0, 2))
# The ridge is the inverse of each term's prior variance, in units of one frame's noise.
RIDGE = np.append(
    1e-3, np.repeat(np.where(FREQUENCIES % 1, 8 * (2 * FREQUENCIES) ** 1.5, FREQUENCIES**1.5), 2)
)
NEARNESS = 3  # a frame counts as this power of the walker's height in it, as a nearer mask is finer
FEET = slice(54, ROWS)

_CELLS = ROWS * COLUMNS
VALUES = _CELLS + 3 * ROWS  # of a term: its cells, and then its widths
_FRAMES_AT_ONCE = 16  # bounds the memory that a long walk takes as floats
_SKEW = np.outer(np.linspace(-1, 1, ROWS - FEET.start), np.linspace(-1, 1, COLUMNS))


@dataclass(frozen=True, slots=True)
class Average:
    """Phase 0.5 is the step whose front foot is lower in the picture, which is the nearer foot."""

    cells: F32  # (KEPT, ROWS, COLUMNS) coverage, of 255
    edges: F32  # (terms, 3, ROWS), as `Walk.widths`
    step: float  # its length across the picture, in heights
    growth: float  # of the log height, for each step
    floor: float  # as `rectify.Slant` has these two
    keystone: float
    height_px: float
    frames: int
    roughness: float  # of the masks: the share that differs from the series


def waves(phases: F64) -> F64:
    """(phases, terms)"""
    angles = 2 * np.pi * phases[:, None] * FREQUENCIES
    return np.column_stack(
        [np.ones(len(phases)), *np.stack([np.cos(angles.T), np.sin(angles.T)], 1).reshape(-1, len(phases))]
    )


def series(walk: Walk, usual: F32) -> F32:
    """(terms, VALUES) of a rectified walk."""
    basis, weights = waves(walk.rhythm.phases), walk.trajectory.height**NEARNESS
    weighted = basis.T * (weights / weights.mean())
    solver = np.linalg.solve(weighted @ basis + np.diag(RIDGE), weighted).astype(np.float32)
    found = np.zeros(usual.shape, np.float32)
    for some in _batches(walk):
        found += solver[:, some] @ _flat(walk, some)
    # An oblique walk shows less of the usual motion, and a frontal one none.
    shown = (solver @ basis).astype(np.float32) @ usual
    share = np.vdot(found[FIRST, :_CELLS], shown[FIRST, :_CELLS]) / (
        np.square(shown[FIRST, :_CELLS]).sum() + 1
    )
    return np.asarray(found + np.clip(share, 0, 1) * (usual - shown))


def average(walk: Walk) -> Average:
    slant = slant_of(walk)
    walk, phases, heights = rectify(walk, slant), walk.rhythm.phases, walk.trajectory.height
    found = series(walk, _usual() * np.float32(UNIT))
    cells, edges = found[:KEPT, :_CELLS].reshape(KEPT, ROWS, COLUMNS), found[:, _CELLS:].reshape(-1, 3, ROWS)

    basis = waves(phases)[:, :KEPT].astype(np.float32)
    misfit = sum(
        float(
            np.abs(_flat(walk, some)[:, :_CELLS] - (basis[some] @ found[:KEPT, :_CELLS]).clip(0, 255)).sum()
        )
        for some in _batches(walk)
    )
    if np.vdot(cells[STRIDE][1, FEET], _SKEW) < 0:
        cells[STRIDE] *= -1
        edges[HALVES] *= -1

    way = np.append(0, np.cumsum(np.diff(walk.trajectory.centre) / heights[1:]))
    return Average(
        cells,
        edges,
        step=abs(slope(phases, way)) * walk.recording.optics.pixel_aspect,
        growth=slope(phases, np.log(heights)),
        floor=slant.floor,
        keystone=slant.keystone,
        height_px=float(heights.mean()),
        frames=len(phases),
        roughness=misfit / max(int(walk.silhouettes.sum()), 1),
    )


def _batches(walk: Walk) -> list[slice]:
    return [slice(first, first + _FRAMES_AT_ONCE) for first in range(0, len(walk.widths), _FRAMES_AT_ONCE)]


def _flat(walk: Walk, frames: slice) -> F32:
    cells, widths = walk.silhouettes[frames].reshape(-1, _CELLS), walk.widths[frames].reshape(-1, 3 * ROWS)
    return np.hstack([cells, widths], dtype=np.float32)


@functools.cache
def _usual() -> I8:
    return np.asarray(np.load(USUAL))
