"""A walk's frames as sequences of a fixed length, whatever the camera's rate and the walk's duration."""

import math

import cv2
import numpy as np

from edgegait.gait.walk import COLUMNS, ROWS, Walk
from edgegait.types import F32, F64

LEGS = ROWS // 2  # the first row below the hips
CELL = 16  # in the units of `Walk.widths`
RATE_HZ, POOLED_FRAMES = 25, 32  # a slow walker's whole cycle
POOL_BLUR = 0.06  # in half-cycles


def widths(walk: Walk) -> F32:
    """(frames, ROWS): the width vector, in cells."""
    return np.asarray((walk.widths[:, 0] + walk.widths[:, 1]) / CELL, np.float32)


def small_silhouettes(walk: Walk) -> F32:
    """(frames, ROWS * COLUMNS / 4): at half size, from 0 to 255."""
    halved = cv2.resize(
        walk.silhouettes.reshape(-1, COLUMNS), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA
    )
    return halved.reshape(len(walk.silhouettes), -1).astype(np.float32)


def half_cycles(walk: Walk, count: int, frames_each: int, *, interpolate: bool = True) -> F32:
    """(count * frames_each, frames): the weights that sample `count` half-cycles, from trough to trough.

    They come from the middle of the walk. Where it is too short, it repeats itself by whole cycles,
    so that each foot keeps its turn, or failing that by half-cycles.
    """
    phases = walk.rhythm.phases
    first, last = phases[0], phases[-1]
    wanted = round((first + last - count) / 2) + np.arange(count * frames_each) / frames_each
    period = 2 if last - first >= 2 else 1
    wanted += period * np.ceil(np.maximum(first - wanted, 0) / period)
    wanted -= period * np.ceil(np.maximum(wanted - last, 0) / period)
    places = np.interp(wanted, phases, np.arange(len(phases)))
    places = places if interpolate else places.round()
    return np.asarray(np.maximum(1 - np.abs(places[:, None] - np.arange(len(phases))), 0), np.float32)


def pooled(walk: Walk) -> tuple[F32, F64]:
    """The weights (POOLED_FRAMES, frames) that sample the middle of a walk at `RATE_HZ`, and their phases.

    Each sample is the mean of all frames at its point of the half-cycle. A distance to an exemplar has no
    direction, so it cannot tell a mask's noise from a difference in build; pooling takes the noise out.
    """
    seen = walk.rhythm.phases
    phases = math.floor(seen.mean()) + np.arange(POOLED_FRAMES) * walk.rhythm.cadence_hz / RATE_HZ
    return nearness(phases, seen), phases


def nearness(wanted: F64, seen: F64) -> F32:
    """(wanted, seen): weights that add up to 1, by how near in the half-cycle two phases are."""
    apart = ((wanted[:, None] - seen + 0.5) % 1 - 0.5).astype(np.float32)
    weights = np.exp(-np.minimum(0.5 * (apart / POOL_BLUR) ** 2, 30))
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)
