"""Which of the config's alert rules a walk meets."""

from collections.abc import Collection, Sequence
from functools import lru_cache

from edgegait.clock import Moment
from edgegait.config.alerts import BY_ID, MAX_RULES, Rule, Zone, digest_of, span_of_hours
from edgegait.events import Direction, Reason, Report
from edgegait.names import folded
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
    """When each thing last raised an alert. It outlives a change of the rules."""

    def __init__(self) -> None:
        self._raised_s: dict[object, float] = {}

    def admit(self, what: object, cooldown_s: float, now_s: float) -> bool:
        """Whether it may raise one now. If so, its cooldown starts."""
        if what in self._raised_s and now_s - self._raised_s[what] < cooldown_s:
            return False
        if cooldown_s:
            self._raised_s[what] = now_s
        return True


def rules_met(
    rules: Sequence[Rule],
    report: Report,
    name: str | None,
    tags: Collection[str],
    cooldowns: Cooldowns,
    ids: Collection[str] = (),
) -> tuple[str, ...]:
    """The rules that a report meets and that are not cooling down. `name` and `tags` are its person's.

    So are `ids`, if they were joined from several: a rule may hold any of those.
    """
    return tuple(
        rule.name
        for rule in rules
        if _is_wanted(rule, report, name, tags, ids)
        and (not rule.zones or _has_any(rule.zones, report.zones))
        and rule.direction in (None, report.direction)
        and (rule.hours is None or _is_within(rule.hours, report.moment))
        and cooldowns.admit(
            (rule.name, report.result, report.person), rule.cooldown_s, report.moment.uptime_s
        )
    )


def _is_wanted(
    rule: Rule, report: Report, name: str | None, tags: Collection[str], ids: Collection[str]
) -> bool:
    if report.result == "unusable":
        return "unidentifiable" in rule.when and report.reason is not Reason.NOT_A_WALKER
    if report.result not in rule.when:
        return False
    if report.result == "unknown" or not (rule.people or rule.tags):
        return True
    listed_as = [f"{BY_ID}{each}" for each in (report.person, *ids)] + (
        [name, digest_of(name)] if name else []
    )
    return _has_any(rule.people, listed_as) or _has_any(rule.tags, tags)


def _has_any(listed: tuple[str, ...], texts: Collection[str]) -> bool:
    """A pasted no-break space, like letter case, must not silence a rule."""
    return not _folded(listed).isdisjoint(map(folded, texts))


@lru_cache(3 * MAX_RULES)  # rules are tried at each step of a walk, on the frame thread
def _folded(listed: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(folded, listed))


def _is_within(hours: str, moment: Moment) -> bool:
    """From the first time up to the second, by the node's time zone, past midnight if need be."""
    start, end = span_of_hours(hours)
    now = moment.time_of_day
    return start <= now < end if start < end else now >= start or now < end
