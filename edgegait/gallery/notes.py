"""What a node must remember across a reboot besides people: its pushed config and its newest key."""

import logging
from typing import TypeVar

import msgspec

from edgegait.gallery.database import Database

log = logging.getLogger(__name__)

T = TypeVar("T")


def read_note(database: Database, name: str, kind: type[T]) -> T | None:
    with database.reading() as db:
        row = db.execute("SELECT CAST(note AS BLOB) FROM notes WHERE name = ?", [name]).fetchone()
    try:
        return None if row is None else msgspec.json.decode(row[0], type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        log.warning("the stored %s is damaged, and is passed over", name)
        return None


def write_note(database: Database, name: str, note: object) -> None:
    with database.writing() as db:
        db.execute("REPLACE INTO notes VALUES (?, ?)", [name, msgspec.json.encode(note)])
