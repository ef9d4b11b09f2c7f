"""The gallery and a recogniser together: what the command line and the daemon enrol and identify with."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from edgegait.fleet.messages import Event, NamedCandidate
from edgegait.gait.normalise import to_walk
from edgegait.gait.walk import Walk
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
    )


def _rounded(score: float) -> float:
    return round(float(score), _SCORE_DIGITS)


@dataclass(frozen=True, slots=True)
class Lineup:
    """Who was enrolled at one moment. It never changes, so any thread may read it."""

    index: Index
    names: Mapping[str, str]  # by person id

    def event(self, report: Report) -> Event | None:
        """The report with names in it, or None if it is a match for someone who has been forgotten."""
        kept = report.among(self.names)
        if kept is None:
            return None
        return Event(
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
        )


class Roster:
    """Keeps a `Lineup` in step with a gallery, and prepares walks for that gallery."""

    def __init__(self, gallery: Gallery, recogniser: Recogniser) -> None:
        self.gallery = gallery
        self.recogniser = recogniser
        self._built: tuple[object, Lineup] | None = None

    def sample(self, walk: Walk, *, camera: str) -> Sample:
        """A walk in the form that `Gallery.enrol` takes."""
        return Sample(
            camera, codec.encode(walk.recording), self.recogniser.key, self.recogniser.template(walk)
        )

    @property
    def latest(self) -> Lineup:
        """What `lineup` last returned. Once that has been called, this does no I/O and suits any thread."""
        return self.lineup() if self._built is None else self._built[1]

    def lineup(self) -> Lineup:
        """Who is enrolled now. It is the same object until any process changes the gallery."""
        revision = self.gallery.revision()  # read first, so that a change during the build brings another
        if self._built is None or self._built[0] != revision:
            names = self.gallery.names()
            templates = self.gallery.templates(
                self.recogniser.key, lambda recording: self.recogniser.template(to_walk(recording))
            )
            index = self.recogniser.index(pair for pair in templates if pair[0] in names)
            self._built = revision, Lineup(index, names)
        return self._built[1]
