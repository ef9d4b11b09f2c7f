"""Zeroes every byte of an SQLite file that holds no row, in place.

`secure_delete` zeroes a deleted row, but not the copies that page splits left in other pages' unused space.
`VACUUM` would remove those too, by writing the whole file three times over. This writes only the few pages
that have any. SQLite never reads those bytes, so a power cut at any point harms nothing.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from sqlite3 import Connection

from edgegait.errors import GalleryError
from edgegait.gallery.database import DamageError, Database

_FILE_HEADER_BYTES = 100
_INTERIOR, _LEAF = (2, 5), (10, 13)  # a b-tree page's first byte

Span = tuple[int, int]  # an offset in the file, and a length


@contextmanager
def wiped(database: Database, db: Connection) -> Iterator[None]:
    """Wipe the file of this connection, and run the block in the same transaction.

    The block must write, since only that makes other connections drop the pages that they have cached.
    """
    # Another program may have turned on a write-ahead log, which holds rows and leaves the file stale.
    db.execute("PRAGMA journal_mode = DELETE")
    file = os.open(database.file, os.O_RDWR)
    try:
        db.execute("BEGIN EXCLUSIVE")
        if os.fstat(file).st_ino != database.inode:
            raise GalleryError(f"{database.path} was replaced during an erasure: ask for it again")
        if spans := _Pages(file, db).leftovers():
            if db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):  # or a span might hold a row
                raise DamageError("the gallery's pages do not fit together")
            for offset, length in spans:
                os.pwrite(file, bytes(length), offset)
        os.fsync(file)  # also for an earlier attempt that was killed before this
        db.execute("PRAGMA shrink_memory")  # drops this connection's cached pages
        try:
            yield
            db.commit()
        finally:
            db.rollback()
        db.execute("BEGIN EXCLUSIVE")
    finally:
        # Closing any descriptor of a file drops all of the process's locks on it, so only ours may be held.
        os.close(file)
        db.rollback()


class _Pages:
    def __init__(self, file: int, db: Connection) -> None:
        self._file, self._seen = file, set[int]()
        self._roots = [1, *(page for (page,) in db.execute("SELECT rootpage FROM sqlite_master") if page)]
        (self._size,) = db.execute("PRAGMA page_size").fetchone()
        reserved, self._first_trunk = struct.unpack_from(">20xB11xI", os.pread(file, _FILE_HEADER_BYTES, 0))
        self._zeros = bytes(self._size - reserved)

    def leftovers(self) -> list[Span]:
        """The unused spans that are not all zeros."""
        try:
            return [
                ((number - 1) * self._size + start, end - start)
                for unused in (self._in_trees(), self._in_free_pages())
                for number, page, start, end in unused
                if not self._zeros.startswith(page[start:end])
            ]
        except struct.error:
            raise DamageError("a page of the gallery is damaged") from None

    def _read(self, number: int) -> bytes:
        if number < 1 or number in self._seen:
            raise DamageError("the gallery's pages do not fit together")
        self._seen.add(number)
        return os.pread(self._file, len(self._zeros), (number - 1) * self._size)

    def _in_trees(self) -> Iterator[tuple[int, bytes, int, int]]:
        """The gap after each page's cell pointers, and its free blocks. Overflow pages have neither."""
        waiting = list(self._roots)
        while waiting:
            page = self._read(number := waiting.pop())
            header = _FILE_HEADER_BYTES if number == 1 else 0
            kind, block, cells, content, last_child = struct.unpack_from(">BHHHxI", page, header)
            if kind not in _INTERIOR + _LEAF:
                raise DamageError("a page of the gallery is damaged")
            pointers = header + (12 if kind in _INTERIOR else 8)
            if kind in _INTERIOR:
                places = struct.unpack_from(f">{cells}H", page, pointers)
                waiting += [last_child, *(struct.unpack_from(">I", page, at)[0] for at in places)]
            yield number, page, pointers + 2 * cells, content or len(page)
            while block:
                following, length = struct.unpack_from(">HH", page, block)
                yield number, page, block + 4, block + length
                block = following if following > block else 0

    def _in_free_pages(self) -> Iterator[tuple[int, bytes, int, int]]:
        number = self._first_trunk
        while number:
            following, count = struct.unpack_from(">II", trunk := self._read(number))
            yield number, trunk, 8 + 4 * count, len(trunk)
            for leaf in struct.unpack_from(f">{count}I", trunk, 8):
                page = self._read(leaf)
                yield leaf, page, 0, len(page)
            number = following
