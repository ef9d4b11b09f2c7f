"""Calibrates the thesis's recognisers. Nothing else in them is fitted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import Any, get_args

import numpy as np

from edgegait import sim
from edgegait.config.stages import Distance, MatchSettings, Method, WidthFeature
from edgegait.evaluate.calibration import FALSE_NAMES, fit_weights, threshold_for
from edgegait.evaluate.comparisons import ENROLLED_WALKS
from edgegait.evaluate.extraction import Passage, labelled_walks
from edgegait.evaluate.rendered import walks_in
from edgegait.gait.walk import Walk
from edgegait.match.methods.calibrated import (
    UNCALIBRATED,
    CalibratedRecogniser,
    Calibration,
    evidence,
    measure_for,
    scores_of,
)
from edgegait.match.methods.measure import Measure
from edgegait.types import F64

MAX_PEOPLE, MAX_WALKS = 50, 12  # of a data set and of a person, since every pair of walks is compared
NEAR_SHARE = 0.02  # of the comparisons between strangers
RENDERED_SEEDS, RENDERED_SIZE = range(200_000, 200_040), (240, 180)  # nobody that a test or the demo uses
DIGITS = 5

_HALF_CYCLES, _EXEMPLARS, _FLAG = (1, 2, 4), range(3, 9), (False, True)
# The settings that change the scale of each method's distances.
OPTIONS: dict[Method, dict[str, Sequence[Any]]] = {
    "width": {
        "half_cycles": _HALF_CYCLES,
        "width_feature": get_args(WidthFeature),
        "eigenvectors": range(1, 6),
    },
    "contours": {"half_cycles": _HALF_CYCLES},
    "silhouette": {"half_cycles": _HALF_CYCLES, "legs_only": _FLAG},
    "hmm-indirect": {"exemplars": _EXEMPLARS},
    "hmm-direct": {"exemplars": _EXEMPLARS, "distance": get_args(Distance)},
    "legs-height": {"exemplars": _EXEMPLARS, "fixed_camera": _FLAG},
}


def variants() -> list[Measure]:
    """Each measure that the settings can name, once."""
    found = {}
    for method, options in OPTIONS.items():
        for values in product(*options.values()):
            measure = measure_for(MatchSettings(method, **dict(zip(options, values, strict=True))))
            found[measure.name] = measure
    return list(found.values())


def calibrate(measure: Measure, passages: Sequence[Passage]) -> Calibration:
    """The threshold holds in each data set, not just in all together, for raw distances differ by camera."""
    sites: dict[str, dict[str, list[Walk]]] = defaultdict(lambda: defaultdict(list))
    for entry, walk in labelled_walks(passages):
        if len(sites[entry.dataset][entry.person]) < MAX_WALKS:
            sites[entry.dataset][entry.person].append(walk)
    everywhere = [*(list(people.values())[:MAX_PEOPLE] for people in sites.values()), _rendered()]
    return fit_calibration([list(_compare(measure, people)) for people in everywhere if people])


def fit_calibration(found: Sequence[Sequence[tuple[F64, F64]]]) -> Calibration:
    """From each site's walks: the evidence against their own person, and against each other person."""
    own, others = (np.vstack([pair[side] for site in found for pair in site]) for side in (0, 1))
    # A distance counts by how far it is below what strangers reach on walks of that quality.
    levelling = np.append(1, -_low_quantile(others[:, 1:], others[:, 0]))
    slope, offset = fit_weights(np.vander(own @ levelling, 2), np.vander(others @ levelling, 2))
    weights = (slope * levelling + offset * np.eye(len(levelling))[1]).round(DIGITS)
    threshold = threshold_for(FALSE_NAMES)
    for site in found:
        if strangers := [scores_of(rows @ weights, len(rows)).max() for _, rows in site if len(rows)]:
            threshold = max(threshold, float(np.quantile(strangers, 1 - FALSE_NAMES)))
    return Calibration(tuple(weights.tolist()), min(round(threshold, DIGITS), 1 - 10**-DIGITS))


@cache
def _rendered() -> list[list[Walk]]:
    """People with perfect masks and like clothes, so that strangers are nearer than on real footage."""
    people = []
    for seed in RENDERED_SEEDS:
        person = sim.Person.from_seed(seed)
        scenes = (sim.crossing(person, take=take, size=RENDERED_SIZE) for take in range(ENROLLED_WALKS))
        people.append([walk for scene in scenes for walk in walks_in(scene.masks())])
    return people


def _low_quantile(terms: F64, values: F64) -> F64:
    """The weights of `terms` below which `NEAR_SHARE` of the values lie, by reweighted least squares."""
    pull: F64 = np.ones(len(values))
    for _ in range(40):
        weights = np.linalg.lstsq(terms.T * pull @ terms, terms.T * pull @ values, rcond=None)[0]
        excess = values - terms @ weights
        pull = np.where(excess < 0, 1 - NEAR_SHARE, NEAR_SHARE) / np.maximum(np.abs(excess), 0.01)
    return np.asarray(weights, np.float64)


def _compare(measure: Measure, people: Sequence[Sequence[Walk]]) -> Iterator[tuple[F64, F64]]:
    """For each walk, the evidence from a few other walks of its own person, and from each other person's."""
    rng = np.random.default_rng(0)
    recogniser = CalibratedRecogniser(measure, UNCALIBRATED)
    templates = [
        (str(owner), recogniser.template(walk)) for owner, walks in enumerate(people) for walk in walks
    ]
    index = recogniser.index(templates)
    qualities = index.enrolled["quality"]
    groups = [np.flatnonzero(index.owners == owner) for owner in range(len(people))]
    for number, (_, template) in enumerate(templates):
        distances = measure.distances(recogniser.fields(template), index.enrolled)
        enrolled = [rng.permutation(group[group != number])[:ENROLLED_WALKS] for group in groups]
        nearest = np.array([walks[distances[walks].argmin()] for walks in enrolled if len(walks)], np.intp)
        rows = evidence(distances[nearest], qualities[number], qualities[nearest])
        own = index.owners[nearest] == index.owners[number]
        yield rows[own], rows[~own]
