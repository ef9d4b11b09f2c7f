"""Makes a recogniser of a measure that looks through the view, and that only some walks suit.

A walk that it cannot use goes to the default recogniser, with the reason, and must pass that one's threshold.
"""

import hashlib
from collections.abc import Iterable
from importlib import import_module, resources
from typing import Protocol

import msgspec
import numpy as np

from edgegait.config.stages import MatchSettings
from edgegait.events import CANDIDATES, Candidate, Unfit
from edgegait.gait.camera.model import CameraModel
from edgegait.gait.walk import Walk
from edgegait.match.columns import Fields
from edgegait.match.methods.calibrated import QUALITIES, Calibration, evidence, quality, scores_of
from edgegait.match.recogniser import Recogniser
from edgegait.types import F64, I32

VERSION = 1  # rises with any change that makes a walk give another template
CALIBRATIONS = resources.files(__package__) / "invariant.json"
_OUTCOMES = (None, *Unfit)


class ViewMeasure(Protocol):
    """As a `Measure`, but it may refuse a walk."""

    @property
    def name(self) -> str: ...

    @property
    def variant(self) -> str: ...

    @property
    def layout(self) -> np.dtype[np.void]: ...

    @property
    def neighbours(self) -> int:
        """How many of a person's nearest walks count."""

    def view(self, walk: Walk) -> tuple[Fields, float] | Unfit:
        """The description, and the walk's slant in radians."""

    def distances(self, probe: Fields, enrolled: Fields) -> F64: ...


def neighbour_weights(count: int) -> F64:
    """Goffredo's 33, nearest first."""
    return np.arange(count, 0, -1.0) ** 2


def load_invariant(settings: MatchSettings, fallback: Recogniser) -> "InvariantRecogniser":
    """With the shipped fit. Imports only the method that the settings name."""
    measure: ViewMeasure = import_module(f"{__package__}.{settings.method}").measure(settings)
    calibrations = msgspec.json.decode(CALIBRATIONS.read_bytes(), type=dict[str, Calibration])
    return InvariantRecogniser(measure, calibrations[measure.name], fallback, settings.threshold)


def layout_of(measure: ViewMeasure) -> np.dtype[np.void]:
    own = [("outcome", np.uint8), ("slant", np.float32), ("quality", np.float32, (QUALITIES,))]
    return np.dtype([*measure.layout.descr, *own])


def record_of(measure: ViewMeasure, walk: Walk) -> bytes:
    record, found = np.zeros((), layout_of(measure)), measure.view(walk)
    if isinstance(found, Unfit):
        record["outcome"] = _OUTCOMES.index(found)
    else:
        for field, values in {**found[0], "slant": found[1], "quality": quality(walk)}.items():
            record[field] = values
    return record.tobytes()


def fields_of(records: bytes | bytearray, layout: np.dtype[np.void]) -> Fields:
    """Each has a first axis of walks."""
    table = np.frombuffer(records, layout)
    return {field: table[field].copy() for field in layout.names or ()}


def weigh(measure: ViewMeasure, probe: Fields, enrolled: Fields, distances: F64, owners: I32) -> F64:
    """(owners in rising order, terms): the evidence from each one's k nearest walks.

    The walks' slants are terms of it, so the distance that names someone depends on the angle (Kale, 5.4.1).
    """
    order = np.lexsort((distances, owners))
    _, firsts, people = np.unique(owners[order], return_index=True, return_inverse=True)
    places = np.minimum(np.arange(len(order)) - firsts[people], measure.neighbours)
    weights = np.append(neighbour_weights(measure.neighbours), 0)[places]
    means = np.bincount(people, weights * distances[order]) / np.bincount(people, weights)
    nearest = order[firsts]
    slants = enrolled["slant"][nearest]
    angles = [np.abs(slants - probe["slant"]), np.abs(slants) + abs(probe["slant"])]
    return np.column_stack([evidence(means, probe["quality"], enrolled["quality"][nearest]), *angles])


class InvariantRecogniser:
    """A template is the measure's record, and then the fallback's template."""

    def __init__(
        self,
        measure: ViewMeasure,
        calibration: Calibration,
        fallback: Recogniser,
        threshold: float | None = None,
    ) -> None:
        self.measure, self.calibration, self.fallback = measure, calibration, fallback
        self.threshold = threshold or calibration.threshold
        self.layout = layout_of(measure)
        digest = hashlib.sha256(repr((VERSION, measure.variant, self.layout, fallback.key)).encode())
        self.key = f"{measure.name.split()[0]}-{digest.hexdigest()[:16]}"

    def template(self, walk: Walk) -> bytes:
        return record_of(self.measure, walk) + self.fallback.template(walk)

    def index(self, templates: Iterable[tuple[str, bytes]]) -> "InvariantIndex":
        return InvariantIndex(self, templates)


class InvariantIndex:
    def __init__(self, recogniser: InvariantRecogniser, templates: Iterable[tuple[str, bytes]]) -> None:
        self._recogniser = recogniser
        self._size, self._outcome = recogniser.layout.itemsize, recogniser.measure.layout.itemsize
        self._people: dict[str, int] = {}  # those with a walk that suits the measure
        owners, records = [], bytearray()

        def split(person: str, template: bytes) -> tuple[str, bytes]:
            if len(template) > self._size and not template[self._outcome]:
                owners.append(self._people.setdefault(person, len(self._people)))
                records.extend(template[: self._size])
            return person, template[self._size :]

        self._fallback = recogniser.fallback.index(split(*each) for each in templates)
        self._owners, self._enrolled = np.array(owners, np.int32), fields_of(records, recogniser.layout)

    def rank(self, template: bytes, camera: CameraModel | None = None) -> list[Candidate]:
        recogniser, plain = self._recogniser, self._fallback.rank(template[self._size :], camera)
        if not plain:
            return []
        unfit = _OUTCOMES[template[self._outcome]]
        # Were the walker missing from this method's gallery, it could only name someone else.
        if unfit or plain[0].person not in self._people:
            return self._fallen_back(plain, unfit or Unfit.NO_TEMPLATE)
        probe = {name: one[0] for name, one in fields_of(template[: self._size], recogniser.layout).items()}
        distances = recogniser.measure.distances(probe, self._enrolled)
        terms = weigh(recogniser.measure, probe, self._enrolled, distances, self._owners)
        log_ratios, people = recogniser.calibration.log_ratios(terms), list(self._people)
        scores = scores_of(log_ratios, len(people))
        return [Candidate(people[n], float(scores[n])) for n in np.argsort(-log_ratios)[:CANDIDATES]]

    def _fallen_back(self, plain: list[Candidate], reason: Unfit) -> list[Candidate]:
        """With odds scaled so that the fallback's threshold falls on this method's, even a lowered one."""
        own = min(self._recogniser.calibration.threshold, self._recogniser.threshold)
        other = self._recogniser.fallback.threshold
        gain, scores = own * (1 - other) / (other * (1 - own)), np.array([each.score for each in plain])
        scores = gain * scores / (1 + (gain - 1) * (scores.sum() if gain > 1 else scores))
        return [
            Candidate(each.person, score, reason) for each, score in zip(plain, scores.tolist(), strict=True)
        ]
