"""What is particular to one of the thesis's recognisers: a description of a walk, and a distance."""

from typing import Protocol

import numpy as np

from edgegait.gait.walk import Walk
from edgegait.match.columns import Fields
from edgegait.types import F64


class Measure(Protocol):
    @property
    def name(self) -> str:
        """The method, and each option that changes the scale of its distances. It has its own calibration."""

    @property
    def variant(self) -> str:
        """Any other option that changes a description."""

    @property
    def layout(self) -> np.dtype[np.void]:
        """The fields of a description. Those in `probe_only` are not kept in memory for enrolled walks."""

    @property
    def probe_only(self) -> tuple[str, ...]: ...

    def describe(self, walk: Walk) -> Fields: ...

    def distances(self, probe: Fields, enrolled: Fields) -> F64:
        """To each enrolled walk, 0 or more. Each of `enrolled` has a first axis of walks."""
