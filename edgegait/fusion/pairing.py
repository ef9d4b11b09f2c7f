"""Decides whether a peer's walk or a face is surely the same person as a node's own walk.

Any doubt means no fusion, since a wrong one would lend one person's name to another. All times are
on the node's own monotonic clock.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edgegait.config.node import FusionSettings
from edgegait.config.stages import MatchSettings
from edgegait.events import Candidate
from edgegait.fusion.protocol import Answer, Face, PeerWalk, Score
from edgegait.match.methods.fusion import Opinion, fuse
from edgegait.names import folded, spelled

MAX_ROUND_TRIP_S = 1.0  # of a question and its answer; this bounds the error in the peer's times
LEAST_OVERLAP = 0.5  # of the shorter walk
CADENCE_RATIO = 1.08  # two cameras count the same steps
VETO = 3.0  # in log-odds below a source's threshold: twenty to one
SUREST_FACE = 0.999
FACE = "@face"  # among the sources of a fused event; no node can have this id


class Span(NamedTuple):
    began_s: float
    ended_s: float  # infinite while it lasts

    def overlap_s(self, other: "Span") -> float:
        """Negative by as much as they are apart."""
        return min(self.ended_s, other.ended_s) - max(self.began_s, other.began_s)

    def around(self, other: "Span") -> "Span":
        return Span(min(self.began_s, other.began_s), max(self.ended_s, other.ended_s))


@dataclass(frozen=True, slots=True)
class TimedAnswer:
    """An answer, and when it was asked for and heard."""

    answer: Answer
    asked_s: float
    heard_s: float

    def walks(self) -> list[tuple[Span, PeerWalk]]:
        then_s = (self.asked_s + self.heard_s) / 2
        return [
            (Span(then_s - each.began_s, math.inf if each.ended_s is None else then_s - each.ended_s), each)
            for each in self.answer.walks
        ]


def crowded(span: Span, others: Sequence[Span], window_s: float) -> bool:
    return any(span.overlap_s(other) > -window_s for other in others)


def counterpart(
    own: Span, cadence_hz: float, others: Sequence[Span], timed: TimedAnswer, window_s: float
) -> Opinion | None:
    """The peer's opinion of the same walk, where the node's `others` and the peer's leave no doubt of it."""
    theirs = timed.walks()
    near = [(span, walk) for span, walk in theirs if crowded(own, [span], window_s)]
    if len(near) != 1 or timed.heard_s - timed.asked_s > MAX_ROUND_TRIP_S:
        return None
    ((span, walk),) = near
    shorter_s = min(each.ended_s - each.began_s for each in (own, span))
    if (
        not (walk.cadence_hz and walk.candidates)
        or not 1 / CADENCE_RATIO <= walk.cadence_hz / cadence_hz <= CADENCE_RATIO
        or own.overlap_s(span) < LEAST_OVERLAP * shorter_s
        or crowded(
            own.around(span), [*others, *(each for each, other in theirs if other is not walk)], window_s
        )
    ):
        return None
    return as_opinion(walk.candidates, timed.answer.threshold)


def face_of(
    own: Span, walk: str, heard: Sequence[tuple[float, Face]], window_s: float, threshold: float
) -> Opinion | None:
    """The latest scores of the only face that was heard of during a walk, or that answers its shortlist."""
    faces = [
        face
        for heard_s, face in heard
        if face.walk == walk or (face.walk is None and crowded(own, [Span(heard_s, heard_s)], window_s))
    ]
    # Without a track, only a change of name shows that there were two people.
    people = {face.track if face.track is not None else _likeliest(face) for face in faces}
    if len(people) != 1 or not faces[-1].candidates:
        return None
    # Each face score stands alone, whereas an opinion's scores share one whole.
    rising = sorted(faces[-1].candidates, key=lambda each: each.score)  # a name's best score counts
    odds = {spelled(each.person): 1 / (1 - min(each.score, SUREST_FACE)) - 1 for each in rising}
    return Opinion(
        [Candidate(name, each / (1 + sum(odds.values()))) for name, each in odds.items()], threshold
    )


def combine(
    own: Opinion, peer: Opinion | None, face: Opinion | None, settings: FusionSettings, match: MatchSettings
) -> tuple[Opinion, list[str]] | None:
    """The fused opinion and its outside sources. None without any, or if they contradict each other."""
    outside = {name: each for name, each in ((str(settings.peer), peer), (FACE, face)) if each}
    if not outside or len({each.named for each in (own, *outside.values())} - {None}) > 1:
        return None
    listed = [each.person for each in own.candidates]
    if face and settings.faces == "hierarchical":
        listed, outside = listed[: settings.shortlist], {FACE: face}
        fused = Opinion(sorted(face.candidates, key=lambda each: -each.score), face.threshold)
    else:
        fused = Opinion(fuse([own, *outside.values()], match), own.threshold)
        # One sure source must not carry a name against another that rules that person out.
        if fused.named and min(each.margins([fused.named])[0] for each in (own, *outside.values())) < -VETO:
            return None
    # Only whom gait has listed, so that nobody who is suspended or not enrolled here gets a name.
    kept = [each for each in fused.candidates if each.person in listed]
    return Opinion(kept, fused.threshold), list(outside)


def as_opinion(scores: Iterable[Score], threshold: float) -> Opinion:
    return Opinion([Candidate(each.person, each.score) for each in scores], threshold)


def respelled(face: Opinion, enrolled: Iterable[str]) -> Opinion:
    """With the gallery's spelling of each name that can be only one enrolled person's."""
    spellings = defaultdict(set)
    for name in enrolled:
        spellings[_plain(name)].add(name)
    scores: dict[str, float] = defaultdict(float)
    for each in face.candidates:
        scores[min(alike) if len(alike := spellings[_plain(each.person)]) == 1 else each.person] += each.score
    return Opinion([Candidate(*each) for each in scores.items()], face.threshold)


def _plain(name: str) -> str:
    """Frigate's names are those of folders, so they often have underscores for spaces."""
    return folded(name.replace("_", " "))


def _likeliest(face: Face) -> str | None:
    return spelled(max(face.candidates, key=lambda each: each.score).person) if face.candidates else None
