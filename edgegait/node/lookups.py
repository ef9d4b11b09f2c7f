"""The answers to `recent` and `views`, which only the operator may ask for."""

from collections import Counter
from collections.abc import Container, Iterator

from edgegait.clock import Moment
from edgegait.gait.normalise import to_walk
from edgegait.gallery import walks
from edgegait.gallery.index import Snapshot
from edgegait.gallery.people import Person
from edgegait.gallery.store import Gallery
from edgegait.mqtt.protocol import KnownView, Likely, RecentVisit, RecentVisits
from edgegait.pipeline.enrolment import heading_of, way_of
from edgegait.pipeline.recent import HeldVisit, Recent

MAX_VISITS = 100  # in one reply


def recent_visits(
    recent: Recent, gallery: Gallery, snapshot: Snapshot, now: Moment, enrolling: Container[str]
) -> RecentVisits:
    """Those that can be answered, newest first. Of someone who walks to be enrolled, nobody need be asked."""
    found = []
    for visit in recent.visits(now):
        if visit.answers.enrolled or visit.event.visit in enrolling:
            continue
        if listed := _listed(visit, recent.hold_s, gallery, snapshot, now):
            found.append(listed)
            if len(found) == MAX_VISITS:
                break
    return RecentVisits(recent.hold_s, found)


def _listed(
    visit: HeldVisit, hold_s: float, gallery: Gallery, snapshot: Snapshot, now: Moment
) -> RecentVisit | None:
    def likely(person: str, score: float | None = None) -> Likely | None:
        return Likely(person, snapshot.unique_name(person), score) if person in snapshot.names else None

    event = max(reversed(visit.events), key=lambda each: (each.named, each.best is not None))
    if not (event.named or visit.walks):
        return None
    visit, answers = visit._replace(event=event), visit.answers
    # A match can be taken back while its event is held, and a name given while its walk is, too.
    since_s = event.uptime_s if event.named else min(event.uptime_s, visit.own_walk.uptime_s)
    owners = ((each, gallery.owner_of(each)) for each in answers.enrolments)
    enrolment, owner = next(((each, owner) for each, owner in owners if owner), (None, None))
    candidates = (likely(each.person, each.score) for each in event.candidates)
    return RecentVisit(
        event=event.id,
        visit=event.visit,
        age_s=round(now.uptime_s - event.uptime_s, 1),
        remaining_s=round(since_s + hold_s - now.uptime_s, 1),
        match=likely(event.best.person, event.best.score) if event.named and event.best else None,
        candidates=[each for each in candidates if each],
        walks=len(visit.walks),
        alone=not visit.walks or visit.own_walk.alone,
        direction=event.direction,
        zones=event.zones,
        wrong=sorted(answers.wrong),
        confirmed=Likely(owner.id, owner.unique_name, None) if owner else None,
        enrolment=enrolment,
    )


def count_views(gallery: Gallery, person: Person, found: list[KnownView]) -> Iterator[None]:
    """Fills `found`. It yields after each walk, since a person may have hundreds and each must be decoded."""
    counts: Counter[tuple[str, str]] = Counter()
    for enrolment in person.enrolments:
        for camera, recording in walks.recordings_by_camera(gallery.database, enrolment.id):
            counts[camera, way_of(heading_of(to_walk(recording)))] += 1
            yield
    found += [KnownView(camera, way, count) for (camera, way), count in sorted(counts.items())]
