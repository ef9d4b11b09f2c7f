"""Turns distances into the probability that the walker is each candidate."""

import numpy as np

from edgegait.types import F64

USUAL_STEPS, USUAL_HEIGHT = 4.0, 100.0  # beyond these a walk tells little more


def evidence(distances: F64, probe: np.void, nearest_oddness: float) -> F64:
    """(candidates, terms). Only the first term differs between candidates, so their order holds."""
    shared = (
        1.0,
        probe["oddness"],
        nearest_oddness,
        np.log(min(probe["steps"] / USUAL_STEPS, 1)),
        np.log(min(probe["height"] / USUAL_HEIGHT, 1)),
    )
    return np.column_stack([distances, np.tile(shared, (len(distances), 1))])


def probabilities(log_ratios: F64, people: int) -> F64:
    """Beforehand a stranger is as likely as all enrolled people together.

    So a larger gallery asks more of a match, and strangers are named no more often than in a small one.
    """
    stranger = np.log(people)
    return np.asarray(np.exp(log_ratios - np.logaddexp.reduce(np.append(log_ratios, stranger))))
