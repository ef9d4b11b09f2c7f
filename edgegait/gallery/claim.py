"""The one daemon of a gallery: a lock beside the file, which also says which erasures it has heeded."""

import fcntl
import logging
import os
import time
from pathlib import Path

from edgegait.errors import GalleryError

log = logging.getLogger(__name__)

CLAIM_WAIT_S = 0.5  # `await_daemon` takes the lock for an instant
HEED_WAIT_S = 60.0
POLL_S = 0.02
_DIGITS = 20  # a fixed width, so that one write replaces the whole count


class Claim:
    """Held until it is closed or its process ends, however that happens."""

    def __init__(self, gallery: Path) -> None:
        self._heeded: int | None = None
        self._descriptor: int | None = None
        try:
            gallery.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._descriptor = os.open(_lock_of(gallery), os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:  # a read-only card must not stop recognition
            log.warning("cannot lock the gallery %s against a second node: %s", gallery, error.strerror)
            return
        deadline_s = time.monotonic() + CLAIM_WAIT_S
        while not _take(self._descriptor, fcntl.LOCK_EX):
            if time.monotonic() > deadline_s:
                self.close()
                raise GalleryError(f"another node is running on the gallery {gallery}: give each its own")
            time.sleep(POLL_S)

    def heed(self, erasures: int) -> None:
        """Say that the daemon names nobody whom the first so many erasures took."""
        if self._descriptor is not None and erasures != self._heeded:
            try:
                os.pwrite(self._descriptor, b"%*d" % (_DIGITS, erasures), 0)
                self._heeded = erasures
            except OSError as error:
                log.warning("cannot write to the gallery's lock: %s", error.strerror)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def await_daemon(gallery: Path, erasures: int) -> None:
    """Return once no daemon on this gallery can still name someone who has been erased."""
    deadline_s = time.monotonic() + HEED_WAIT_S
    try:
        with _lock_of(gallery).open("rb", buffering=0) as lock:
            while not _take(lock.fileno(), fcntl.LOCK_SH):
                heeded = os.pread(lock.fileno(), _DIGITS, 0).strip()
                if heeded.isdigit() and int(heeded) >= erasures:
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
    real = gallery.resolve()
    return real.with_name(f"{real.name}.lock")


def _take(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
