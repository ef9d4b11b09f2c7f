"""Dynamic time warping under the constraints of Kale's thesis, section 2.4, in integers.

The ends of both sequences meet; each probe frame is used once; at most one reference frame is
skipped at a time; and the path stays within `band` frames of the diagonal. The distance between
two frames is the sum of their absolute differences.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgegait.native import kernels
from edgegait.types import I32, U8

UNREACHABLE = 1 << 30  # the distance where no path meets the constraints
LANES, BLOCK = 8, 16  # the kernels take so many references at once, and so many values of each
MAX_VALUES, MAX_FRAMES = 1024, 4096  # within these no distance can overflow
CACHE_LINE = 64


def thesis_band(probe_frames: int, reference_frames: int) -> int:
    """A tenth of the longer sequence."""
    return math.ceil(max(probe_frames, reference_frames) / 10)


def scratch(rows: int, reference_frames: int) -> I32:
    """Room for the kernels' cumulative distances."""
    costs = _aligned((rows, reference_frames + 4, LANES), np.int32)
    costs.fill(UNREACHABLE)
    return costs


def distances(probe: U8, references: U8, band: int) -> I32:
    """From a probe (frames, values) to each of the references (count, frames, values)."""
    return _warp(probe, references, band, scratch(2, references.shape[1]))


def path(probe: U8, reference: U8, band: int) -> list[int]:
    """The reference frame that each probe frame is matched with; empty where there is no path."""
    costs = scratch(len(probe) + 1, len(reference))
    if _warp(probe, reference[None], band, costs)[0] == UNREACHABLE:
        return []
    matched = [len(reference) - 1]
    for row in costs[: len(probe) - 1, :, 0][::-1]:
        y = matched[-1]
        matched.append(min((y - 1, y, y - 2), key=lambda earlier, row=row: row[earlier + 2]))  # type: ignore[misc]
    return matched[::-1]


def _warp(probe: U8, references: U8, band: int, costs: I32) -> I32:
    values, lengths = probe.shape[1], (len(probe), references.shape[1])
    if references.shape[2] != values or not 0 < values <= MAX_VALUES:
        raise ValueError(f"frames need the same number of values, from 1 to {MAX_VALUES}")
    if band < 0 or min(lengths) < 1 or max(lengths) > MAX_FRAMES:
        raise ValueError(f"sequences need 1 to {MAX_FRAMES} frames, and a band of 0 or more")
    if values < BLOCK:
        references = np.pad(references, [(0, 0), (0, 0), (BLOCK - values, 0)])
    if rest := values % BLOCK:
        zeros = np.zeros((len(probe), BLOCK - rest), np.uint8)
        probe = np.concatenate([probe[:, :-rest], zeros, probe[:, -rest:]], 1)
    words = np.ascontiguousarray(probe).view(np.uint64)
    batch, out = _aligned((lengths[1], words.shape[1], LANES), np.uint64), np.empty(len(references), np.int32)
    kernels.warp(words, np.ascontiguousarray(references), min(band, MAX_FRAMES), batch, costs, out)
    return out


def _aligned(shape: tuple[int, ...], kind: type[np.generic]) -> NDArray[Any]:
    """A vector that lies across two cache lines takes twice as long to read."""
    room = np.empty(math.prod(shape) * np.dtype(kind).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, kind, room, -room.ctypes.data % CACHE_LINE)
