"""Seeded randomness: independent streams, bounded draws, smooth signals and textures."""

import zlib
from collections.abc import Sequence
from typing import TypeVar

import cv2
import numpy as np

from edgegait.types import F32, F64

T = TypeVar("T")

MAX_SIGMAS = 2.3  # keeps every drawn body and gait physically possible
WANDER_WAVES = 5


def stream(purpose: str, *seeds: int) -> np.random.Generator:
    """A generator of its own for each purpose, so that person 3 and outfit 3 are unrelated."""
    return np.random.default_rng([zlib.crc32(purpose.encode()), *seeds])


def around(rng: np.random.Generator, mean: float, sigma: float) -> float:
    """A normal draw without the far tails."""
    return mean + sigma * min(max(rng.standard_normal(), -MAX_SIGMAS), MAX_SIGMAS)


def pick(rng: np.random.Generator, options: Sequence[T]) -> T:
    return options[int(rng.integers(len(options)))]


def wander(rng: np.random.Generator, time_s: F64, period_s: float) -> F64:
    """A smooth signal of unit variance. It is a function of time, so the frame rate does not change it."""
    rates = rng.uniform(0.4, 1.6, WANDER_WAVES) * 2 * np.pi / period_s
    waves = np.sin(time_s[:, None] * rates + rng.uniform(0, 2 * np.pi, WANDER_WAVES))
    return np.asarray(waves.sum(axis=1) * np.sqrt(2 / WANDER_WAVES))


def mottle(rng: np.random.Generator, shape: tuple[int, int], grains_px: Sequence[float]) -> F32:
    """A (rows, columns) texture of unit variance, with equal parts of each grain size."""
    total = np.zeros(shape, np.float32)
    for grain in grains_px:
        coarse = rng.standard_normal([int(side / grain) + 2 for side in shape], np.float32)
        total += cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)
    return np.asarray((total - total.mean()) / total.std(), np.float32)
