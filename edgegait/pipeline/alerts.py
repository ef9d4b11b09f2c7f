"""Turns decisions and camera faults into alerts, by the rules in the config."""

import time
from collections.abc import Collection, Sequence
from functools import lru_cache

from msgspec.structs import replace

from edgegait.clock import Moment
from edgegait.config.alerts import MAX_RULES, AlertSettings, Rule, Zone, digest_of, span_of_hours
from edgegait.events import Direction, Fault, Reason, Report
from edgegait.gallery.index import Lineup
from edgegait.names import folded, new_id
from edgegait.types import Point

MIN_TRAVEL = 0.05  # of the picture; a shorter path has no direction


def zones_on(path: Sequence[Point], zones: Sequence[Zone]) -> tuple[str, ...]:
    return tuple(zone.name for zone in zones if any(map(zone.holds, path)))


def direction_of(path: Sequence[Point]) -> Direction | None:
    """In the picture, along whichever axis the feet went further."""
    across, down = (path[-1][0] - path[0][0], path[-1][1] - path[0][1]) if path else (0, 0)
    if max(abs(across), abs(down)) < MIN_TRAVEL:
        return None
    if abs(across) >= abs(down):
        return "right" if across > 0 else "left"
    return "down" if down > 0 else "up"


class Cooldowns:
    """When each thing last raised an alert. It outlives a change of the rules, and takes no lock."""

    def __init__(self) -> None:
        self._raised_s: dict[object, float] = {}

    def admit(self, what: object, cooldown_s: float, now_s: float) -> bool:
        """Whether it may raise one now. If so, its cooldown starts."""
        if what in self._raised_s and now_s - self._raised_s[what] < cooldown_s:
            return False
        if cooldown_s:
            self._raised_s[what] = now_s
        return True


def pick(
    rules: Sequence[Rule], report: Report, name: str | None, tags: Collection[str], cooldowns: Cooldowns
) -> tuple[str, ...]:
    """The rules that a report meets and that are not cooling down. `name` and `tags` are its person's."""
    return tuple(
        rule.name
        for rule in rules
        if _is_wanted(rule, report, name, tags)
        and (not rule.zones or _has_any(rule.zones, report.zones))
        and rule.direction in (None, report.direction)
        and (rule.hours is None or _is_within(rule.hours, report.moment.wall_s))
        and cooldowns.admit(
            (rule.name, report.result, report.person), rule.cooldown_s, report.moment.uptime_s
        )
    )


def _is_wanted(rule: Rule, report: Report, name: str | None, tags: Collection[str]) -> bool:
    if report.result == "unusable":
        return "unidentifiable" in rule.when and report.reason is not Reason.NOT_A_WALKER
    if report.result not in rule.when:
        return False
    if report.result == "unknown" or not (rule.people or rule.tags):
        return True
    return _has_any(rule.people, [name, digest_of(name)] if name else []) or _has_any(rule.tags, tags)


def _has_any(listed: tuple[str, ...], texts: Collection[str]) -> bool:
    """A pasted no-break space, like letter case, must not silence a rule."""
    return not _folded(listed).isdisjoint(map(folded, texts))


@lru_cache(3 * MAX_RULES)  # rules are tried at each step of a walk, on the frame thread
def _folded(listed: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(folded, listed))


def _is_within(hours: str, wall_s: float) -> bool:
    """From the first time up to the second, by the node's time zone, past midnight if need be."""
    start, end = span_of_hours(hours)
    local = time.localtime(wall_s)
    now = local.tm_hour, local.tm_min
    return start <= now < end if start < end else now >= start or now < end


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
