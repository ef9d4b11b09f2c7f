"""Frames in, events and alerts out. A node, the Python API and every evaluation run this one class."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from edgegait.capture.frame import Frame
from edgegait.clock import Moment
from edgegait.config.load import Config
from edgegait.config.stages import INVARIANT
from edgegait.events import Candidate, Fault, Reason, Report
from edgegait.gait.camera.model import CameraModel
from edgegait.gait.finder import WalkFinder
from edgegait.gait.quality import MIN_SPEED
from edgegait.gait.view.geometry import glance
from edgegait.gait.walk import Sighting
from edgegait.gallery.index import Snapshot
from edgegait.match.decision import named
from edgegait.match.default import DefaultRecogniser
from edgegait.match.recogniser import Recogniser
from edgegait.names import new_id
from edgegait.pipeline.advice import CameraAdvice
from edgegait.pipeline.alerts import Cooldowns, direction_of, rules_met, zones_on
from edgegait.types import Point
from edgegait.vision.tamper import Tamper, View
from edgegait.vision.watcher import Watcher

EARLY_STEPS = 3  # the fewest on which a walker is named before the walk ends
MAX_WAIT_S = 20.0  # of a new config for the view to empty; then the walks in view are ended as they stand


@dataclass(frozen=True, slots=True)
class Update:
    """A sighting, and what is known of its walk so far."""

    sighting: Sighting
    report: Report | None  # once the walk has been decided
    ranking: Sequence[Candidate]  # of the walk up to this sighting, unrounded; empty if it was not ranked
    recogniser: Recogniser  # whose scores those are

    @property
    def visit(self) -> str | None:
        """As its events have it. The last update of a usable walk always has one."""
        return self.report.visit if self.report else None


@dataclass(slots=True)
class Output:
    """What came of one call. Each walk is in `events` exactly once."""

    events: list[Report] = field(default_factory=list)
    alerts: list[Report] = field(default_factory=list)
    updates: list[Update] = field(default_factory=list)


class Pipeline:
    """One camera's recognition. It outlasts changes of scene, gallery and config, and serves one thread.

    The caller gives the time, and the `Snapshot` of who is enrolled. `feed` is the whole path. Its halves
    are `scan`, from frames to sightings, and `decide`, from sightings to events. With `masks`, the frames
    are silhouettes already. The `camera` learns from each walk once that has been ranked.
    """

    def __init__(
        self, config: Config, source: str = "", *, masks: bool = False, camera: CameraModel | None = None
    ) -> None:
        self.config = config
        self.camera = camera or CameraModel()
        self.source = source  # as events give it
        self.enrolling = False  # while this is set, only a match can meet an alert rule
        self.view: View = "ok"
        self.advice = CameraAdvice()
        self._finder = WalkFinder(config.vision, config.gait, masks=masks)
        self._masks = masks
        self._tamper = Tamper()
        self._busy = False  # something is in view
        self._next: tuple[WalkFinder, float] | None = None  # waits for an empty view, until this uptime
        self._decided: dict[int, Report] = {}  # by serial: the walks that were named and have not yet ended
        self._cooldowns = Cooldowns()
        self._alerted_fault: Fault | None = None

    @property
    def watcher(self) -> Watcher:
        """The tracks and the foreground of the latest frame, for drawing."""
        return self._finder.watcher

    @property
    def waiting(self) -> bool:
        """Whether a part of the config still waits for the view to empty."""
        return self._next is not None

    def feed(self, frame: Frame, snapshot: Snapshot, now: Moment) -> Output:
        ended = self._change_finder(now)
        self._busy = False  # stays so if the frame raises, so that a rollback need not wait
        self.advice.add_frame(frame.time_s)
        output = self.decide(self._learning([*ended, *self._find(frame)]), snapshot, now)
        self._busy = bool(self.watcher.tracks)
        output.alerts += self._camera_alerts(now)
        return output

    def idle(self, snapshot: Snapshot, now: Moment, *, lost: bool) -> Output:
        """Call while no frame comes. The walks at a `lost` camera end now, and not whenever it returns."""
        ended = self._end_scene() if lost else []
        output = self.decide(self._learning([*ended, *self._change_finder(now)]), snapshot, now)
        output.alerts += self._camera_alerts(now, lost=lost)
        return output

    def finish(self, snapshot: Snapshot, now: Moment) -> Output:
        """End the walks in view. The next frame begins a new scene."""
        return self.decide(self._learning(self._end_scene()), snapshot, now)

    def scan(self, frames: Iterable[Frame]) -> Iterator[Sighting]:
        """The sightings of one whole scene. The camera learns from each when the next is asked for."""
        for frame in frames:
            yield from self._learning(self._find(frame))
        yield from self._learning(self._end_scene())

    def decide(self, sightings: Iterable[Sighting], snapshot: Snapshot, now: Moment) -> Output:
        """Name each walker as soon as that is sure. Any other walk gets its event when it ends."""
        output = Output()
        for sighting in sightings:
            if sighting.ended:
                self.advice.add_walk(sighting.reason)
            report = self._decided.pop(sighting.serial, None)
            needed = self._needs_rank(sighting, report)
            ranking = self._rank(sighting, snapshot, undecided=report is None) if needed else []
            if report is not None:
                report = self._follow(report, sighting, snapshot, now, output)
            else:
                person = named(ranking, snapshot.recogniser.threshold, early=not sighting.ended)
                if person is not None or sighting.ended:
                    report = self._new_report(sighting, person, ranking, now)
                    report = self.apply_rules(report, sighting.path, snapshot)
                    output.events.append(report)
                    output.alerts += [report] if report.rules else []
            if report is not None and not sighting.ended:
                self._decided[sighting.serial] = report
            output.updates.append(Update(sighting, report, ranking, snapshot.recogniser))
        return output

    def apply_rules(self, report: Report, path: Sequence[Point], snapshot: Snapshot) -> Report:
        """The report with the path's zones and direction, and with any further rules that it now meets."""
        report = replace(report, zones=zones_on(path, self.config.alerts.zones), direction=direction_of(path))
        return report if self.enrolling and report.result != "match" else self._with_rules(report, snapshot)

    def alert_late(self, report: Report, snapshot: Snapshot, now: Moment) -> Output:
        """Put an event that `enrolling` kept from the rules through them, as the walker was someone else."""
        report = self._with_rules(replace(report, moment=now), snapshot)
        return Output(alerts=[report] if report.rules else [])

    def configure(self, config: Config, finder: WalkFinder | None, now: Moment) -> None:
        """Change to a config. If its `vision` or `gait` differs, give a finder: making one reads a file.

        That finder waits for the view to empty, and so should the caller's change of the camera.
        """
        if finder is not None or config.camera != self.config.camera:
            self._next = finder or (self._next[0] if self._next else self._finder), now.uptime_s + MAX_WAIT_S
        self.config = config

    def reset_view(self) -> None:
        """The picture was turned or cropped on purpose, so that is no reason for a camera alert."""
        self._tamper, self.view, self.advice = Tamper(), "ok", CameraAdvice()

    def _find(self, frame: Frame) -> list[Sighting]:
        self.camera.look((frame.image.shape[1], frame.image.shape[0]), self.config.camera)
        if not self._masks:
            before, self.view = self.view, self._tamper.check(frame)
            # At the spell's end too, since someone may have been aiming the camera all through it.
            if self.view != before and "moved" in (before, self.view):
                self.camera.start_again()
                self.advice = CameraAdvice()
            elif self.view == "covered":
                self.camera.pause()
        return self._finder.feed(frame, self.camera)

    def _learning(self, sightings: list[Sighting]) -> Iterator[Sighting]:
        for sighting in sightings:
            yield sighting
            if sighting.ended and sighting.walk:
                self.camera.learn(sighting.walk, enrolling=self.enrolling)

    def _with_rules(self, report: Report, snapshot: Snapshot) -> Report:
        unmet = [rule for rule in self.config.alerts.rules if rule.name not in report.rules]
        person = report.person or ""
        name = None if person in snapshot.namesakes else snapshot.names.get(person)  # a rule meant only one
        met = rules_met(
            unmet, report, name, snapshot.tags.get(person, ()), self._cooldowns, snapshot.ids(person)
        )
        return replace(report, rules=report.rules + met)

    def _change_finder(self, now: Moment) -> list[Sighting]:
        if self._next is None or (self._busy and now.uptime_s <= self._next[1]):
            return []
        ended = self._end_scene() if self._busy else []
        self._finder, self._next = self._next[0], None
        if not ended:  # a finder that has raised ends none of its walks
            self._decided.clear()
        return ended

    def _end_scene(self) -> list[Sighting]:
        self._busy = False
        self.camera.pause()
        return self._finder.finish()

    def _needs_rank(self, sighting: Sighting, report: Report | None) -> bool:
        if sighting.ended:  # a name may have come from a part of the walk, and fusion needs the whole
            return report is None or self.config.fusion.enabled
        match = self.config.match
        # The invariant methods take too long to repeat at every step, and find any walk's start too short.
        early = match.early and set(match.methods).isdisjoint(INVARIANT)
        return early and report is None and bool(sighting.walk and sighting.walk.rhythm.steps >= EARLY_STEPS)

    def _rank(self, sighting: Sighting, snapshot: Snapshot, *, undecided: bool) -> list[Candidate]:
        if sighting.walk is None:
            return []
        recogniser = snapshot.recogniser
        template = recogniser.template(sighting.walk)
        ranking = snapshot.index.rank(template, self.camera)
        passer = (
            undecided and sighting.ended and not self.enrolling and not named(ranking, recogniser.threshold)
        )
        if passer and isinstance(recogniser, DefaultRecogniser):
            recogniser.note_passer(template, self.camera)
        return ranking

    def _new_report(
        self, sighting: Sighting, person: str | None, ranking: Sequence[Candidate], now: Moment
    ) -> Report:
        frames = int(sighting.first_frame), int(sighting.last_frame)
        report = Report(new_id(), self.config.node.id, now, self.source, *frames, reason=sighting.reason)
        if sighting.reason is not Reason.NOT_A_WALKER:
            report = replace(report, visit=new_id())
        if (walk := sighting.walk) is None:
            return report
        # A walker on a treadmill has no path, and so no azimuth.
        azimuth_deg = round(glance(walk).azimuth_deg) if walk.trajectory.speed >= MIN_SPEED else None
        report = replace(report, azimuth_deg=azimuth_deg, cadence=round(60 * walk.rhythm.cadence_hz))
        confirmable = sighting.alone and not self.enrolling and self.config.privacy.recent_minutes > 0
        return report.naming(person, ranking).asking(confirmable)

    def _follow(
        self, report: Report, sighting: Sighting, snapshot: Snapshot, now: Moment, output: Output
    ) -> Report:
        """Someone who was named early may walk on into a zone."""
        later = self.apply_rules(replace(report, moment=now), sighting.path, snapshot)
        if not (rules := later.rules[len(report.rules) :]):
            return report
        # Subscribers drop a repeated id, so only a walk's first alert can have its event's.
        id_ = new_id() if report.rules else report.id
        output.alerts.append(replace(later, id=id_, rules=rules, last_frame=int(sighting.last_frame)))
        return later

    def _camera_alerts(self, now: Moment, *, lost: bool = False) -> list[Report]:
        """One for each spell of a fault. If it falls in a cooldown, it comes when that is over."""
        settings = self.config.alerts
        fault: Fault | None = "lost" if lost else None if self.view == "ok" else self.view
        if fault is None or not settings.camera:
            self._alerted_fault = None
        elif fault != self._alerted_fault and self._cooldowns.admit(
            fault, settings.camera_cooldown_s, now.uptime_s
        ):
            self._alerted_fault = fault
            return [Report(new_id(), self.config.node.id, now, self.source, 0, 0, fault=fault)]
        return []
