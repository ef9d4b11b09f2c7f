"""Sums up the latest walks and visits as advice for whoever hung the camera."""

from collections import Counter, deque
from itertools import pairwise

from edgegait.events import MIN_USABLE, Placement, Reason, Report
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
VISITS = 50


class CameraAdvice:
    """Ten walks show a camera that cannot work at all, and fifty visits one that could be placed better."""

    def __init__(self) -> None:
        self._walks: deque[Reason | None] = deque(maxlen=WALKS)
        self._times_s: deque[float] = deque(maxlen=FRAMES)
        self._visits: dict[str, tuple[Reason | None, int]] = {}  # by id, oldest first: reason and height
        self.placement: Placement | None = None  # before the first visit

    def add_frame(self, time_s: float) -> None:
        self._times_s.append(time_s)

    def add_walk(self, reason: Reason | None) -> None:
        if reason is None or reason in CAMERA_FAULTS:
            self._walks.append(reason)

    def add_event(self, report: Report) -> None:
        """A visit goes by a usable walk if it has one, or else by the first reason other than standing."""
        if report.visit is None or report.reason is Reason.UNDECIDED:
            return
        known = self._visits.get(report.visit)
        if known is None or known[0] is Reason.NO_STEADY_WALK or report.reason is None:
            self._visits[report.visit] = report.reason, report.height_px or 0
        if len(self._visits) > VISITS:
            del self._visits[next(iter(self._visits))]
        reasons, heights = zip(*self._visits.values(), strict=True)
        usable, failed = round(reasons.count(None) / len(reasons), 2), Counter(filter(None, reasons))
        commonest = failed.most_common(1)[0][0] if failed else None
        self.placement = Placement(len(reasons), usable, commonest, sorted(heights)[(len(heights) - 1) // 2])

    @property
    def text(self) -> str | None:
        """What to change, if anything."""
        if fault := self.fault:
            return fault.advice
        placed = self.placement
        if not (placed and placed.reason) or placed.usable >= MIN_USABLE:
            return None
        enough = round(placed.visits * (1 - placed.usable)) >= MIN_FAILED
        return placed.reason.placing_advice if enough else None

    @property
    def fault(self) -> Reason | None:
        """The commonest one, while the camera spoils most walks. Other failures do not count."""
        times_s = self._times_s
        slow = (
            len(times_s) == FRAMES and times_s[-1] - times_s[-2] > 1 / MIN_FPS
        )  # spares most frames the rest
        if slow and all(b - a > 1 / MIN_FPS for a, b in pairwise(times_s)):
            return Reason.TOO_FEW_FRAMES
        faults = list(filter(None, self._walks))
        if len(faults) < MIN_FAILED or 2 * len(faults) <= len(self._walks):
            return None
        return Counter(faults).most_common(1)[0][0]
