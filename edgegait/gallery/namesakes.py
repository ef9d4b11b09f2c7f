"""Joins people of one name whose walks agree. The join is in their labels, and so reaches every node."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice

from edgegait.errors import GalleryError
from edgegait.gait.normalise import to_walk
from edgegait.gallery.people import Person
from edgegait.gallery.store import Gallery
from edgegait.match.agreement import Resemblance
from edgegait.match.default import DefaultRecogniser

log = logging.getLogger(__name__)

COMPARED_WALKS = 16  # of each person, the latest
# A log-likelihood ratio above the enrolment's own bar, which is too low where nobody checks the result.
MARGIN = 3.5


def agree(recogniser: DefaultRecogniser, one: Sequence[bytes], other: Sequence[bytes]) -> bool:
    """Whether each side's templates resemble the other's."""
    return all(Resemblance.of(recogniser, *sides).is_alike(MARGIN) for sides in ((one, other), (other, one)))


class Namesakes:
    """Belongs to the gallery's thread. `recogniser` is called only when there are walks to compare."""

    def __init__(self, gallery: Gallery, recogniser: Callable[[], DefaultRecogniser]) -> None:
        self._gallery = gallery
        self._recogniser = recogniser
        self.joins = 0
        self._revision: object = None  # at which nothing was left to compare
        self._unlike: set[frozenset[str]] = set()  # the enrolments of each pair that did not agree

    def join_agreeing(self, within_s: float = math.inf) -> None:
        """Cheap enough to poll. What takes longer than `within_s` is left for the next call."""
        deadline_s = time.monotonic() + within_s
        while (revision := self._gallery.revision()) != self._revision:
            for one, other in self._pairs():
                compared = frozenset(each.id for each in one.enrolments + other.enrolments)
                if compared in self._unlike:
                    continue
                if self._agree(one, other):
                    self._join(one, other)
                else:
                    self._unlike.add(compared)
                if time.monotonic() > deadline_s:
                    return
            self._revision = revision

    def try_joining(self) -> None:
        """For a caller with other work to do, which a gallery that cannot be written must not stop."""
        try:
            self._gallery.with_repair(self.join_agreeing)
        except GalleryError as error:
            log.warning("namesakes were not compared: %s", error)

    def _join(self, one: Person, other: Person) -> None:
        if self._gallery.note_agreement(one, other):
            self.joins += 1
            log.warning("the namesakes %s and %s are joined, as their walks agree", one.id, other.id)

    def _pairs(self) -> Iterator[tuple[Person, Person]]:
        people = {person.id: person for person in self._gallery.namesakes() if person.active}
        for one in people.values():
            yield from ((one, people[id_]) for id_ in one.conflicts if one.id < id_ and id_ in people)

    def _agree(self, one: Person, other: Person) -> bool:
        recogniser = self._recogniser()
        ours, theirs = (self._templates(person, recogniser) for person in (one, other))
        return bool(ours and theirs) and agree(recogniser, ours, theirs)

    def _templates(self, person: Person, recogniser: DefaultRecogniser) -> list[bytes]:
        recordings = chain.from_iterable(
            self._gallery.recordings_in(each.id) for each in reversed(person.enrolments)
        )
        return [recogniser.template(to_walk(each)) for each in islice(recordings, COMPARED_WALKS)]
