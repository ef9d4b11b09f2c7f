"""Fits the weights that turn any recogniser's evidence into scores, and the threshold that goes with them.

Logistic regression finds how much each term of the evidence counts. Its sum is then scaled so that a
stranger reaches a log ratio of t against one person with probability `TAIL * exp(-t)`. With
`scoring.probabilities`, one threshold then names strangers equally rarely in a gallery of any size.
"""

import numpy as np

from edgegait.types import F64

TAIL = 0.1
TAIL_SHARE = 0.01  # of the strangers' comparisons, the most alike; their decay is what is fitted
MIN_TAIL = 8
RIDGE = 1e-4
FALSE_NAMES = 0.01  # the default share of strangers' walks that get a name


def fit_weights(own: F64, others: F64) -> F64:
    """From the evidence (comparisons, terms) for walkers against themselves and against other people.

    The first term is a distance and the second is 1. Neither the walkers nor the people that they
    are compared with may have been fitted on.
    """
    weights = _logistic(own, others)
    top = np.sort(others @ weights)[-max(round(TAIL_SHARE * len(others)), MIN_TAIL) - 1 :]
    weights[1] -= top[0]
    weights /= np.mean(top[1:] - top[0]) + 1e-9
    weights[1] += np.log(TAIL * len(others) / len(top))
    return weights


def threshold_for(false_names: float) -> float:
    """The score at which that share of strangers' walks gets a name."""
    return TAIL / (TAIL + false_names)


def _logistic(own: F64, others: F64) -> F64:
    """Newton's method, with the two classes weighing the same."""
    terms = np.vstack([own, others])
    truth = np.repeat([1.0, 0.0], [len(own), len(others)])
    share = np.where(truth, 0.5 / len(own), 0.5 / len(others))
    ridge = RIDGE * np.diag(terms.var(0) + 1e-3)
    weights = np.zeros(terms.shape[1])
    for _ in range(25):
        chance = 0.5 + 0.5 * np.tanh(terms @ weights / 2)
        slope = terms.T @ (share * (truth - chance)) - ridge @ weights
        weights += np.linalg.solve((terms.T * share * chance * (1 - chance)) @ terms + ridge, slope)
    return weights
