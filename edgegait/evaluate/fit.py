"""Fits the default recogniser's projections: they discount whatever changes while the person does not."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from edgegait.match.features import PARTS, Features
from edgegait.match.parameters import Projection
from edgegait.match.template import CYCLE_LANES, PART_LANES
from edgegait.types import F64

SHRINKAGE = 2e-4  # of the within-person variance in all, added to every direction
SETTING_WEIGHT = 1.0


@dataclass(frozen=True, slots=True)
class Example:
    """One walk of a known person."""

    person: str
    setting: str  # the camera and the view; how settings differ says nothing of people
    features: Features


@dataclass(frozen=True, slots=True)
class Scatter:
    """Second moments of one block of features. Those of several sets of examples add up."""

    within: F64  # among the walks of one person
    total: F64  # among the walks of one setting
    settings: F64  # (settings, ...) the mean of each


def scatters(examples: Sequence[Example]) -> list[Scatter]:
    """For the cycle, then for each part of the signature."""
    blocks = [[example.features.cycle for example in examples]]
    blocks += [[example.features.parts[part] for example in examples] for part in range(len(PARTS))]
    people, settings = [example.person for example in examples], [example.setting for example in examples]
    found = []
    for block in blocks:
        values = np.array(block, np.float32)
        within, _ = _spread(values, people)
        found.append(Scatter(within, *_spread(values, settings)))
    return found


def _spread(values: "np.ndarray", labels: Sequence[Hashable]) -> tuple[F64, F64]:
    """The covariance about each label's mean, and those means."""
    groups = np.unique(np.array(labels), return_inverse=True)[1]
    means = np.array([values[groups == group].mean(0) for group in range(groups.max() + 1)])
    return _covariance(values - means[groups]), means.astype(np.float64)


def _covariance(deviations: "np.ndarray") -> F64:
    flat = deviations.reshape(-1, deviations.shape[-1])
    return np.asarray(flat.T @ flat / len(flat), np.float64)


def fit_projections(sets: Sequence[tuple[float, list[Scatter]]]) -> tuple[Projection, tuple[Projection, ...]]:
    """The cycle's projection and the parts', from weighted sets of examples. The first gives the centre."""
    projections = []
    for block, lanes in enumerate([CYCLE_LANES] + [PART_LANES] * len(PARTS)):
        within = np.sum([weight * found[block].within for weight, found in sets], axis=0)
        total = np.sum([weight * found[block].total for weight, found in sets], axis=0)
        settings = np.concatenate([found[block].settings for _, found in sets])
        noise = within + SETTING_WEIGHT * _covariance(settings - settings.mean(0))
        noise += np.eye(len(noise)) * SHRINKAGE * np.trace(within)
        centre = sets[0][1][block].settings.mean(0)
        if centre.ndim == 2:  # either foot may come first, so both halves of a cycle share their centre
            centre = (centre + np.roll(centre, len(centre) // 2, axis=0)) / 2
        projections.append(Projection.quantise(centre, discriminants(total, noise, lanes)))
    return projections[0], tuple(projections[1:])


def discriminants(total: F64, noise: F64, count: int) -> F64:
    """(count, inputs): the directions with the most spread for their noise, scaled to unit noise."""
    whiten = np.linalg.inv(np.linalg.cholesky(noise))
    directions = np.linalg.eigh(whiten @ total @ whiten.T)[1][:, : -count - 1 : -1]
    return np.asarray(directions.T @ whiten)
