"""The pace of a write that keeps failing. On a card that is nearly full, each attempt costs wear."""

import math
import time
from collections.abc import Callable

from edgegait.errors import GalleryError

FIRST_PAUSE_S, LAST_PAUSE_S = 1.0, 600.0


class Retry:
    """Each failure doubles the pause before the next attempt."""

    def __init__(self) -> None:
        self._pause_s, self._due_s = 0.0, -math.inf

    def attempt(self, write: Callable[[], object]) -> bool:
        """False during a pause. A failure is raised."""
        if time.monotonic() < self._due_s:
            return False
        try:
            write()
        except GalleryError:
            self._pause_s = min(max(2 * self._pause_s, FIRST_PAUSE_S), LAST_PAUSE_S)
            self._due_s = time.monotonic() + self._pause_s
            raise
        self._pause_s = 0.0
        return True
