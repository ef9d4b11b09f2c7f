"""People, their enrolments and their walks. A `who` is a person's name, or the start of their id."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection
from typing import TypeVar

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from edgegait.clock import Moment
from edgegait.errors import EnrolmentError, GalleryError
from edgegait.gait.normalise import to_walk
from edgegait.gait.walk import Recording
from edgegait.gallery import people, recovery, rows, walks
from edgegait.gallery.database import DamageError, Database, explained
from edgegait.gallery.expiry import Expiry as Expiry
from edgegait.gallery.expiry import expiry_s
from edgegait.gallery.lockfile import Lockfile, await_daemon, read_state
from edgegait.gallery.people import Enrolment, Person, nobody_named
from edgegait.gallery.records import MAX_ENROLMENT_BYTES, MAX_PEOPLE, Bundle, Erasure, Label
from edgegait.gallery.records import Sample as Sample
from edgegait.match.recogniser import Recogniser
from edgegait.names import (
    clean_name,
    clean_tags,
    folded,
    is_confirmation,
    new_id,
    next_confirmation_id,
    next_enrolment_id,
)

log = logging.getLogger(__name__)

EXAMINED_BYTES = 4 * 2**20  # a file up to this size is read whole as it opens
# Damage can change a value's type, which raises one of the last three.
_SIGNS_OF_DAMAGE = (DamageError, TypeError, ValueError, LookupError)

T = TypeVar("T")
Tags = tuple[str, ...] | UnsetType


class Change(msgspec.Struct, frozen=True):
    """A line of the log of enrolments and erasures."""

    time: str
    action: rows.Action
    person: str  # the id
    enrolment: str
    origin: rows.Origin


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
        # Ids that were enrolled here and reached the broker just now, when other nodes may not have yet.
        self.just_shared: Set[str] = frozenset()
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

    def forgotten(self) -> int:
        """How many people are gone for good, whether or not they were ever here."""
        with self.database.reading() as db:
            query = "SELECT count(DISTINCT person) FROM erasures WHERE person NOT IN (SELECT id FROM people)"
            return int(db.execute(query).fetchone()[0])

    def was_erased(self, id_: str) -> bool:
        with self.database.reading() as db:
            return db.execute("SELECT 1 FROM erasures WHERE id = ?", [id_]).fetchone() is not None

    def names(self) -> dict[str, str]:
        """By id, the name of each person who may be named."""
        with self.database.reading() as db:
            named = people.names(rows.labels(db))
        return {id_: name for id_, name in named.items() if id_ not in self.withheld}

    def people(self, who: str | None = None) -> list[Person]:
        """Everyone by name, or whoever has this name or id."""
        with self.database.snapshot() as db:
            return people.read(db, who, self.withheld)

    def namesakes(self) -> list[Person]:
        """Those whose name is in conflict."""
        with self.database.snapshot() as db:
            counts = Counter(folded(name) for (name,) in db.execute("SELECT name FROM people"))
            return [each for each in self.people() if each.conflicts] if counts.total() > len(counts) else []

    def person(self, who: str) -> Person:
        """It never guesses among namesakes."""
        if not (found := self.people(who)):
            raise nobody_named(who)
        if len(found) > 1:
            raise people.ambiguous(who, (each.id for each in found))
        return found[0]

    def history(self) -> list[Change]:
        with self.database.reading() as db:
            return [Change(*row[1:]) for row in db.execute("SELECT * FROM history ORDER BY seq")]

    def check_enrolment(self, name: str, tags: Tags = UNSET, expires: Expiry = UNSET) -> Person | None:
        """Refuse what `enrol` would, before anyone has walked for nothing. Returns whom it would add to."""
        _relabelled(Label("", 0, ""), name := clean_name(name), tags, expires)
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

    def would_relabel(self, name: str, tags: Tags, expires: Expiry) -> bool:
        """Whether these would replace other tags or another expiry of someone who is enrolled."""
        labels = [label for person in self.people(name) for label in self._labels(person)]
        return any(_relabelled(label, label.name, tags, expires) != label for label in labels)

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

    def confirmed_with(self, receipt: str) -> list[str]:
        with self.database.reading() as db:
            found = db.execute("SELECT id FROM enrolments WHERE substr(id, ?) = ?", [-len(receipt), receipt])
            return [id_ for (id_,) in found if is_confirmation(id_)]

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

    def owner_of(self, enrolment: str) -> Person | None:
        with self.database.reading() as db:
            row = db.execute("SELECT person FROM enrolments WHERE id = ?", [enrolment]).fetchone()
        return next(iter(self.people(row[0])), None) if row else None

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
            _decide(db, [_relabelled(label, to, tags, expires) for label in labels])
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

    def _labels(self, person: Person) -> list[Label]:
        with self.database.reading() as db:
            return [label for label in rows.labels(db, person.name) if label.person in person.ids]

    def forget(self, who: str, *, missing_ok: bool = False, everyone: bool = False) -> Person:
        """Erase every trace of a person but their ids, and any copy of the file. Returns what was there.

        A name that several people have is refused, unless `everyone` says to erase them all.
        """
        gone = Person("", clean_name(who), 0, (), (), None, False, ())
        self.repair()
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

    def enrolment(self, who: str, enrolment: str | None = None) -> tuple[Person, Enrolment]:
        """One of a person's enrolments, by default the latest. Its id also tells namesakes apart."""
        return people.enrolment_of(self.people(who), who, enrolment)

    def undo(self, who: str, enrolment: str | None = None) -> Enrolment:
        """Erase one enrolment, by default the latest. A person's only enrolment takes the person with it."""
        with self.erasing(lambda: self.enrolment(who, enrolment)) as db:
            _, chosen = self.enrolment(who, enrolment)
            found = db.execute("SELECT id, person FROM enrolments WHERE id = ?", [chosen.id]).fetchone()
            rows.erase(db, [Erasure(*found)], "here")
        return chosen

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
            self.repair()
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

    def templates_of(self, person: Person, recogniser: Recogniser) -> dict[str, list[bytes]]:
        """By enrolment, oldest first."""

        def derive(recording: Recording) -> bytes:
            return recogniser.template(to_walk(recording))

        return {
            each.id: list(walks.templates_in(self.database, each.id, recogniser.key, derive))
            for each in person.enrolments
        }

    def recordings(self) -> Iterator[tuple[str, Recording]]:
        return walks.recordings(self.database)

    def recordings_in(self, enrolment: str) -> Iterator[Recording]:
        return walks.recordings_in(self.database, enrolment)

    def owners(self, sample: Sample) -> set[str]:
        """The names under which this very walk is stored."""
        return {
            each.name for id_ in walks.owners(self.database, sample.recording) for each in self.people(id_)
        }


def _relabelled(label: Label, name: str, tags: Tags, expires: Expiry) -> Label:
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


def _together(erased: Sequence[Person]) -> Person:
    """The first, with the walks of all."""
    return replace(
        erased[0],
        walks=sum(person.walks for person in erased),
        enrolments=tuple(each for person in erased for each in person.enrolments),
        ids=tuple(each for person in erased for each in person.ids),
    )
