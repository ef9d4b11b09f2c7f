"""The gallery as others use it, and how walks get into it."""

from collections.abc import Sequence

from msgspec import UNSET

from edgegait.clock import Moment
from edgegait.errors import EnrolmentError
from edgegait.gallery import rows
from edgegait.gallery.erasing import Erasing
from edgegait.gallery.expiry import Expiry
from edgegait.gallery.labelling import Labelling, Tags, relabelled
from edgegait.gallery.people import Person
from edgegait.gallery.records import MAX_ENROLMENT_BYTES, MAX_PEOPLE, Bundle, Label, Sample
from edgegait.names import (
    clean_name,
    folded,
    new_id,
    next_confirmation_id,
    next_enrolment_id,
)

__all__ = ["Expiry", "Gallery", "Sample", "Tags"]


class Gallery(Labelling, Erasing):
    """Who is enrolled. Only a change creates the file; until then the gallery is empty."""

    def check_enrolment(self, name: str, tags: Tags = UNSET, expires: Expiry = UNSET) -> Person | None:
        """Refuse what `enrol` would, before anyone has walked for nothing. Returns whom it would add to."""
        relabelled(Label("", 0, ""), name := clean_name(name), tags, expires)
        known = self.people(name)
        if len(known) > 1:
            raise EnrolmentError(
                f"{len(known)} people are enrolled as {name!r}: first join them, or rename or forget one"
            )
        for person in known:
            if folded(person.name) != folded(name):
                raise EnrolmentError(f"{name!r} is the id of {person.name!r}: enrol them by name")
            if person.held:
                raise EnrolmentError(
                    f"{name!r} is held, as the name may have been erased: keep or forget them"
                )
            if person.suspended and expires is UNSET:
                raise EnrolmentError(f"{name!r} has expired: give a new expiry, or none")
            return person
        with self.database.reading() as db:
            if rows.count_people(db) >= MAX_PEOPLE:
                raise EnrolmentError(f"a gallery holds at most {MAX_PEOPLE} people: forget someone first")
        return None

    def enrol(
        self, name: str, samples: Sequence[Sample], *, tags: Tags = UNSET, expires: Expiry = UNSET
    ) -> Person:
        """Store all of the walks or none, under a new name or a known one. The last enrolment is this one."""
        name = clean_name(name)
        self.check_enrolment(name, tags, expires)  # refuses before a write could create the file
        if not samples:
            raise EnrolmentError(f"there is no usable walk to enrol for {name!r}")
        if sum(len(each.recording) + len(each.template) for each in samples) > MAX_ENROLMENT_BYTES:
            raise EnrolmentError(
                f"one enrolment holds at most {MAX_ENROLMENT_BYTES >> 20} MiB of walks: enrol them in parts"
            )
        with self.database.writing() as db:
            if known := self.check_enrolment(name, tags, expires):
                label = self._longest_staying(known)
            else:
                rows.put_label(db, label := Label(new_id(), 1, name, distinct=bool(rows.labels(db, name))))
                db.execute("UPDATE people SET unshared = 1 WHERE id = ?", [label.person])
            id_ = next_enrolment_id(each.id for each in (known.enrolments if known else ()))
            rows.put_bundle(db, Bundle(id_, label.person, Moment.now().text, tuple(samples)), "here")
            if tags is UNSET and expires is UNSET:
                return self.person(name)
            return self.relabel(name, tags=tags, expires=expires)

    def add_confirmed(self, who: str, samples: Sequence[Sample], receipt: str | None = None) -> str:
        """Add a visit's walks to someone who is enrolled. Returns the new enrolment's id."""
        with self.database.writing() as db:
            person = self.person(who)
            id_ = next_confirmation_id((each.id for each in person.enrolments), receipt)
            owner = self._longest_staying(person).person
            rows.put_bundle(db, Bundle(id_, owner, Moment.now().text, tuple(samples)), "confirm")
        return id_

    def _longest_staying(self, person: Person) -> Label:
        """Joined ids may differ in their expiry."""
        return max(self._labels(person), key=lambda each: (each.expires_s is None, each.expires_s))
