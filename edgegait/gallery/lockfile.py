"""The lock that lets only one node run on a gallery. Its text tells other processes that node's state."""

import fcntl
import logging
import os
import time
from pathlib import Path
from typing import NamedTuple

from edgegait.errors import GalleryError

log = logging.getLogger(__name__)

LOCK_WAIT_S = 0.5  # `await_daemon` takes the lock for an instant
ERASURE_WAIT_S = 60.0
POLL_S = 0.02
_DIGITS = 20  # a fixed width, so that one write replaces the whole text


class NodeState(NamedTuple):
    """The text of the lock file."""

    erasures: int = 0  # how many of the gallery's erasures the node has applied to its index
    inode: int = 0  # of the gallery's file, which identifies it even if its header is destroyed


class Lockfile:
    """Held until it is closed or its process ends, however that happens."""

    def __init__(self, gallery: Path) -> None:
        self._gallery = gallery
        self._descriptor: int | None = None
        self._warned = False
        self._written = read_state(gallery)
        self._write(self._written)

    def acknowledge(self, erasures: int) -> None:
        """Record that the node has applied this many erasures, which `await_daemon` waits for."""
        self._write(self._state._replace(erasures=erasures))

    def record_inode(self, inode: int | None) -> None:
        """Call regularly: it also retries a lock or a write that failed earlier."""
        self._write(self._state._replace(inode=inode or 0))

    def _write(self, state: NodeState) -> None:
        self._state = state
        try:
            if self._descriptor is None:
                self._descriptor = self._locked()
            if state != self._written:
                os.pwrite(self._descriptor, b"%*d %*d" % (_DIGITS, state.erasures, _DIGITS, state.inode), 0)
            self._written, self._warned = state, False
        except OSError as error:  # a full or read-only card must not stop recognition
            if not self._warned:
                log.warning("cannot keep the lock of the gallery %s: %s", self._gallery, error.strerror)
            self._warned = True

    def _locked(self) -> int:
        self._gallery.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(_lock_of(self._gallery), os.O_RDWR | os.O_CREAT, 0o600)
        deadline_s = time.monotonic() + LOCK_WAIT_S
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


def read_state(gallery: Path) -> NodeState:
    try:
        with _lock_of(gallery).open("rb") as lock:
            erasures, inode = map(int, lock.read(2 * _DIGITS + 1).split())
    except (OSError, ValueError):
        return NodeState()
    return NodeState(erasures, inode)


def await_daemon(gallery: Path, erasures: int) -> None:
    """Return once no daemon on this gallery can still name someone who has been erased."""
    deadline_s = time.monotonic() + ERASURE_WAIT_S
    try:
        with _lock_of(gallery).open("rb", buffering=0) as lock:
            while not _take(lock.fileno(), fcntl.LOCK_SH):
                if read_state(gallery).erasures >= erasures:
                    return
                if time.monotonic() > deadline_s:
                    raise GalleryError(
                        "the erasure holds, but the running node has not applied it: restart it"
                    )
                time.sleep(POLL_S)
    except FileNotFoundError:
        return
    except OSError as error:
        raise GalleryError(
            f"the erasure holds, but a running node may not have applied it: {error.strerror}"
        ) from error


def _lock_of(gallery: Path) -> Path:
    return gallery.with_name(f"{gallery.name}.lock")


def _take(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
