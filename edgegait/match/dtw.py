"""Dynamic time warping under the constraints of Kale's thesis, section 2.4, in integers.

The ends of both sequences meet; each probe frame is used once; at most one reference frame is
skipped at a time; and the path stays within `band` frames of the diagonal. The distance between
two frames is the sum of their absolute differences.
"""

import math

import numpy as np

from edgegait.native import kernels
from edgegait.types import I32, U8

UNREACHABLE = 1 << 30  # the distance where no path meets the constraints
LANES = 16  # the kernels take frames in blocks of this many values
MAX_VALUES, MAX_FRAMES = 1024, 4096  # within these no distance can overflow


def thesis_band(probe_frames: int, reference_frames: int) -> int:
    """A tenth of the longer sequence."""
    return math.ceil(max(probe_frames, reference_frames) / 10)


def scratch(rows: int, reference_frames: int) -> I32:
    """Room for the kernels' cumulative distances."""
    return np.full((rows, reference_frames + 4), UNREACHABLE, np.int32)


def distances(probe: U8, references: U8, band: int) -> I32:
    """From a probe (frames, values) to each of the references (count, frames, values)."""
    return _warp(probe, references, band, scratch(2, references.shape[1]))


def path(probe: U8, reference: U8, band: int) -> list[int]:
    """The reference frame that each probe frame is matched with; empty where there is no path."""
    costs = scratch(len(probe) + 1, len(reference))
    if _warp(probe, reference[None], band, costs)[0] == UNREACHABLE:
        return []
    matched = [len(reference) - 1]
    for row in costs[: len(probe) - 1][::-1]:
        y = matched[-1]
        matched.append(min((y - 1, y, y - 2), key=lambda earlier, row=row: row[earlier + 2]))  # type: ignore[misc]
    return matched[::-1]


def _warp(probe: U8, references: U8, band: int, costs: I32) -> I32:
    values, lengths = probe.shape[1], (len(probe), references.shape[1])
    if references.shape[2] != values or not 0 < values <= MAX_VALUES:
        raise ValueError(f"frames need the same number of values, from 1 to {MAX_VALUES}")
    if band < 0 or min(lengths) < 1 or max(lengths) > MAX_FRAMES:
        raise ValueError(f"sequences need 1 to {MAX_FRAMES} frames, and a band of 0 or more")
    out = np.empty(len(references), np.int32)
    kernels.warp(_padded(probe), _padded(references), min(band, MAX_FRAMES), costs, out)
    return out


def _padded(frames: U8) -> U8:
    if missing := -frames.shape[-1] % LANES:
        frames = np.pad(frames, [(0, 0)] * (frames.ndim - 1) + [(0, missing)])
    return np.ascontiguousarray(frames)
