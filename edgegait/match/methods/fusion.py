"""The thesis's SUM, PRODUCT and MIN rules (Kale, 4.1), after its score transforms (5.4.3).

Each source's score becomes a margin: its log-odds, less those of that source's own threshold. The fused
margin is turned back into that scale, and lies between the sources' own. So a fusion names nobody whom
none of its sources would have favoured, and needs no calibration of its own.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import msgspec
import numpy as np

from edgegait.config.stages import MatchSettings, Rule, Transform
from edgegait.events import CANDIDATES, Candidate
from edgegait.gait.camera.model import CameraModel
from edgegait.gait.walk import Walk
from edgegait.match.decision import named
from edgegait.match.recogniser import Index, Recogniser
from edgegait.types import F64

LIMIT = 35.0  # of a margin; a float cannot hold a probability that is much surer
SPAN = 2 * LIMIT + 2

# Each turns a margin into a positive similarity that rises with it, and back.
TRANSFORMS: dict[Transform, tuple[Callable[[F64], F64], Callable[[F64], F64]]] = {
    "linear": (lambda margin: 0.5 + margin / SPAN, lambda score: (score - 0.5) * SPAN),
    "logarithmic": (lambda margin: -np.log(0.5 - margin / SPAN), lambda score: (0.5 - np.exp(-score)) * SPAN),
    "exponential": (np.exp, np.log),
    "logistic": (lambda margin: 1 / (1 + np.exp(-margin)), lambda score: np.log(score / (1 - score))),
}
# Over the first axis. The thesis takes MIN of distances, so it keeps the greatest similarity.
RULES: dict[Rule, Callable[[F64], F64]] = {
    "sum": lambda scores: scores.mean(0),
    "product": lambda scores: np.exp(np.log(scores).mean(0)),
    "min": lambda scores: scores.max(0),
}


@dataclass(frozen=True, slots=True)
class Opinion:
    """What one source makes of a walker."""

    candidates: Sequence[Candidate]
    threshold: float  # the least score at which it would name one

    @property
    def named(self) -> str | None:
        return named(self.candidates, self.threshold)

    def margins(self, people: Sequence[str]) -> F64:
        """Someone who is not listed is no likelier than the last who is, nor than a stranger."""
        scores = {each.person: each.score for each in self.candidates}
        rest = max(1 - sum(scores.values()), np.finfo(float).eps)
        unlisted = min([rest, *scores.values()])
        odds = np.array([scores.get(person, unlisted) for person in people]) / rest
        margins: F64 = np.log(odds + np.finfo(float).tiny) - _log_odds(self.threshold)
        return margins.clip(-LIMIT, LIMIT)


def fuse(opinions: Sequence[Opinion], settings: MatchSettings) -> list[Candidate]:
    """The likeliest people, best first, with scores for the first opinion's threshold."""
    people = list(dict.fromkeys(each.person for opinion in opinions for each in opinion.candidates))
    forward, back = TRANSFORMS[settings.transform]
    margins = back(RULES[settings.rule](forward(np.array([opinion.margins(people) for opinion in opinions]))))
    if settings.rule == "min":  # each source is another chance to name a stranger
        margins = margins - np.log(len(opinions))
    odds = np.exp(margins + _log_odds(opinions[0].threshold))
    scores = odds / (1 + odds.sum())
    best = np.argsort(-margins, kind="stable")[:CANDIDATES]
    return [Candidate(people[place], float(scores[place])) for place in best]


def _log_odds(score: float) -> float:
    return float(np.log(score / (1 - score)))


class FusedRecogniser:
    """Several recognisers as one."""

    def __init__(self, members: Sequence[Recogniser], settings: MatchSettings) -> None:
        self._members, self._settings = members, settings
        self.key = "+".join(member.key for member in members)
        self.threshold = settings.threshold or members[0].threshold
        if "default" in settings.methods:  # a setting can only make that one stricter
            self.threshold = max(self.threshold, members[0].threshold)

    def template(self, walk: Walk) -> bytes:
        return msgspec.msgpack.encode([member.template(walk) for member in self._members])

    def index(self, templates: Iterable[tuple[str, bytes]]) -> "FusedIndex":
        split = ((person, _parts(template)) for person, template in templates)
        walks = (each for each in split if len(each[1]) == len(self._members))
        first = next(walks, None)
        # A gallery can be read only once. The largest parts pass straight through, and the others wait.
        largest = int(np.argmax([len(part) for part in first[1]])) if first else 0
        waiting: dict[int, list[tuple[str, bytes]]] = {
            n: [] for n in range(len(self._members)) if n != largest
        }

        def passing() -> Iterator[tuple[str, bytes]]:
            for person, parts in chain([first] if first else [], walks):
                for number, kept in waiting.items():
                    kept.append((person, parts[number]))
                yield person, parts[largest]

        built = self._members[largest].index(passing())
        indexes = [
            built if n == largest else each.index(waiting.pop(n)) for n, each in enumerate(self._members)
        ]
        return FusedIndex(indexes, [member.threshold for member in self._members], self._settings)


@dataclass(frozen=True, slots=True)
class FusedIndex:
    indexes: Sequence[Index]
    thresholds: Sequence[float]
    settings: MatchSettings

    def rank(self, template: bytes, camera: CameraModel | None = None) -> list[Candidate]:
        sources = zip(self.indexes, _parts(template), self.thresholds, strict=True)
        opinions = [Opinion(index.rank(part, camera), threshold) for index, part, threshold in sources]
        reason = next((each.fallback for one in opinions for each in one.candidates if each.fallback), None)
        return [replace(each, fallback=reason) for each in fuse(opinions, self.settings)]


def _parts(template: bytes) -> list[bytes]:
    """Of a spoilt template there are none."""
    try:
        return msgspec.msgpack.decode(template, type=list[bytes])
    except msgspec.DecodeError:
        return []
