"""What a node exchanges with a second camera or a face recogniser."""

from typing import Annotated

import msgspec
from msgspec import Meta

from edgegait.config.node import Probability, Seconds, Threshold

MAX_LISTED = 100


def pair_topic(prefix: str, to: str, sender: str) -> str:
    """Both ends are in the topic, so that the broker's rules vouch for the sender."""
    return f"{prefix}/pair/{to}/{sender}"


def frigate_topic(frigate_prefix: str) -> str:
    return f"{frigate_prefix}/tracked_object_update"


class Score(msgspec.Struct, frozen=True):
    person: str
    score: Probability


Scores = Annotated[tuple[Score, ...], Meta(max_length=MAX_LISTED)]


class Question(msgspec.Struct, frozen=True, tag="question"):
    """Asks the peer what it has seen."""

    id: str
    since_s: Seconds  # ago


class PeerWalk(msgspec.Struct, frozen=True):
    """Times are in seconds before the answer, so no two clocks are ever compared."""

    began_s: Seconds
    ended_s: Seconds | None  # None while it lasts
    cadence_hz: Annotated[float, Meta(gt=0)] | None = None  # None unless it was usable, and the walker alone
    candidates: Scores = ()


class Answer(msgspec.Struct, frozen=True, tag="answer"):
    """All that the peer has seen since the time in question."""

    id: str
    threshold: Threshold
    walks: Annotated[tuple[PeerWalk, ...], Meta(max_length=MAX_LISTED)]


class Face(msgspec.Struct, frozen=True):
    """One face, from an outside recogniser."""

    candidates: Scores  # none for a face that is nobody's it knows
    track: str | int | None = None  # the same for every message about one person's pass
    walk: str | None = None  # the id of the shortlist that this answers
    timestamp: float | None = None  # Unix time of the picture


class FrigateUpdate(msgspec.Struct, frozen=True):
    """What is read of Frigate's `tracked_object_update`."""

    type: str
    id: str
    camera: str | None = None
    name: str | None = None
    score: Probability | None = None
    timestamp: float | None = None

    @property
    def face(self) -> Face:
        known = self.name not in (None, "unknown")
        candidates = (Score(str(self.name), self.score),) if known and self.score else ()
        return Face(candidates, self.id, timestamp=self.timestamp)


class Shortlist(msgspec.Struct, frozen=True):
    """Whom a face recogniser need consider."""

    id: str  # of the walk's event
    node: str
    candidates: Scores
