"""Adapts fitted parameters to one site's own gallery, where that can be shown to help."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgegait.evaluate.calibration import threshold_for
from edgegait.evaluate.comparisons import Comparison
from edgegait.evaluate.entry import DatasetError
from edgegait.evaluate.example import Example
from edgegait.evaluate.fit import calibrated, centre_of, spread
from edgegait.gait.normalise import to_walk
from edgegait.gallery.store import Gallery
from edgegait.match.parameters import Parameters, Projection
from edgegait.match.score import SMALL_GALLERY, Scale

MIN_PEOPLE = 8
TRUSTED_PEOPLE = 30  # fewer may well hold no two who look alike, so they can only make a node stricter
MOST_PEOPLE = 300  # more change the fit little, and would take a small board's memory
ROUNDS = 4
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
    people = sorted(gallery.people(), key=lambda person: (person.walks < 2, person.id))[:MOST_PEOPLE]
    names = {id_: person.name for person in people for id_ in person.ids}
    return [
        Example.of(names[id_], "site", to_walk(each)) for id_, each in gallery.recordings() if id_ in names
    ]


def calibrate(examples: Sequence[Example], start: Parameters, false_names: float) -> Calibrated:
    """Refit `start` if that names more walks of people left out of the fit. Set the threshold either way."""
    walks = np.unique([example.person for example in examples], return_counts=True)[1]
    if (people := int((walks > 1).sum())) < MIN_PEOPLE:
        raise DatasetError(
            f"calibrating takes {MIN_PEOPLE} people with two walks each, and there are {people}"
        )
    threshold = threshold_for(false_names)
    bar = np.log(max(len(walks), SMALL_GALLERY) * threshold / (1 - threshold))

    def furthest(scale: Scale) -> float:
        """The greatest distance that gets a name."""
        return float((bar - scale.offset) / scale.slope) if scale.slope < 0 else np.inf

    def judged(parameters: Parameters, found: list[Comparison]) -> tuple[Parameters, float]:
        scale, old = parameters.scale, start.scale
        if people < TRUSTED_PEOPLE or furthest(scale) > 1:
            scale = min(old, old._replace(slope=scale.slope, offset=scale.offset), key=furthest)
        named = [
            each.own < min(each.others, default=np.inf) and (each.crowded(scale).own or 0) <= furthest(scale)
            for each in found
            if each.own is not None
        ]
        return replace(parameters, scale=scale, threshold=threshold), float(np.mean(named))

    kept, named_before = judged(*calibrated(lambda _: start, examples, ROUNDS))
    adapted, named_refitted = judged(*calibrated(lambda some: adapt(start, some), examples, ROUNDS))
    better = named_refitted > named_before + MIN_GAIN
    return Calibrated(adapted if better else kept, better, people, named_before, named_refitted)


def adapt(start: Parameters, examples: Sequence[Example]) -> Parameters:
    """Move the centre towards the site's, and discount what varies among each person's walks there."""
    people = [example.person for example in examples]
    count = len(set(people))
    projections = []
    for block, old in enumerate((start.cycle, *start.parts)):
        values = np.array([e.features.parts[block - 1] if block else e.features.cycle for e in examples])
        within = spread(old.apply(values), people)[0]
        within *= len(within) / (np.trace(within) + 1e-9) * (len(examples) - count) / NOISE_WALKS
        sizes, directions = np.linalg.eigh(np.eye(len(within)) + within)
        whiten = (directions * np.sqrt(np.median(sizes) / sizes)) @ directions.T
        centre = old.centre + (centre_of(examples, block) - old.centre) * count / (count + CENTRE_PEOPLE)
        projections.append(Projection.quantise(centre, whiten @ (old.matrix * old.scales[:, None])))
    return replace(start, cycle=projections[0], parts=tuple(projections[1:]))
