"""A gallery's file over its life: opening and locking, checks and repair, and wiping after an erasure."""

import logging
import os
from collections.abc import Callable, Set
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from edgegait.errors import GalleryError
from edgegait.gallery import recovery, rows, wiping
from edgegait.gallery.database import DamageError, Database, explained
from edgegait.gallery.lockfile import Lockfile, read_state

log = logging.getLogger(__name__)

EXAMINED_BYTES = 4 * 2**20  # a file up to this size is read whole as it opens
# Damage can change a value's type, which raises one of the last three.
_SIGNS_OF_DAMAGE = (DamageError, TypeError, ValueError, LookupError)

T = TypeVar("T")
Self = TypeVar("Self", bound="Upkeep")


class Upkeep:
    """The part of a `Gallery` that knows nothing of who is in it."""

    def __init__(self, path: str | Path, *, daemon: bool = False) -> None:
        self.database = Database(path)
        self._daemon = daemon
        self._checks = recovery.CheckSchedule()
        self._losses_logged = 0
        self._copies: tuple[int, list[Path]] = -1, []  # with `database.openings` when they were listed
        # After this process's latest erasure. It is set before the wiping of the file, for any thread.
        self.names_left: dict[str, str] = {}
        self.withheld: Set[str] = frozenset()  # ids that are not to be named, as their erasure is not stored
        # Ids that were enrolled here and reached the broker just now, when other nodes may not have yet.
        self.just_shared: Set[str] = frozenset()
        try:
            with suppress(OSError, GalleryError):  # the next read raises it again, with its cause
                if self.database.path.stat().st_size <= EXAMINED_BYTES:
                    self.repair()
            self.with_repair(self.erasures)
            self.lock = Lockfile(self.database.file) if daemon else None
            self.database.losses += daemon and not self.exists and bool(read_state(self.database.file).inode)
        except BaseException:
            self.database.close()
            raise

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        try:
            if isinstance(error, _SIGNS_OF_DAMAGE) and self.repair():
                raise GalleryError(f"the gallery {self.database.path} was damaged: try again") from error
        finally:
            self.close()

    def close(self) -> None:
        self.database.close()
        if self.lock is not None:
            self.lock.close()

    @property
    def exists(self) -> bool:
        return self.database.inode is not None

    def repair(self, *, walks: bool = True) -> bool:
        """Examine the file. True if it was damaged, and what is sound in it has taken its place."""
        walks, self.database.suspect = walks or self.database.suspect, False
        try:
            repaired = recovery.repair(self.database.file, for_node=self._daemon, walks=walks)
        except GalleryError:
            self.database.suspect = self.database.failing = True
            raise
        if repaired:
            self.database.failing = False
            self.database.losses += not self.exists  # an open file's loss is counted when it is next used
        return repaired

    def with_repair(self, action: Callable[[], T]) -> T:
        """If the action meets damage, repair the gallery and run it once more."""
        try:
            return action()
        except _SIGNS_OF_DAMAGE:
            if not self.repair():
                raise
        return action()

    def maintain(self) -> None:
        """A node calls this regularly. It keeps the lock current, and checks the file when that is due."""
        database = self.database
        if database.losses != self._losses_logged:
            self._losses_logged = database.losses
            log.error("the gallery %s was damaged, emptied or replaced: see who is left", database.path)
        if self.lock is not None:
            self.lock.record_inode(database.inode)
        if self._checks.start_if_due(database.suspect):
            if self.repair():
                self._checks.reset_backoff()
            self.scrub()

    @property
    def damaged_copies(self) -> int:
        """Cheap enough to poll: a new copy comes only with a new file, so only then is the folder listed."""
        if self._copies[0] != self.database.openings:
            with suppress(OSError):  # the status must still go out, and it reports a failing card
                self._copies = self.database.openings, recovery.damaged_copies(self.database.file)
        return sum(map(os.path.exists, self._copies[1]))

    def revision(self) -> object:
        """Differs after any process has changed a person. Cheap enough to poll, and writes nothing."""
        with self.database.reading() as db:
            return self.database.openings, rows.counters(db).revision, self.withheld

    def erasures(self) -> int:
        """How many there have been."""
        with self.database.reading() as db:
            return rows.counters(db).erasures

    def scrub(self) -> None:
        """Delete the copies and wipe the file's unused space if an erasure needs it, as after a power cut."""
        self.with_repair(self._scrub)

    def _scrub(self) -> None:
        with self.database.reading() as db:
            _, erasures, scrubbed = rows.counters(db)
            if scrubbed < erasures:
                path = self.database.path
                with explained(
                    f"the erasure holds, but traces may stay in {path} until it is asked for again"
                ):
                    recovery.delete_copies(self.database.file)
                    with wiping.wiped(self.database, db):
                        db.execute("UPDATE counters SET scrubbed = max(scrubbed, ?)", [erasures])
