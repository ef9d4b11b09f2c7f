"""Picks features by adaptive sequential forward floating selection (Somol and others), as Goffredo does."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from edgegait.match.methods.invariant import neighbour_weights
from edgegait.types import F32, F64

Subset = frozenset[int]
Criterion = Callable[[Subset], float]

GROUP_WALKS = 300  # walks are compared within groups of about this many, since the cost is its square
NEAR_GOAL = 3  # within this many features of the goal, steps are also tried two features at a time
SHORTLIST = 6  # of single features that such a pair is drawn from


def weighted_criterion(values: F64, people: Sequence[str]) -> Criterion:
    """The mean of Goffredo's 32: how many of a walk's nearest are its own person's, the nearest most."""
    groups, who = [], np.array(people)
    for some in np.array_split(np.unique(who), len(who) // GROUP_WALKS + 1):
        members = np.isin(who, some)
        same = who[members, None] == who[members]
        others = same.sum(1) - 1
        weights = np.zeros((len(same), max(others.max(), 1)))
        for row, count in zip(weights, others, strict=True):
            row[:count] = neighbour_weights(count) / neighbour_weights(count).sum()
        groups.append((values[members].astype(np.float32), same, weights))

    def score(chosen: F32, same: NDArray[np.bool_], weights: F64) -> float:
        squares = (chosen**2).sum(1)
        distances = squares - 2 * chosen @ chosen.T + squares[:, None]
        np.fill_diagonal(distances, np.inf)
        # Distances are positive floats, which sort as integers; the lowest bit carries whose walk it is.
        keys = distances.clip(0).view(np.int32) & ~1 | same
        nearest = np.sort(np.partition(keys, weights.shape[1] - 1)[:, : weights.shape[1]])
        return float(((nearest & 1) * weights).sum())

    @cache
    def criterion(subset: Subset) -> float:
        return sum(score(each[:, sorted(subset)], same, weights) for each, same, weights in groups) / len(who)

    return criterion


def select(criterion: Criterion, features: int, goal: int) -> list[int]:
    """The best subset of up to `goal` features. After each step forwards, it steps back while that gains."""
    everything = frozenset(range(features))
    best: dict[int, Subset] = {}

    def step(subset: Subset, among: Subset, direction: int) -> Subset | None:
        """One feature or two, added or removed, if that beats the best subset of its size."""
        singles = sorted(among, key=lambda feature: -criterion(subset ^ {feature}))
        for count in (1, 2) if abs(len(subset) - goal) <= NEAR_GOAL else (1,):
            size = len(subset) + direction * count
            if 0 < size <= goal and count <= len(singles):
                found = max(
                    (subset ^ set(some) for some in combinations(singles[:SHORTLIST], count)), key=criterion
                )
                if size not in best or criterion(found) > criterion(best[size]):
                    best[size] = found
                    return found
        return None

    subset: Subset = frozenset()
    while len(subset) < min(goal, features):
        subset = step(subset, everything - subset, 1) or best[len(subset) + 1]
        while len(subset) > 2 and (smaller := step(subset, subset, -1)):
            subset = smaller
    # Few people are told apart by few features, so of equals the largest is safest for others.
    return sorted(max(best.values(), key=lambda each: (round(criterion(each), 9), len(each))))
