"""The gallery and a recogniser together: what the command line and the daemon enrol and identify with."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from msgspec.structs import asdict

from edgegait.fleet.fusion import FusedEvent
from edgegait.fleet.messages import Event, NamedCandidate
from edgegait.gait.normalise import to_walk
from edgegait.gait.walk import Recording, Walk
from edgegait.gallery import codec
from edgegait.gallery.clock import Moment
from edgegait.gallery.names import new_id
from edgegait.gallery.report import Report
from edgegait.gallery.store import Gallery, Sample
from edgegait.match.judge import Decision
from edgegait.match.recogniser import Index, Recogniser

_SCORE_DIGITS = 4


def new_report(decision: Decision, *, node: str, source: str) -> Report:
    """Give a decision its id and its time."""
    return Report(
        id=new_id(),
        node=node,
        moment=Moment.now(),
        source=source,
        first_frame=int(decision.first_frame),
        last_frame=int(decision.last_frame),
        result=decision.result,
        person=decision.person,
        score=None if decision.score is None else _rounded(decision.score),
        candidates=tuple(replace(each, score=_rounded(each.score)) for each in decision.candidates),
        reason=decision.reason,
        azimuth_deg=None if decision.azimuth_deg is None else round(decision.azimuth_deg),
        cadence=None if decision.cadence_hz is None else round(60 * decision.cadence_hz),
    )


def _rounded(score: float) -> float:
    return round(float(score), _SCORE_DIGITS)


@dataclass(frozen=True, slots=True)
class Lineup:
    """Who was enrolled at one moment. It never changes, so any thread may read it."""

    recogniser: Recogniser
    index: Index  # without those who are suspended
    names: Mapping[str, str]  # by person id
    tags: Mapping[str, tuple[str, ...]]

    def event(self, report: Report) -> Event | None:
        """The report with names in it, or None if it is a match for someone who has been forgotten."""
        kept = report.among(self.names)
        if kept is None:
            return None
        event = Event(
            id=kept.id,
            node=kept.node,
            time=kept.moment.text,
            source=kept.source,
            first_frame=kept.first_frame,
            last_frame=kept.last_frame,
            result=kept.result,
            person=None if kept.person is None else self.names[kept.person],
            score=kept.score,
            candidates=tuple(NamedCandidate(self.names[each.person], each.score) for each in kept.candidates),
            reason=kept.reason,
            age_s=round(kept.moment.age_s(Moment.now()), 3),
            clock_set=kept.moment.clock_set,
            zones=kept.zones,
            direction=kept.direction,
            rules=kept.rules,
            azimuth_deg=kept.azimuth_deg,
            cadence=kept.cadence,
            fallback=kept.candidates[0].fallback if kept.candidates else None,
        )
        return FusedEvent(**asdict(event), walk=kept.walk, sources=kept.sources) if kept.sources else event


def sample_of(walk: Walk, recogniser: Recogniser, camera: str) -> Sample:
    return Sample(camera, codec.encode(walk.recording), recogniser.key, recogniser.template(walk))


class Roster:
    """Keeps a `Lineup` in step with a gallery, and prepares walks for that gallery."""

    def __init__(self, gallery: Gallery, recogniser: Recogniser) -> None:
        self.gallery = gallery
        self.recogniser = recogniser
        self.on_names: Callable[[Mapping[str, str]], None] = lambda _: None
        self._latest: Lineup | None = None
        self._revision: object = None
        self._next_expiry_s = math.inf
        self._heeded = -1
        gallery.on_erasure = self._heed

    def sample(self, walk: Walk, *, camera: str) -> Sample:
        """A walk in the form that `Gallery.enrol` takes."""
        return sample_of(walk, self.recogniser, camera)

    @property
    def latest(self) -> Lineup:
        """The newest lineup. Once `lineup` has been called, this does no I/O and suits any thread."""
        return self._latest or self.lineup()

    def lineup(self) -> Lineup:
        """Who is enrolled now. It is the same object until someone expires or any process makes a change."""
        if self._latest and self.gallery.revision() == self._revision and time.time() < self._next_expiry_s:
            return self._latest
        return self.use(self.recogniser)

    def use(self, recogniser: Recogniser) -> Lineup:
        """Build a recogniser's lineup, from the stored walks if need be. The old one serves meanwhile."""

        def derive(recording: Recording) -> bytes:
            self._heed()  # a large gallery takes minutes, and an erasure cannot wait for that
            return recogniser.template(to_walk(recording))

        revision = self.gallery.revision()  # read first, so that a change during the build brings another
        self._heed()
        people = [person for person in self.gallery.people() if not person.suspended]
        first_id = {id_: person.id for person in people for id_ in person.ids}
        templates = self.gallery.templates(recogniser.key, derive)
        index = recogniser.index((first_id[id_], template) for id_, template in templates if id_ in first_id)
        tags = {person.id: person.tags for person in people if person.tags}
        self._latest = Lineup(recogniser, index, self.gallery.names(), tags)
        self.recogniser, self._revision = recogniser, revision
        self._next_expiry_s = min(
            (each.expires.timestamp() for each in people if each.expires), default=math.inf
        )
        return self._latest

    def _heed(self) -> None:
        """Stop naming whoever has been erased, ahead of the slower building of an index without them."""
        if (erasures := self.gallery.erasures()) == self._heeded:
            return
        if self._latest is not None:
            self._latest = replace(self._latest, names=self.gallery.names())
            self.on_names(self._latest.names)
        if self.gallery.claim is not None:
            self.gallery.claim.heed(erasures)
        self._heeded = erasures
