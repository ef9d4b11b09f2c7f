"""Frames to reports: the whole of the frame loop's work."""

import threading
from collections.abc import Callable, Iterable

from edgegait.capture.frame import Frame
from edgegait.gait.finder import WalkFinder
from edgegait.gait.walk import Sighting
from edgegait.gallery.report import Report
from edgegait.match.judge import Judge
from edgegait.node.config import Config
from edgegait.node.roster import Roster, new_report


class Lookout:
    """Does no I/O, and neither may its callbacks."""

    def __init__(
        self,
        config: Config,
        roster: Roster,
        source: str,
        on_report: Callable[[Report], None],
        on_ended: Callable[[Sighting], None] | None = None,
    ) -> None:
        self._node = config.node.id
        self._roster = roster
        self._source = source
        self._on_report = on_report
        self._on_ended = on_ended
        # While a camera is away the frame thread sleeps, so it is the keeper that calls `finish`.
        self._lock = threading.Lock()
        self._finder = WalkFinder(config.vision, config.gait)
        self._judge = Judge(roster.recogniser, config.match)
        self._watching = False

    def see(self, frame: Frame) -> None:
        with self._lock:
            self._watching = True
            self._consider(self._finder.feed(frame))

    def finish(self) -> None:
        """End the walks in view now, rather than report them as news whenever the camera returns."""
        with self._lock:
            if self._watching:
                self._watching = False
                self._consider(self._finder.finish())

    def _consider(self, sightings: Iterable[Sighting]) -> None:
        for sighting in sightings:
            if (decision := self._judge.consider(sighting, self._roster.latest.index)) is not None:
                self._on_report(new_report(decision, node=self._node, source=self._source))
            if sighting.ended and self._on_ended is not None:
                self._on_ended(sighting)
