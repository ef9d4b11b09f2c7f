"""One enrolment, from recordings or in front of a camera: which walks are the person's, and why not the rest.

It has no thread, clock or socket. Walks are held in memory until `store` writes them all at once.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, combinations
from typing import NamedTuple

from msgspec import UNSET

from edgegait.errors import ANYWAY, EnrolmentError
from edgegait.events import WAYS, Reason
from edgegait.gait.normalise import to_walk
from edgegait.gait.quality import MIN_SPEED
from edgegait.gait.walk import Sighting, Walk
from edgegait.gallery import codec
from edgegait.gallery.index import Snapshot, sample_of
from edgegait.gallery.people import Person
from edgegait.gallery.store import Expiry, Gallery, Sample, Tags
from edgegait.match import agreement
from edgegait.match.agreement import LIVE, POSSIBLE, RECORDED, Group, Pairs, Resemblance
from edgegait.match.default import DefaultRecogniser
from edgegait.names import clean_name, namesake

MAX_SPARE_WALKS = 8  # held although they do not count, since the first walkers may have been passers-by
COMPARED_WALKS = 8  # of a recording that are compared with the gallery; a long one takes no longer

NOBODY_SEEN = (
    "no walker was seen: hold the camera still, and film one person from head to feet as they pass, "
    "at 5 frames a second or more"
)
UNLIKE_THE_REST = (
    "it is unlike the rest of the recording, and may be someone else's: if not, enrol it as a clip of its own"
)
NO_MAJORITY = "different people seem to walk in it, equally often: cut the recording so that it shows one"


@dataclass(frozen=True)
class Enrolled:
    """What an enrolment stored, and what it did not."""

    person: Person  # as they are now, earlier enrolments included
    enrolment: str  # this one's id
    walks: int  # in this one
    remarks: tuple[str, ...]  # a line for each cause of walks being left out, and each doubt about the rest


class Advice(NamedTuple):
    """What to tell someone who has just walked past the camera."""

    problem: str | None  # why the walk did not count, if it did not
    text: str


BEGAN_EARLY = Advice("began_early", "the walk began before the request: walk again")
CONTESTED = Advice(
    "disagrees", "someone else has walked as often: the person to enrol must walk again, alone"
)


@dataclass(frozen=True, slots=True)
class _Held:
    serial: int
    sample: Sample
    heading: float | None

    def way(self, turned: float = 0.0) -> str:
        return way_of(None if self.heading is None else self.heading + turned)


class _Likeness(NamedTuple):
    """How some new walks compare with a gallery."""

    unlike_own: bool  # the name is enrolled, and they do not resemble its walks
    rival: str | None  # someone else whom they resemble more
    sure: bool  # that they are the rival's


class Enrolment:
    """Give it `add_recording` or `add_pass`, then `store`. `anyway` says not to go by who is enrolled.

    It judges with the default recogniser under any `match.method`, and `match.threshold` plays no part.
    """

    def __init__(
        self, name: str, recogniser: DefaultRecogniser, *, wanted: int = 1, anyway: bool = False
    ) -> None:
        self.name = clean_name(name)
        self.anyway = anyway
        self.wanted = wanted  # passes, in front of a camera
        self.passers_by: set[int] = set()  # the serials of passes that contradict those that count
        self._recogniser = recogniser
        self._recordings: list[list[_Held]] = []  # the walks that count in each
        self._passes: list[_Held] = []  # in order of time
        self._counted: list[_Held] = []  # of the passes
        self._faults: Counter[str] = Counter()
        self._remarks: list[str] = []

    @property
    def serials(self) -> list[int]:
        """Those of the sightings that `store` would keep."""
        return [walk.serial for scene in self._scenes for walk in scene]

    @property
    def complete(self) -> bool:
        """Whether enough passes count."""
        return len(self._counted) >= self.wanted

    def check(self, gallery: Gallery, tags: Tags = UNSET, expires: Expiry = UNSET) -> None:
        """Refuse what no walks could mend, before anyone has walked for nothing."""
        gallery.check_enrolment(self.name, tags, expires)
        names = set(gallery.names().values())
        if not self.anyway and self.name not in names and (other := namesake(self.name, names)):
            raise EnrolmentError(
                f"{other!r} is enrolled already: spell the name that way to add to their walks, "
                f"or if this is someone else, {ANYWAY}"
            )

    def add_recording(self, source: str, sightings: Iterable[Sighting]) -> None:
        """Take the walks of whoever walks most in it. Recordings may differ in view and outfit."""
        walks: list[_Held] = []
        faults: Counter[str] = Counter()
        for sighting in sightings:
            if sighting.ended and sighting.walk and sighting.alone:
                walks.append(self._hold(sighting.serial, sighting.walk, source))
            elif sighting.ended:
                faults[_reason(sighting).advice] += 1
        if walks:
            kept = self._main_walker(source, walks)
            faults[UNLIKE_THE_REST if kept else NO_MAJORITY] += len(walks) - len(kept)
            self._recordings.append(kept)
        elif not faults:
            self._remarks.append(f"{source}: {NOBODY_SEEN}")
        self._faults += faults
        self._remarks += [f"{source}: {count} left out, as {why}" for why, count in faults.items() if count]

    def add_pass(self, sighting: Sighting, camera: str, gallery: Gallery, snapshot: Snapshot) -> Advice:
        """Take a walk that has ended in front of a camera. It counts once it agrees with most others."""
        if sighting.walk is None or not sighting.alone:
            return Advice(_reason(sighting).value, _reason(sighting).advice)
        passes = self._passes = [*self._passes, self._hold(sighting.serial, sighting.walk, camera)]
        pairs, latest = self._pairs(passes), len(passes) - 1
        groups = pairs.walkers(LIVE)
        own = next(group for group in groups if latest in group)
        likeness = self._likeness([passes[place] for place in own], gallery, snapshot)
        counted = groups[0]
        if contested := 1 < self.wanted <= len(counted) and _is_contested(pairs, counted):
            counted = counted[: self.wanted - 1]
        if self.wanted == 1:  # a lone pass has no others to agree with, so the gallery must not doubt it
            doubted = len(own) == 1 and (likeness.unlike_own or likeness.rival is not None)
            counted = () if doubted else own
        self._counted = [passes[place] for place in counted]

        spare = [place for place in range(len(passes)) if place not in counted]
        self.passers_by = {
            passes[place].serial for place in spare if counted and pairs.contradict((place,), counted)
        }
        if len(spare) > MAX_SPARE_WALKS:
            self._passes = [walk for walk in passes if walk is not passes[spare[0]]]

        if likeness.rival and (likeness.sure or not counted):
            return Advice(
                "someone_else",
                f"the walk looks like {likeness.rival!r}, who is enrolled: "
                + (f"if it is not, cancel, and {ANYWAY}" if likeness.sure else "walk again to confirm it"),
            )
        if not counted:
            return Advice("someone_else", "the walk is unlike their stored ones: walk again to confirm it")
        if contested:
            return CONTESTED
        if latest in counted:
            return Advice(None, f"{self.wanted - len(counted)} more to go: keep walking there and back")
        if pairs.overlap((latest,), counted):
            return Advice(
                "disagrees", "the walk is unlike the others: the same person must walk again, alone"
            )
        way, other = passes[latest].way(), self._counted[0].way()
        if len(own) == 1:
            return Advice("unconfirmed", f"a second walk {way} must confirm this one: walk there and back")
        return Advice("unconfirmed", f"the walks {way} do not yet match those {other}: walk there and back")

    def doubts(self, gallery: Gallery, snapshot: Snapshot) -> list[str]:
        """What the gallery says against the walks that count. It raises if some are surely another's."""
        return [doubt for scene in self._scenes if (doubt := self._doubt(scene, gallery, snapshot))]

    def store(
        self,
        gallery: Gallery,
        snapshot: Snapshot,
        undo: Callable[[str], str],
        tags: Tags = UNSET,
        expires: Expiry = UNSET,
    ) -> Enrolled:
        """Store the walks that count, or refuse them all. `undo` words how to undo an enrolment's id."""
        if not self._scenes:
            causes = "; ".join(why for why, _ in self._faults.most_common()) or NOBODY_SEEN
            raise EnrolmentError(f"nothing was enrolled, as {causes}")
        doubts = [*self._passed_over(), *self.doubts(gallery, snapshot)]
        self.check(gallery, tags, expires)
        self._check_label(gallery, snapshot, tags, expires)
        samples = [walk.sample for scene in self._scenes for walk in scene]
        person = gallery.enrol(self.name, samples, tags=tags, expires=expires)
        added = person.enrolments[-1].id
        remarks = [*self._remarks, *self._missing_way(), *(f"{doubt}, {undo(added)}" for doubt in doubts)]
        return Enrolled(person, added, len(samples), tuple(remarks))

    @property
    def _scenes(self) -> list[list[_Held]]:
        return [scene for scene in (*self._recordings, self._counted) if scene]

    def _hold(self, serial: int, walk: Walk, camera: str) -> _Held:
        return _Held(serial, sample_of(walk, self._recogniser, camera), heading_of(walk))

    def _pairs(self, walks: Sequence[_Held]) -> Pairs:
        return Pairs.of(self._recogniser, [walk.sample.template for walk in walks], _headings(walks))

    def _main_walker(self, source: str, walks: Sequence[_Held]) -> list[_Held]:
        pairs = self._pairs(walks)
        groups = pairs.walkers(RECORDED)
        largest = [group for group in groups if len(group) == len(groups[0])]
        if any(pairs.overlap(*both) for both in combinations(largest, 2)):
            return []
        if len(largest) > 1:
            # As often one way as the other is what one person does, and some cameras make the two unlike.
            self._remarks.append(
                f"{source}: the walks there and back are unlike each other, and all were kept: "
                "check that it shows one person, and that the camera is level"
            )
        return [walks[place] for place in sorted(chain(*largest))]

    def _doubt(self, walks: Sequence[_Held], gallery: Gallery, snapshot: Snapshot) -> str | None:
        source, likeness = walks[0].sample.camera, self._likeness(walks, gallery, snapshot)
        if rival := likeness.rival if likeness.sure else self._owner(walks, gallery):
            raise EnrolmentError(
                f"{source}: the walker is enrolled already, as {rival!r}: "
                f"use that name, or if this is someone else, {ANYWAY}"
            )
        if likeness.unlike_own:
            more = f", and like those of {likeness.rival!r}" if likeness.rival else ""
            return (
                f"{source}: these walks are unlike the others of {self.name!r}{more}: if they are not theirs"
            )
        if likeness.rival:
            return f"{source}: these walks are like those of {likeness.rival!r}: if that is who walked"
        return None

    def _check_label(self, gallery: Gallery, snapshot: Snapshot, tags: Tags, expires: Expiry) -> None:
        """Walks can be undone. A visitor's expiry on the resident of the same name would erase them both."""
        if gallery.would_relabel(self.name, tags, expires) and all(
            self._likeness(scene, gallery, snapshot).unlike_own for scene in self._scenes
        ):
            raise EnrolmentError(
                f"these walks are unlike those of {self.name!r}, whose tags or expiry would change: "
                f"give another name, or if it is the same person, {ANYWAY}"
            )

    def _owner(self, walks: Sequence[_Held], gallery: Gallery) -> str | None:
        """Someone else who has one of these very walks. Its score may be low, at a camera that is odd."""
        found = (gallery.owners(walk.sample) for walk in walks if not self.anyway)
        return next((min(owners) for owners in found if owners and self.name not in owners), None)

    def _likeness(self, walks: Sequence[_Held], gallery: Gallery, snapshot: Snapshot) -> _Likeness:
        if self.anyway:
            return _Likeness(False, None, False)
        some = walks[:: math.ceil(len(walks) / COMPARED_WALKS)]
        new = [walk.sample.template for walk in some]

        def resemblance(name: str) -> Resemblance | None:
            found = (gallery.templates_of(person, self._recogniser) for person in gallery.people(name))
            stored = [template for each in found for own in each.values() for template in own]
            return Resemblance.of(self._recogniser, new, stored) if stored else None

        own = resemblance(self.name)
        unlike_own = own is not None and not own.is_alike()
        ids = {id_ for walk in some for id_ in likeliest(walk.sample, snapshot)}
        names = {snapshot.names[id_] for id_ in ids} - {self.name}
        if rivals := {name: found for name in sorted(names) if (found := resemblance(name))}:
            rival = max(rivals, key=lambda name: rivals[name].ratio)
            # They must beat the claimed person as well as chance.
            odds = max(math.log(len(snapshot.names)), own.ratio if own and not unlike_own else 0.0)
            if rivals[rival].is_alike(odds):
                return _Likeness(unlike_own, rival, rivals[rival].is_sure(odds))
        return _Likeness(unlike_own, None, False)

    def _passed_over(self) -> list[str]:
        """A doubt if the first to walk after the request was not who counts."""
        if not self._counted or self._passes[0] is self._counted[0]:
            return []
        return [
            f"{self._counted[0].sample.camera}: the first walk is unlike those that were stored: "
            f"if that was {self.name!r} and someone else walked later"
        ]

    def _missing_way(self) -> list[str]:
        """A remark if the passes that count all go one way."""
        walks = self._counted
        if not walks or walks[0].heading is None or not agreement.same_way(_headings(walks)).all():
            return []
        missing = walks[0].way(math.pi)
        return [f"this enrolment has no walk {missing}: enrol again that way, to be known both ways"]


def _is_contested(pairs: Pairs, counted: Group) -> bool:
    """Whether as many of the other passes may be one other person's."""
    rivals = pairs.walkers(POSSIBLE, (walk for walk in range(len(pairs.ratios)) if walk not in counted))
    return any(len(rival) >= len(counted) and pairs.overlap(rival, counted) for rival in rivals)


def _reason(sighting: Sighting) -> Reason:
    return sighting.reason or Reason.SEVERAL_PEOPLE


def heading_of(walk: Walk) -> float | None:
    """Radians from the picture's right, towards the camera. None on a treadmill."""
    path = walk.trajectory
    return math.atan2(path.approach, path.sideways) if path.speed >= MIN_SPEED else None


def way_of(heading: float | None) -> str:
    return "on the spot" if heading is None else WAYS[round(heading / (math.pi / 2)) % len(WAYS)]


def _headings(walks: Iterable[_Held]) -> list[float]:
    return [walk.heading or 0.0 for walk in walks]


def likeliest(sample: Sample, snapshot: Snapshot) -> list[str]:
    """The ids that the gallery's index puts first. Two, since one may be the claimed person."""
    recogniser, template = snapshot.recogniser, sample.template
    if recogniser.key != sample.key:
        template = recogniser.template(to_walk(codec.decode(sample.recording)))
    ranked = snapshot.index.rank(template)[:2]
    return [each.person for each in ranked if each.person in snapshot.names]
