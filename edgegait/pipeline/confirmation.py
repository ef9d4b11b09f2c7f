"""Learns from what someone says of a recent visit: who it was, or that its name was wrong.

It has no thread, clock or socket, and never acts on a match by itself.
"""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from edgegait.clock import Moment
from edgegait.errors import ANYWAY, EnrolmentError, GalleryError
from edgegait.events import Report, score_at
from edgegait.gait.normalise import to_walk
from edgegait.gallery import bars, codec
from edgegait.gallery.index import Snapshot
from edgegait.gallery.people import Person, nobody_named
from edgegait.gallery.records import Sample
from edgegait.gallery.store import Gallery
from edgegait.gallery.thinning import thin
from edgegait.match.agreement import RECORDED, Pairs, Resemblance
from edgegait.match.decision import named
from edgegait.match.default import DefaultRecogniser
from edgegait.names import folded, is_confirmation, receipt, trimmed
from edgegait.pipeline.enrolment import heading_of, likeliest
from edgegait.pipeline.recent import HeldVisit, HeldWalk, Recent, Seen, news
from edgegait.pipeline.reporter import Output

log = logging.getLogger(__name__)

ARRIVAL_RATIO = 4.0  # the least likelihood ratio at which a visit is stored with nobody having looked
MAX_UNFINISHED = 16  # as many as there can be tracks


@dataclass(frozen=True)
class Confirmed:
    """What came of an answer."""

    event: str
    visit: str
    person: Person  # as they are now: who it was, or who it was not
    enrolment: str | None  # the new one's id, if walks were stored
    walks: int  # that were stored
    erased: int = 0  # walks of an earlier confirmation that this one contradicts


class Confirmations:
    """Serves the gallery's thread. Show it each `Output` of the pipeline, and it takes answers about them.

    It judges with the default recogniser under any `match.method`, as an enrolment does.
    """

    def __init__(self, gallery: Gallery, minutes: float) -> None:
        self.recent = Recent(minutes)
        self._gallery = gallery
        self._revision: object = None
        self._gone: object = None  # who had been forgotten at that revision
        # By visit: whom a match that was taken back had named, while its walk has yet to end.
        self._unfinished: dict[str, tuple[str, DefaultRecogniser]] = {}

    def see(self, output: Output, now: Moment) -> None:
        self.hold(list(news(output, now)), now)

    def hold(self, items: Sequence[Report | Seen], now: Moment) -> None:
        """Call regularly, even with nothing. It drops what is too old, and all once someone is forgotten."""
        for item in items:
            self.recent.add(item)
        self.recent.expire(now)
        if (revision := self._gallery.revision()) != self._revision:
            gone = self._gallery.forgotten(), self._gallery.withheld
            if self._gone not in (None, gone):  # any unnamed walk may be theirs
                self.recent.clear()
            self._revision, self._gone = revision, gone
        for item in items:
            if isinstance(item, Seen) and item.visit in self._unfinished:
                self._finish_wrong(item, *self._unfinished.pop(item.visit))

    def confirm(
        self,
        event: str,
        who: str,
        snapshot: Snapshot,
        recogniser: DefaultRecogniser,
        now: Moment,
        *,
        anyway: bool = False,
        by: str | None = None,
    ) -> Confirmed:
        """Store the walks of the event's visit as this person's. With `by`, `undo` can take that back."""
        self.hold((), now)
        visit = self.recent.visit(event, now)
        return self._store(visit, self._addable(who), snapshot, recogniser, now, anyway, by)

    def confirm_arrival(
        self,
        within_s: float,
        who: str,
        snapshot: Snapshot,
        recogniser: DefaultRecogniser,
        now: Moment,
        *,
        by: str | None = None,
    ) -> Confirmed:
        """As `confirm`, for the only visit in that time. Nobody has looked at it, so it must be plausible."""
        self.hold((), now)
        person, visit = self._addable(who), self.recent.only_visit(within_s, now)
        if visit.answers.wrong.keys() & person.ids:
            raise EnrolmentError(f"the visit is said not to be of {person.name!r}")
        names = {each.best.person for each in visit.events if each.named and each.best}
        if names and names.issubset(person.ids):  # it would teach nothing, and cost another visit its place
            return Confirmed(visit.event.id, visit.event.visit, person, None, 0)
        event = max(visit.events, key=lambda each: each.best.score if each.best else -1)
        best, least = event.best, score_at(ARRIVAL_RATIO, snapshot.census.people)
        if names or (best and (best.person not in person.ids or best.score < least)):
            raise EnrolmentError(f"the only visit is too unlike {person.name!r}: confirm it by its event")
        return self._store(visit._replace(event=event), person, snapshot, recogniser, now, False, by)

    def wrong(self, event: str, snapshot: Snapshot, recogniser: DefaultRecogniser, now: Moment) -> Confirmed:
        """The visit was not of whom it named. Raise their bar, and erase a confirmation that drew it."""
        self.hold((), now)
        visit = self.recent.visit(event, now)
        matches = [each.best for each in (*visit.events, visit.event) if each.named and each.best]
        if not matches:
            raise EnrolmentError("the visit was given no name, so there is no match to take back")
        person, erased = self._gallery.person(matches[-1].person), 0
        self._check_unconfirmed(visit, unless=lambda owner: owner.id != person.id)
        if person.id not in visit.answers.wrong:
            new = [_sample(walk, "", recogniser).template for walk in visit.walks]
            if not new:
                self._unfinished = dict(list(self._unfinished.items())[-MAX_UNFINISHED:])
                self._unfinished[visit.event.visit] = person.id, recogniser
            score = max(each.score for each in matches if each.person in person.ids)
            lead = max(bars.log_odds(score) - bars.log_odds(snapshot.recogniser.threshold), 0)
            erased = self._erase_suspect(person, new, recogniser)
            raised = bars.LEAST_RAISE + (0 if erased else lead)
            visit.answers.wrong[person.id] = self._move_bar(person, raised, now)
        return Confirmed(visit.event.id, visit.event.visit, self._gallery.person(person.id), None, 0, erased)

    def _finish_wrong(self, seen: Seen, id_: str, recogniser: DefaultRecogniser) -> None:
        """A name comes a few steps into a walk, so the answer may come before the walk that it is about."""
        for person in self._gallery.people(id_):
            self._erase_suspect(person, [recogniser.template(to_walk(seen.recording))], recogniser)

    def _erase_suspect(self, person: Person, new: Sequence[bytes], recogniser: DefaultRecogniser) -> int:
        _, suspect = _compare(new, self._gallery.templates_of(person, recogniser), recogniser)
        return self._gallery.erase_confirmed([suspect], "confirm") if suspect else 0

    def made_by(self, event: str, by: str) -> list[str]:
        """The stored confirmations of this event with this `by`."""
        return self._gallery.confirmed_with(receipt(trimmed(event).lower(), by))

    def undo(self, event: str, by: str) -> int:
        """Erase what was confirmed of this event with this `by`, however long ago. Returns the walks."""
        if not (found := self.made_by(event, by)):
            raise EnrolmentError(
                "no confirmation of that event with that `by` is stored: give the `event` of its reply, "
                "or have the operator use the request `undo`"
            )
        return self._gallery.erase_confirmed(found, "here")

    def _addable(self, who: str) -> Person:
        if not self._gallery.people(who):  # the name may come from an automation, typed in another case
            spellings = {name for name in self._gallery.names().values() if folded(name) == folded(who)}
            who = spellings.pop() if len(spellings) == 1 else who
        if not self._gallery.people(who):
            raise EnrolmentError(f"{nobody_named(who)}, and a confirmation enrols nobody: enrol them first")
        if not (person := self._gallery.person(who)).active:
            state = "is held: keep them" if person.held else "has expired: give them a new expiry"
            raise EnrolmentError(f"{person.name!r} {state} first")
        return person

    def _store(
        self,
        visit: HeldVisit,
        person: Person,
        snapshot: Snapshot,
        recogniser: DefaultRecogniser,
        now: Moment,
        anyway: bool,
        by: str | None,
    ) -> Confirmed:
        gallery = self._gallery
        self._check_unconfirmed(visit, unless=lambda owner: owner.id == person.id)
        if not (samples := self._new_samples(visit, person, recogniser, anyway)):
            return Confirmed(visit.event.id, visit.event.visit, person, None, 0)
        contradicted = self._contradicted(visit, samples, person, snapshot, recogniser, anyway)
        enrolment = gallery.add_confirmed(person.id, samples, by and receipt(visit.event.id, by))
        visit.answers.enrolments.append(enrolment)
        erased = 0
        try:
            if person.id in visit.answers.wrong:  # that answer was the mistake
                self._move_bar(person, -visit.answers.wrong.pop(person.id), now)
            erased = gallery.erase_confirmed(contradicted, "confirm")
            thin(gallery, gallery.person(person.id), recogniser)
        except GalleryError as error:  # the walks are stored, so the confirmation has not failed
            log.warning("earlier confirmations were not put in order: %s", error)
        return Confirmed(
            visit.event.id, visit.event.visit, gallery.person(person.id), enrolment, len(samples), erased
        )

    def _new_samples(
        self, visit: HeldVisit, person: Person, recogniser: DefaultRecogniser, anyway: bool
    ) -> list[Sample]:
        """The visit's walks that the person does not have yet."""
        if not visit.walks:
            raise EnrolmentError("no usable walk of that visit is held: if it goes on, ask again at its end")
        if not (visit.own_walk.alone or anyway):
            raise EnrolmentError(
                f"someone else was in view, and the event may be theirs: if it is surely not, {ANYWAY}"
            )
        samples = []
        for sample in _of_one_walker(visit, recogniser, in_company=anyway):
            if person.name not in (owners := self._gallery.owners(sample)):
                samples.append(sample)
                if owners and not anyway:
                    raise EnrolmentError(f"this very walk is stored as someone else's: if need be, {ANYWAY}")
        return samples

    def _contradicted(
        self,
        visit: HeldVisit,
        samples: Sequence[Sample],
        person: Person,
        snapshot: Snapshot,
        recogniser: DefaultRecogniser,
        anyway: bool,
    ) -> list[str]:
        """Other people's confirmations that cannot hold if this one does. It raises if this one cannot.

        Where a single confirmation is all that speaks for someone else, either answer may be the mistake.
        The rest of the two people's walks then decide, so that a wrong answer does not block its correction.
        """
        new, gallery = [sample.template for sample in samples], self._gallery
        stored = [each for own in gallery.templates_of(person, recogniser).values() for each in own]
        own = Resemblance.of(recogniser, new, stored) if stored else Resemblance(-math.inf, None)
        odds = max(math.log(max(len(snapshot.names), 1)), own.ratio if own.is_alike() else 0.0)
        matches = [each.best for each in visit.events if each.named and each.best]
        given = {each.person for each in matches}
        others = given.union(*(likeliest(sample, snapshot) for sample in samples)).difference(person.ids)
        contradicted = []
        for rival in (each for id_ in sorted(others) for each in gallery.people(id_)):
            templates = gallery.templates_of(rival, recogniser)
            theirs = [each for own in templates.values() for each in own]
            scores = [each for each in matches if each.person in rival.ids]
            sure = bool(named(scores, snapshot.recogniser.threshold, early=True)) or bool(
                theirs and Resemblance.of(recogniser, new, theirs).is_sure(odds)
            )
            if not (sure or scores) or rival.id in visit.answers.wrong:
                continue
            rest, suspect = _compare(new, templates, recogniser)
            if suspect and (anyway or own.ratio > rest):
                contradicted.append(suspect)
            elif sure and not anyway:
                # An `unknown` has no candidates by default, so neither may its refusal name one.
                whose = f"that of {rival.name!r}" if scores else "that of someone else who is enrolled"
                raise EnrolmentError(f"the walk is surely {whose}: if it is not, {ANYWAY}")
        return contradicted

    def _check_unconfirmed(self, visit: HeldVisit, unless: Callable[[Person], bool]) -> None:
        for enrolment in visit.answers.enrolments:
            if (owner := self._gallery.owner_of(enrolment)) and not unless(owner):
                raise EnrolmentError(
                    f"the visit is confirmed as {owner.name!r}: first undo their enrolment {enrolment}"
                )

    def _move_bar(self, person: Person, by: float, now: Moment) -> float:
        return bars.move(self._gallery.database, person.id, by, bars.day_of(now.wall_s))


def _sample(walk: HeldWalk, camera: str, recogniser: DefaultRecogniser) -> Sample:
    template = recogniser.template(to_walk(codec.decode(walk.recording)))
    return Sample(camera, walk.recording, recogniser.key, template)


def _of_one_walker(visit: HeldVisit, recogniser: DefaultRecogniser, *, in_company: bool) -> list[Sample]:
    """The event's own walk, and the visit's others that are the same person's.

    Whoever comes back into view or out of a meeting may be someone else, so their walks must agree with it.
    """
    own, walks = visit.own_walk, [each for each in visit.walks if each.alone or in_company]
    samples = [_sample(each, visit.event.node, recogniser) for each in walks]
    kept = [each is own or (each.stay == own.stay and each.alone and own.alone) for each in walks]
    if not all(kept):
        headings = [heading_of(to_walk(codec.decode(each.recording))) or 0.0 for each in walks]
        for group in Pairs.of(recogniser, [each.template for each in samples], headings).walkers(RECORDED):
            if any(kept[place] for place in group):
                kept = [each or place in group for place, each in enumerate(kept)]
    return list(compress(samples, kept))


def _compare(
    new: Sequence[bytes], templates: Mapping[str, Sequence[bytes]], recogniser: DefaultRecogniser
) -> tuple[float, str | None]:
    """Find a confirmation that may be of the walker of `new`, who is not the owner of the `templates`.

    It is the enrolment most like that walker, and is more like them than like any other of its owner's.
    Returns the ratio of `new` to those others, and that confirmation if there is one.
    """
    owners = np.array([""] * len(new) + [id_ for id_, own in templates.items() for _ in own])
    if not new or len({*owners} - {""}) < 2:
        return math.inf, None
    ratios = recogniser.log_ratios([*new, *(each for own in templates.values() for each in own)])

    def likeness(one: NDArray[np.bool_], other: NDArray[np.bool_]) -> float:
        return float(ratios[np.ix_(one, other)].max(1).mean())

    walker = owners == ""
    nearest = max(sorted({*owners.tolist()} - {""}), key=lambda id_: likeness(walker, owners == id_))
    drew = owners == nearest
    rest = ~walker & ~drew
    suspect = is_confirmation(nearest) and likeness(drew, walker) > likeness(drew, rest)
    return likeness(walker, rest), nearest if suspect else None
