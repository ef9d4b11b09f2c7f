"""Turns distances into the probability that the walker is each candidate."""

import numpy as np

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
