"""Follows the head with a particle filter (Kale, 5.2.1).

A mask's top row jumps with every hole and speck. The filter looks for a head's shape, near where it was
going.
"""

import cv2
import numpy as np

from edgegait.gait.walk import Walk
from edgegait.types import F64
from edgegait.vision.silhouette import Silhouette

PARTICLES = 128
# In heights.
START_SPREAD = 0.03
JOSTLE = (0.06, 0.04)  # how far the crown strays from its trajectory, in x and y, over the root of a second
SEARCHED = 0.3  # from a mask's top
ROUNDING = 0.012  # a head fills its box only from this far below the crown
# Half the width, and the top and bottom from the crown, of a box that a head fills and of one around it.
BOXES = np.array([[0.05, ROUNDING, 0.09], [0.1, -0.04, 0.09]])
SHARPNESS = 14.0  # the log likelihood of a box that is full, with nothing around it

# Evenly spread normal draws stand in for random ones, so that a walk always gives the same template.
GOLDEN_ANGLE, SHUFFLE = 2.399963, 47
_ORDER = np.arange(PARTICLES)
_LADDER = (_ORDER + 0.5) / PARTICLES
_DRAWS = np.sqrt(-2 * np.log(_LADDER))[:, None] * np.cos(GOLDEN_ANGLE * _ORDER[:, None] - [0, np.pi / 2])

_CORNERS = np.array([[(x * half, y) for y in rows for x in (-1, 1)] for half, *rows in BOXES]).reshape(-1, 2)
_SIGNS = np.outer([2, -1], [1, -1, -1, 1]).ravel() / (2 * BOXES[0, 0] * (BOXES[0, 2] - BOXES[0, 1]))


def track_head(walk: Walk, centres: F64) -> F64:
    """(frames, 2): the crown in pixels. `centres` is the x of the upper body, which carries the particles."""
    masks, heights = walk.recording.silhouettes, walk.trajectory.height
    carried = np.column_stack([centres, walk.trajectory.top])
    intervals_s = np.diff([mask.time_s for mask in masks], prepend=masks[0].time_s)
    offsets = _DRAWS * START_SPREAD  # from `carried`, in heights
    crowns = np.empty_like(carried)
    for frame, (mask, height) in enumerate(zip(masks, heights, strict=True)):
        offsets += _DRAWS[(_ORDER + frame) * SHUFFLE % PARTICLES] * JOSTLE * intervals_s[frame] ** 0.5
        likeness = _likeness(mask, carried[frame] + offsets * height, height)
        weights = np.exp(SHARPNESS * (likeness - likeness.max()))
        weights /= weights.sum()
        crowns[frame] = carried[frame] + weights @ offsets * height
        offsets = offsets[np.searchsorted(weights.cumsum(), _LADDER)]  # systematic resampling
    return crowns


def _likeness(mask: Silhouette, crowns: F64, height: float) -> F64:
    """The covered area inside the head's box less that around it, from an integral image."""
    upper = np.unpackbits(mask.bits[: int(SEARCHED * height) + 1], axis=1)
    corners = crowns[:, None] - (mask.left, mask.top) + _CORNERS * height
    x, y = np.ascontiguousarray(corners.transpose(2, 0, 1), np.float32)
    sums = cv2.integral(upper, sdepth=cv2.CV_32F)
    at_corners = cv2.remap(sums, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(at_corners @ _SIGNS / height**2, np.float64)
