"""Turns distances into the probability that the walker is each candidate."""

from typing import NamedTuple

import numpy as np

from edgegait.events import CANDIDATES
from edgegait.types import F64

SMALL_GALLERY = 15


def probabilities(log_ratios: F64, people: int) -> F64:
    """Beforehand a stranger is as likely as all enrolled people together.

    So a larger gallery asks more of a match, and strangers are named no more often than in a small one.
    The smallest ask no less than `SMALL_GALLERY` does, as a margin for cameras unlike those that
    were calibrated on.
    """
    stranger = np.log(max(people, SMALL_GALLERY))
    return np.asarray(np.exp(log_ratios - np.logaddexp.reduce(np.append(log_ratios, stranger))))


CROWDING_WEIGHT = 1.25
ASSUMED_CROWDING = 0.04  # counts as one runner-up, so it matters only in the smallest galleries
RARE = 4  # standard deviations; strangers come this near, since their distances have a long lower tail
SAME_PERSON = 5  # standard deviations; two enrolled people who are nearer than this are one under two names
DOUBTED_PEOPLE = 2  # a gallery of this many is believed by half
FEW_PEOPLE = 5  # fewer cannot show that a camera suits the parameters
# The likeness that is assumed for so few, and about the most that any measured camera has needed.
ASSUMED_LIKENESS, HARDEST_LIKENESS = 0.125, 0.22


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

        They are strangers to each other, so they show how near this camera lets a stranger come. A small
        gallery may hold no two who look alike by luck, so it is given a margin.
        """
        least = ASSUMED_LIKENESS if people < FEW_PEOPLE else 0.0
        if not len(among_enrolled):
            return least
        apart = among_enrolled[among_enrolled >= np.median(among_enrolled) - SAME_PERSON * self.spread]
        shown = float(self.usual - apart.mean() + RARE * (apart.std() - self.spread))
        margin = max(1 / max(people, FEW_PEOPLE) - 1 / SMALL_GALLERY, 0.0)
        return max(least, shown * people / (people + DOUBTED_PEOPLE), min(shown + margin, HARDEST_LIKENESS))

    def log_ratios(self, distances: F64, people: int, likeness: float = 0.0) -> F64:
        return self.slope * (distances + max(self.crowding(distances, people), likeness)) + self.offset
