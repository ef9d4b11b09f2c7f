"""Frames to reports: the whole of the frame loop's work, and how it changes to another config."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from edgegait.capture.frame import Frame
from edgegait.config.load import Config
from edgegait.events import Fault, Report
from edgegait.gait.finder import WalkFinder
from edgegait.gait.walk import Sighting
from edgegait.gallery.index import GalleryIndex, Lineup, new_report
from edgegait.match import load_recogniser
from edgegait.match.decision import Judge
from edgegait.node.feed import Feed
from edgegait.node.snapshot import Glimpse, glimpse
from edgegait.node.status import Pace
from edgegait.pipeline.alerts import Sentry
from edgegait.types import Point
from edgegait.vision.tamper import Tamper, View

MAX_WAIT_S = 20.0  # for the view to empty; then the walks in it are ended, and reported as they stand


class Lookout:
    """`see` is for the frame thread and does no I/O, nor may the callbacks. The rest is for the keeper."""

    def __init__(self, config: Config, roster: GalleryIndex, feed: Feed, pace: Pace) -> None:
        self.config = config
        self.roster = roster
        self.feed = feed
        self.pace = pace
        self.view: View = "ok"
        self.on_event: Callable[[Report], None] = lambda _: None
        self.on_alert: Callable[[Report], None] = lambda _: None
        self.on_ended: Callable[[Sighting], None] = lambda _: None
        self.on_sighting: Callable[[Sighting, Report | None], None] = lambda *_: None
        self._sentry = Sentry(config.alerts)
        self._glimpse_takers: deque[Callable[[Glimpse], None]] = deque(maxlen=1)
        self._next_finder: deque[WalkFinder] = deque(maxlen=1)
        self._overdue_s = 0.0
        self._tamper = Tamper()
        # While a camera is away the frame thread sleeps, so it is the keeper that calls `finish`.
        self._lock = threading.Lock()  # guards the rest
        self._finder = WalkFinder(config.vision, config.gait)
        self._judge = Judge(roster.recogniser, config.match)
        self._judge_of = roster.recogniser, config.match
        self._told: dict[int, Report] = {}  # by serial: walks that were decided and have not yet ended
        self._watching = self._busy = False

    def see(self, frame: Frame) -> None:
        with self._lock:
            if self._next_finder and self._may_change:
                if self._busy:
                    self._finish()
                self._finder = self._next_finder.popleft()
                self._told.clear()
            self._watching = True
            self.view = self._tamper.check(frame)
            try:
                self._consider(self._finder.feed(frame))
            except Exception:
                self._busy = False  # so that a rollback replaces this finder at once
                raise
            watcher = self._finder.watcher
            self._busy = bool(watcher.tracks)
            if self._glimpse_takers:
                seen = glimpse(frame.image, [track.box for track in watcher.tracks], watcher.size)
                self._glimpse_takers.popleft()(seen)

    def finish(self) -> None:
        """End the walks in view now, rather than report them as news whenever the camera returns."""
        with self._lock:
            self._finish()

    def alert(self, report: Report, path: Sequence[Point]) -> Report:
        """Put a later word on a walk through the alert rules. Returns it with the rules that it met."""
        with self._lock:
            return self._alert(report, path, self.roster.latest)

    def glimpse(self, take: Callable[[Glimpse], None]) -> None:
        """Have the frame thread pass its next frame to `take`."""
        self._glimpse_takers.append(take)

    def apply(self, config: Config) -> None:
        """What can fail happens here. A new finder or camera waits for the view to empty."""
        old = self.config
        differs = (config.vision, config.gait) != (old.vision, old.gait)
        finders = [WalkFinder(config.vision, config.gait)] if differs else []
        if config.match != old.match:
            self.roster.use(load_recogniser(config.match))
        self._overdue_s = time.monotonic() + MAX_WAIT_S
        self._next_finder.extend(finders)
        self._sentry.settings = config.alerts
        self.config = config

    @property
    def changing(self) -> bool:
        return bool(self._next_finder) or self.config.camera != self.feed.settings or self.roster.changing

    @property
    def frame_s(self) -> float:
        return self.pace.latest_s

    def mind_camera(self) -> None:
        lost = self.feed.state == "lost"
        if lost:
            self.finish()
        if self.config.camera != self.feed.settings and self._may_change:
            self.feed.change(self.config.camera)
            self._tamper, self.view = Tamper(), "ok"  # the picture may be turned or cropped on purpose
        fault: Fault | None = "lost" if lost else None if self.view == "ok" else self.view
        if alert := self._sentry.camera(fault, node=self.config.node.id, source=self.feed.name):
            self.on_alert(alert)

    @property
    def _may_change(self) -> bool:
        return not self._busy or time.monotonic() > self._overdue_s

    def _finish(self) -> None:
        if self._watching:
            self._watching = self._busy = False
            self._consider(self._finder.finish())

    def _consider(self, sightings: Iterable[Sighting]) -> None:
        for sighting in sightings:
            lineup = self.roster.latest
            if sighting.serial in self._told:
                self._follow(sighting, lineup)
            else:
                self._decide(sighting, lineup)
            self.on_sighting(sighting, self._told.get(sighting.serial))
            if sighting.ended:
                self._told.pop(sighting.serial, None)
                self.on_ended(sighting)

    def _decide(self, sighting: Sighting, lineup: Lineup) -> None:
        if self._judge_of != (wanted := (lineup.recogniser, self.config.match)):
            self._judge, self._judge_of = Judge(*wanted), wanted
        if (decision := self._judge.consider(sighting, lineup.index)) is not None:
            report = new_report(decision, node=self.config.node.id, source=self.feed.name)
            self._told[sighting.serial] = report = self._alert(report, decision.path, lineup)
            self.on_event(report)

    def _alert(self, report: Report, path: Sequence[Point], lineup: Lineup) -> Report:
        report = self._sentry.mark(report, path, lineup)
        if report.rules:
            self.on_alert(report)
        return report

    def _follow(self, sighting: Sighting, lineup: Lineup) -> None:
        if sighting.ended and self._judge_of[0] is lineup.recogniser:
            self._judge.consider(sighting, lineup.index)  # lets it forget the walk
        told, alert = self._sentry.follow(self._told[sighting.serial], sighting.path, lineup)
        self._told[sighting.serial] = told
        if alert is not None:
            self.on_alert(replace(alert, last_frame=int(sighting.last_frame)))
