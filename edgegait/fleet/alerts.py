"""The `[alerts]` table, and which of its rules a walk meets."""

import hashlib
import re
import time
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Annotated, Literal

from msgspec import Meta

from edgegait.errors import GalleryError
from edgegait.gait.walk import Reason
from edgegait.gallery.names import MAX_NAME_LENGTH, clean_name, clean_tags, folded
from edgegait.gallery.report import Direction, Report
from edgegait.types import Section
from edgegait.vision.settings import Point, Polygon

MIN_TRAVEL = 0.05  # of the picture; a shorter path has no direction
MAX_RULES, MAX_ZONES = 100, 32
_DIGEST = re.compile("#[0-9a-f]{32}")
_HOURS = re.compile(r"([0-9]{1,2}):([0-5][0-9]) ?[-\N{EN DASH}] ?([0-9]{1,2}):([0-5][0-9])")

Walker = Literal["match", "unknown", "unidentifiable"]
Text = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
Texts = Annotated[tuple[Text, ...], Meta(max_length=1000)]


class Zone(Section, frozen=True):
    """A part of the picture. A walker is in it when their feet are."""

    name: Text
    polygon: Polygon

    def holds(self, point: Point) -> bool:
        """By the even-odd rule. The far edges of the picture belong to the zones that reach them."""
        x, y = (min(share, 1 - 1e-9) for share in point)
        crossings = sum(
            (y0 > y) != (y1 > y) and x < x0 + (y - y0) * (x1 - x0) / (y1 - y0)
            for (x0, y0), (x1, y1) in pairwise((*self.polygon, self.polygon[0]))
        )
        return crossings % 2 == 1


class Rule(Section, frozen=True, omit_defaults=True):
    """A walk meets it if it meets every condition that is given."""

    name: Text
    when: Annotated[tuple[Walker, ...], Meta(min_length=1)] = ("match",)
    people: Texts = ()  # a match must be one of `people`, or have one of `tags`
    tags: Texts = ()
    zones: Texts = ()
    direction: Direction | None = None
    hours: str | None = None
    cooldown_s: Annotated[float, Meta(ge=0, le=7 * 86_400)] = 0.0

    def __post_init__(self) -> None:
        if (self.people or self.tags) and "match" not in self.when:
            raise ValueError('a rule with people or tags needs "match" in `when`')
        if self.hours is not None:
            _span(self.hours)
        try:
            _ = [*map(clean_name, self.people), clean_tags(self.tags)]
        except GalleryError as error:
            raise ValueError(str(error)) from None


class AlertSettings(Section, frozen=True):
    """Which walks are alerts. [Alerts](alerts.md) describes rules and zones."""

    rules: Annotated[
        tuple[Rule, ...],
        Meta(max_length=MAX_RULES, description="A walk that meets any of these is an alert."),
    ] = (Rule("match"),)
    zones: Annotated[
        tuple[Zone, ...], Meta(max_length=MAX_ZONES, description="Named parts of the picture.")
    ] = ()
    camera: Annotated[bool, Meta(description="Alert when the camera is lost, covered or moved.")] = True
    camera_cooldown_s: Annotated[
        float, Meta(ge=0, le=86_400, description="Least time between two camera alerts of one kind.")
    ] = 60.0

    def __post_init__(self) -> None:
        zones = {folded(zone.name) for zone in self.zones}
        if len(zones) < len(self.zones) or len({rule.name for rule in self.rules}) < len(self.rules):
            raise ValueError("two alert rules, or two zones, have one name")
        # By number, since a rule is often called after a person, and a node retains its errors.
        for number, rule in enumerate(self.rules, 1):
            for zone in rule.zones:
                if folded(zone) not in zones:
                    raise ValueError(f"alert rule {number} needs a zone {zone!r} in alerts.zones")


def digest_of(name: str) -> str:
    """What stands for a name in a pushed rule, which outlives a `forget`. A digest stays as it is."""
    if _DIGEST.fullmatch(name):
        return name
    return f"#{hashlib.sha256(f'edgegait rule {folded(name)}'.encode()).hexdigest()[:32]}"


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


def _span(hours: str) -> tuple[tuple[int, int], tuple[int, int]]:
    if found := _HOURS.fullmatch(hours):
        start, end = (int(found[1]), int(found[2])), (int(found[3]), int(found[4]))
        if start < (24, 0) and end <= (24, 0):
            return start, end
    raise ValueError('hours must be two times of the 24-hour clock, such as "22:00-06:00"')


def _is_within(hours: str, wall_s: float) -> bool:
    """From the first time up to the second, by the node's time zone, past midnight if need be."""
    start, end = _span(hours)
    local = time.localtime(wall_s)
    now = local.tm_hour, local.tm_min
    return start <= now < end if start < end else now >= start or now < end
