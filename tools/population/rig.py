"""The skeleton, and the baked statistics of bodies and motion.

The walker's axes are x forward, y to their left and z up, in metres. At rest the limbs hang straight down.
"""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from edgegait.types import F64, I32

MODEL = Path(__file__).with_name("model.npz")

PELVIS, LUMBAR, CHEST, NECK, HEAD = range(5)
ARM, FOREARM, THIGH, SHIN, FOOT, TOES = range(5, 11)  # the left side
RIGHT = 6  # added to a bone of the left side
BONES = 17
PARENTS = np.array([0, 0, 1, 2, 3, 2, 5, 0, 7, 8, 9, 2, 11, 0, 13, 14, 15])

# Loose things have transforms of their own, after the skeleton's.
RINGS = 8  # of every garment; each ring of a skirt moves by itself
SKIRT = BONES
BAG, SHADOW = SKIRT + RINGS, SKIRT + RINGS + 1  # a shadow under each foot
TRANSFORMS = SHADOW + 2

# A bone's angles are against the walker's axes, not its parent's. Pitch tips its top forward.
PITCH, ROLL, YAW = range(3)
HARMONICS = 6

BACK, FRONT, RIGHTMOST, LEFTMOST = range(4)


@cache
def model() -> dict[str, NDArray[Any]]:
    with np.load(MODEL) as stored:
        return {k: v.astype(np.float32) if v.dtype == np.float16 else v for k, v in stored.items()}


def fourier(phase: F64) -> F64:
    """(times, terms): a constant, the cosines and the sines. `phase` is in gait cycles."""
    turns = 2 * np.pi * phase[:, None] * np.arange(1, HARMONICS + 1)
    return np.hstack([np.ones((len(phase), 1)), np.cos(turns), np.sin(turns)])


@njit(cache=True)
def sections(vertices: F64, edges: I32, heights: F64) -> F64:
    """(heights, 4): how far back, forward, right and left these edges reach at each height."""
    reach = np.empty((len(heights), 4))
    reach[:, ::2], reach[:, 1::2] = np.inf, -np.inf
    for edge in range(len(edges)):
        a, b = edges[edge, 0], edges[edge, 1]
        for level in range(len(heights)):
            below, above = heights[level] - vertices[a, 2], vertices[b, 2] - heights[level]
            if below * above > 0:
                for axis in range(2):
                    at = (vertices[a, axis] * above + vertices[b, axis] * below) / (above + below)
                    reach[level, 2 * axis] = min(reach[level, 2 * axis], at)
                    reach[level, 2 * axis + 1] = max(reach[level, 2 * axis + 1], at)
    return reach


def edges_of(faces: I32) -> tuple[I32, I32, I32]:
    """A mesh's edges, each face's three, and 1 or -1 for whether the face runs along or against each."""
    ends = np.stack([faces, np.roll(faces, -1, 1)], 2)
    edges, sides = np.unique(np.sort(ends, 2).reshape(-1, 2), axis=0, return_inverse=True)
    signs = np.where(ends[..., 0] < ends[..., 1], 1, -1)
    return edges.astype(np.int32), sides.reshape(-1, 3).astype(np.int32), signs.astype(np.int32)
