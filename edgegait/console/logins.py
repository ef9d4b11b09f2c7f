"""Who may use the console: one password, links that work once, and the sessions that these open."""

import hashlib
import hmac
import math
import secrets
import sqlite3
import threading
import time
import unicodedata
from pathlib import Path

from edgegait.errors import ConsoleError
from edgegait.names import counted

FILE = "login.db"
SCHEMA_VERSION = 1
SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS password (salt BLOB NOT NULL, digest BLOB NOT NULL);
-- Only digests, so that a copy of the file opens nothing. `kind` is `link`, `session` or `reset`.
CREATE TABLE IF NOT EXISTS token (
    digest BLOB NOT NULL, kind TEXT NOT NULL, expires_s REAL NOT NULL, PRIMARY KEY (digest, kind)
);
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""
SESSION_S = 30 * 86_400
LINK_S = 86_400
RESET_S = 900  # for which a session that a link opened may replace a forgotten password
MIN_PASSWORD = 10
FREE_GUESSES = 5
LONGEST_PAUSE_S = 900


class LoginError(ConsoleError):
    """A password or a link is not taken."""


class Paused(LoginError):
    """There have been too many wrong passwords."""


class Logins:
    """A context manager. All but the count of guesses is in the file, so another process can add a link."""

    def __init__(self, folder: Path) -> None:
        path = folder / FILE
        try:
            path.touch(0o600)
            self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            if self._db.execute("PRAGMA user_version").fetchone()[0] > SCHEMA_VERSION:
                raise ConsoleError(f"{path} is from a later release: upgrade edgegait")
            self._db.executescript(SCHEMA)
        except OSError as error:
            raise ConsoleError(f"cannot use {path}: {error.strerror}") from None
        except sqlite3.Error as error:
            raise ConsoleError(f"cannot use {path}: {error}. Delete it to log in anew") from None
        self._lock = threading.Lock()  # of the connection
        self._guessing = threading.Lock()  # one at a time, or many could start before the first has failed
        self._wrong = 0
        self._paused_until_s = 0.0

    def __enter__(self) -> "Logins":
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._db.close()

    @property
    def has_password(self) -> bool:
        return bool(self._run("SELECT 1 FROM password"))

    def new_link(self) -> str:
        return self._add(secrets.token_urlsafe(32), "link", LINK_S)

    def by_link(self, token: str) -> str:
        """A new session."""
        with self._guessing:
            if not self._holds(token, "link"):
                raise LoginError("this link has been used, or has expired")
            self._remove(token)
        return self._add(self._new_session(), "reset", RESET_S)

    def by_password(self, password: str) -> str:
        """A new session."""
        self._check(password)
        return self._new_session()

    def is_open(self, session: str) -> bool:
        return self._holds(session, "session")

    def needs_old_password(self, session: str) -> bool:
        return self.has_password and not self._holds(session, "reset")

    def set_password(self, session: str, old: str, new: str) -> None:
        """It ends every other session, and every link."""
        if len(new) < MIN_PASSWORD:
            raise LoginError(f"a password needs at least {MIN_PASSWORD} characters")
        if self.needs_old_password(session):
            self._check(old)
        salt = secrets.token_bytes(16)
        with self._guessing:
            self._run(
                "REPLACE INTO password (rowid, salt, digest) VALUES (1, ?, ?)", salt, _scrypt(new, salt)
            )
            self._wrong, self._paused_until_s = 0, 0.0
            self.close_others(session)
        self._run("DELETE FROM token WHERE kind = 'reset'")

    def close(self, session: str) -> None:
        self._remove(session)

    def close_others(self, session: str) -> None:
        self._run("DELETE FROM token WHERE digest != ?", _digest(session))

    def _check(self, password: str) -> None:
        """The pause is for all addresses together, since a guesser can have many."""
        with self._guessing:
            if (left_s := math.ceil(self._paused_until_s - time.monotonic())) > 0:
                wait = counted(left_s, "second") if left_s < 90 else counted(round(left_s / 60), "minute")
                raise Paused(f"too many wrong passwords: try again in {wait}")
            stored = self._run("SELECT salt, digest FROM password")
            if any(hmac.compare_digest(_scrypt(password, salt), digest) for salt, digest in stored):
                self._wrong = 0
                return
            self._wrong += 1
            if self._wrong >= FREE_GUESSES:
                pause_s = min(15 * 2 ** (self._wrong - FREE_GUESSES), LONGEST_PAUSE_S)
                self._paused_until_s = time.monotonic() + pause_s
            raise LoginError("that password is wrong")

    def _new_session(self) -> str:
        return self._add(secrets.token_urlsafe(32), "session", SESSION_S)

    def _add(self, token: str, kind: str, lasts_s: float) -> str:
        self._run("DELETE FROM token WHERE expires_s < ?", time.time())
        self._run("INSERT INTO token VALUES (?, ?, ?)", _digest(token), kind, time.time() + lasts_s)
        return token

    def _holds(self, token: str, kind: str) -> bool:
        query = "SELECT 1 FROM token WHERE digest = ? AND kind = ? AND expires_s > ?"
        return bool(self._run(query, _digest(token), kind, time.time()))

    def _remove(self, token: str) -> None:
        self._run("DELETE FROM token WHERE digest = ?", _digest(token))

    def _run(self, query: str, *values: object) -> list[tuple[bytes, ...]]:
        try:
            with self._lock:
                return self._db.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise ConsoleError(f"cannot use {FILE}: {error}") from None


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _scrypt(password: str, salt: bytes) -> bytes:
    """With 16 MiB. Keyboards spell an accent in more than one way."""
    spelled = unicodedata.normalize("NFKC", password).encode(errors="replace")
    return hashlib.scrypt(spelled, salt=salt, n=2**14, r=8, p=5, dklen=32)
