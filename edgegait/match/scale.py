"""What the default recogniser's distances mean, as calibrated on strangers."""

from typing import NamedTuple

import numpy as np

from edgegait.match.recogniser import CANDIDATES
from edgegait.types import F64

CROWDING_WEIGHT = 1.25
ASSUMED_CROWDING = 0.04  # counts as one runner-up, so it matters only in the smallest galleries
RARE = 3  # standard deviations; about as near as a stranger is allowed to come
DOUBTED_PEOPLE = 2  # a gallery of this many is believed by half


class Scale(NamedTuple):
    slope: float  # with the offset, makes a log-likelihood ratio of a distance
    offset: float
    usual: float  # strangers' distances at a camera that suits the parameters are at least this on average
    spread: float  # and this is their standard deviation

    def crowding(self, distances: F64, people: int) -> float:
        """What to add to a walk's distances, nearest first, because the runners-up are too near.

        At a camera unlike those that were fitted on, everybody looks alike. The runners-up are
        strangers to the walk, so they show by how much.
        """
        others = distances[1:CANDIDATES]
        shares = (np.arange(len(others)) + 2 - 0.375) / (people + 0.25)  # Blom's plotting positions
        expected = self.usual + self.spread * 4.91 * (shares**0.14 - (1 - shares) ** 0.14)  # normal quantiles
        excess = max(float(np.sum(expected - others)), 0.0)
        return CROWDING_WEIGHT * (excess + ASSUMED_CROWDING) / (len(others) + 1)

    def likeness(self, among_enrolled: F64, people: int) -> float:
        """What to add to every distance, because the enrolled people are too near to each other.

        They are strangers to each other, so they show how near this camera lets a stranger come.
        Quantiles keep one person under two names from counting.
        """
        ordered = np.sort(among_enrolled)
        low, middle = ordered[len(ordered) // 10], ordered[len(ordered) // 2]
        nearest = middle - RARE * (middle - low) / 1.28  # the tenth percentile lies 1.28 deviations out
        return max(float(self.usual - RARE * self.spread - nearest), 0.0) * people / (people + DOUBTED_PEOPLE)

    def log_ratios(self, distances: F64, people: int, likeness: float = 0.0) -> F64:
        return self.slope * (distances + max(self.crowding(distances, people), likeness)) + self.offset
