"""A walk, rectified and averaged over its steps: what the fitted projections take in.

Averaging by phase removes the noise of single masks, and with it the frame rate and the pace.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import cv2
import numpy as np

from edgegait.gait.camera.floor import Statures, stature_of
from edgegait.gait.rectify import rectify, slant_of, slope
from edgegait.gait.walk import COLUMNS, ROWS, Walk
from edgegait.match import network
from edgegait.types import F32, F64, I16

VERSION = 2  # rises with any change that makes a walk give other features
PHASES = 8  # of a half-cycle
BANDS = ROWS // 2
CYCLE_VALUES = 3 * BANDS
CELL = 16  # the widths' units in a cell
PHASE_BLUR = 0.07  # in half-cycles
OTHER_FOOT = 0.6  # how much a step on the other foot counts; a few steps cannot fix each foot alone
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

_ANGLES = 2 * np.pi * np.arange(PHASES) / PHASES
_WAVES = [np.ones(PHASES), np.cos(_ANGLES), np.sin(_ANGLES), np.cos(2 * _ANGLES), np.sin(2 * _ANGLES)]
_HARMONICS = np.array(_WAVES, np.float32) / np.float32(PHASES)
_EDGE_GAINS = np.array([1, 1, 1, 0.7, 0.7], np.float32)[:, None, None]
_FRAMES_AT_ONCE = 16  # bounds the memory that a long walk takes as floats

# These bring the network's inputs to about one standard deviation.
IMAGE_GAINS = np.array([1 / 128, 1 / 32, 1 / 32, 1 / 32, 1 / 32], np.float32)[:, None, None]
USUAL_PATH = np.array([0.35, 0, 0, 0, 4.5, 0.25], np.float32)
PATH_SPREAD = np.array([0.12, 0.07, 0.2, 0.05, 0.4, 0.1], np.float32)


@dataclass(frozen=True, slots=True)
class Average:
    """One half-cycle of a rectified walk, as its mean and two harmonics."""

    cells: F32  # (5, ROWS, COLUMNS) coverage, of 255
    edges: F32  # (5, 3, ROWS), as `Walk.widths`
    cycle: F32  # (2 * PHASES, 3, ROWS): the widths over both steps
    path: F32  # step length, growth by step, the floor's slope, keystone, log height in pixels, roughness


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


def average(walk: Walk) -> Average:
    slant = slant_of(walk)
    walk, phases, heights = rectify(walk, slant), walk.rhythm.phases, walk.trajectory.height
    offsets = phases - np.arange(2 * PHASES)[:, None] / PHASES
    nearness = np.exp(-0.5 * (((offsets + 0.5) % 1 - 0.5) / PHASE_BLUR) ** 2) + 1e-9
    nearness *= heights  # a nearer walker has a finer mask
    same_foot = np.abs((offsets + 1) % 2 - 1) < 0.5
    widths, shares = walk.widths.astype(np.float32), _shares(nearness[:PHASES])
    cycle = np.tensordot(_shares(nearness * np.where(same_foot, 1, OTHER_FOOT)), widths, 1)

    batches = [slice(first, first + _FRAMES_AT_ONCE) for first in range(0, len(phases), _FRAMES_AT_ONCE)]
    stances = np.zeros((PHASES, ROWS, COLUMNS), np.float32)
    for some in batches:
        stances += np.tensordot(shares[:, some], walk.silhouettes[some].astype(np.float32), 1)
    nearest = np.rint(phases * PHASES).astype(int) % PHASES
    misfit = sum(float(np.abs(walk.silhouettes[some] - stances[nearest[some]]).sum()) for some in batches)
    roughness = misfit / max(int(walk.silhouettes.sum()), 1)

    way = np.append(0, np.cumsum(np.diff(walk.trajectory.centre) / heights[1:]))
    step, growth = (
        abs(slope(phases, way)) * walk.recording.optics.pixel_aspect,
        slope(phases, np.log(heights)),
    )
    path = np.array(
        [step, growth, slant.floor, slant.keystone, np.log(heights.mean()), roughness], np.float32
    )
    return Average(
        np.tensordot(_HARMONICS, stances, 1), np.tensordot(_HARMONICS @ shares, widths, 1), cycle, path
    )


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
        float(found.path[0]),
        len(times_s),
        float(found.path[-1]),
        stature_of(walk),
    )


def standard_path(path: F32) -> F32:
    return np.clip((path - USUAL_PATH) / PATH_SPREAD, -4, 4)


def _read(walk: Walk) -> tuple[Average, list[F32], network.Conditions]:
    found = average(walk)
    return found, *network.run(found.cells * IMAGE_GAINS, standard_path(found.path))


def _outlines(found: Average) -> tuple[I16, list[F32]]:
    """The cycle, and each of `PARTS` about its own anchor."""
    cells, edges = np.ascontiguousarray(found.cells[:3].transpose(1, 2, 0)), found.edges * _EDGE_GAINS
    mean = edges[0]
    middles = (mean[FRONT] - mean[BACK]) / (2 * CELL)
    anchors = {
        "head": np.average(middles[HEAD], weights=mean[MASS, HEAD] + 1e-3),
        "chest": mean[FRONT, CHEST].mean() / CELL - USUAL_CHEST,
        "legs": np.average(middles[LEGS], weights=mean[MASS, LEGS] + 1e-3),
    }
    # How each row's profile changes when the middle moves a cell forwards; an empty row has no edges.
    moving = np.outer([CELL, -CELL, 0], np.minimum(mean[MASS] / (3 * CELL), 1)).astype(np.float32)
    parts = [_part(part, float(anchors[part.anchor]), cells, edges, moving) for part in PARTS]
    cycle = _in_bands(found.cycle + moving * np.float32(anchors["legs"])).reshape(2 * PHASES, CYCLE_VALUES)
    return cycle.round().astype(np.int16), parts


def _part(part: Part, middle: float, cells: F32, edges: F32, moving: F32) -> F32:
    moved = cv2.warpAffine(cells, np.array([[1, 0, -middle], [0, 1, 0]]), (COLUMNS, ROWS))
    shape = cv2.resize(moved, (COLUMNS // 2, BANDS), interpolation=cv2.INTER_AREA)[part.bands]
    profiles = _in_bands(np.concatenate([edges[:1] + moving * middle, edges[1:]]))[..., part.bands]
    if part.side is not None:
        shape, profiles = np.hsplit(shape, 2)[part.side], profiles[:, part.side]
    return np.append(shape, EDGE_WEIGHT * profiles).astype(np.float32)


def _in_bands(rows: F32) -> F32:
    return np.asarray((rows[..., ::2] + rows[..., 1::2]) / 2, np.float32)


def _shares(weights: F64) -> F32:
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)
