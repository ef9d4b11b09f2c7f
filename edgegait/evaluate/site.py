"""Adapts fitted parameters to one site's own people, where that can be shown to help."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgegait.evaluate.calibration import TAIL, TAIL_SHARE, threshold_for
from edgegait.evaluate.comparisons import Comparisons
from edgegait.evaluate.entry import DatasetError
from edgegait.evaluate.example import Example
from edgegait.evaluate.fit import Fitter, block_of, centre_of, cross_compared, spread
from edgegait.gait.normalise import to_walk
from edgegait.gallery.store import Gallery
from edgegait.match.features import describe
from edgegait.match.parameters import Parameters
from edgegait.match.score import CONSTANT, Sharing
from edgegait.native.linear import Linear

MIN_PEOPLE = 8
TRUSTED_PEOPLE = 30  # fewer may well hold no two who look alike, so they can only make a node stricter
MOST_PEOPLE = 300  # more change the fit little, and would take a small board's memory
COMPARED_PEOPLE = 200  # over all rounds of cross-validation; a few are dealt several times
MOST_ROUNDS = 4
CENTRE_PEOPLE = 4  # the old centre counts as this many of the site's people
NOISE_WALKS = 200  # and the old idea of what varies, as this many of its walks
MIN_GAIN = 0.01


@dataclass(frozen=True, slots=True)
class Calibrated:
    parameters: Parameters
    refitted: bool
    people: int
    named_before: float  # the share of walks named, in cross-validation, at the chosen rate of false names
    named_refitted: float


def examples_in(gallery: Gallery) -> list[Example]:
    """The walks of up to `MOST_PEOPLE`, chosen by their random ids, but first those who have several."""
    kept = (person for person in gallery.people() if not person.held)
    people = sorted(kept, key=lambda person: (person.walks < 2, person.id))[:MOST_PEOPLE]
    names = {id_: person.unique_name for person in people for id_ in person.ids}
    return [
        Example(names[id_], "", "", describe(to_walk(each)))
        for id_, each in gallery.recordings()
        if id_ in names
    ]


def calibrate(examples: Sequence[Example], start: Parameters, false_names: float) -> Calibrated:
    """Refit `start` if that names more walks of people left out of the fit. Set the threshold either way."""
    walks = np.unique([example.person for example in examples], return_counts=True)[1]
    if (people := int((walks > 1).sum())) < MIN_PEOPLE:
        raise DatasetError(
            f"calibrating takes {MIN_PEOPLE} people with two walks each, and there are {people}"
        )
    threshold, rounds = threshold_for(false_names), int(np.clip(COMPARED_PEOPLE // people, 1, MOST_ROUNDS))
    bar = np.log(len(walks) * threshold / (1 - threshold))

    def judged(fitter: Fitter) -> tuple[Parameters, float]:
        found = cross_compared(fitter, examples, rounds)
        shifts, weights = np.array([_shift(found, start, each) for each in Sharing]), start.weights.copy()
        # A walk gets the higher of two ratios, and a few people may show the excess in only one of them.
        weights[:, CONSTANT] += shifts if people >= TRUSTED_PEOPLE else min(*shifts, 0)
        parameters = replace(fitter(examples), weights=weights, threshold=threshold)
        return parameters, float(np.mean(found.log_ratios(parameters)[found.own] >= bar))

    kept, named_before = judged(lambda _: start)
    adapted, named_refitted = judged(lambda some: adapt(start, some))
    better = named_refitted > named_before + MIN_GAIN
    return Calibrated(adapted if better else kept, better, people, named_before, named_refitted)


def adapt(start: Parameters, examples: Sequence[Example]) -> Parameters:
    """Move the centre towards the site's, and discount what varies among each person's walks there."""
    people = [example.person for example in examples]
    count = len(set(people))
    projections = []
    for block, old in enumerate(start.projections):
        values = old(block_of([example.features for example in examples], block))
        within = spread(values, people)[0]
        within *= len(within) / (np.trace(within) + 1e-9) * (len(examples) - count) / NOISE_WALKS
        sizes, directions = np.linalg.eigh(np.eye(len(within)) + within)
        whiten = (directions * np.sqrt(np.median(sizes) / sizes)) @ directions.T
        bias = old.bias - centre_of(values) * count / (count + CENTRE_PEOPLE)
        projections.append(Linear.quantise(whiten @ old.weights, bias @ whiten.T))
    return replace(start, cycle=projections[0], blocks=tuple(projections[1:]))


def _shift(found: Comparisons, parameters: Parameters, sharing: Sharing) -> float:
    """What to add to each log ratio, for strangers to be named at the rate that `threshold_for` promises."""
    others = found.log_ratios(parameters, sharing)[~found.own]
    return float(np.log(TAIL / TAIL_SHARE) - np.quantile(others, 1 - TAIL_SHARE))
