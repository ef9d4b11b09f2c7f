"""A decision about one walk, as a node holds it until it is told to someone."""

from collections.abc import Container
from typing import Literal

import msgspec
from msgspec.structs import replace

from edgegait.gait.walk import Reason
from edgegait.gallery.clock import Moment
from edgegait.match.recogniser import Candidate

Result = Literal["match", "unknown", "unusable"]
Direction = Literal["left", "right", "up", "down"]
Fault = Literal["lost", "covered", "moved"]


class Report(msgspec.Struct, frozen=True):
    """People are ids here. Names are looked up on the way out, so no queue ever holds one."""

    id: str
    node: str
    moment: Moment
    source: str
    first_frame: int
    last_frame: int
    result: Result
    person: str | None
    score: float | None
    candidates: tuple[Candidate, ...]
    reason: Reason | None
    zones: tuple[str, ...] = ()
    direction: Direction | None = None
    rules: tuple[str, ...] = ()  # the alert rules that picked it
    fault: Fault | None = None  # set when the report is of the camera, and of no walk
    azimuth_deg: int | None = None
    cadence: int | None = None  # steps a minute
    walk: str = ""  # these two are set when it is a fusion, as in a fused event
    sources: tuple[str, ...] = ()

    def among(self, enrolled: Container[str]) -> "Report | None":
        """What is left once everyone else is forgotten. A sighting of such a person goes altogether."""
        if self.person is not None and self.person not in enrolled:
            return None
        return replace(self, candidates=tuple(each for each in self.candidates if each.person in enrolled))
