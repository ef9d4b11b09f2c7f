"""What a camera does to everyone's signature: the mean of those who pass and get no name."""

import math
from dataclasses import dataclass, field

import numpy as np

from edgegait.types import F64

MEMORY = 100  # people; so that it follows the seasons' clothes and light
REPEAT = 0.3  # a walk with this cosine to the mean counts for nothing: the same person is passing again
ANONYMOUS = 8  # people; the mean of fewer says too much of each, and is never written down
# A few residents who keep passing add up to many `people`. Their mean shows it, since many people's
# signatures cancel: its squared length must be under this.
CROWD_LIKENESS = 0.2


@dataclass(frozen=True, slots=True, eq=False)
class Passers:
    key: str = ""  # of the recogniser whose signatures these are
    total: F64 = field(default_factory=lambda: np.zeros(0))
    people: float = 0.0  # about how many different ones it holds

    @property
    def anonymous(self) -> bool:
        """Whether it may be written down. It is false too for values that are no numbers."""
        if not ANONYMOUS <= self.people <= 2 * MEMORY:
            return False
        return math.hypot(*self.total / self.people) < math.sqrt(CROWD_LIKENESS)

    def suit(self, key: str, values: int) -> bool:
        """Whether this is a mean of that recogniser's signatures."""
        return key == self.key and len(self.total) == values

    def plus(self, key: str, signature: F64) -> "Passers":
        """With one more walk, whose signature has a length of 1."""
        if not self.suit(key, len(signature)):
            return Passers(key, signature, 1.0)
        weight = float(np.clip(1 - signature @ self.total / (self.people * REPEAT), 0, 1))
        kept = 1 - weight / MEMORY
        return Passers(key, kept * self.total + weight * signature, kept * self.people + weight)
