"""A walk as it was seen, and as it is compared."""

from dataclasses import dataclass, field
from enum import Enum

from edgegait.gait.course import Course
from edgegait.gait.steps import Rhythm
from edgegait.gait.view.optics import Optics
from edgegait.types import I16, U8
from edgegait.vision.settings import Point
from edgegait.vision.silhouette import Silhouette

ROWS, COLUMNS = 64, 48


class Reason(str, Enum):
    """Why something that moved gave no usable walk."""

    NOT_A_WALKER = "not_a_walker"
    TOO_SMALL = "too_small"
    TOO_SHORT = "too_short"
    CUT_OFF = "cut_off"
    SEVERAL_PEOPLE = "several_people"

    @property
    def advice(self) -> str:
        """What was wrong, and what to change."""
        return _ADVICE[self]


_ADVICE = {
    Reason.NOT_A_WALKER: "it did not move like a person walking: walk steadily in a straight line",
    Reason.TOO_SMALL: "the walker is too small in the picture: walk closer to the camera",
    Reason.TOO_SHORT: "the walk is too short: take at least four steps in full view",
    Reason.CUT_OFF: "the walker is cut off by the picture's edge: keep head and feet in view",
    Reason.SEVERAL_PEOPLE: "more than one person is in view: walk alone",
}


@dataclass(frozen=True, slots=True)
class Recording:
    """One walker's masks, not yet normalised. The gallery stores this; all else derives from it."""

    frame_size: tuple[int, int]  # (width, height) of the working resolution
    silhouettes: tuple[Silhouette, ...]
    optics: Optics = field(default_factory=Optics)


@dataclass(frozen=True, slots=True)
class Walk:
    """A recording, normalised and cut into half-cycles."""

    recording: Recording
    silhouettes: U8  # (frames, ROWS, COLUMNS) coverage from 0 to 255, facing right
    widths: I16  # (frames, 3, ROWS): each row's back edge, front edge and mass, in 1/16 of a cell
    course: Course
    rhythm: Rhythm


@dataclass(frozen=True, slots=True)
class Sighting:
    """News of one walk: a further step while it lasts, then exactly once that it has ended."""

    serial: int  # the same for every sighting of one walk, and never reused in a process
    first_frame: int
    last_frame: int
    ended: bool
    walk: Walk | None  # None only once it has ended, with a reason
    reason: Reason | None
    alone: bool  # nobody else was in view meanwhile; enrolment needs this
    path: tuple[Point, ...] = ()  # of the feet, oldest first
