"""Fits the recognisers that look through the view: the features of `joints`, and each one's calibration."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from edgegait.config.stages import MatchSettings
from edgegait.evaluate.comparisons import ENROLLED_WALKS
from edgegait.evaluate.entry import DatasetError
from edgegait.evaluate.extraction import Passage, labelled_walks
from edgegait.evaluate.fit import spread
from edgegait.evaluate.measures import fit_calibration
from edgegait.evaluate.selection import select, weighted_criterion
from edgegait.gait.walk import Walk
from edgegait.match.columns import Fields
from edgegait.match.methods.calibrated import Calibration
from edgegait.match.methods.invariant import ViewMeasure, fields_of, layout_of, record_of, weigh
from edgegait.match.methods.joints import FEATURES, Joints
from edgegait.match.methods.synthesis import Synthesis
from edgegait.types import F64

SHRINKAGE = 0.5  # of each feature's variance counts as noise, for each feature over each walk
MOST_FEATURES = 28
FOLDS = 3
MIN_PEOPLE = 2  # in a gallery that is calibrated on
MAX_PROBES = 500  # of a site
UNSELECTED = Joints(np.eye(FEATURES, dtype=np.float32))


@dataclass(frozen=True, slots=True)
class Site:
    """The walks of one data set that suit a measure. Each array has a first axis of walks."""

    people: NDArray[np.str_]
    fields: Fields

    @classmethod
    def of(cls, measure: ViewMeasure, walks: Iterable[tuple[str, Walk]]) -> "Site":
        records = [(person, record_of(measure, walk)) for person, walk in walks]
        fields = fields_of(b"".join(record for _, record in records), layout_of(measure))
        return cls(np.array([person for person, _ in records]), fields).only(fields["outcome"] == 0)

    def without(self, people: Iterable[str]) -> "Site":
        return self.only(~np.isin(self.people, list(people)))

    def only(self, chosen: NDArray[np.bool_] | NDArray[np.intp]) -> "Site":
        return Site(self.people[chosen], {name: values[chosen] for name, values in self.fields.items()})


def sites_of(measure: ViewMeasure, passages: Sequence[Passage]) -> list[Site]:
    datasets = dict.fromkeys(passage.entry.dataset for passage in passages)
    found = (labelled_walks(each for each in passages if each.entry.dataset == name) for name in datasets)
    return [Site.of(measure, ((entry.who, walk) for entry, walk in walks)) for walks in found]


def refit(settings: MatchSettings, passages: Sequence[Passage]) -> tuple[ViewMeasure, Calibration]:
    """The method that the settings name, from these people alone."""
    if settings.method == "joints":
        return fit_joints(sites_of(UNSELECTED, passages))
    measure = Synthesis(settings)
    return measure, calibrate(measure, sites_of(measure, passages))


def calibrate(measure: ViewMeasure, sites: Iterable[Site]) -> Calibration:
    """For a measure that was fitted on none of these people."""
    return _calibration([list(_compare(measure, site)) for site in sites])


def fit_joints(sites: Sequence[Site]) -> tuple[Joints, Calibration]:
    """From walks as `UNSELECTED` describes them. Scores are calibrated on people left out of a selection."""
    found: list[list[tuple[F64, F64]]] = [[] for _ in sites]
    count = min(FOLDS, max(len(set(site.people)) for site in sites) // MIN_PEOPLE) or 1
    dealt = [np.unique(site.people, return_inverse=True)[1] % count for site in sites]
    for fold in range(count):
        measure = _select([site.only(folds != fold) for site, folds in zip(sites, dealt, strict=True)])
        for site, folds, comparisons in zip(sites, dealt, found, strict=True):
            comparisons += _compare(measure, _selected(measure, site.only(folds == fold)))
    return _select(sites), _calibration(found)


def _selected(measure: Joints, site: Site) -> Site:
    return replace(site, fields={**site.fields, "features": site.fields["features"] @ measure.selection.T})


def _select(sites: Sequence[Site]) -> Joints:
    """A view's errors move many features together, which Euclid's distance would count many times.

    So the search is among their discriminants: combinations that vary independently within a person.
    """
    if not (sites := [site for site in sites if len(site.people) > 1]):
        raise _too_few()
    people = [person for site in sites for person in site.people.tolist()]
    values = np.vstack([site.fields["features"] - site.fields["features"].mean(0) for site in sites])
    scales = values.std(0) + 1e-9
    values /= scales
    noise = spread(values, people)[0] + SHRINKAGE * FEATURES / len(values) * np.eye(FEATURES)
    whiten = np.linalg.inv(np.linalg.cholesky(noise))
    ratios, directions = np.linalg.eigh(whiten @ np.cov(values.T) @ whiten.T)
    # Each counts by the share of its variance that lies between people, and all fits get one scale.
    matrix = (directions * np.sqrt(1 - 1 / ratios.clip(1.05))).T @ whiten
    matrix = matrix[select(weighted_criterion(values @ matrix.T, people), FEATURES, MOST_FEATURES)]
    return Joints(np.asarray(matrix / scales / np.sqrt(np.var(values @ matrix.T, axis=0).sum()), np.float32))


def _compare(measure: ViewMeasure, site: Site) -> Iterator[tuple[F64, F64]]:
    """For each walk, the evidence from a few other walks of its own person, and of each other person."""
    names, owners = np.unique(site.people, return_inverse=True)
    rng = np.random.default_rng(0)
    for number in rng.permutation(len(owners))[: MAX_PROBES if len(names) >= MIN_PEOPLE else 0]:
        shuffled = rng.permutation(np.delete(np.arange(len(owners)), number))
        chosen = np.concatenate([shuffled[owners[shuffled] == n][:ENROLLED_WALKS] for n in range(len(names))])
        probe, enrolled = {name: each[number] for name, each in site.fields.items()}, site.only(chosen).fields
        rows = weigh(
            measure, probe, enrolled, measure.distances(probe, enrolled), owners[chosen].astype(np.int32)
        )
        own = np.unique(owners[chosen]) == owners[number]
        yield rows[own], rows[~own]


def _calibration(found: Sequence[Sequence[tuple[F64, F64]]]) -> Calibration:
    if not any(len(own) for site in found for own, _ in site):
        raise _too_few()
    return fit_calibration(found)


def _too_few() -> DatasetError:
    return DatasetError("too few to fit on: it takes four people, with two straight walks each from the side")
