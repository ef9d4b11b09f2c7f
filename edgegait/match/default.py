"""The default recogniser: a signature finds the likeliest people, and the scoring model weighs each."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edgegait.events import CANDIDATES, Candidate
from edgegait.gait.camera.model import CameraModel
from edgegait.gait.walk import Walk
from edgegait.match.columns import columns
from edgegait.match.features import describe
from edgegait.match.parameters import Parameters
from edgegait.match.score import Sharing, less_likeness, pooled, probabilities, terms_of
from edgegait.match.template import LENGTH, TEMPLATE, make_templates
from edgegait.native import kernels
from edgegait.types import F64, I32

SHORTLIST = 16  # people
# What the cosine between strangers' signatures is taken to be until other people show it. It is averaged with
# theirs, as one more person. At a site that the parameters have not seen, it is higher from the front:
NEW_SITE_LIKENESS, FRONTAL = (0.2, 0.45), (0.9, 1.3)  # it rises between these slants, in radians
ODD_LIKENESS = 0.3  # at a camera that distorts everyone
MAX_TRAIT = 1e4  # no walk comes near it, nor does its stature
MAX_LENGTH = 1.05 * LENGTH  # of a signature; rounding adds less
# Where a template's floats lie: its traits, and its stature but for the placement.
_TRAITS, _STATURE = (TEMPLATE.fields[name][1] for name in ("traits", "stature"))  # type: ignore[index]
_FLOATS = slice(_TRAITS, _STATURE), slice(_STATURE + TEMPLATE["stature"]["placement"].itemsize, None)


class DefaultRecogniser:
    """A `threshold` can make it stricter than its parameters are, and never laxer."""

    def __init__(self, parameters: Parameters, threshold: float | None = None) -> None:
        self.parameters = parameters
        self.key = f"default-{parameters.key}"
        self.threshold = max(parameters.threshold, threshold or 0)

    def template(self, walk: Walk) -> bytes:
        return make_templates([describe(walk)], self.parameters).tobytes()

    def index(self, templates: Iterable[tuple[str, bytes]]) -> "DefaultIndex":
        return DefaultIndex(templates, self)

    def log_ratios(self, templates: Sequence[bytes]) -> F64:
        """(walks, walks), symmetric: the log-likelihood ratio of one person against two, for each pair.

        An entry depends on its two walks alone, and on no threshold, gallery or order.
        """
        walks = np.frombuffer(b"".join(templates), TEMPLATE)
        ratios = np.array(
            [terms_of(walk, walks) @ self.parameters.weights[Sharing.UNKNOWN] for walk in walks]
        )
        return np.asarray((ratios + ratios.T) / 2)

    def note_passer(self, template: bytes, camera: CameraModel) -> None:
        """Teach a camera what it does to everyone's signature, from a walk that got no name."""
        signature = np.frombuffer(template, TEMPLATE)[0]["signature"] / LENGTH
        camera.learned = replace(camera.learned, passers=camera.learned.passers.plus(self.key, signature))


class DefaultIndex:
    def __init__(self, templates: Iterable[tuple[str, bytes]], recogniser: DefaultRecogniser) -> None:
        self._key, self._weights = recogniser.key, recogniser.parameters.weights
        self._people, self._owners, self._enrolled = columns(filter(_is_sound, templates), TEMPLATE)
        self._by_owner = np.argsort(self._owners, kind="stable")
        self._starts = _starts(self._owners[self._by_owner])

    def rank(self, template: bytes, camera: CameraModel | None = None) -> list[Candidate]:
        if not self._people:
            return []
        probe = np.frombuffer(template, TEMPLATE)[0]
        products = np.empty(len(self._owners), np.int32)
        kernels.project(
            self._enrolled["signature"], probe["signature"][None].astype(np.int16), products[None]
        )
        places = self._shortlist(products)
        walks, owners = np.empty(len(places), TEMPLATE), self._owners[places]
        for name, column in self._enrolled.items():
            walks[name] = column[places]

        assumed = np.interp(probe["traits"]["slant"], FRONTAL, NEW_SITE_LIKENESS)
        terms, starts = terms_of(probe, walks), _starts(owners)
        likeness, others = self._likeness(products, np.ones(len(products), bool), owners)
        usual, known = (assumed + likeness) / (1 + others), np.full(len(walks), -np.inf)
        if camera is not None:
            placement, passers = camera.learned.placement, camera.learned.passers
            at_camera = (self._enrolled["stature"]["placement"] == placement) & (placement != 0)
            here, (likeness, others) = at_camera[places], self._likeness(products, at_camera, owners)
            usual = np.maximum(usual, here * (assumed + likeness) / (1 + others))
            if passers.suit(self._key, len(probe["signature"])):
                likeness, others = (
                    likeness + walks["signature"] @ passers.total / LENGTH,
                    others + passers.people,
                )
            weights = self._weights[np.where(here, Sharing.SAME, Sharing.OTHER)]
            known = (
                less_likeness(terms, (max(ODD_LIKENESS, assumed) + likeness) / (1 + others)) * weights
            ).sum(1)
        # Passers can only speak for a match, so a resident who is all that a camera sees loses nothing.
        ratios = np.maximum(less_likeness(terms, usual) @ self._weights[Sharing.UNKNOWN], known)
        if camera is not None:
            ratios += camera.height_log_ratios(probe["stature"], walks["stature"])

        scores = probabilities(pooled(ratios, ratios, terms, starts), len(self._people))
        candidates = map(Candidate, (self._people[owner] for owner in owners[starts]), scores.tolist())
        return sorted(candidates, key=lambda each: (-each.score, each.person))[:CANDIDATES]

    def _shortlist(self, products: I32) -> I32:
        """The walks of the people whose signatures are nearest. The order of enrolment does not change it."""
        best = np.maximum.reduceat(products[self._by_owner], self._starts)
        least = np.partition(best, -SHORTLIST)[-SHORTLIST] if len(best) > SHORTLIST else best.min()
        places = np.flatnonzero((best >= least)[self._owners])
        owners = self._owners[places]
        return places[np.lexsort((products[places], owners, best[owners]))].astype(np.int32)

    def _likeness(self, products: I32, counted: NDArray[np.bool_], candidates: I32) -> tuple[F64, F64]:
        """For each candidate: the sum of the probe's mean cosines with the other people, and their number.

        They are strangers to whoever is the candidate, so they show how alike this site makes strangers.
        """
        walks = np.bincount(self._owners, counted)
        # Whole numbers, so that their sum does not depend on their order.
        means = np.bincount(self._owners, products * counted) // np.maximum(walks, 1)
        others = np.count_nonzero(walks) - walks[candidates].clip(0, 1)
        return (means.sum() - means[candidates]) / LENGTH**2, others


def _starts(owners: I32) -> I32:
    """Where each run of one owner begins."""
    return np.flatnonzero(np.diff(owners, prepend=-1)).astype(np.int32)


def _is_sound(pair: tuple[str, bytes]) -> bool:
    """A trait that is no number would spoil everyone's score, and too long a signature draws strangers."""
    if len(template := pair[1]) != TEMPLATE.itemsize:
        return False
    floats = np.frombuffer(b"".join(template[span] for span in _FLOATS), "<f4")
    signature = np.frombuffer(template, np.int8, TEMPLATE["signature"].itemsize).astype(np.float32)
    return bool(np.abs(floats).max() < MAX_TRAIT and signature @ signature < MAX_LENGTH**2)
