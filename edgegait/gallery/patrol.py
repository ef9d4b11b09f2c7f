"""A running node's care of its gallery's file."""

import logging
import math
import os
import time
from contextlib import suppress
from pathlib import Path

from edgegait.gallery import copies
from edgegait.gallery.store import Gallery

log = logging.getLogger(__name__)

FIRST_LOOK_S = 60.0  # a large gallery is not examined as it opens, which would slow the start
LOOK_EVERY_S = 86_400.0
SECOND_LOOK_S = 60.0  # after a look that mended nothing, and twice as long after each further one
_MAX_DOUBLINGS = 6


class Patrol:
    """Examines the file once a day, and when an error hints at damage. For the gallery's thread."""

    def __init__(self, gallery: Gallery) -> None:
        self._gallery = gallery
        self._due_s = time.monotonic() + FIRST_LOOK_S
        self._rested_s = -math.inf
        self._vain_looks = self._losses = 0
        self._listed: tuple[int, list[Path]] = -1, []  # at which opening of the file

    @property
    def damaged_copies(self) -> int:
        """Another process or the owner may delete one at any time. A new one comes only with a new file."""
        database = self._gallery.database
        if self._listed[0] != database.openings:
            with suppress(OSError):  # the status must still go out, and it tells of a failing card
                self._listed = database.openings, copies.damaged(database.file)
        return sum(map(os.path.exists, self._listed[1]))

    def work(self) -> None:
        gallery, now_s = self._gallery, time.monotonic()
        if gallery.database.losses != self._losses:
            self._losses = gallery.database.losses
            log.error(
                "the gallery %s was damaged, emptied or replaced: see who is left", gallery.database.path
            )
        if gallery.claim is not None:
            gallery.claim.vouch(gallery.database.inode)
        if now_s >= self._due_s or (gallery.database.suspect and now_s >= self._rested_s):
            self._due_s, self._rested_s = now_s + LOOK_EVERY_S, now_s + SECOND_LOOK_S * 2**self._vain_looks
            self._vain_looks = min(self._vain_looks + 1, _MAX_DOUBLINGS) if gallery.database.suspect else 0
            if gallery.mend():
                self._rested_s, self._vain_looks = now_s, 0
            gallery.scrub()
