"""How a camera hangs, from the cues that `rectify` reads in each walk.

The passers' own lean is an unknown too, so one resident who stoops is never taken for a roll: a stoop
changes sides with the direction of the walk, and a roll does not.
"""

import math

import numpy as np

from edgegait.gait.camera.regression import Fit, prior
from edgegait.gait.rectify import LEAN_SPREAD, UNKNOWN, USUAL_LEAN, Cues, likeliest_roll
from edgegait.gait.view.optics import Hang
from edgegait.types import F64

ROLL, KEYSTONE, HORIZON, FLOOR, STOOP, LIST = range(6)  # the last two: a lean forwards, and to one side
PRIOR = prior(
    np.array([0, 0, UNKNOWN.horizon, 0, USUAL_LEAN, 0]),
    np.array([0.3, UNKNOWN.keystone_doubt, 0.4, 0.007, 2 * LEAN_SPREAD, 0.02]),
)
SHAPE = PRIOR.shape
LEAN_ERROR, KEYSTONE_ERROR = 0.025, 0.015
MOST_WALKS = 40  # the cues have errors that no number of walks averages out
LEAST_DOUBTS = np.array([0.004, 0.1, 0.04])  # the same, of the roll, the keystone and the horizon


def fit(sums: F64, walks: float) -> Fit:
    return Fit.of(PRIOR + sums / (1 + walks / MOST_WALKS))


def observations(cues: Cues) -> F64:
    """The path's slope, the lean's change along the path, and the lean. Only the last is personal."""
    facing, sideways = cues.facing, cues.sideways
    rows = np.zeros((3, len(PRIOR)))
    rows[0, [ROLL, FLOOR, HORIZON, -1]] = facing, facing, cues.growth / cues.size, cues.level(0)
    rows[1, [KEYSTONE, -1]] = cues.reach * cues.size, cues.keystone
    rows[2, [ROLL, KEYSTONE, STOOP, LIST]] = facing, cues.place * cues.size, sideways, 1 - sideways
    rows[2, -1] = cues.lean
    level_error = math.sqrt(cues.level_variance(LEAST_DOUBTS[HORIZON]))
    return np.asarray(rows / [[level_error], [KEYSTONE_ERROR], [LEAN_ERROR]])


def hang(found: Fit, scatter: float) -> Hang:
    """`scatter` is by how much more than their error the paths' slopes have varied."""
    roll, keystone, horizon, floor = found.mean[:STOOP].tolist()
    variances = found.covariance.diagonal()[:FLOOR]
    doubts = np.sqrt(variances + LEAST_DOUBTS**2 + [scatter**2, 0, 0]).tolist()
    roll = likeliest_roll(roll, float(variances[ROLL]))
    return Hang(roll, doubts[ROLL], keystone, doubts[KEYSTONE], horizon, doubts[HORIZON], floor)
