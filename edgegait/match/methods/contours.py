"""`contours`: the left and right projection vectors, warped apart and joined by the SUM rule (Kale, 4.1.1).

Every walk is mirrored to face right, so left is the walker's back and right is their front.
"""

from collections.abc import Sequence

import numpy as np

from edgegait.config.stages import MatchSettings
from edgegait.gait.walk import COLUMNS, Walk
from edgegait.match import dtw
from edgegait.match.columns import Fields
from edgegait.match.methods.sequence import CELL
from edgegait.match.methods.warping import Warping, as_bytes, lanes
from edgegait.match.methods.width import FILTERS, LEVELS, smoothing
from edgegait.types import F64, U8

SIDES = ("back", "front")


class Contours(Warping):
    def __init__(self, settings: MatchSettings, sides: Sequence[str] = SIDES) -> None:
        self.name = f"contours {'+'.join(sides)} {settings.half_cycles}"
        self._sides = sides
        self._filter = smoothing(*FILTERS["smoothed-5"])
        super().__init__(settings, np.dtype((np.uint8, (lanes(self._filter.shape[1]),))))
        # The kernel needs each side's walks together in memory, so each side has fields of its own.
        one = self.layout
        self.layout = np.dtype(
            [(f"{side} {field}", one[field]) for side in sides for field in one.names or ()]
        )
        self.probe_only = tuple(f"{side} further" for side in sides)

    def describe(self, walk: Walk) -> Fields:
        sampling = self._sampling(walk)
        fields: dict[str, U8] = {}
        for side in self._sides:
            reach = sampling @ walk.widths[:, SIDES.index(side)] @ self._filter / CELL
            frames = as_bytes(LEVELS * (reach + COLUMNS / 2))  # from the far edge of the box
            fields |= {f"{side} {field}": values for field, values in self._fields(frames).items()}
        return fields

    def distances(self, probe: Fields, enrolled: Fields) -> F64:
        def warped(side: str) -> F64:
            own = {field: probe[f"{side} {field}"] for field in ("steps", "further")}
            return self._least(
                own, lambda frames, band: dtw.distances(frames, enrolled[f"{side} steps"], band)
            )

        return np.asarray(np.sum([warped(side) for side in self._sides], axis=0))


measure = Contours
