"""The one rule that turns scores into a name."""

from collections.abc import Iterable

from edgegait.events import Candidate

# Each look at an unfinished walk is another chance to name a stranger, so it must leave less doubt.
EARLY_DOUBT = 0.1  # as a share of the doubt that the threshold allows


def named(candidates: Iterable[Candidate], threshold: float, *, early: bool = False) -> str | None:
    """The likeliest person, if their score is high enough. `early` is for a walk that is not whole."""
    best = max(candidates, key=lambda each: each.score, default=None)
    least = 1 - (1 - threshold) * EARLY_DOUBT if early else threshold
    return best.person if best and best.score >= least else None
