"""The transactions that a node has run, so that none runs twice."""

import hashlib
from dataclasses import dataclass

from edgegait.gallery.database import Database

LEDGER_LIMIT = 1000


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a transaction went."""

    succeeded: bool | None  # None: it began, and has not ended
    data: bytes | None  # the reply's data, until any erasure clears it


class Ledger:
    """Keeps a digest of each key and no error text, since either could spell out a name."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def outcome(self, key: bytes) -> Outcome | None:
        with self._database.reading() as db:
            row = db.execute(
                "SELECT succeeded, data FROM transactions WHERE digest = ?", [_digest(key)]
            ).fetchone()
        return None if row is None else Outcome(None if row[0] is None else bool(row[0]), row[1])

    def began_with(self, key: bytes, fields: bytes) -> bool | None:
        """Whether a known transaction had these fields. None once an erasure has cleared that."""
        with self._database.reading() as db:
            row = db.execute("SELECT fields FROM transactions WHERE digest = ?", [_digest(key)]).fetchone()
        return None if row is None or row[0] is None else bool(row[0] == _digest(key + fields))

    def begin(self, key: bytes, fields: bytes) -> None:
        """Call before the work, so that a crash in the middle cannot make it run again."""
        with self._database.writing() as db:
            seq = db.execute(
                "INSERT INTO transactions (digest, fields) VALUES (?, ?)",
                [_digest(key), _digest(key + fields)],
            ).lastrowid
            db.execute("DELETE FROM transactions WHERE seq <= ? - ?", [seq, LEDGER_LIMIT])

    def end(self, key: bytes, outcome: Outcome) -> None:
        with self._database.writing() as db:
            db.execute(
                "UPDATE transactions SET succeeded = ?, data = ? WHERE digest = ?",
                [outcome.succeeded, outcome.data, _digest(key)],
            )


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
