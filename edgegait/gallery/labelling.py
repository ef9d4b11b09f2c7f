"""Changes to people's names, tags and expiry, and to who is one person."""

from collections.abc import Sequence
from sqlite3 import Connection

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from edgegait.errors import GalleryError
from edgegait.gallery import people, rows
from edgegait.gallery.expiry import Expiry, expiry_s
from edgegait.gallery.people import Person, nobody_named
from edgegait.gallery.queries import Queries
from edgegait.gallery.records import Label
from edgegait.names import (
    clean_name,
    clean_tags,
)

Tags = tuple[str, ...] | UnsetType


class Labelling(Queries):
    """The part of a `Gallery` that changes labels."""

    def would_relabel(self, name: str, tags: Tags, expires: Expiry) -> bool:
        """Whether these would replace other tags or another expiry of someone who is enrolled."""
        labels = [label for person in self.people(name) for label in self._labels(person)]
        return any(relabelled(label, label.name, tags, expires) != label for label in labels)

    def relabel(
        self, who: str, *, to: str | None = None, tags: Tags = UNSET, expires: Expiry = UNSET
    ) -> Person:
        """Change a person's name, tags or expiry, and leave the rest."""
        self.person(who)  # refuses before a write could create the file
        with self.database.writing() as db:
            person = self.person(who)
            to = person.name if to is None else clean_name(to)
            labels = self._labels(person)
            if to != person.name:
                _check_free([each for each in rows.labels(db, to) if each.person not in person.ids])
                labels = [replace(label, distinct=False) for label in labels]
            _decide(db, [relabelled(label, to, tags, expires) for label in labels])
            return self.person(person.id)

    def join(self, who: str, other: str | None = None) -> Person:
        """Make two people one, with the first's name, the tags of both and the later expiry.

        Without `other`, they are the two who have this name.
        """
        self._to_join(who, other)  # refuses before a write could create the file
        with self.database.writing() as db:
            one, two = self._to_join(who, other)
            labels = _joined(self._labels(one) + self._labels(two))
            tags, expires_s = clean_tags(one.tags + two.tags), people.latest_expiry_s(labels)
            distinct = any(label.distinct for label in labels if label.name == one.name)
            _decide(
                db,
                [
                    replace(each, name=one.name, tags=tags, expires_s=expires_s, distinct=distinct)
                    for each in labels
                ],
            )
            return self.person(one.id)

    def _to_join(self, who: str, other: str | None) -> tuple[Person, Person]:
        if other is not None:
            one, two = self.person(who), self.person(other)
        else:
            one = next(iter(self.people(who)), None) or self.person(who)
            if len(one.conflicts) != 1:
                raise GalleryError(
                    f"{len(one.conflicts) + 1} {'people are' if one.conflicts else 'person is'} enrolled as "
                    f"{one.name!r}: give the names or ids of the two to join"
                )
            two = self.person(one.conflicts[0])
        if one.id == two.id:
            raise GalleryError(f"both are {one.name!r}, who is one person already")
        if held := [each for each in (one, two) if each.held]:
            raise GalleryError(f"{held[0].unique_name} is held: first keep or forget them")
        return one, two

    def note_agreement(self, one: Person, other: Person) -> bool:
        """Join namesakes whose walks agree, unless either has changed since they were compared."""
        with self.database.writing() as db:
            if unchanged := [one, other] == self.people(one.id) + self.people(other.id):
                for label in _joined(self._labels(one) + self._labels(other)):
                    rows.put_label(db, label)
        return unchanged

    def split(self, who: str, enrolment: str, to: str) -> Person:
        """Take back a join: whoever had this enrolment before it becomes a person of another name."""
        self.enrolment(who, enrolment)  # refuses before a write could create the file
        with self.database.writing() as db:
            person, _ = self.enrolment(who, enrolment)
            (owner,) = db.execute("SELECT person FROM enrolments WHERE id = ?", [enrolment]).fetchone()
            labels = {each.person: replace(each, joined=()) for each in self._labels(person)}
            leaving = replace(labels.pop(owner), name=clean_name(to), distinct=False)
            if not labels:
                raise GalleryError(f"{person.name!r} was not joined from several: undo the enrolment instead")
            _check_free(rows.labels(db, leaving.name))
            _decide(db, [leaving, *_joined(list(labels.values()))])
            return self.person(owner)

    def keep(self, who: str | None) -> list[Person]:
        """Let someone who is held be recognised, or with None all who are. Returns them."""
        if not self._to_keep(who):  # before a write could create the file
            return []
        with self.database.writing() as db:
            held = self._to_keep(who)
            for person in held:
                _decide(db, [replace(label, held=False) for label in self._labels(person)])
            return [self.person(person.id) for person in held]

    def _to_keep(self, who: str | None) -> list[Person]:
        held = [person for person in self.people(who) if person.held]
        if who is not None and len(held) > 1:
            raise people.ambiguous(who, (each.id for each in held))
        if who is not None and not held:
            raise GalleryError(f"{clean_name(who)!r} is not held") if self.people(who) else nobody_named(who)
        return held


def relabelled(label: Label, name: str, tags: Tags, expires: Expiry) -> Label:
    return replace(
        label,
        name=name,
        tags=label.tags if tags is UNSET else clean_tags(tags),
        expires_s=label.expires_s if expires is UNSET else expiry_s(expires),
    )


def _check_free(namesakes: Sequence[Label]) -> None:
    if namesakes:
        raise GalleryError(f"someone named {min(each.name for each in namesakes)!r} is enrolled already")


def _decide(db: Connection, labels: Sequence[Label]) -> None:
    """Store an operator's change of one person. All get one counter, so that it wins or loses whole."""
    counter = max(label.counter for label in labels) + 1
    for label in labels:
        rows.put_label(db, replace(label, counter=counter))


def _joined(labels: Sequence[Label]) -> list[Label]:
    first = min(label.person for label in labels)
    return [replace(each, joined=tuple(sorted({*each.joined, first} - {each.person}))) for each in labels]
