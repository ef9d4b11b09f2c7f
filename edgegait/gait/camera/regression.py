"""Bayesian linear regression from running sums.

An observation is a row: its terms and then its value, all divided by its error. The sums are `rows.T @ rows`,
so they add up over walks and priors, and scaling them forgets.
"""

from dataclasses import dataclass

import numpy as np

from edgegait.types import F64

OUTLIER = 3.0  # in standard deviations; an observation this far off has half the weight


@dataclass(frozen=True, slots=True)
class Fit:
    mean: F64
    covariance: F64

    @classmethod
    def of(cls, sums: F64) -> "Fit":
        covariance = np.linalg.inv(sums[:-1, :-1])
        return cls(covariance @ sums[:-1, -1], np.asarray(covariance, np.float64))

    def variances(self, terms: F64) -> F64:
        """Of the prediction for each row of terms."""
        return np.asarray(((terms @ self.covariance) * terms).sum(-1))

    def surprises(self, rows: F64) -> F64:
        """How far off each new observation is, in standard deviations."""
        terms, values = rows[:, :-1], rows[:, -1]
        return np.asarray((values - terms @ self.mean) / np.sqrt(1 + self.variances(terms)))

    def sums_of(self, rows: F64) -> F64:
        """What new observations add. Cauchy weights keep a bad mask from counting."""
        return np.asarray(rows.T / (1 + (self.surprises(rows) / OUTLIER) ** 2) @ rows)


def prior(means: F64 | float, spreads: F64) -> F64:
    """The sums that stand for independent normal priors."""
    rows = np.column_stack([np.diag(1 / spreads), means / spreads])
    return np.asarray(rows.T @ rows)
