"""Sums up the latest walks as one fault, whose advice is for whoever hung the camera."""

from collections import Counter, deque
from itertools import pairwise

from edgegait.events import Reason
from edgegait.gait.quality import MIN_FPS

CAMERA_FAULTS = (
    Reason.LEGS_HIDDEN,
    Reason.CUT_OFF,
    Reason.TOO_STEEP,
    Reason.TOO_FEW_FRAMES,
    Reason.NOT_UPRIGHT,
)
WALKS, MIN_FAILED = 10, 3
FRAMES = 10  # in a row, each late, which shows a slow camera before anyone has walked


class CameraAdvice:
    """Counts usable walks and those that the camera spoilt. Others say nothing of how it hangs."""

    def __init__(self) -> None:
        self._walks: deque[Reason | None] = deque(maxlen=WALKS)
        self._times_s: deque[float] = deque(maxlen=FRAMES)

    def add_frame(self, time_s: float) -> None:
        self._times_s.append(time_s)

    def add_walk(self, reason: Reason | None) -> None:
        if reason is None or reason in CAMERA_FAULTS:
            self._walks.append(reason)

    @property
    def fault(self) -> Reason | None:
        """The commonest one, while most walks fail."""
        times_s = self._times_s
        if len(times_s) == FRAMES and all(b - a > 1 / MIN_FPS for a, b in pairwise(times_s)):
            return Reason.TOO_FEW_FRAMES
        faults = [reason for reason in self._walks if reason]
        if len(faults) < MIN_FAILED or 2 * len(faults) <= len(self._walks):
            return None
        return Counter(faults).most_common(1)[0][0]
