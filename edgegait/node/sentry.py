"""Turns decisions and camera faults into alerts, by the rules in the config."""

from collections.abc import Sequence

from msgspec.structs import replace

from edgegait.fleet.alerts import AlertSettings, Cooldowns, direction_of, pick, zones_on
from edgegait.gallery.clock import Moment
from edgegait.gallery.names import new_id
from edgegait.gallery.report import Fault, Report
from edgegait.node.roster import Lineup
from edgegait.vision.settings import Point


class Sentry:
    """`camera` is for the keeper's thread, and the rest for whoever holds the lookout's lock."""

    def __init__(self, settings: AlertSettings) -> None:
        self.settings = settings
        self._walk_cooldowns = Cooldowns()
        self._camera_cooldowns = Cooldowns()
        self._told: Fault | None = None

    def mark(self, report: Report, path: Sequence[Point], lineup: Lineup) -> Report:
        """The report with its zones and direction, and with the rules that it now meets added to its own."""
        settings = self.settings
        report = replace(report, zones=zones_on(path, settings.zones), direction=direction_of(path))
        unmet = [rule for rule in settings.rules if rule.name not in report.rules]
        name, tags = lineup.names.get(report.person or ""), lineup.tags.get(report.person or "", ())
        return replace(report, rules=report.rules + pick(unmet, report, name, tags, self._walk_cooldowns))

    def follow(self, told: Report, path: Sequence[Point], lineup: Lineup) -> tuple[Report, Report | None]:
        """Someone named early may walk on into a zone. Returns all that is told, and any new alert."""
        marked = self.mark(replace(told, moment=Moment.now()), path, lineup)
        if not (fresh := marked.rules[len(told.rules) :]):
            return told, None
        # Subscribers drop a repeated id, so only a walk's first alert can have its event's.
        return marked, replace(marked, id=new_id() if told.rules else told.id, rules=fresh)

    def camera(self, fault: Fault | None, *, node: str, source: str) -> Report | None:
        """One alert for each spell of a fault. If it falls in a cooldown, it comes when that is over."""
        if fault is None or not self.settings.camera:
            self._told = None
        elif fault != self._told:
            now = Moment.now()
            if self._camera_cooldowns.admit(fault, self.settings.camera_cooldown_s, now.uptime_s):
                self._told = fault
                return Report(
                    new_id(), node, now, source, 0, 0, "unusable", None, None, (), None, fault=fault
                )
        return None
