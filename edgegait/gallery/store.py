"""People, their enrolments and their walks.

Two nodes that enrol one name at once give it two ids. All the ids of a name are one person here.
"""

import logging
import os
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from sqlite3 import Connection
from typing import TypeVar

import msgspec
from msgspec import UNSET, UnsetType

from edgegait.clock import Moment
from edgegait.errors import EnrolmentError, GalleryError
from edgegait.gait.walk import Recording
from edgegait.gallery import recovery, rows, walks
from edgegait.gallery.database import DamageError, Database, explained
from edgegait.gallery.lockfile import Lockfile, await_daemon, read_state
from edgegait.gallery.records import LAST_EXPIRY_S, MAX_ENROLMENT_BYTES, MAX_PEOPLE, Bundle, Erasure, Label
from edgegait.gallery.records import Sample as Sample
from edgegait.names import clean_name, clean_tags, namesake, new_id, next_enrolment_id

log = logging.getLogger(__name__)

_PAST_EXPIRY_S = 86_400
EXAMINED_BYTES = 4 * 2**20  # a file up to this size is read whole as it opens
# Damage can change a value's type, which raises one of the last three.
_SIGNS_OF_DAMAGE = (DamageError, TypeError, ValueError, LookupError)

T = TypeVar("T")
Tags = tuple[str, ...] | UnsetType
Expiry = datetime | None | UnsetType


class Enrolment(msgspec.Struct, frozen=True):
    """Walks that were stored together, and can be undone together."""

    id: str
    time: str
    walks: int


class Person(msgspec.Struct, frozen=True):
    """Someone who is enrolled."""

    id: str
    name: str
    walks: int
    enrolments: tuple[Enrolment, ...]  # oldest first
    tags: tuple[str, ...]
    expires: datetime | None
    suspended: bool  # they have expired, and are not recognised
    ids: tuple[str, ...]  # `id` is the first


class Change(msgspec.Struct, frozen=True):
    """A line of the log of enrolments and erasures."""

    time: str
    action: rows.Action
    person: str  # the id
    enrolment: str
    origin: rows.Origin


def nobody_named(name: str) -> GalleryError:
    return GalleryError(f"nobody named {clean_name(name)!r} is enrolled")


class Gallery:
    """Who is enrolled. Only a change creates the file; until then the gallery is empty."""

    def __init__(self, path: str | Path, *, daemon: bool = False) -> None:
        self.database = Database(path)
        self._daemon = daemon
        self._checks = recovery.CheckSchedule()
        self._losses_logged = 0
        self._copies: tuple[int, list[Path]] = -1, []  # with `database.openings` when they were listed
        # After this process's latest erasure. It is set before the slow rewrite of the file, for any thread.
        self.names_left: dict[str, str] = {}
        self.withheld: Set[str] = frozenset()  # ids that are not to be named, as their erasure is not stored
        try:
            with suppress(OSError, GalleryError):  # the next read raises it again, with its cause
                if self.database.path.stat().st_size <= EXAMINED_BYTES:
                    self.repair()
            self.with_repair(self.erasures)
            self.lock = Lockfile(self.database.file) if daemon else None
            self.database.losses += daemon and not self.exists and bool(read_state(self.database.file).inode)
        except BaseException:
            self.database.close()
            raise

    def __enter__(self) -> "Gallery":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        try:
            if isinstance(error, _SIGNS_OF_DAMAGE) and self.repair():
                raise GalleryError(f"the gallery {self.database.path} was damaged: try again") from error
        finally:
            self.close()

    def close(self) -> None:
        self.database.close()
        if self.lock is not None:
            self.lock.close()

    @property
    def exists(self) -> bool:
        return self.database.inode is not None

    def repair(self) -> bool:
        """Examine the whole file. True if it was damaged, and what is sound in it has taken its place."""
        self.database.suspect = False
        try:
            repaired = recovery.repair(self.database.file, for_node=self._daemon)
        except GalleryError:
            self.database.suspect = self.database.failing = True
            raise
        if repaired:
            self.database.failing = False
            self.database.losses += not self.exists  # an open file's loss is counted when it is next used
        return repaired

    def with_repair(self, action: Callable[[], T]) -> T:
        """If the action meets damage, repair the gallery and run it once more."""
        try:
            return action()
        except _SIGNS_OF_DAMAGE:
            if not self.repair():
                raise
        return action()

    def maintain(self) -> None:
        """A node calls this regularly. It keeps the lock current, and checks the file when that is due."""
        database = self.database
        if database.losses != self._losses_logged:
            self._losses_logged = database.losses
            log.error("the gallery %s was damaged, emptied or replaced: see who is left", database.path)
        if self.lock is not None:
            self.lock.record_inode(database.inode)
        if self._checks.start_if_due(database.suspect):
            if self.repair():
                self._checks.reset_backoff()
            self.scrub()

    @property
    def damaged_copies(self) -> int:
        """Cheap enough to poll: a new copy comes only with a new file, so only then is the folder listed."""
        if self._copies[0] != self.database.openings:
            with suppress(OSError):  # the status must still go out, and it reports a failing card
                self._copies = self.database.openings, recovery.damaged_copies(self.database.file)
        return sum(map(os.path.exists, self._copies[1]))

    def revision(self) -> object:
        """Differs after any process has changed a person. Cheap enough to poll, and writes nothing."""
        with self.database.reading() as db:
            return self.database.openings, rows.counters(db).revision, self.withheld

    def erasures(self) -> int:
        """How many there have been."""
        with self.database.reading() as db:
            return rows.counters(db).erasures

    def names(self) -> dict[str, str]:
        """Each person's name, by id."""
        with self.database.reading() as db:
            return {each.person: each.name for each in rows.labels(db) if each.person not in self.withheld}

    def people(self, name: str | None = None) -> list[Person]:
        """Everyone by name, or whoever has this one."""
        with self.database.snapshot() as db:
            return _people(db, None if name is None else clean_name(name), self.withheld)

    def person(self, name: str) -> Person:
        if not (found := self.people(name)):
            raise nobody_named(name)
        return found[0]

    def history(self) -> list[Change]:
        with self.database.reading() as db:
            return [Change(*row[1:]) for row in db.execute("SELECT * FROM history ORDER BY seq")]

    def check_enrolment(self, name: str, tags: Tags = UNSET, expires: Expiry = UNSET) -> None:
        """Refuse what `enrol` would, before anyone has walked for nothing."""
        _relabelled(Label("", 0, ""), name, tags, expires)
        if expires is UNSET and any(person.suspended for person in self.people(name)):
            raise EnrolmentError(f"{clean_name(name)!r} has expired: give a new expiry, or none")
        with self.database.reading() as db:
            if rows.count_people(db) >= MAX_PEOPLE and not rows.labels(db, clean_name(name)):
                raise EnrolmentError(f"a gallery holds at most {MAX_PEOPLE} people: forget someone first")

    def enrol(
        self, name: str, samples: Sequence[Sample], *, tags: Tags = UNSET, expires: Expiry = UNSET
    ) -> Person:
        """Store all of the walks or none, under a new name or a known one. The last enrolment is this one."""
        name = clean_name(name)
        self.check_enrolment(name, tags, expires)
        if not samples:
            raise EnrolmentError(f"there is no usable walk to enrol for {name!r}")
        if sum(len(each.recording) + len(each.template) for each in samples) > MAX_ENROLMENT_BYTES:
            raise EnrolmentError(
                f"one enrolment holds at most {MAX_ENROLMENT_BYTES >> 20} MiB of walks: enrol them in parts"
            )
        with self.database.writing() as db:
            if not rows.labels(db, name):
                rows.put_label(db, Label(new_id(), 1, name))
            person = rows.labels(db, name)[0].person
            id_ = next_enrolment_id(each.id for known in self.people(name) for each in known.enrolments)
            rows.put_bundle(db, Bundle(id_, person, Moment.now().text, tuple(samples)), "here")
            if tags is UNSET and expires is UNSET:
                return self.person(name)
            return self.relabel(name, tags=tags, expires=expires)

    def relabel(
        self, name: str, *, to: str | None = None, tags: Tags = UNSET, expires: Expiry = UNSET
    ) -> Person:
        """Change a person's name, tags or expiry, and leave the rest."""
        self.person(name)  # refuses before a write could create the file
        with self.database.writing() as db:
            person = self.person(name)
            to = person.name if to is None else clean_name(to)
            others = (label.name for label in rows.labels(db) if label.name != person.name)
            if to != person.name and (taken := namesake(to, others)):
                raise GalleryError(f"someone named {taken!r} is enrolled already")
            for label in rows.labels(db, person.name):
                rows.put_label(db, _relabelled(label, to, tags, expires))
            return self.person(to)

    def forget(self, name: str, *, missing_ok: bool = False) -> Person:
        """Erase every trace of a person but their ids, and any copy of the file. Returns what was there."""
        absent = Person("", clean_name(name), 0, (), (), None, False, ())
        self.repair()
        person = absent
        if known := self._ids(absent.name):
            with self.erasing(examine=False) as db:
                person = next(iter(self.people(name)), absent)
                rows.erase(db, [Erasure(each, each) for each in known.union(person.ids)], "here")
        self.scrub()  # so that asking again completes an interrupted erasure
        with explained(f"cannot delete the copies of {self.database.path}"):
            deleted = recovery.delete_copies(self.database.file)
        if known or missing_ok:
            return person
        also = "; a copy of the gallery may have held them, and is deleted" if deleted else ""
        raise GalleryError(f"{nobody_named(name)}{also}")

    def _ids(self, name: str) -> set[str]:
        """Also those that were lost to damage: without a tombstone, the fleet would bring them back."""
        with self.database.reading() as db:
            everyone = {label.person: label for label in rows.labels(db)}
            lost = {label.person: label for label in recovery.labels_in_copies(self.database.file)}
        return {person for person, label in (lost | everyone).items() if label.name == name}

    def undo(self, name: str, enrolment: str | None = None) -> Enrolment:
        """Erase one enrolment, by default the latest. A person's only enrolment takes the person with it."""
        with self.erasing(name) as db:
            person = self.person(name)
            chosen = [each for each in person.enrolments if enrolment in (None, each.id)][-1:]
            if not chosen:
                raise GalleryError(f"{person.name!r} has no enrolment {enrolment!r}")
            found = db.execute("SELECT id, person FROM enrolments WHERE id = ?", [chosen[0].id]).fetchone()
            rows.erase(db, [Erasure(*found)], "here")
        return chosen[0]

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
            over = db.execute(
                "SELECT id FROM people WHERE name IN (SELECT name FROM people WHERE expires_s <= ?)",
                [now.wall_s - grace_s],
            ).fetchall()
            rows.erase(db, [Erasure(person, person) for (person,) in over], "expiry")

    @contextmanager
    def erasing(self, name: str | None = None, *, examine: bool = True) -> Iterator[Connection]:
        """A transaction that may erase. Afterwards no daemon names the erased, and their bytes are gone.

        The file is examined first, since a damaged index would hide rows from the erasure without an error.
        """
        if examine:
            self.repair()
        try:
            if name is not None:
                self.person(name)  # refuses before a write could create the file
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

    def scrub(self) -> None:
        """Delete the copies and rewrite the file if an erasure still needs it, as after a power cut.

        `secure_delete` zeroes a deleted row, but not the copies that earlier page splits left behind.
        """
        self.with_repair(self._scrub)

    def _scrub(self) -> None:
        with self.database.reading() as db:
            _, erasures, scrubbed = rows.counters(db)
            if scrubbed < erasures:
                path = self.database.path
                with explained(
                    f"the erasure holds, but traces may stay in {path} until it is asked for again"
                ):
                    recovery.delete_copies(self.database.file)
                    db.execute("VACUUM")
                    db.execute("UPDATE counters SET scrubbed = max(scrubbed, ?)", [erasures])

    def templates(self, key: str, derive: Callable[[Recording], bytes]) -> Iterator[tuple[str, bytes]]:
        return walks.templates(self.database, key, derive)

    def recordings(self) -> Iterator[tuple[str, Recording]]:
        return walks.recordings(self.database)

    def recordings_of(self, name: str) -> list[Recording]:
        return walks.recordings_of(self.database, name)

    def owners(self, sample: Sample) -> set[str]:
        return walks.owners(self.database, sample.recording)


def _people(db: Connection, name: str | None, withheld: Set[str]) -> list[Person]:
    labels: dict[str, list[Label]] = {}
    for label in rows.labels(db, name):
        labels.setdefault(label.name, []).append(label)
    enrolments: dict[str, list[Enrolment]] = {}
    lapsed = {text for text, each in labels.items() if any(label.person in withheld for label in each)}
    for text, has_lapsed, *row in db.execute(
        """SELECT people.name, people.lapsed, enrolments.id, enrolments.time,
            (SELECT count(*) FROM walks WHERE walks.enrolment = enrolments.id)
        FROM people JOIN enrolments ON enrolments.person = people.id
        WHERE :name IS NULL OR people.name = :name ORDER BY people.name, enrolments.id""",
        {"name": name},
    ):
        enrolments.setdefault(text, []).append(Enrolment(*row))
        if has_lapsed:
            lapsed.add(text)
    now_s = Moment.now().wall_s
    return [_person(labels[text], each, text in lapsed, now_s) for text, each in enrolments.items()]


def _person(labels: Sequence[Label], enrolments: Sequence[Enrolment], lapsed: bool, now_s: float) -> Person:
    expires_s = min((label.expires_s for label in labels if label.expires_s is not None), default=None)
    return Person(
        id=labels[0].person,
        name=labels[0].name,
        walks=sum(each.walks for each in enrolments),
        enrolments=tuple(enrolments),
        tags=tuple(sorted({tag for label in labels for tag in label.tags})),
        expires=None if expires_s is None else datetime.fromtimestamp(expires_s, timezone.utc),
        suspended=lapsed or (expires_s is not None and expires_s <= now_s),
        ids=tuple(label.person for label in labels),
    )


def _relabelled(label: Label, name: str, tags: Tags, expires: Expiry) -> Label:
    return Label(
        label.person,
        label.counter + 1,
        clean_name(name),
        label.tags if tags is UNSET else clean_tags(tags),
        label.expires_s if expires is UNSET else _expiry_s(expires),
    )


def _expiry_s(expires: datetime | None) -> int | None:
    if expires is None:
        return None
    try:
        seconds = int(expires.timestamp())
    except (ValueError, OverflowError):
        seconds = -1
    # A mistyped year in the past would skip the grace, and erase at once.
    if not Moment.now().wall_s - _PAST_EXPIRY_S <= seconds <= LAST_EXPIRY_S:
        raise GalleryError("an expiry lies between a day ago and the year 9999")
    return seconds
