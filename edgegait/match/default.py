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
from edgegait.match.template import LENGTH, TEMPLATE, Templates, make_templates
from edgegait.native import kernels
from edgegait.types import F64, I32

SHORTLIST = 16  # people
ODD_LIKENESS = 0.3  # what an odd camera gives to all who pass; it counts as one passer, so a few prove little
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
        self._residents: tuple[int, F64, int] = 0, np.zeros(0), 0  # a placement, and its `_enrolled_at`

    def rank(self, template: bytes, camera: CameraModel | None = None) -> list[Candidate]:
        if not self._people:
            return []
        probe = np.frombuffer(template, TEMPLATE)[0]
        places = self._shortlist(probe)
        walks, starts = np.empty(len(places), TEMPLATE), _starts(self._owners[places])
        for name, column in self._enrolled.items():
            walks[name] = column[places]

        terms = terms_of(probe, walks)
        ratios = terms @ self._weights[Sharing.UNKNOWN]
        if camera is not None:
            placement = camera.learned.placement
            here = (walks["stature"]["placement"] == placement) & (placement != 0)
            known = less_likeness(terms, self._usual_likeness(walks, starts, here, camera))
            weights = self._weights[np.where(here, Sharing.SAME, Sharing.OTHER)]
            # What a camera has learned can only help, so a resident who is all that it sees loses nothing.
            ratios = np.maximum(ratios, (known * weights).sum(1))
            ratios += camera.height_log_ratios(probe["stature"], walks["stature"])
        scores = probabilities(pooled(ratios, ratios, terms, starts), len(self._people))
        people = [self._people[owner] for owner in self._owners[places[starts]]]
        candidates = map(Candidate, people, scores.tolist())
        return sorted(candidates, key=lambda each: (-each.score, each.person))[:CANDIDATES]

    def _shortlist(self, probe: np.void) -> I32:
        """The walks of the people whose signatures are nearest. The order of enrolment does not change it."""
        products = np.empty((1, len(self._owners)), np.int32)
        kernels.project(self._enrolled["signature"], probe["signature"][None].astype(np.int16), products)
        best = np.maximum.reduceat(products[0, self._by_owner], self._starts)
        least = np.partition(best, -SHORTLIST)[-SHORTLIST] if len(best) > SHORTLIST else best.min()
        places = np.flatnonzero((best >= least)[self._owners])
        owners = self._owners[places]
        return places[np.lexsort((products[0, places], owners, best[owners]))].astype(np.int32)

    def _usual_likeness(
        self, walks: Templates, starts: I32, here: NDArray[np.bool_], camera: CameraModel
    ) -> F64:
        """Each walk's mean cosine with other people at this camera: passers, and those enrolled at it."""
        signatures, passers = walks["signature"] / LENGTH, camera.learned.passers
        total, people = np.full(len(walks), ODD_LIKENESS), np.ones(len(walks))
        if passers.suit(self._key, signatures.shape[1]):
            total, people = total + signatures @ passers.total, people + passers.people
        if placement := camera.learned.placement:
            everyone, count = self._enrolled_at(placement)
            owners = np.searchsorted(starts, np.arange(len(walks)), "right") - 1
            own = (owners == np.arange(len(starts))[:, None]) & here  # (people, walks)
            others = everyone - own / np.maximum(own.sum(1, keepdims=True), 1) @ signatures
            total += np.einsum("wl,wl->w", signatures, others[owners])
            people += count - own.any(1)[owners]
        return np.asarray(np.maximum(total / people, 0))

    def _enrolled_at(self, placement: int) -> tuple[F64, int]:
        """The sum of each person's mean signature at a placement of a camera, and how many people that is."""
        if (found := self._residents)[0] != placement:
            here = self._enrolled["stature"]["placement"] == placement
            walks = np.bincount(self._owners[here], minlength=len(self._people))
            shares = here / np.maximum(walks, 1)[self._owners] / LENGTH
            total = np.einsum("w,wl->l", shares, self._enrolled["signature"])  # with no copy as floats
            found = self._residents = placement, total, int(np.count_nonzero(walks))
        return found[1:]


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
