"""The default recogniser: warped width vectors and a signature, both behind fitted projections."""

import struct
from collections.abc import Iterable, Sequence

import numpy as np

from edgegait.events import CANDIDATES, Candidate
from edgegait.gait.camera.model import CameraModel
from edgegait.gait.walk import Walk
from edgegait.match.columns import columns
from edgegait.match.features import describe
from edgegait.match.likeness import among_enrolled
from edgegait.match.parameters import Parameters
from edgegait.match.score import probabilities
from edgegait.match.search import Searcher
from edgegait.match.template import TEMPLATE, make_templates
from edgegait.types import F64

MAX_DOUBT = 2.0  # no walk comes near it
_DOUBT = struct.Struct("<f")  # the end of a template


class DefaultRecogniser:
    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.key = f"default-{parameters.key}"
        self.threshold = parameters.threshold

    def template(self, walk: Walk) -> bytes:
        return make_templates([describe(walk)], self.parameters).tobytes()

    def index(self, templates: Iterable[tuple[str, bytes]]) -> "DefaultIndex":
        return DefaultIndex(templates, self.parameters)

    def log_ratios(self, templates: Sequence[bytes]) -> F64:
        """(walks, walks), symmetric: the log-likelihood ratio of one person against two, for each pair.

        An entry depends on its two walks alone, and on no threshold, gallery or order.
        """
        walks = np.frombuffer(b"".join(templates), TEMPLATE)
        searcher, distances = (
            Searcher(walks, np.arange(len(walks), dtype=np.int32)),
            np.empty((len(walks),) * 2),
        )
        for row, walk in zip(distances, walks, strict=True):
            nearest, found = searcher.nearest(walk, len(walks))
            row[nearest] = found
        return self.parameters.scale.slope * (distances + distances.T) / 2 + self.parameters.scale.offset


def _is_sound(pair: tuple[str, bytes]) -> bool:
    """One doubt that is no number, or is far out, would spoil everyone's score."""
    return len(pair[1]) >= _DOUBT.size and abs(_DOUBT.unpack_from(pair[1], -_DOUBT.size)[0]) < MAX_DOUBT


class DefaultIndex:
    def __init__(self, templates: Iterable[tuple[str, bytes]], parameters: Parameters) -> None:
        self._people, self._owners, enrolled = columns(filter(_is_sound, templates), TEMPLATE)
        self._searcher = Searcher(enrolled, self._owners)
        self._scale = parameters.scale
        self._likeness = self._scale.likeness(among_enrolled(enrolled, self._owners), len(self._people))

    def rank(self, template: bytes, camera: CameraModel | None = None) -> list[Candidate]:
        if not self._people:
            return []
        nearest, distances = self._searcher.nearest(np.frombuffer(template, TEMPLATE)[0], CANDIDATES)
        people = len(self._people)
        scores = probabilities(self._scale.log_ratios(distances, people, self._likeness), people)
        return [
            Candidate(self._people[owner], score)
            for owner, score in zip(self._owners[nearest], scores.tolist(), strict=True)
        ]
