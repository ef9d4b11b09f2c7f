"""Finds the people whose templates are nearest to a walk's."""

import numpy as np

from edgegait.match import dtw
from edgegait.match.columns import Fields
from edgegait.match.features import PARTS, PHASES
from edgegait.match.parameters import CYCLE_LANES, PART_LANES
from edgegait.match.template import SPREAD, TEMPLATE, Templates
from edgegait.native import kernels
from edgegait.types import F64, I32, U8

BAND = dtw.thesis_band(2 * PHASES, 2 * PHASES)
WARP_WEIGHT = 16
LIKELIEST = 48

# The distance between two walks that have nothing in common, were their values normal.
UNRELATED = 2 * SPREAD**2 * PART_LANES * sum(part.weight for part in PARTS) + (
    WARP_WEIGHT * 1.13 * SPREAD * TEMPLATE["cycle"].itemsize
)


def from_either_foot(cycle: U8) -> U8:
    """The cycle and its first half again: which foot a walk began on is not known (Kale, 2.6.1)."""
    return np.concatenate([cycle, cycle[:PHASES]])


class Searcher:
    """Templates laid out for the search kernel."""

    def __init__(self, templates: Templates | Fields, owners: I32) -> None:
        self._signatures = np.ascontiguousarray(templates["signature"])
        self._cycles = np.ascontiguousarray(templates["cycle"])
        self._envelopes = np.empty((len(owners), 2, CYCLE_LANES), np.uint8)
        kernels.enclose(
            self._cycles, BAND, np.empty((2 * PHASES + 2, CYCLE_LANES), np.int16), self._envelopes
        )
        # The kernel needs costs of 0 or more, so the least is taken out here and added back to its results.
        self._least_doubt = float(templates["doubt"].min(initial=0))
        self._doubts = ((templates["doubt"] - self._least_doubt) * UNRELATED).round().astype(np.int32)
        self._owners = owners

    def nearest(self, probe: np.void, count: int) -> tuple[I32, F64]:
        """The best template of each of the `count` nearest owners, and its distance: 0 alike, 1 unrelated.

        The search prunes, and gives just what comparing every template would.
        """
        cycle, frames = probe["cycle"], 2 * PHASES
        signature, mean = np.ascontiguousarray(probe["signature"]), cycle.mean(0, keepdims=True).round()
        bounds, best = np.empty((2, len(self._cycles)), np.int32), np.empty((count, 2), np.int32)
        kernels.bound(
            signature,
            mean.astype(np.uint8),
            self._signatures,
            self._envelopes,
            self._doubts,
            WARP_WEIGHT,
            frames,
            bounds,
        )
        # The likeliest go first, so that the rest meet a high bar.
        many = len(self._cycles) > LIKELIEST
        order = np.argpartition(bounds[1], LIKELIEST) if many else np.argsort(bounds[1])
        found = kernels.search(
            from_either_foot(cycle),
            self._cycles,
            bounds,
            order.astype(np.int32),
            self._owners,
            WARP_WEIGHT,
            BAND,
            dtw.scratch(2, frames),
            best,
        )
        return best[:found, 1], best[:found, 0] / UNRELATED + self._least_doubt + float(probe["doubt"])
