"""Takes people and enrolments out of a gallery for good."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from sqlite3 import Connection

from msgspec.structs import replace

from edgegait.clock import Moment
from edgegait.errors import GalleryError
from edgegait.gallery import people, recovery, rows
from edgegait.gallery.database import explained
from edgegait.gallery.lockfile import await_daemon
from edgegait.gallery.people import Enrolment, Person, nobody_named
from edgegait.gallery.queries import Queries
from edgegait.gallery.records import Erasure, Label
from edgegait.names import (
    clean_name,
    is_confirmation,
)


class Erasing(Queries):
    """The part of a `Gallery` that erases."""

    def forget(self, who: str, *, missing_ok: bool = False, everyone: bool = False) -> Person:
        """Erase every trace of a person but their ids, and any copy of the file. Returns what was there.

        A name that several people have is refused, unless `everyone` says to erase them all.
        """
        gone = Person("", clean_name(who), 0, (), (), None, False, ())
        self.repair(walks=False)
        # Also those that were lost to damage: without a tombstone, the fleet would bring them back.
        lost = list(recovery.labels_in_copies(self.database.file))
        if known := self._to_forget(who, lost, everyone):
            with self.erasing(examine=False) as db:
                known = self._to_forget(who, lost, everyone)  # another process may have come between
                gone = _together(
                    [*{each.id: each for id_ in known for each in self.people(id_)}.values()] or [gone]
                )
                rows.erase(db, [Erasure(id_, id_, counter) for id_, counter in known.items()], "here")
        self.scrub()  # so that asking again completes an interrupted erasure
        with explained(f"cannot delete the copies of {self.database.path}"):
            deleted = recovery.delete_copies(self.database.file)
        if known or missing_ok:
            return gone
        also = "; a copy of the gallery may have held them, and is deleted" if deleted else ""
        raise GalleryError(f"{nobody_named(who)}{also}")

    def _to_forget(self, who: str, lost: Sequence[Label], everyone: bool) -> dict[str, int]:
        with self.database.reading() as db:
            labels = {label.person: label for label in (*lost, *rows.labels(db))}
        return people.to_forget(labels.values(), who, everyone=everyone)

    def undo(self, who: str, enrolment: str | None = None) -> Enrolment:
        """Erase one enrolment, by default the latest. A person's only enrolment takes the person with it."""
        with self.erasing(lambda: self.enrolment(who, enrolment)) as db:
            _, chosen = self.enrolment(who, enrolment)
            found = db.execute("SELECT id, person FROM enrolments WHERE id = ?", [chosen.id]).fetchone()
            rows.erase(db, [Erasure(*found)], "here")
        return chosen

    def erase_confirmed(self, enrolments: Iterable[str], origin: rows.Origin) -> int:
        """Returns how many walks went. It passes over any that is deliberate, or gone already."""
        if not (chosen := list(filter(is_confirmation, enrolments))):
            return 0
        query = """SELECT enrolments.id, person FROM walks JOIN enrolments ON enrolments.id = enrolment
            WHERE enrolment = ?"""
        with self.erasing() as db:
            found = [Erasure(*row) for each in chosen for row in db.execute(query, [each])]
            rows.erase(db, dict.fromkeys(found), origin)
        return len(found)

    def expire(self, grace_s: float) -> None:
        """Erase those whose grace is over, and keep the other expired people suspended if time turns back."""
        now = Moment.now()
        if not now.clock_set:
            return
        with self.database.reading() as db:
            due = db.execute(
                "SELECT 1 FROM people WHERE expires_s <= ? AND NOT lapsed OR expires_s <= ?",
                [now.wall_s, now.wall_s - grace_s],
            ).fetchone()
        if not due:
            return
        with self.erasing() as db:
            db.execute("UPDATE people SET lapsed = 1 WHERE expires_s <= ?", [now.wall_s])
            over = db.execute("SELECT id FROM people WHERE expires_s <= ?", [now.wall_s - grace_s]).fetchall()
            rows.erase(db, [Erasure(person, person) for (person,) in over], "expiry")

    @contextmanager
    def erasing(
        self, check: Callable[[], object] = lambda: None, *, examine: bool = True
    ) -> Iterator[Connection]:
        """A transaction that may erase. Afterwards no daemon names the erased, and their bytes are gone.

        The file is examined first, since a damaged index would hide rows from the erasure without an error.
        """
        if examine:
            self.repair(walks=False)
        try:
            check()  # refuses before a write could create the file
            with self.database.writing() as db:
                before, tombstones = self.erasures(), rows.last_tombstone(db)
                yield db
                if rows.last_tombstone(db) != tombstones and recovery.all_copies(self.database.file):
                    rows.note_erasure(db)  # whoever it was may be in a copy, even if they were not here
                after = self.erasures()
            if after > before:
                self.names_left = self.names()
                if self.lock is None:
                    await_daemon(self.database.file, after)
        finally:
            self.scrub()  # also after a refusal, so that asking again completes an interrupted erasure


def _together(erased: Sequence[Person]) -> Person:
    """The first, with the walks of all."""
    return replace(
        erased[0],
        walks=sum(person.walks for person in erased),
        enrolments=tuple(each for person in erased for each in person.enrolments),
        ids=tuple(each for person in erased for each in person.ids),
    )
