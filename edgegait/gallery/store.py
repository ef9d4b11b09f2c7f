"""People, their enrolments and their walks."""

import logging
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
import sqlite_utils

from edgegait.errors import EnrolmentError, GalleryError
from edgegait.gait.walk import Recording
from edgegait.gallery import codec, outbox
from edgegait.gallery.clock import Moment
from edgegait.gallery.database import Database
from edgegait.gallery.names import clean_name, new_id

log = logging.getLogger(__name__)

_TEMPLATE_BATCH = 64


class Enrolment(msgspec.Struct, frozen=True):
    """Walks that were stored together, and can be undone together."""

    id: str
    time: str
    walks: int


class Person(msgspec.Struct, frozen=True):
    id: str
    name: str
    walks: int
    enrolments: tuple[Enrolment, ...]  # oldest first


@dataclass(frozen=True, slots=True)
class Sample:
    """A walk that is ready to be stored. It is a small fraction of a `Walk` in size."""

    camera: str
    recording: bytes  # from `codec.encode`
    key: str  # of the recogniser that made the template
    template: bytes


class Gallery:
    """Who is enrolled. Only a change creates the file; until then the gallery is empty."""

    def __init__(self, path: str | Path) -> None:
        self.database = Database(path)

    def __enter__(self) -> "Gallery":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    @property
    def exists(self) -> bool:
        return self.database.exists

    def revision(self) -> tuple[int, int]:
        """Differs after any process has enrolled or erased. Cheap enough to poll, and writes nothing."""
        with self.database.reading() as db:
            return self.database.openings, db.execute("SELECT revision FROM counters").fetchone()[0]

    def names(self) -> dict[str, str]:
        """Each person's name, by id."""
        with self.database.reading() as db:
            return dict(db.execute("SELECT id, name FROM people").fetchall())

    def people(self) -> list[Person]:
        """Everyone, by name."""
        with self.database.reading() as db:
            return _people(db, None)

    def person(self, name: str) -> Person:
        name = clean_name(name)
        with self.database.reading() as db:
            found = _people(db, name)
        if not found:
            raise GalleryError(f"nobody named {name!r} is enrolled")
        return found[0]

    def enrol(self, name: str, samples: Sequence[Sample]) -> Person:
        """Store all of the walks or none, under a new name or a known one. The last enrolment is this one."""
        name = clean_name(name)
        if not samples:
            raise EnrolmentError(f"there is no usable walk to enrol for {name!r}")
        with self.database.writing() as db:
            db.table("people").insert({"id": new_id(), "name": name}, ignore=True)
            (person,) = db.execute("SELECT id FROM people WHERE name = ?", [name]).fetchone()
            enrolment = new_id()
            db.table("enrolments").insert({"id": enrolment, "person": person, "time": Moment.now().text})
            for sample in samples:
                walk = new_id()
                db.table("walks").insert(
                    {
                        "id": walk,
                        "enrolment": enrolment,
                        "camera": sample.camera,
                        "recording": sample.recording,
                    }
                )
                _cache(db, walk, sample.key, sample.template)
            db.execute("UPDATE counters SET revision = revision + 1")
            return self.person(name)

    def forget(self, name: str) -> Person:
        """Erase a person, and every trace of them in the file. Returns what was there."""
        with self._erasing(name) as (db, person):
            _erase(db, person, person.enrolments)
        return person

    def undo(self, name: str, enrolment: str | None = None) -> Enrolment:
        """Erase one enrolment, by default the latest. A person's only enrolment takes the person with it."""
        with self._erasing(name) as (db, person):
            chosen = [each for each in person.enrolments if enrolment in (None, each.id)][-1:]
            if not chosen:
                raise GalleryError(f"{person.name!r} has no enrolment {enrolment!r}")
            _erase(db, person, chosen)
        return chosen[0]

    @contextmanager
    def _erasing(self, name: str) -> Iterator[tuple[sqlite_utils.Database, Person]]:
        try:
            self.person(name)  # refuses before a write could create the file
            with self.database.writing() as db:
                yield db, self.person(name)
        finally:
            self.scrub()  # also after a refusal, so that asking again completes an interrupted erasure

    def scrub(self) -> None:
        """Rewrite the file if an erasure still needs it, as one does that a power cut interrupted.

        `secure_delete` zeroes a deleted row, but not the copies that earlier page splits left behind.
        """
        with self.database.reading() as db:
            erasures, scrubbed = db.execute("SELECT erasures, scrubbed FROM counters").fetchone()
            if scrubbed < erasures:
                try:
                    db.vacuum()
                except sqlite3.OperationalError as error:
                    raise GalleryError(
                        f"the erasure holds, but traces may stay in {self.database.path} until it is "
                        f"asked for again: {error}"
                    ) from error
                db.execute("UPDATE counters SET scrubbed = max(scrubbed, ?)", [erasures])

    def templates(self, key: str, derive: Callable[[Recording], bytes]) -> Iterator[tuple[str, bytes]]:
        """(person id, template) for each walk. Those not cached under `key` are derived, one at a time."""
        seq = 0
        while rows := self._cached_after(seq, key):
            derived = {}
            for _, walk, person, template in rows:
                if template is None and (recording := self._recording(walk)) is not None:
                    template = derived[walk] = derive(recording)
                if template is not None:
                    yield person, template
            if derived:
                self._keep(key, derived)
            seq = rows[-1][0]

    def _cached_after(self, seq: int, key: str) -> list[tuple[int, str, str, bytes | None]]:
        # In batches, so that no lock is held while the caller computes.
        with self.database.reading() as db:
            return db.execute(
                """SELECT walks.seq, walks.id, enrolments.person, templates.template FROM walks
                JOIN enrolments ON enrolments.id = walks.enrolment
                LEFT JOIN templates ON templates.walk = walks.id AND templates.key = ?
                WHERE walks.seq > ? ORDER BY walks.seq LIMIT ?""",
                [key, seq, _TEMPLATE_BATCH],
            ).fetchall()

    def _recording(self, walk: str) -> Recording | None:
        """None if another process has erased the walk meanwhile."""
        with self.database.reading() as db:
            row = db.execute("SELECT recording FROM walks WHERE id = ?", [walk]).fetchone()
        return None if row is None else codec.decode(row[0])

    def _keep(self, key: str, templates: dict[str, bytes]) -> None:
        try:
            with self.database.writing() as db:
                for walk, template in templates.items():
                    _cache(db, walk, key, template)
        except GalleryError as error:  # a read-only or full card must not stop recognition
            log.warning("templates were not cached: %s", error)


def _people(db: sqlite_utils.Database, name: str | None) -> list[Person]:
    found: dict[tuple[str, str], list[Enrolment]] = {}
    for row in db.execute(
        """SELECT people.id, people.name, enrolments.id, enrolments.time,
            (SELECT count(*) FROM walks WHERE walks.enrolment = enrolments.id)
        FROM people JOIN enrolments ON enrolments.person = people.id
        WHERE :name IS NULL OR people.name = :name ORDER BY people.name, enrolments.seq""",
        {"name": name},
    ):
        found.setdefault(row[:2], []).append(Enrolment(*row[2:]))
    return [
        Person(person, label, sum(each.walks for each in enrolments), tuple(enrolments))
        for (person, label), enrolments in found.items()
    ]


def _cache(db: sqlite_utils.Database, walk: str, key: str, template: bytes) -> None:
    # The SELECT finds nothing for a walk that was erased while its template was being derived.
    db.execute("REPLACE INTO templates SELECT id, ?, ? FROM walks WHERE id = ?", [key, template, walk])


def _erase(db: sqlite_utils.Database, person: Person, enrolments: Sequence[Enrolment]) -> None:
    for enrolment in enrolments:
        db.table("enrolments").delete_where("id = ?", [enrolment.id])
    if len(enrolments) == len(person.enrolments):
        db.table("people").delete_where("id = ?", [person.id])
        outbox.purge(db, person.id)
    db.execute("UPDATE transactions SET data = NULL")
    db.execute("UPDATE counters SET revision = revision + 1, erasures = erasures + 1")
