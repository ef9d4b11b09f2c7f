"""Follows the head with a particle filter (Kale, 5.2.1).

A mask's top row jumps with every hole and speck. The filter looks for a head's shape, near where it was
going.
"""

import numpy as np

from edgegait.gait.walk import Walk
from edgegait.native import kernels
from edgegait.types import F64

PARTICLES = 128
# In heights.
START_SPREAD = 0.03
SEARCHED = 0.3  # from a mask's top

# Evenly spread normal draws stand in for random ones, so that a walk always gives the same template.
GOLDEN_ANGLE = 2.399963
_ORDER = np.arange(PARTICLES)
_LADDER = (_ORDER + 0.5) / PARTICLES
_DRAWS = np.sqrt(-2 * np.log(_LADDER))[:, None] * np.cos(GOLDEN_ANGLE * _ORDER[:, None] - [0, np.pi / 2])


def track_head(walk: Walk, centres: F64) -> F64:
    """(frames, 2): the crown in pixels. `centres` is the x of the upper body, which carries the particles."""
    masks, trajectory = walk.recording.silhouettes, walk.trajectory
    lefts, tops, times_s = np.array([(mask.left, mask.top, mask.time_s) for mask in masks]).T
    intervals_s = times_s - np.append(times_s[0], times_s[:-1])
    states = np.column_stack([centres - lefts, trajectory.top - tops, trajectory.height, intervals_s])
    particles = np.empty((5, PARTICLES))
    particles[:2] = _DRAWS.T * START_SPREAD
    for frame, (mask, state) in enumerate(zip(masks, states, strict=True)):
        upper = mask.bits[: int(SEARCHED * state[2]) + 1]
        sums = np.zeros((len(upper) + 1, 8 * upper.shape[1] + 1), np.float32)
        kernels.filter_head(upper, frame, state, _DRAWS, sums, particles)
    return np.column_stack([centres, trajectory.top]) + states[:, :2]
