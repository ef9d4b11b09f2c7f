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
from edgegait.match.score import Cohort, Evidence, Sharing, Terms
from edgegait.match.template import LENGTH, Templates, make_templates
from edgegait.types import F64

ENROLLED_WALKS = 3  # of a person, where a method is calibrated
WALK_COUNTS = (1, 2, 2, 3, 4, 4)  # one of these at random, as are the sizes of the cohorts
TAUGHT_COUNTS = (4, 7, 10, 14)
COHORTS = (0, 1, 3, 3, 7, 15)
TAUGHT = 0.3  # how often a person has one walk in the probe's setting, and the rest in another
ALONE_THERE = 0.5
MAX_OTHERS = 30  # people that each walk is compared with
# How often a node meets each kind of comparison: with the walker's own person, who mostly comes on another
# day; and with other people, for each `Sharing`. Each site counts alike within a kind.
KINDS = {
    "same": (0.25, (0.32, 0.3, 0.62)),  # in one setting
    "changed": (0.5, (0.42, 0.45, 0.1)),  # in another, in the same view
    "turned": (0.12, (0.13, 0.45, 0.15)),
    "taught": (0.1, (0.1, 0.06, 0.2)),  # in many outfits, at one camera
    "sparse": (0.03, (0.04, 0.04, 0.07)),
    "sparse, elsewhere": (0.07, (0.05, 0.05, 0.02)),
    "distorted": (0.008, (0.0075, 0.015, 0.015)),
}
# A few dozen people cannot fix the weights of terms this weak. Each is a share of the signature's.
TIED = {
    "signature": 1.0,
    "changed_trunk": -0.6,
    "warping": 0.03,
    "cadence": -0.01,
    "step": -0.002,
    "turned_signature": 0.2,
    "outfit": 0.04,
    "changed_signature": 0.25,
    "backpacks": -0.15,
}
TURNED = 0.4  # radians between the mean views of two settings
PRIOR_LOG_ODDS = -5.0  # the fit is at its best where a home's decisions fall


@dataclass(frozen=True, slots=True)
class Comparisons:
    """Each is of one walk with a few walks of one person, all in one setting."""

    cautious: F64  # (comparisons, terms) beside the other people of the gallery
    known: F64  # the same, beside the other people who pass the walk's camera
    own: NDArray[np.bool_]  # whether the walk is that person's
    cells: NDArray[np.str_]  # `KIND/SITE`

    @classmethod
    def joined(cls, parts: Sequence["Comparisons"]) -> "Comparisons":
        if not any(each.own.any() for each in parts) or all(each.own.all() for each in parts):
            raise DatasetError("too few to fit on: it takes four people, with two walks each")
        return cls(*(np.concatenate([getattr(each, name) for each in parts]) for name in cls.__slots__))

    def terms_at(self, sharing: Sharing) -> F64:
        return self.cautious if sharing is Sharing.UNKNOWN else self.known

    def log_ratios(self, parameters: Parameters, sharing: Sharing = Sharing.UNKNOWN) -> F64:
        return np.asarray(self.terms_at(sharing) @ parameters.weights[sharing])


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
    originals = [id(example.original or example.features) for example in examples]
    groups: dict[tuple[str, str, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number in rng.permutation(len(examples)).tolist():
        example = examples[number]
        groups[example.site, example.setting, example.variant][example.person].append(number)
    settings = {group: _Setting(people, templates) for group, people in groups.items()}

    for (site, _, variant), here in settings.items():
        plain = [each for group, each in settings.items() if group[0] == site and not group[2]]
        elsewhere = [each for each in plain if each is not here]
        for walker, number in ((person, each) for person, numbers in here.walks.items() for each in numbers):
            other = elsewhere[rng.integers(len(elsewhere))] if elsewhere else here
            galleries = {variant or "same": here}
            if elsewhere and variant == "sparse":
                galleries["sparse, elsewhere"] = other
            elif elsewhere and not variant:
                galleries["turned" if abs(other.slant - here.slant) > TURNED else "changed"] = other
            for kind, gallery in galleries.items():
                others = rng.permutation([each for each in gallery.walks if each != walker])[:MAX_OTHERS]
                taught = kind == "same" and other is not here and rng.random() < TAUGHT
                most, enrolled = 1 if taught else rng.choice(WALK_COUNTS), {}
                for person in (walker, *others.tolist()):
                    if some := [
                        n for n in gallery.walks.get(person, ()) if originals[n] != originals[number]
                    ]:
                        enrolled[person] = (
                            some[:most] + other.walks.get(person, [])[: taught * max(WALK_COUNTS)]
                        )
                if not enrolled:
                    continue
                # At a poor camera, the rest of the gallery has often been enrolled at a good one.
                rest = other if taught or (variant and rng.random() < ALONE_THERE) else gallery
                yield _compared(f"{kind}/{site}", walker, number, enrolled, templates, rest, here, rng)


def compare_taught(examples: Sequence[Example], parameters: Parameters) -> Iterator[Comparisons]:
    """Each walk against people who have been confirmed at its camera on other days.

    Here a site is one camera and a setting is one day. People wear their outfits again.
    """
    rng = np.random.default_rng(0)
    templates = make_templates([example.features for example in examples], parameters)
    sites: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, example in enumerate(examples):
        sites[example.site][example.person].append(number)
    for site, people in sites.items():
        here = _Setting(people, templates)
        for walker, number in ((person, each) for person, numbers in people.items() for each in numbers):
            day, most = examples[number].setting, rng.choice(TAUGHT_COUNTS)
            enrolled = {
                person: rng.permutation([n for n in own if examples[n].setting != day])[:most].tolist()
                for person, own in people.items()
            }
            yield _compared(f"taught/{site}", walker, number, enrolled, templates, here, here, rng)


def _compared(
    cell: str,
    walker: str,
    number: int,
    enrolled: dict[str, list[int]],
    templates: Templates,
    rest: "_Setting",
    here: "_Setting",
    rng: np.random.Generator,
) -> Comparisons:
    """One walk against each person's. The `rest` of the gallery and the passers `here` are the cohorts."""
    stored, sizes = templates[np.concatenate([*enrolled.values()])], [*map(len, enrolled.values())]
    owners, starts = np.repeat(list(enrolled), sizes), np.cumsum([0, *sizes[:-1]], dtype=np.int32)
    rivals = rest.cohort(walker, owners, templates[number, None], rng)
    passers = here.cohort(walker, owners, stored, rng)
    evidence = Evidence(templates[number], stored, starts)
    return Comparisons(
        evidence.pooled(evidence.terms(rivals, rivals)),
        evidence.pooled(evidence.terms(rivals, passers)),
        np.equal(list(enrolled), walker),
        np.full(len(enrolled), cell),
    )


class _Setting:
    """Who was seen at one camera, in one view and kind of outfit."""

    def __init__(self, walks: dict[str, list[int]], templates: Templates) -> None:
        self.walks = walks
        self.slant = templates["traits"]["slant"][np.concatenate([*walks.values()])].mean()
        self._people, own = np.array(list(walks)), [templates[each] for each in walks.values()]
        self._signatures = np.array([each["signature"].mean(0) for each in own]) / LENGTH**2
        self._traits = np.array(
            [[each["traits"][name].mean() for name in Cohort._fields[2:]] for each in own]
        )

    def cohort(
        self, walker: str, owners: NDArray[np.str_], walks: Templates, rng: np.random.Generator
    ) -> Cohort:
        """Some of these people, with their cosines to the `walks`."""
        some = rng.permutation(np.flatnonzero(self._people != walker))[: max(COHORTS) + 1]
        counted = owners[:, None] != self._people[some]
        counted &= counted.cumsum(1) <= rng.choice(COHORTS)
        cosines = walks["signature"] @ self._signatures[some].T
        return Cohort(counted.sum(1), (cosines * counted).sum(1), *(counted @ self._traits[some]).T)


def shares_of(found: Comparisons, sharing: Sharing) -> F64:
    """What each comparison counts for. Those with the walker's own person sum to 1, and so do the rest."""
    cells, cell = np.unique(found.cells, return_inverse=True)
    kinds, own = [each.partition("/")[0] for each in cells], found.own.astype(int)
    sites = Counter(kinds)
    shares = np.array([np.divide((KINDS[each][1][sharing], KINDS[each][0]), sites[each]) for each in kinds])
    shares = shares[cell, own] / np.bincount(2 * cell + own)[2 * cell + own]
    return np.asarray(shares / np.bincount(own, shares)[own])


def fit_weights(found: Comparisons, sharing: Sharing) -> F64:
    """Logistic regression on each person's pooled terms."""
    free = [np.equal(Terms._fields, name) for name in Terms._fields if name not in TIED]
    ties = np.array([[TIED.get(name, 0) for name in Terms._fields], *free]).T
    terms, shares = found.terms_at(sharing) @ ties, shares_of(found, sharing)
    return np.asarray(ties @ logistic(terms, found.own, shares, PRIOR_LOG_ODDS))


def reached(found: Comparisons, sharing: Sharing, weights: F64, share: float) -> float:
    """The log ratio that this share of other people reach, at cameras that do not distort."""
    others = ~found.own & ~np.char.startswith(found.cells, "distorted")
    ratios, shares = (found.terms_at(sharing) @ weights)[others], shares_of(found, sharing)[others]
    order = np.argsort(-ratios)
    return float(ratios[order][np.searchsorted(shares[order].cumsum(), share * shares.sum())])
