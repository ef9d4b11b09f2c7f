"""What a camera does to everyone's signature: the mean of those who pass and get no name."""

import math
from dataclasses import dataclass, replace

import numpy as np

from edgegait.types import F64

MEMORY = 100  # people; so that it follows the seasons' clothes and light
REPEAT = 0.3  # a walk with this cosine to the mean counts for nothing: the same person is passing again
ANONYMOUS = 8  # people; the mean of fewer says too much of each
# A few residents who keep passing add up to many `people`. Their mean shows it, since many people's
# signatures cancel: its squared length must be under this.
CROWD_LIKENESS = 0.2


@dataclass(frozen=True, slots=True, eq=False)
class Sum:
    """Of signatures that each have a length of 1."""

    total: F64
    people: float = 0.0  # about how many different ones it holds

    @property
    def anonymous(self) -> bool:
        """It is false too for values that are no numbers."""
        if not ANONYMOUS <= self.people <= 2 * MEMORY:
            return False
        return math.hypot(*self.total / self.people) < math.sqrt(CROWD_LIKENESS)

    def plus(self, other: "Sum") -> "Sum":
        kept = max(1 - other.people / MEMORY, 0)
        return Sum(kept * self.total + other.total, kept * self.people + other.people)

    def novelty(self, signature: F64) -> float:
        """From 1 for someone new to 0 for someone who is much of it already."""
        return float(np.clip(1 - signature @ self.total / (max(self.people, 1e-9) * REPEAT), 0, 1))

    def at_most(self, people: float) -> "Sum":
        return self if self.people <= people else Sum(self.total * (people / self.people), people)


_NOBODY = Sum(np.zeros(0))


@dataclass(frozen=True, slots=True, eq=False)
class Passers:
    """Only the `crowd` is ever written down, and it takes in `recent` passers only once they are anonymous.

    So neither a file nor the difference between two copies of it holds one walk.
    """

    key: str = ""  # of the recogniser whose signatures these are
    crowd: Sum = _NOBODY
    recent: Sum = _NOBODY

    @property
    def everyone(self) -> Sum:
        return self.crowd.plus(self.recent)

    def suit(self, key: str, values: int) -> bool:
        """Whether this is a mean of that recogniser's signatures."""
        return key == self.key and len(self.crowd.total) == values

    def plus(self, key: str, signature: F64) -> "Passers":
        """With one more walk."""
        nobody = Sum(np.zeros(len(signature)))
        if not self.suit(key, len(signature)):
            return Passers(key, nobody, Sum(signature, 1.0))
        weight = min(self.everyone.novelty(signature), self.recent.novelty(signature))
        grown = replace(self, recent=self.recent.plus(Sum(weight * signature, weight)))
        return Passers(key, grown.everyone, nobody) if grown.recent.anonymous else grown

    def after_a_nudge(self) -> "Passers":
        """Their mean stays true. It counts as few people's, in case the camera was carried off unseen."""
        return Passers(self.key, self.crowd.at_most(ANONYMOUS), self.recent.at_most(ANONYMOUS / 2))
