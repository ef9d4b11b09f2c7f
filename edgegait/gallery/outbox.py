"""Reports that wait on the card for the broker."""

import logging
from collections.abc import Iterable

import msgspec
import sqlite_utils

from edgegait.gallery.database import Database
from edgegait.gallery.report import Report

log = logging.getLogger(__name__)

_BATCH = 256
_DECODER = msgspec.json.Decoder(Report)


class Outbox:
    """One lane of numbered reports, oldest first, with at most `limit` of them."""

    def __init__(self, database: Database, lane: str, limit: int) -> None:
        self._database = database
        self.lane = lane
        self.limit = limit

    def __len__(self) -> int:
        with self._database.reading() as db:
            return int(db.execute("SELECT count(*) FROM outbox WHERE lane = ?", [self.lane]).fetchone()[0])

    def last_seq(self) -> int:
        """The number of the newest report, or 0."""
        with self._database.reading() as db:
            return db.execute("SELECT max(seq) FROM outbox WHERE lane = ?", [self.lane]).fetchone()[0] or 0

    def add(self, reports: Iterable[tuple[int, Report]]) -> int:
        """Store numbered reports, and return how many of the oldest made way."""
        with self._database.writing() as db:
            # Read under the write lock: another process may just have forgotten someone.
            enrolled = _enrolled(db)
            for seq, report in reports:
                _put(db, self.lane, seq, report.among(enrolled))
            excess = max(len(self) - self.limit, 0)
            db.execute(
                "DELETE FROM outbox WHERE lane = :lane"
                " AND seq IN (SELECT seq FROM outbox WHERE lane = :lane ORDER BY seq LIMIT :excess)",
                {"lane": self.lane, "excess": excess},
            )
        return excess

    def after(self, seq: int, count: int) -> list[tuple[int, Report]]:
        """The next reports, less any that are damaged. Empty only if none is left."""
        while True:
            with self._database.reading() as db:
                rows = db.execute(
                    "SELECT seq, CAST(report AS BLOB) FROM outbox"
                    " WHERE lane = ? AND seq > ? ORDER BY seq LIMIT ?",
                    [self.lane, seq, count],
                ).fetchall()
            reports = [(number, report) for number, text in rows if (report := _decode(text))]
            if reports or not rows:
                return reports
            seq = rows[-1][0]

    def remove_through(self, seq: int) -> None:
        with self._database.writing() as db:
            db.execute("DELETE FROM outbox WHERE lane = ? AND seq <= ?", [self.lane, seq])


def purge(db: sqlite_utils.Database, person: str) -> None:
    """Take a person who has just been deleted out of every lane, within the same transaction."""
    enrolled = _enrolled(db)
    lane, seq = "", 0
    while rows := db.execute(
        "SELECT lane, seq, CAST(report AS BLOB) FROM outbox WHERE (lane, seq) > (?, ?) AND instr(report, ?)"
        " ORDER BY lane, seq LIMIT ?",
        [lane, seq, person, _BATCH],
    ).fetchall():
        for lane, seq, text in rows:
            db.execute("DELETE FROM outbox WHERE lane = ? AND seq = ?", [lane, seq])
            if report := _decode(text):
                _put(db, lane, seq, report.among(enrolled))


def _decode(text: bytes) -> Report | None:
    try:
        return _DECODER.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError):
        log.warning("a damaged event in the outbox is dropped")
        return None


def _enrolled(db: sqlite_utils.Database) -> set[str]:
    return {person for (person,) in db.execute("SELECT id FROM people")}


def _put(db: sqlite_utils.Database, lane: str, seq: int, report: Report | None) -> None:
    if report is not None:
        db.execute("INSERT INTO outbox VALUES (?, ?, ?)", [lane, seq, msgspec.json.encode(report).decode()])
