"""The bilateral Fourier model (Goffredo, 30): both legs follow one series, half a cycle apart."""

import numpy as np

from edgegait.types import F64

HARMONICS = 6
TERMS = 1 + 2 * HARMONICS
ORDERS = (np.arange(TERMS) + 1) // 2  # of each term: the mean, then a cosine and a sine for each harmonic
RIDGE = 1e-3  # keeps a series tame where a low frame rate leaves parts of the cycle unseen

_SHIFTS = np.where((np.arange(TERMS) % 2 == 0) & (ORDERS > 0), np.pi / 2, 0)


def of_legs(cycles: F64) -> F64:
    """(frames, 2): each leg's phase, from the first's."""
    return np.asarray(cycles[:, None] + [0, 0.5])


def waves(cycles: F64) -> F64:
    """(..., TERMS)"""
    return np.asarray(np.cos(2 * np.pi * ORDERS * cycles[..., None] - _SHIFTS))


def slopes(cycles: F64) -> F64:
    """(..., TERMS): how `waves` changes with the phase."""
    return np.asarray(-2 * np.pi * ORDERS * np.sin(2 * np.pi * ORDERS * cycles[..., None] - _SHIFTS))


def fit_series(cycles: F64, values: F64) -> F64:
    """(TERMS, curves), from each leg's values (frames, 2, curves)."""
    design = waves(of_legs(cycles)).reshape(-1, TERMS)
    normal = design.T @ design + np.diag(RIDGE * ORDERS**2)
    return np.asarray(np.linalg.solve(normal, design.T @ values.reshape(len(design), -1)), np.float64)
