"""Finds damage in a gallery's file, and puts a sound one in its place."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from shutil import copyfile

import sqlite_utils

from edgegait.errors import GalleryError
from edgegait.gallery import copies, notes, rows, salvage, schema
from edgegait.gallery import lockfile as claim
from edgegait.gallery.database import DamageError, Database, explained
from edgegait.gallery.records import Label

log = logging.getLogger(__name__)

_ENDINGS = {".db", ".sqlite", ".sqlite3"}
# Places in SQLite's header.
_MAGIC = b"SQLite format 3\0"
_PAGE_COUNT, _USER_VERSION, _APPLICATION_ID = slice(28, 32), slice(60, 64), slice(68, 72)


def examine(path: Path) -> str | None:
    """What is wrong with the file, if anything. Reads all of it, on a connection with nothing cached."""
    try:
        with closing(Database(path)) as database, database.snapshot() as db:
            if db.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                raise DamageError("its pages do not fit together")
            if db.execute("PRAGMA foreign_key_check").fetchone():
                raise DamageError("a row has lost its owner")
            rows.counters(db)
            rows.labels(db)
            notes.check(db)
            salvage.check_shapes(db)
            for (enrolment,) in db.execute("SELECT id FROM enrolments"):
                rows.bundle(db, enrolment)
    except DamageError as error:
        return str(error.__cause__ or error)
    return None


def mend(path: Path, *, for_node: bool) -> bool:
    """If the file is a gallery and damaged, set it aside and keep what is sound in it. False if not.

    The path holds the damaged file or the whole new one at every moment.
    """
    if examine(path) is None:
        return False
    with explained(f"the gallery {path} is damaged, and cannot be set aside"):
        if not _is_ours(path, for_node):
            return False
        with copies.locked_folder(path):
            if (cause := examine(path)) is not None:  # else another process has just mended it
                _replace(path, cause)
    return True


def labels_set_aside(path: Path) -> Iterator[Label]:
    """Whoever can still be read in the damaged copies."""
    for copy in copies.damaged(path):
        try:
            with explained(f"cannot read {copy}"), copies.locked_folder(path), _opened(copy, path) as db:
                found = [label for label, _ in salvage.people(db)]
        except GalleryError as error:  # a card with no room for a graft must still let the copy be deleted
            log.warning("%s", error)
        else:
            yield from found


def _is_ours(path: Path, for_node: bool) -> bool:
    """To SQLite a shopping list is a damaged database too, so there must be a sign that it was a gallery."""
    with path.open("rb") as file:
        head = file.read(2 * schema.PAGE_BYTES)
    application, version = (int.from_bytes(head[at], "big") for at in (_APPLICATION_ID, _USER_VERSION))
    if head.startswith(_MAGIC) and application == schema.APPLICATION_ID:
        return version <= schema.VERSION
    if head.endswith(schema.MARK) or claim.last_word(path).inode == path.stat().st_ino:
        return True
    # Nobody is there to move it away for a node, and a database that is none is of no use to anything else.
    return for_node and path.suffix.lower() in _ENDINGS and not head.startswith(_MAGIC)


def _replace(path: Path, cause: str) -> None:
    aside, owner = copies.next_damaged(path), path.stat()
    with _opened(path, path) as old, copies.spare(path, "draft") as draft:
        with closing(Database(draft)) as database, database.writing() as new:
            kept = salvage.copy(old, new, claim.last_word(path).erasures)
        if os.geteuid() == 0:
            os.chown(draft, owner.st_uid, owner.st_gid)  # a node must still be able to open it
        os.link(path, aside)
        if copies.journal_of(path).exists():  # SQLite would play it into the new file
            copies.journal_of(path).rename(copies.journal_of(aside))
        draft.replace(path)
    log.error("the gallery %s was damaged (%s) and is set aside as %s; %s", path, cause, aside.name, kept)


@contextmanager
def _opened(path: Path, gallery: Path) -> Iterator[sqlite_utils.Database]:
    """The file's tables, which nobody can change meanwhile, even if its first page or its end is gone."""
    with ExitStack() as stack:
        try:
            db = stack.enter_context(stack.enter_context(closing(Database(path))).frozen())
        except DamageError:
            graft = stack.enter_context(copies.spare(gallery, "graft"))
            _graft(path, graft)
            db = stack.enter_context(stack.enter_context(closing(Database(graft))).frozen())
        yield db


def _graft(path: Path, graft: Path) -> None:
    """Copy the file under the first page of an empty gallery, which says where each table starts."""
    with closing(Database(graft)) as database, database.writing():
        pass
    empty = bytearray(graft.read_bytes())
    empty[_PAGE_COUNT] = bytes(4)  # SQLite then goes by the file's size
    copyfile(path, graft)
    with graft.open("r+b") as file:
        file.write(empty[: schema.PAGE_BYTES])
        file.truncate(max(path.stat().st_size, len(empty)))
