"""The distances that the default recogniser gets for walkers against themselves and against others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgegait.evaluate.entry import DatasetError
from edgegait.evaluate.example import Example
from edgegait.match.parameters import Parameters
from edgegait.match.search import Searcher
from edgegait.match.template import make_templates
from edgegait.types import F64

FOLDS = 4
ENROLLED_WALKS = 3
MAX_OTHERS = 50  # people that each walk is compared with


@dataclass(frozen=True, slots=True)
class Comparisons:
    """Rows of (distance, 1), as `calibration` takes them."""

    own: F64
    others: F64

    @classmethod
    def join(cls, parts: Sequence[tuple[list[F64], list[F64]]]) -> "Comparisons":
        own, others = ([row for part in parts for row in part[side]] for side in (0, 1))
        if not (own and others):
            raise DatasetError("too few to fit on: it takes four people, with two walks each")
        return cls(np.array(own), np.array(others))


def held_out(examples: Sequence[Example], seed: int) -> Iterator[tuple[list[Example], list[Example]]]:
    """Each fold's examples, and everyone else's. Every site is spread over all folds."""
    people = sorted({(example.site, example.person) for example in examples})
    order = np.random.default_rng(seed).permutation(len(people))
    shuffled = sorted((people[place] for place in order), key=lambda person: person[0])
    folds = min(FOLDS, len(people) // 2)
    fold_of = {person: place % max(folds, 1) for place, (_, person) in enumerate(shuffled)}
    for fold in range(folds if folds > 1 else 0):
        yield (
            [example for example in examples if fold_of[example.person] == fold],
            [example for example in examples if fold_of[example.person] != fold],
        )


def compare(examples: Sequence[Example], parameters: Parameters, seed: int) -> tuple[list[F64], list[F64]]:
    """Each walk against a few other walks of its own person, and of other people of its site."""
    rng = np.random.default_rng(seed)
    templates = make_templates([example.features for example in examples], parameters)
    sites: dict[str, dict[str, list[int]]] = {}
    for number, example in enumerate(examples):
        sites.setdefault(example.site, {}).setdefault(example.person, []).append(number)
    own, others = [], []
    for number, example in enumerate(examples):
        people = sites[example.site]
        rivals = [person for person in people if person != example.person]
        chosen = [example.person, *(rivals[place] for place in rng.permutation(len(rivals))[:MAX_OTHERS])]
        enrolled = [
            (owner, walk)
            for owner, person in enumerate(chosen)
            for walk in rng.permutation([walk for walk in people[person] if walk != number])[:ENROLLED_WALKS]
        ]
        if not enrolled:
            continue
        owners, walks = np.ascontiguousarray(np.array(enrolled, np.int32).T)
        nearest, distances = Searcher(templates[walks], owners).nearest(templates[number], len(chosen))
        rows = np.column_stack([distances, np.ones_like(distances)])
        own += list(rows[owners[nearest] == 0])
        others += list(rows[owners[nearest] != 0])
    return own, others
