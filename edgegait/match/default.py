"""The default recogniser: warped width vectors and a signature, both behind fitted projections."""

from collections.abc import Iterable

import numpy as np

from edgegait.gait.walk import Walk
from edgegait.match.columns import columns
from edgegait.match.features import describe
from edgegait.match.likeness import MOST_PEOPLE, among_enrolled
from edgegait.match.parameters import Parameters
from edgegait.match.recogniser import CANDIDATES, Candidate
from edgegait.match.scoring import probabilities
from edgegait.match.search import Searcher
from edgegait.match.template import TEMPLATE, make_templates


class DefaultRecogniser:
    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.key = f"default-{parameters.key}"
        self.threshold = parameters.threshold

    def template(self, walk: Walk) -> bytes:
        return make_templates([describe(walk)], self.parameters).tobytes()

    def index(self, templates: Iterable[tuple[str, bytes]]) -> "DefaultIndex":
        return DefaultIndex(templates, self.parameters)


class DefaultIndex:
    def __init__(self, templates: Iterable[tuple[str, bytes]], parameters: Parameters) -> None:
        self._people, self._owners, enrolled = columns(templates, TEMPLATE)
        self._searcher = Searcher(enrolled, self._owners)
        self._scale = parameters.scale
        sampled = self._owners < MOST_PEOPLE
        sample = np.empty(sampled.sum(), TEMPLATE)
        for name, column in enrolled.items():
            sample[name] = column[sampled]
        self._likeness = self._scale.likeness(
            among_enrolled(sample, self._owners[sampled]), len(self._people)
        )

    def rank(self, template: bytes) -> list[Candidate]:
        if not self._people:
            return []
        nearest, distances = self._searcher.nearest(np.frombuffer(template, TEMPLATE)[0], CANDIDATES)
        people = len(self._people)
        scores = probabilities(self._scale.log_ratios(distances, people, self._likeness), people)
        return [
            Candidate(self._people[owner], score)
            for owner, score in zip(self._owners[nearest], scores.tolist(), strict=True)
        ]
