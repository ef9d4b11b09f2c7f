"""Records into and out of the tables. Whoever changes them holds a transaction."""

from collections.abc import Iterable
from typing import Literal

import msgspec
from sqlite_utils import Database as Tables

from edgegait.gallery import outbox
from edgegait.gallery.clock import Moment
from edgegait.gallery.names import new_id
from edgegait.gallery.records import Bundle, Erasure, Label, Sample

Action = Literal["enrolled", "erased"]
Origin = Literal["here", "expiry", "fleet", "backup"]


def labels(db: Tables, name: str | None = None) -> list[Label]:
    """Everyone's, or those with one name, by id."""
    found = db.execute(
        "SELECT id, counter, name, tags, expires_s FROM people"
        " WHERE :name IS NULL OR name = :name ORDER BY id",
        {"name": name},
    )
    return [
        Label(person, counter, text, tuple(msgspec.json.decode(tags)), expires_s)
        for person, counter, text, tags, expires_s in found
    ]


def put_label(db: Tables, label: Label) -> None:
    if db.execute("SELECT 1 FROM people WHERE id = ? AND name != ?", [label.person, label.name]).fetchone():
        db.execute("UPDATE transactions SET data = NULL")  # they may hold the old name
    db.execute(
        """INSERT INTO people VALUES (?, ?, ?, ?, ?, 0) ON CONFLICT (id) DO UPDATE SET
        counter = excluded.counter, name = excluded.name, tags = excluded.tags,
        expires_s = excluded.expires_s, lapsed = lapsed AND expires_s IS excluded.expires_s""",
        [label.person, label.counter, label.name, msgspec.json.encode(label.tags).decode(), label.expires_s],
    )
    note_change(db)


def bundle(db: Tables, enrolment: str) -> Bundle | None:
    """None if it has been erased."""
    found = db.execute(
        """SELECT person, time, camera, recording, key, template FROM enrolments
        JOIN walks ON walks.enrolment = enrolments.id JOIN templates ON templates.walk = walks.id
        WHERE enrolments.id = ? ORDER BY walks.seq""",
        [enrolment],
    ).fetchall()
    if not found:
        return None
    return Bundle(enrolment, found[0][0], found[0][1], tuple(Sample(*row[2:]) for row in found))


def put_bundle(db: Tables, added: Bundle, origin: Origin) -> None:
    db.execute("INSERT INTO enrolments VALUES (NULL, ?, ?, ?)", [added.id, added.person, added.time])
    for sample in added.samples:
        walk = new_id()
        db.execute(
            "INSERT INTO walks VALUES (NULL, ?, ?, ?, ?)", [walk, added.id, sample.camera, sample.recording]
        )
        put_template(db, walk, sample.key, sample.template)
    _log(db, "enrolled", added.person, added.id, origin)
    note_change(db)


def put_template(db: Tables, walk: str, key: str, template: bytes) -> None:
    # The SELECT finds nothing for a walk that was erased while its template was being derived.
    db.execute("REPLACE INTO templates SELECT id, ?, ? FROM walks WHERE id = ?", [key, template, walk])


def erase(db: Tables, erasures: Iterable[Erasure], origin: Origin) -> None:
    """Keep the tombstones, and delete what they stand for."""
    for erasure in erasures:
        _bury(db, erasure)
        doomed = db.execute(
            "SELECT id FROM enrolments WHERE person = ? AND ? IN (id, person)", [erasure.person, erasure.id]
        ).fetchall()
        for (enrolment,) in doomed:
            _bury(db, Erasure(enrolment, erasure.person))  # so that its walks can be found on the broker
            db.execute("DELETE FROM enrolments WHERE id = ?", [enrolment])
            _log(db, "erased", erasure.person, enrolment, origin)
        if doomed:
            _drop_if_empty(db, erasure.person)
            db.execute("UPDATE transactions SET data = NULL")
            db.execute("UPDATE counters SET erasures = erasures + 1")
        note_change(db)


def note_change(db: Tables) -> None:
    db.execute("UPDATE counters SET revision = revision + 1")


def _bury(db: Tables, erasure: Erasure) -> None:
    db.execute("INSERT OR IGNORE INTO erasures VALUES (?, ?)", [erasure.id, erasure.person])


def _drop_if_empty(db: Tables, person: str) -> None:
    if db.execute(
        "DELETE FROM people WHERE id = ? AND NOT EXISTS (SELECT 1 FROM enrolments WHERE person = people.id)",
        [person],
    ).rowcount:
        outbox.purge(db, person)
        db.execute("UPDATE transactions SET fields = NULL")  # a digest would confirm a guess at the name


def _log(db: Tables, action: Action, person: str, enrolment: str, origin: Origin) -> None:
    db.execute(
        "INSERT INTO history VALUES (NULL, ?, ?, ?, ?, ?)",
        [Moment.now().text, action, person, enrolment, origin],
    )
