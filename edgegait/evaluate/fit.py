"""Fits the default recogniser: projections that discount whatever changes while the person does not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgegait.evaluate.calibration import threshold_for
from edgegait.evaluate.comparisons import Comparison, compare, fit_scale, held_out
from edgegait.evaluate.example import Example
from edgegait.match.features import PARTS
from edgegait.match.parameters import CYCLE_LANES, PART_LANES, Parameters, Projection
from edgegait.match.score import Scale
from edgegait.types import F32, F64

SHRINKAGE = 1e-4  # of the within-person variance in all, added to every direction
EVENNESS = 0.1  # of the spread among people, counted as noise so that no few directions outvote the rest
SETTING_WEIGHT = 3.0
PRIOR_WEIGHT = 0.15
# The default threshold's rate of false names on the calibration's own comparisons. Those are far harder
# than use: the fits lack a quarter of the people, and strangers wear what the enrolled wore.
ALLOWANCE = 0.04

Fitter = Callable[[Sequence[Example]], Parameters]


@dataclass(frozen=True, slots=True)
class Scatter:
    """Second moments of one block of features."""

    within: F64  # among the walks of one person
    total: F64  # among the walks of one setting
    settings: F64  # (settings, ...) the mean of each


def fit_parameters(examples: Sequence[Example], prior: Sequence[Scatter] = (), rounds: int = 2) -> Parameters:
    """Projections and their calibration. `prior` is the `scatters` of more walks, which count for less."""
    return calibrated(lambda some: fit_projections(some, prior), examples, rounds)[0]


def calibrated(
    fitter: Fitter, examples: Sequence[Example], rounds: int = 1
) -> tuple[Parameters, list[Comparison]]:
    """Fit on everyone, with scores calibrated on comparisons among people who were left out of a fit.

    Both sides of a comparison are left out: two unseen people look more alike than one and a fitted one.
    """
    found = [
        comparison
        for seed in range(rounds)
        for probed, rest in held_out(examples, seed)
        for comparison in compare(probed, fitter(rest), seed)
    ]
    scale = fit_scale(found)
    return replace(fitter(examples), scale=scale), found


def scatters(examples: Sequence[Example]) -> list[Scatter]:
    """For the cycle, then for each part of the signature."""
    blocks = [[example.features.cycle for example in examples]]
    blocks += [[example.features.parts[part] for example in examples] for part in range(len(PARTS))]
    people, settings = [example.person for example in examples], [example.setting for example in examples]
    arrays = (np.array(block, np.float32) for block in blocks)
    return [Scatter(spread(values, people)[0], *spread(values, settings)) for values in arrays]


def spread(values: F32, labels: Sequence[str]) -> tuple[F64, F64]:
    """The covariance of the last axis about each label's mean, and those means."""
    groups = np.unique(np.array(labels), return_inverse=True)[1]
    means = np.array([values[groups == group].mean(0) for group in range(groups.max() + 1)])
    return _covariance(values - means[groups]), means.astype(np.float64)


def _covariance(deviations: F32 | F64) -> F64:
    flat = deviations.reshape(-1, deviations.shape[-1])
    return np.asarray(flat.T @ flat / len(flat), np.float64)


def fit_projections(examples: Sequence[Example], prior: Sequence[Scatter] = ()) -> Parameters:
    """Parameters that give templates and distances, but are not calibrated yet."""
    projections = []
    for block, own in enumerate(scatters(examples)):
        within, total, settings = own.within, own.total, own.settings
        if prior:
            within, total = within + PRIOR_WEIGHT * prior[block].within, total + prior[block].total
            settings = np.concatenate([settings, prior[block].settings])
        noise = within + SETTING_WEIGHT * _covariance(settings - settings.mean(0)) + EVENNESS * total
        noise += np.eye(len(noise)) * (SHRINKAGE * np.trace(within) + 1e-3)
        whiten = np.linalg.inv(np.linalg.cholesky(noise))
        directions = np.linalg.eigh(whiten @ total @ whiten.T)[1][:, ::-1]
        matrix = directions[:, : PART_LANES if block else CYCLE_LANES].T @ whiten
        projections.append(Projection.quantise(centre_of(examples, block), matrix))
    return Parameters(projections[0], tuple(projections[1:]), Scale(0, 0, 0, 0), threshold_for(ALLOWANCE))


def centre_of(examples: Sequence[Example], block: int) -> F64:
    """The average walk's cycle (block 0) or part."""
    if block:
        return np.asarray(np.mean([example.features.parts[block - 1] for example in examples], axis=0))
    cycle = np.mean([example.features.cycle for example in examples], axis=0)
    return np.asarray((cycle + np.roll(cycle, len(cycle) // 2, axis=0)) / 2)  # either foot may come first
