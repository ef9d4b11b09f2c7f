"""Turns distances into the probability that the walker is each candidate."""

import numpy as np

from edgegait.match.template import Templates
from edgegait.types import F64

USUAL_STEPS, USUAL_HEIGHT = 4.0, 100.0  # beyond these a walk tells little more


def evidence(distances: F64, probe: np.void, nearest: Templates) -> F64:
    """(candidates, terms) from the quality of a probe, and of each candidate's nearest template."""
    terms = (
        distances,
        1.0,
        probe["oddness"] + nearest["oddness"],
        np.log(np.minimum(np.minimum(probe["steps"], nearest["steps"]) / USUAL_STEPS, 1)),
        np.log(np.minimum(np.minimum(probe["height"], nearest["height"]) / USUAL_HEIGHT, 1)),
    )
    return np.column_stack(np.broadcast_arrays(*terms))


def probabilities(log_ratios: F64, people: int) -> F64:
    """Beforehand a stranger is as likely as all enrolled people together.

    So a larger gallery asks more of a match, and strangers are named no more often than in a small one.
    """
    stranger = np.log(people)
    return np.asarray(np.exp(log_ratios - np.logaddexp.reduce(np.append(log_ratios, stranger))))
