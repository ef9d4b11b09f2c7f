"""Fits the weights that turn any recogniser's evidence into scores, and the threshold that goes with them.

Logistic regression finds how much each term of the evidence counts. Its sum is then scaled so that a
stranger reaches a log ratio of t against one person with probability `TAIL * exp(-t)`. With
`score.probabilities`, one threshold then names strangers equally rarely in a gallery of any size.
"""

import numpy as np
from numpy.typing import NDArray

from edgegait.types import F64

TAIL = 0.1
TAIL_SHARE = 0.01  # of the strangers' comparisons, the most alike; their decay is what is fitted
MIN_TAIL = 8
RIDGE = 1e-4
MOST_STEPS, SETTLED = 50, 1e-9
FALSE_NAMES = 0.01  # the default share of strangers' walks that get a name


def fit_weights(own: F64, others: F64) -> F64:
    """From the evidence (comparisons, terms) for walkers against themselves and against other people.

    The first term is a distance and the second is 1. Neither the walkers nor the people that they
    are compared with may have been fitted on.
    """
    truth = np.repeat([True, False], [len(own), len(others)])
    weights = logistic(np.vstack([own, others]), truth, np.where(truth, 1 / len(own), 1 / len(others)))
    top = np.sort(others @ weights)[-max(round(TAIL_SHARE * len(others)), MIN_TAIL) - 1 :]
    weights[1] -= top[0]
    weights /= np.mean(top[1:] - top[0]) + 1e-9
    weights[1] += np.log(TAIL * len(others) / len(top))
    return weights


def threshold_for(false_names: float) -> float:
    """The score at which that share of strangers' walks gets a name."""
    return TAIL / (TAIL + false_names)


def logistic(terms: F64, own: NDArray[np.bool_], shares: F64, log_odds: float = 0.0) -> F64:
    """The weights that make a log-likelihood ratio of the terms, by Newton's method.

    Each class's `shares` sum to 1. The fit is best where a match has these `log_odds` beforehand.
    """
    odds = np.exp(log_odds)
    shares = shares * np.where(own, odds, 1) / (2 * odds**0.5)
    ridge = RIDGE * odds**0.5 * np.diag(terms.var(0) + 1e-3)
    signs = np.where(own, -1, 1)

    def loss(weights: F64) -> float:
        return float(
            shares @ np.logaddexp(0, signs * (terms @ weights + log_odds)) + weights @ ridge @ weights / 2
        )

    weights = np.zeros(terms.shape[1])
    for _ in range(MOST_STEPS):
        chance = 0.5 + 0.5 * np.tanh((terms @ weights + log_odds) / 2)
        slope = terms.T @ (shares * (own - chance)) - ridge @ weights
        step = np.linalg.solve((terms.T * shares * chance * (1 - chance)) @ terms + ridge, slope)
        if step @ slope < SETTLED:
            break
        before = loss(weights)
        while loss(weights + step) > before:  # a whole step can overshoot
            step /= 2
        weights += step
    return weights
