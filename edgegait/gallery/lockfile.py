"""The one daemon of a gallery: a lock beside the file, in which it also says what it has seen."""

import fcntl
import logging
import os
import time
from pathlib import Path
from typing import NamedTuple

from edgegait.errors import GalleryError

log = logging.getLogger(__name__)

CLAIM_WAIT_S = 0.5  # `await_daemon` takes the lock for an instant
HEED_WAIT_S = 60.0
POLL_S = 0.02
_DIGITS = 20  # a fixed width, so that one write replaces the whole text


class Word(NamedTuple):
    """What a daemon says in its lock."""

    erasures: int = 0  # it names nobody whom the first so many took
    inode: int = 0  # of the file in which it last found a gallery


class Lockfile:
    """Held until it is closed or its process ends, however that happens."""

    def __init__(self, gallery: Path) -> None:
        self._gallery = gallery
        self._descriptor: int | None = None
        self._warned = False
        self._written = last_word(gallery)
        self._say(self._written)

    def heed(self, erasures: int) -> None:
        """Say that the daemon names nobody whom the first so many erasures took."""
        self._say(self._word._replace(erasures=erasures))

    def vouch(self, inode: int | None) -> None:
        """Say that this file is a gallery, whatever becomes of its bytes. Call it again and again."""
        self._say(self._word._replace(inode=inode or 0))

    def _say(self, word: Word) -> None:
        self._word = word
        try:
            if self._descriptor is None:
                self._descriptor = self._locked()
            if word != self._written:
                os.pwrite(self._descriptor, b"%*d %*d" % (_DIGITS, word.erasures, _DIGITS, word.inode), 0)
            self._written, self._warned = word, False
        except OSError as error:  # a full or read-only card must not stop recognition
            if not self._warned:
                log.warning("cannot keep the lock of the gallery %s: %s", self._gallery, error.strerror)
            self._warned = True

    def _locked(self) -> int:
        self._gallery.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(_lock_of(self._gallery), os.O_RDWR | os.O_CREAT, 0o600)
        deadline_s = time.monotonic() + CLAIM_WAIT_S
        while not _take(descriptor, fcntl.LOCK_EX):
            if time.monotonic() > deadline_s:
                os.close(descriptor)
                raise GalleryError(
                    f"another node is running on the gallery {self._gallery}: give each its own"
                )
            time.sleep(POLL_S)
        return descriptor

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def last_word(gallery: Path) -> Word:
    try:
        with _lock_of(gallery).open("rb") as lock:
            erasures, inode = map(int, lock.read(2 * _DIGITS + 1).split())
    except (OSError, ValueError):
        return Word()
    return Word(erasures, inode)


def await_daemon(gallery: Path, erasures: int) -> None:
    """Return once no daemon on this gallery can still name someone who has been erased."""
    deadline_s = time.monotonic() + HEED_WAIT_S
    try:
        with _lock_of(gallery).open("rb", buffering=0) as lock:
            while not _take(lock.fileno(), fcntl.LOCK_SH):
                if last_word(gallery).erasures >= erasures:
                    return
                if time.monotonic() > deadline_s:
                    raise GalleryError(
                        "the erasure holds, but the running node has not heeded it: restart it"
                    )
                time.sleep(POLL_S)
    except FileNotFoundError:
        return
    except OSError as error:
        raise GalleryError(f"the erasure holds, but a running node may lag it: {error.strerror}") from error


def _lock_of(gallery: Path) -> Path:
    return gallery.with_name(f"{gallery.name}.lock")


def _take(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
