"""Holds an enrolment for the operator, if its name may have been erased while the node was cut off.

A tombstone has no name, and no digest either, since whatever a node could test a name against, so could
whoever has its card. A node that knows the erased person's id knows their name, and holds only their
namesakes. One that never heard of them cannot rule any name out, and holds all whom it has yet to share.
"""

import time
from collections.abc import Container, Iterable, Sequence, Set
from sqlite3 import Connection

from msgspec.structs import replace

from edgegait.gallery import people, rows
from edgegait.gallery.database import Retry
from edgegait.gallery.records import Erasure
from edgegait.gallery.store import Gallery

# After an outage of the broker, the node that erased someone may return this much later than others.
GRACE_S = 60.0


def doubted(db: Connection, erasures: Sequence[Erasure], just_shared: Set[str]) -> set[str]:
    """The ids to hold for these tombstones from the fleet. Ask before they are stored."""
    if not (forgotten := {each.person: each.counter for each in erasures if each.counter}):
        return set()
    for person in _ids(db, "SELECT person FROM erasures WHERE counter"):
        forgotten.pop(person, None)  # an earlier one of their tombstones has been seen to
    labels = {label.person: label for label in rows.labels(db)}
    known = [
        labels[id_] for id_, counter in forgotten.items() if id_ in labels and labels[id_].counter >= counter
    ]
    # Only its own node can tell that an enrolment came before the news: elsewhere it may be a fresh one.
    here = _ids(db, "SELECT person FROM history WHERE action = 'enrolled' AND origin IN ('here', 'backup')")
    found: set[str] = set()
    for label in known:
        for group in people.groups(rows.labels(db, label.name)):
            ids = {each.person for each in group}
            if label.person in ids or (ids & here and people.in_conflict((label,), group)):
                found |= ids
    if len(known) < len(forgotten):
        found |= _ids(db, "SELECT id FROM people WHERE unshared") | just_shared
    return found


def hold(db: Connection, ids: Iterable[str]) -> None:
    if chosen := set(ids):
        for label in rows.labels(db):
            if label.person in chosen and not label.held:
                rows.put_label(db, replace(label, held=True))


class Unshared:
    """Notes which of a node's own enrolments have reached the broker, and so are known to whoever erases."""

    def __init__(self, gallery: Gallery) -> None:
        self._gallery = gallery
        self._connection: object = None
        self._revision: object = None
        self._waiting: set[str] = set()
        self._made_apart: set[str] = set()  # those that were waiting when the connection began
        self._grace_s = 0.0
        self._retry = Retry()

    def update(self, connection: object, listed: Container[str], *, alone: bool = False) -> None:
        """Call regularly. `listed` has the ids that the broker has sent, once its tombstones are in.

        While the node is `alone` on a broker that has lost its messages, any erasure may still be to come.
        """
        gallery, now_s = self._gallery, time.monotonic()
        if (revision := gallery.revision()) != self._revision:
            with gallery.database.reading() as db:
                self._waiting, self._revision = _ids(db, "SELECT id FROM people WHERE unshared"), revision
        if connection is not self._connection:
            self._connection, self._made_apart = connection, set(self._waiting)
            self._grace_s = now_s + GRACE_S
        elif alone:
            self._grace_s = now_s + GRACE_S
        gallery.just_shared = self._made_apart if now_s < self._grace_s else frozenset()
        if shared := [id_ for id_ in self._waiting if id_ in listed]:
            self._retry.attempt(lambda: self._note_shared(shared))

    def _note_shared(self, ids: Sequence[str]) -> None:
        with self._gallery.database.writing() as db:
            db.executemany("UPDATE people SET unshared = 0 WHERE id = ?", zip(ids, strict=True))
        self._waiting.difference_update(ids)


def _ids(db: Connection, query: str) -> set[str]:
    return {id_ for (id_,) in db.execute(query)}
