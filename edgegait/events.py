"""What a walk comes to: as a node holds it, and as users get it."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Literal

import msgspec
from msgspec.structs import replace

from edgegait.clock import Moment

CANDIDATES = 5  # the likeliest people that a walk is given
LEAST_PEOPLE = 4  # a smaller gallery asks as much of a match, or it would name strangers more often
ASKING_RATIO = 1.0  # the least likelihood ratio at which an unknown walker may well be someone enrolled
MIN_USABLE = 0.75  # the share of visits with a usable walk, at which a camera is well placed
WAYS = ("to the right", "towards the camera", "to the left", "away from the camera")
_SCORE_DIGITS = 4


class Reason(str, Enum):
    """Why something that moved gave no usable walk."""

    NOT_A_WALKER = "not_a_walker"
    NO_STEADY_WALK = "no_steady_walk"
    UNDECIDED = "undecided"
    TOO_SMALL = "too_small"
    TOO_SHORT = "too_short"
    CUT_OFF = "cut_off"
    SEVERAL_PEOPLE = "several_people"
    LEGS_HIDDEN = "legs_hidden"
    TOO_STEEP = "too_steep"
    TOO_FEW_FRAMES = "too_few_frames"
    NOT_UPRIGHT = "not_upright"

    @property
    def advice(self) -> str:
        """What was wrong, and what to change."""
        return _ADVICE[self]

    @property
    def placing_advice(self) -> str:
        """The same for whoever hung the camera."""
        return _FOR_THE_INSTALLER.get(self, self.advice)


_ADVICE = {
    Reason.NOT_A_WALKER: "what moved does not look like a person: keep the whole walker in view",
    Reason.NO_STEADY_WALK: "the person stood, turned or ran: walk steadily in a straight line",
    Reason.UNDECIDED: "someone is in view, and still on the move",
    Reason.TOO_SMALL: "the walker is too small in the picture: walk closer to the camera",
    Reason.TOO_SHORT: "the walk is too short: take at least four steps in full view",
    Reason.CUT_OFF: "the walker is cut off by the picture's edge: keep head and feet in view",
    Reason.SEVERAL_PEOPLE: "more than one person is in view: walk alone",
    Reason.LEGS_HIDDEN: "something hides the walker's legs: move the camera until it sees the feet",
    Reason.TOO_STEEP: "the camera looks down too steeply: hang it lower, or aim it at a path further off",
    Reason.TOO_FEW_FRAMES: "frames are too few to follow a step: the camera must give 5 a second or more",
    Reason.NOT_UPRIGHT: "the walker is upside down or sideways: turn the picture with camera.rotation",
}
# Where an event's own advice is for the walker.
_FOR_THE_INSTALLER = {
    Reason.NO_STEADY_WALK: "visitors stand or turn here: aim the camera across the path by which they come",
    Reason.TOO_SHORT: "visitors take too few steps in view: move the camera back, to see 3 metres of path",
    Reason.TOO_SMALL: "visitors are too small in the picture: move the camera closer, or zoom in",
    Reason.CUT_OFF: "the picture's edge cuts visitors off: tilt the camera, or move it back",
    Reason.SEVERAL_PEOPLE: "visitors overlap in the picture: aim the camera where they walk one by one",
}


class Unfit(str, Enum):
    """Why a method could not use a walk that the default one can."""

    TOO_FRONTAL = "too_frontal"
    CURVED = "curved"
    TOO_SHORT = "too_short"
    LEGS_UNCLEAR = "legs_unclear"
    NO_TEMPLATE = "no_template"  # of the person who came first: none of their enrolled walks suits it

    @property
    def explanation(self) -> str:
        return _EXPLANATIONS[self]


_EXPLANATIONS = {
    Unfit.TOO_FRONTAL: "the walk is too frontal",
    Unfit.CURVED: "the walk has no straight stretch that is long enough",
    Unfit.TOO_SHORT: "the walk is shorter than a whole cycle",
    Unfit.LEGS_UNCLEAR: "the legs do not show clearly",
    Unfit.NO_TEMPLATE: "the likeliest person has no enrolled walk that suits the method",
}


@dataclass(frozen=True, slots=True)
class Candidate:
    """An enrolled person, and the probability that the walker is that person."""

    person: str
    score: float
    fallback: Unfit | None = None  # why this is the default recogniser's word, and not the chosen one's


def score_at(ratio: float, people: int) -> float:
    """Someone's score at this likelihood ratio, if a walk says nothing of the others. Five count at most.

    With few people enrolled, even a walk that says nothing gives each a high score.
    """
    people = min(people, CANDIDATES)
    return ratio / (ratio + people - 1 + max(people, LEAST_PEOPLE))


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
    result: Result = "unusable"
    person: str | None = None
    score: float | None = None  # of the best candidate, if there is one
    candidates: tuple[Candidate, ...] = ()
    reason: Reason | None = None
    zones: tuple[str, ...] = ()
    direction: Direction | None = None
    rules: tuple[str, ...] = ()  # the alert rules that picked it
    fault: Fault | None = None  # set when the report is of the camera, and of no walk
    azimuth_deg: int | None = None
    cadence: int | None = None  # steps a minute
    walk: str = ""  # these two are set when it is a fusion, as in a fused event
    sources: tuple[str, ...] = ()
    visit: str | None = None
    worth_asking: bool = False
    height_px: int | None = None

    def naming(self, person: str | None, ranking: Iterable[Candidate]) -> "Report":
        """The report of a usable walk: a match for this person, or unknown. `ranking` is best first."""
        listed = tuple(
            Candidate(each.person, round(float(each.score), _SCORE_DIGITS), each.fallback) for each in ranking
        )
        result = "unknown" if person is None else "match"
        score = listed[0].score if listed else None
        report = replace(self, result=result, person=person, score=score, candidates=listed, reason=None)
        return report.asking(self.worth_asking)

    def asking(self, confirmable: bool) -> "Report":
        """With `worth_asking`, which says no more of who it is than `score` does."""
        listed = self.candidates
        plausible = bool(listed) and listed[0].score >= score_at(ASKING_RATIO, len(listed))
        return replace(self, worth_asking=confirmable and plausible and self.result == "unknown")

    def among(self, enrolled: Container[str]) -> "Report | None":
        """What is left once everyone else is forgotten. A sighting of such a person goes altogether."""
        if self.person is not None and self.person not in enrolled:
            return None
        return replace(self, candidates=tuple(each for each in self.candidates if each.person in enrolled))


class NamedCandidate(msgspec.Struct, frozen=True):
    person: str
    score: float


class Event(msgspec.Struct, frozen=True):
    """One walk, the same on the command line and on MQTT."""

    id: str
    node: str
    time: str
    source: str
    first_frame: int
    last_frame: int
    result: Result
    person: str | None
    score: float | None
    candidates: tuple[NamedCandidate, ...]
    reason: Reason | None
    age_s: float
    clock_set: bool = False  # whether `time` can be trusted
    zones: tuple[str, ...] = ()
    direction: Direction | None = None
    rules: tuple[str, ...] = ()  # the alert rules that picked it
    azimuth_deg: int | None = None  # 0 across the picture, 90 towards the camera, -90 away
    cadence: int | None = None  # steps a minute
    fallback: Unfit | None = None  # why the default recogniser decided, and not `match.method`
    namesake: str | None = None  # the person's id, only while someone else has their name
    visit: str | None = None  # the same while one person stays in view; null for what is no person
    worth_asking: bool = False  # an unknown who may well be enrolled, and whose walk can be confirmed
    height_px: int | None = None  # in the camera's picture
    person_id: str | None = None  # of a match; it stays the same when the person is renamed


class Occupancy(msgspec.Struct, frozen=True):
    """How many people are in view, and how many have their feet in each zone."""

    people: int
    zones: dict[str, int]


class Placement(msgspec.Struct, frozen=True):
    """How well the camera is placed, by its latest visits."""

    visits: int
    usable: float  # the share of them with a usable walk
    reason: Reason | None  # the commonest among the rest
    height_px: int  # the median


class CameraAlert(msgspec.Struct, frozen=True):
    """The camera has been lost, covered or moved."""

    id: str
    node: str
    time: str
    camera: Fault
    age_s: float
    clock_set: bool
    result: Literal["camera"] = "camera"
    person: None = None


class FusedEvent(Event, frozen=True):
    """One walk, as several sources see it together."""

    walk: str = ""  # the id of this node's own event
    sources: tuple[str, ...] = ()  # node ids, and `@face`
