"""Fits the default recogniser: projections that discount whatever changes while the person does not."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgegait.evaluate.comparisons import Comparisons, compare, compare_taught, fit_weights, held_out, reached
from edgegait.evaluate.example import Example
from edgegait.match.features import BLOCKS, PARTS, Features
from edgegait.match.parameters import BLOCK_LANES, CYCLE_LANES, WEIGHTS_SHAPE, Parameters
from edgegait.match.score import CONSTANT, Sharing
from edgegait.native.linear import Linear
from edgegait.types import F32, F64

DIRECTIONS = 256  # of a block, in which the population varies most; the rest are dropped
# What counts as noise, beside the variance among the walks of one person.
POPULATION_WEIGHTS = (0.1,) * (1 + len(PARTS)) + (0.3,) * (
    len(BLOCKS) - len(PARTS)
)  # the same, of the population
SETTING_WEIGHT = 10.0  # the variance among settings
VARIANT_WEIGHTS = {"sparse": 0.3, "distorted": 0.1}  # what a worse camera changes
EVENNESS = 0.15  # the variance among people, so that no few directions outvote the rest
SHRINKAGE = 1e-4  # of the within-person variance in all, added to every direction
FRONTAL = 1.05  # radians from a side view
THRESHOLD = 0.9
# The most of strangers' walks that each `Sharing` may name, in a home of so many people. A walk gets the
# higher of the first ratio and another, so the others must name fewer. Height adds to the last.
FALSE_NAMES, HOME = (0.01, 0.0045, 0.003), 4

Fitter = Callable[[Sequence[Example]], Parameters]


@dataclass(frozen=True, slots=True)
class Prior:
    """How one block of features varies in a large population, along its main directions."""

    directions: F32  # (values, directions)
    centre: F64
    within: F64  # among the walks of one person
    total: F64
    settings: F64  # (settings, ...) the mean of each, from the centre


def block_of(walks: Sequence[Features], block: int) -> F32:
    """The cycles (block 0), or one of `Features.blocks`."""
    return np.array([walk.blocks[block - 1] if block else walk.cycle for walk in walks], np.float32)


def centre_of(values: F32) -> F64:
    mean = values.mean(0, np.float64)
    return np.asarray(
        mean if mean.ndim == 1 else (mean + np.roll(mean, len(mean) // 2, 0)) / 2
    )  # either foot


def spread(values: F32, labels: Sequence[str]) -> tuple[F64, F64]:
    """The covariance of the last axis about each label's mean, and those means."""
    groups = np.unique(np.array(labels), return_inverse=True)[1]
    means = np.array([values[groups == group].mean(0) for group in range(groups.max() + 1)])
    return _covariance(values - means[groups]), means.astype(np.float64)


def priors_of(population: Sequence[Example]) -> list[Prior]:
    """For the cycle, and then for each block."""
    priors = []
    # Nobody is expected to look from the front as they do from the side.
    people = [f"{each.person} {each.features.conditions.slant > FRONTAL}" for each in population]
    for block in range(1 + len(BLOCKS)):
        values = block_of([example.features for example in population], block)
        values -= (centre := centre_of(values))
        directions = np.linalg.eigh(_covariance(values))[1][:, -DIRECTIONS:].astype(np.float32)
        values = values @ directions
        total, settings = spread(values, [f"{each.site}/{each.setting}" for each in population])
        priors.append(Prior(directions, centre, spread(values, people)[0], total, settings))
    return priors


def fit_projections(examples: Sequence[Example], priors: Sequence[Prior]) -> Parameters:
    """Parameters that give templates, but no scores yet. With no examples, the priors alone decide."""
    projections = []
    plain = [each for each in examples if not each.variant]
    for block, (prior, weight) in enumerate(zip(priors, POPULATION_WEIGHTS, strict=True)):
        centre, total, within = prior.centre, prior.total, weight * prior.within
        noise, settings = weight * EVENNESS * prior.total, prior.settings + prior.centre @ prior.directions
        if plain:
            values = block_of([each.features for each in plain], block)
            centre, values = centre_of(values), values @ prior.directions
            among_people, own = spread(values, [f"{each.site}/{each.setting}" for each in plain])
            total, within = total + among_people, within + spread(values, [each.person for each in plain])[0]
            noise, settings = noise + EVENNESS * among_people, np.concatenate([settings, own])
        noise += SETTING_WEIGHT * _covariance(settings - settings.mean(0))
        for variant, share in VARIANT_WEIGHTS.items():
            if pairs := [
                (each.features, each.original)
                for each in examples
                if each.original and each.variant == variant
            ]:
                copies, originals = (block_of(side, block) for side in zip(*pairs, strict=True))
                noise += share * _covariance((copies - originals) @ prior.directions)
        noise += within + np.eye(len(noise)) * SHRINKAGE * np.trace(within)
        whiten = np.linalg.inv(np.linalg.cholesky(noise))
        best = np.linalg.eigh(whiten @ total @ whiten.T)[1][:, ::-1][
            :, : BLOCK_LANES if block else CYCLE_LANES
        ]
        matrix = best.T @ whiten
        matrix /= np.trace(matrix @ (among_people if plain else total) @ matrix.T) ** 0.5
        projections.append(Linear.centred(matrix @ prior.directions.T, centre))
    return Parameters(projections[0], tuple(projections[1:]), np.zeros(WEIGHTS_SHAPE), THRESHOLD)


def cross_compared(fitter: Fitter, examples: Sequence[Example], rounds: int) -> Comparisons:
    """Among people who were left out of a fit. Both sides are: two unseen people look more alike than one
    and a fitted one.
    """
    return Comparisons.joined(
        [
            each
            for seed in range(rounds)
            for probed, rest in held_out(examples, seed)
            for each in compare(probed, fitter(rest), seed)
        ]
    )


def at_new_sites(fitter: Fitter, examples: Sequence[Example]) -> Iterator[Comparisons]:
    """At each site, with a fit that has seen none of it, as at any user's."""
    for site in sorted({each.site for each in examples}):
        theirs = [replace(each, site=f"new {site}") for each in examples if each.site == site]
        yield from compare(theirs, fitter([each for each in examples if each.site != site]), 0)


def with_weights(parameters: Parameters, found: Comparisons) -> Parameters:
    """Each ratio is lowered where it would name more than `FALSE_NAMES` of a home's strangers."""
    weights, bar = (
        np.array([fit_weights(found, each) for each in Sharing]),
        np.log(HOME * THRESHOLD / (1 - THRESHOLD)),
    )
    for sharing in Sharing:
        weights[sharing, CONSTANT] -= max(
            reached(found, sharing, weights[sharing], FALSE_NAMES[sharing] / HOME) - bar, 0
        )
    return replace(parameters, weights=weights)


def fit_parameters(
    examples: Sequence[Example],
    priors: Sequence[Prior],
    rounds: int,
    adjust: Callable[[Parameters], Parameters] = replace,
    taught: Sequence[Example] = (),
) -> Parameters:
    """Projections fitted on everyone and adjusted, with the scoring model fitted in cross-validation.

    The `taught` walks are of other people, as `compare_taught` takes them, and serve only the scoring model.
    """

    def fitter(some: Sequence[Example]) -> Parameters:
        return adjust(fit_projections(some, priors))

    parameters = fitter(examples)
    found = [cross_compared(fitter, examples, rounds), *at_new_sites(fitter, examples)]
    if taught:
        found += compare_taught(taught, parameters)
    return with_weights(parameters, Comparisons.joined(found))


def _covariance(deviations: NDArray[Any]) -> F64:
    flat = deviations.reshape(-1, deviations.shape[-1])
    return np.asarray(flat.T @ flat / len(flat), np.float64)
