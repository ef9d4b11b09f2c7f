"""The distances that the default recogniser finds from walkers to themselves and to other people."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgegait.evaluate.calibration import fit_weights
from edgegait.evaluate.entry import DatasetError
from edgegait.evaluate.example import Example
from edgegait.match.parameters import Parameters
from edgegait.match.score import Scale
from edgegait.match.search import Searcher
from edgegait.match.template import make_templates
from edgegait.types import F64

FOLDS = 4
ENROLLED_WALKS = 3
MAX_OTHERS = 50  # people that each walk is compared with
USUAL_SLACK = 0.4  # in standard deviations; suitable cameras differ by this much too


@dataclass(frozen=True, slots=True)
class Comparison:
    """One walk against a small gallery."""

    own: float | None  # None if its person has no other walk
    others: F64  # nearest first

    def crowded(self, scale: Scale) -> "Comparison":
        """With the distances as a node would judge them, with and without the walker enrolled."""
        others = self.others + scale.crowding(self.others, len(self.others))
        if self.own is None:
            return Comparison(None, others)
        everyone = np.sort(np.append(self.own, self.others))
        return Comparison(self.own + scale.crowding(everyone, len(everyone)), others)


def fit_scale(comparisons: Sequence[Comparison]) -> Scale:
    if all(each.own is None for each in comparisons) or not any(len(each.others) for each in comparisons):
        raise DatasetError("too few to fit on: it takes four people, with two walks each")
    others = np.concatenate([each.others for each in comparisons])
    scale = Scale(0, 0, float(others.mean() - USUAL_SLACK * others.std()), float(others.std()))
    crowded = [each.crowded(scale) for each in comparisons]
    own = [each.own for each in crowded if each.own is not None]
    slope, offset = fit_weights(
        np.vander(own, 2), np.vander(np.concatenate([each.others for each in crowded]), 2)
    )
    return scale._replace(slope=float(slope), offset=float(offset))


def held_out(examples: Sequence[Example], seed: int) -> Iterator[tuple[list[Example], list[Example]]]:
    """Each fold's examples, and everyone else's. Every site is spread over all folds."""
    sites = {example.person: example.site for example in examples}
    people = sorted(np.random.default_rng(seed).permutation(sorted(sites)).tolist(), key=sites.__getitem__)
    folds = min(FOLDS, len(people) // 2)
    for fold in range(folds if folds > 1 else 0):
        held = set(people[fold::folds])
        yield [e for e in examples if e.person in held], [e for e in examples if e.person not in held]


def compare(examples: Sequence[Example], parameters: Parameters, seed: int) -> Iterator[Comparison]:
    """Each walk against a few other walks of its own person, and of other people of its site."""
    rng = np.random.default_rng(seed)
    templates = make_templates([example.features for example in examples], parameters)
    sites: dict[str, dict[str, list[int]]] = {}
    for number, example in enumerate(examples):
        sites.setdefault(example.site, {}).setdefault(example.person, []).append(number)
    for number, example in enumerate(examples):
        people = sites[example.site]
        rivals = [person for person in people if person != example.person]
        chosen = [example.person, *(rivals[place] for place in rng.permutation(len(rivals))[:MAX_OTHERS])]
        enrolled = [
            (owner, walk)
            for owner, person in enumerate(chosen)
            for walk in rng.permutation([walk for walk in people[person] if walk != number])[:ENROLLED_WALKS]
        ]
        if enrolled:
            owners, walks = np.ascontiguousarray(np.array(enrolled, np.int32).T)
            nearest, distances = Searcher(templates[walks], owners).nearest(templates[number], len(chosen))
            own = distances[owners[nearest] == 0]
            yield Comparison(float(own[0]) if len(own) else None, distances[owners[nearest] != 0])
