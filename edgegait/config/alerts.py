"""The `[alerts]` table."""

import hashlib
import re
from itertools import pairwise
from typing import Annotated, Literal

from msgspec import Meta

from edgegait.errors import GalleryError
from edgegait.events import Direction
from edgegait.names import MAX_NAME_LENGTH, clean_name, clean_tags, folded
from edgegait.types import Point, Polygon, Section

MAX_RULES, MAX_ZONES = 100, 32
# In a pushed rule a person is `@` and their random id, which says nothing of them once they are erased.
BY_ID, BY_DIGEST, FORGOTTEN = "@", "#", "(forgotten)"
STALE_RULE = "lists someone whom it cannot match, as they are not enrolled, or are renamed or a namesake"
_NO_NAME = re.compile(f"[{BY_ID}{BY_DIGEST}][0-9a-f]{{32}}|{re.escape(FORGOTTEN)}")
_HOURS = re.compile(r"([0-9]{1,2}):([0-5][0-9]) ?[-\N{EN DASH}] ?([0-9]{1,2}):([0-5][0-9])")
Walker = Literal["match", "unknown", "unidentifiable"]
Text = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
Texts = Annotated[tuple[Text, ...], Meta(max_length=1000)]


class Zone(Section, frozen=True):
    """A part of the picture. A walker is in it when their feet are."""

    name: Text
    polygon: Annotated[Polygon, Meta(description="Its corners as `[x, y]`, from 0 to 1.")]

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

    name: Annotated[Text, Meta(description="An alert lists the rules that it met.")]
    when: Annotated[
        tuple[Walker, ...], Meta(min_length=1, description="Unidentifiable: a person with no usable walk.")
    ] = ("match",)
    people: Annotated[Texts, Meta(description="A match must be one of these, or have one of the tags.")] = ()
    tags: Annotated[Texts, Meta(description="As people are labelled.")] = ()
    zones: Annotated[Texts, Meta(description="The feet were in one of these.")] = ()
    direction: Annotated[Direction | None, Meta(description="In the picture.")] = None
    hours: Annotated[str | None, Meta(description="Such as 22:00-06:00, by the node's clock.")] = None
    cooldown_s: Annotated[
        float, Meta(ge=0, le=7 * 86_400, description="Least time between two alerts for one person.")
    ] = 0.0

    def __post_init__(self) -> None:
        if (self.people or self.tags) and "match" not in self.when:
            raise ValueError('a rule with people or tags needs "match" in `when`')
        if self.hours is not None:
            span_of_hours(self.hours)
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
    wait_s: Annotated[
        float,
        Meta(ge=0, le=60, description="How long someone with no name yet may stand before they meet a rule."),
    ] = 3.0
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
    """What stands for a name in a pushed rule until its id is known. What is no name stays as it is."""
    if _NO_NAME.fullmatch(name):
        return name
    return f"{BY_DIGEST}{hashlib.sha256(f'edgegait rule {folded(name)}'.encode()).hexdigest()[:32]}"


def span_of_hours(hours: str) -> tuple[tuple[int, int], tuple[int, int]]:
    if found := _HOURS.fullmatch(hours):
        start, end = (int(found[1]), int(found[2])), (int(found[3]), int(found[4]))
        if start < (24, 0) and end <= (24, 0):
            return start, end
    raise ValueError('hours must be two times of the 24-hour clock, such as "22:00-06:00"')
