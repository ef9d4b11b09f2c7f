"""Compares walks with their own person and with others, and fits the scoring model's weights to that."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgegait.evaluate.calibration import logistic
from edgegait.evaluate.entry import DatasetError
from edgegait.evaluate.example import Example
from edgegait.match.parameters import Parameters
from edgegait.match.score import Sharing, Terms, less_likeness, pooled, terms_of
from edgegait.match.template import LENGTH, make_templates
from edgegait.types import F64, I32

ENROLLED_WALKS = 3
MAX_OTHERS = 30  # people that each walk is compared with
# How often a node meets each kind of comparison: with the walker's own person, who mostly comes on another
# day; and with other people, for each `Sharing`. Each site counts alike within a kind.
KINDS = {
    "same": (0.15, (0.32, 0.2, 0.62)),  # in one setting
    "changed": (0.6, (0.42, 0.53, 0.1)),  # in another, in the same view
    "turned": (0.15, (0.15, 0.15, 0.15)),
    "sparse": (0.08, (0.08, 0.08, 0.08)),
    "distorted": (0.02, (0.03, 0.04, 0.05)),
}
# A few dozen people cannot fix the weights of terms this weak. Each is a share of the signature's.
TIED = {
    "signature": 1.0,
    "changed_trunk": -0.6,
    "warping": 0.05,
    "cadence": -0.006,
    "step": -0.002,
    "sparsity": 0.05,
    "roughness": 0.03,
    "oddness": -0.15,
}
TURNED = 0.4  # radians between the mean views of two settings
PRIOR_LOG_ODDS = -3.5  # the fit is at its best where a home's decisions fall
ROUNDS = 2


@dataclass(frozen=True, slots=True)
class Comparisons:
    """Each is of one walk with a few walks of one person, all in one setting."""

    terms: F64  # (pairs of walks, terms)
    usual: F64  # (pairs,) the enrolled walk's mean cosine with other people in the probe's setting
    sizes: I32  # (comparisons,) how many pairs each has
    own: NDArray[np.bool_]  # whether the walk is that person's
    cells: NDArray[np.str_]  # `KIND/SITE`

    @classmethod
    def joined(cls, parts: Sequence["Comparisons"]) -> "Comparisons":
        if not any(each.own.any() for each in parts) or all(each.own.all() for each in parts):
            raise DatasetError("too few to fit on: it takes four people, with two walks each")
        return cls(*(np.concatenate([getattr(each, name) for each in parts]) for name in cls.__slots__))

    @property
    def starts(self) -> I32:
        return (np.cumsum(self.sizes) - self.sizes).astype(np.int32)

    def terms_at(self, sharing: Sharing) -> F64:
        return self.terms if sharing is Sharing.UNKNOWN else less_likeness(self.terms, self.usual)

    def log_ratios(self, parameters: Parameters, sharing: Sharing = Sharing.UNKNOWN) -> F64:
        ratios = self.terms_at(sharing) @ parameters.weights[sharing]
        return pooled(ratios, ratios, self.terms, self.starts)


def held_out(
    examples: Sequence[Example], seed: int, folds: int = 2
) -> Iterator[tuple[list[Example], list[Example]]]:
    """Each fold's examples, and everyone else's. Every site is spread over all folds."""
    sites = {example.person: example.site for example in examples}
    people = sorted(np.random.default_rng(seed).permutation(sorted(sites)).tolist(), key=sites.__getitem__)
    for fold in range(folds):
        held = set(people[fold::folds])
        yield [e for e in examples if e.person in held], [e for e in examples if e.person not in held]


def compare(examples: Sequence[Example], parameters: Parameters, seed: int) -> Iterator[Comparisons]:
    """Each walk against its own person and others of its site: in its own setting, and in another."""
    rng = np.random.default_rng(seed)
    templates = make_templates([example.features for example in examples], parameters)
    signatures = templates["signature"] / LENGTH
    walks = np.array([id(example.original or example.features) for example in examples])
    groups: dict[tuple[str, str, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number in rng.permutation(len(examples)).tolist():
        example = examples[number]
        groups[example.site, example.setting, example.variant][example.person].append(number)

    slants = {
        group: templates["traits"]["slant"][np.concatenate([*people.values()])].mean()
        for group, people in groups.items()
    }
    for group, people in groups.items():
        site, setting, variant = group
        elsewhere = [each for each in groups if each[0] == site and each[1] != setting and not each[2]]
        means = {person: signatures[numbers].mean(0) for person, numbers in people.items()}
        everyone = np.sum(list(means.values()), axis=0)
        for person, number in ((person, number) for person, numbers in people.items() for number in numbers):
            galleries = {variant or "same": people}
            if elsewhere and not variant:
                other = elsewhere[rng.integers(len(elsewhere))]
                galleries["turned" if abs(slants[other] - slants[group]) > TURNED else "changed"] = groups[
                    other
                ]
            for kind, gallery in galleries.items():
                others = rng.permutation([each for each in gallery if each != person])[:MAX_OTHERS].tolist()
                enrolled = {
                    each: some
                    for each in (person, *others)
                    if (
                        some := [n for n in gallery.get(each, ()) if walks[n] != walks[number]][
                            :ENROLLED_WALKS
                        ]
                    )
                }
                if not enrolled:
                    continue
                usual = [
                    signatures[some]
                    @ (everyone - sum(means[name] for name in {person, each} & means.keys()))
                    / max(len(means.keys() - {person, each}), 1)
                    for each, some in enrolled.items()
                ]
                yield Comparisons(
                    terms_of(templates[number], templates[np.concatenate(list(enrolled.values()))]),
                    np.concatenate(usual).clip(0),
                    np.array(list(map(len, enrolled.values())), np.int32),
                    np.array([each == person for each in enrolled]),
                    np.full(len(enrolled), f"{kind}/{site}"),
                )


def shares_of(found: Comparisons, sharing: Sharing) -> F64:
    """What each comparison counts for. Those with the walker's own person sum to 1, and so do the rest."""
    cells, cell = np.unique(found.cells, return_inverse=True)
    kinds, own = [each.partition("/")[0] for each in cells], found.own.astype(int)
    sites = Counter(kinds)
    shares = np.array([np.divide((KINDS[each][1][sharing], KINDS[each][0]), sites[each]) for each in kinds])
    shares = shares[cell, own] / np.bincount(2 * cell + own)[2 * cell + own]
    return np.asarray(shares / np.bincount(own, shares)[own])


def fit_weights(found: Comparisons, sharing: Sharing) -> F64:
    """Logistic regression on each person's pooled terms. The pooling depends on the result, so it repeats."""
    free = [np.equal(Terms._fields, name) for name in Terms._fields if name not in TIED]
    ties = np.array([[TIED.get(name, 0) for name in Terms._fields], *free]).T
    terms, shares, weights = found.terms_at(sharing), shares_of(found, sharing), np.zeros(len(ties))
    for _ in range(ROUNDS):
        weights = ties @ logistic(
            pooled(terms @ ties, terms @ weights, terms, found.starts), found.own, shares, PRIOR_LOG_ODDS
        )
    return weights
