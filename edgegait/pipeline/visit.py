"""What has been said of one visitor: their name, the rules that they have met, and what is held back."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from edgegait.config.stages import GaitSettings
from edgegait.events import Candidate, Reason, Report
from edgegait.gait.walk import Sighting
from edgegait.names import new_id
from edgegait.pipeline.follower import Stay
from edgegait.pipeline.stretches import is_short, joined

ANNOUNCE_S = 2.7  # from full view to the first event; the rest of 3 s is for the next frame and the sending
LEAVING_S = 1.0  # a walk with no more than this to come is decided then, to spare it a second event
MOVING_S = 1.0  # since the latest step
MAX_MOVING_S = 10.0  # for which moving about puts off the rules for strangers
RULED_OUT = 0.25  # over the number enrolled: half the score of a walk that says nothing either way


def ruled_out(ranking: Sequence[Candidate], people: int) -> bool:
    """Whether a walk speaks against everyone who is enrolled, and is not merely too poor to name."""
    return all(each.score * people < RULED_OUT for each in ranking)


def is_due(stay: Stay, time_s: float) -> bool:
    """Whether a stay must have an event by now. Those who part again at once have had theirs."""
    since_s = stay.began_s if stay.whole_s is None else stay.whole_s
    return time_s - since_s >= ANNOUNCE_S or (stay.over and not stay.after_meeting)


def is_leaving(stay: Stay, time_s: float) -> bool:
    return stay.leaves_s - time_s <= LEAVING_S and not (stay.met or stay.over)


def is_moving(stay: Stay, time_s: float) -> bool:
    return not stay.over and time_s - stay.moved_s < MOVING_S


def may_yet_be_named(stay: Stay, time_s: float, wait_s: float) -> bool:
    """Whether they move, or have only just stopped or gone behind something."""
    stood_s, stayed_s = time_s - stay.moved_s, time_s - stay.began_s
    return not stay.over and stood_s < max(wait_s, MOVING_S) and stayed_s < wait_s + MAX_MOVING_S


def reason_for(stay: Stay, time_s: float, min_height: int) -> Reason:
    """Why someone who has given no walk so far has given none."""
    if stay.people > 1:
        return Reason.SEVERAL_PEOPLE
    if stay.whole_s is None:
        return Reason.CUT_OFF
    if stay.height < min_height:
        return Reason.TOO_SMALL
    return Reason.UNDECIDED if is_moving(stay, time_s) else Reason.NO_STEADY_WALK


@dataclass(eq=False, slots=True)
class Visit:
    """One for each stay. The stay of someone who returns takes over the id, and never the name."""

    id: str = field(default_factory=new_id)
    alerted: set[tuple[str, str | None]] = field(default_factory=set)  # each rule's name, and the person
    person: str | None = None
    # Once it may be someone else, the next event begins another visit unless it gives the `expected` name.
    expected: str | None = None
    doubted: bool = False  # that goes for an `expected` of None too
    reported: bool = False
    zones: set[str] = field(default_factory=set)  # that its events have listed
    held: list[Report] = field(default_factory=list)  # kept from the rules, since a name may still come
    stretch: Sighting | None = None  # short and without a name, for the next to be joined to
    denied: set[str] = field(default_factory=set)  # who someone has said that it is not

    def resumed(self) -> "Visit":
        return Visit(self.id, self.alerted, expected=self.person or self.expected, denied=self.denied)

    def deny(self, person: str) -> None:
        self.denied.add(person)
        self.person, self.expected = (
            None if each == person else each for each in (self.person, self.expected)
        )

    def doubt(self) -> None:
        """From here on it may be someone else."""
        self.person, self.expected, self.doubted = None, self.person or self.expected, self.reported

    def take(self, report: Report) -> Report:
        """The report as this visitor's. If it contradicts their name, it is the first of another visit."""
        known = self.expected or (report.person and self.person)
        if (known or self.doubted) and known != report.person:
            self.id, self.alerted, self.zones = new_id(), set(), set()
        self.person, self.expected = report.person or self.person, None
        self.reported, self.doubted = True, False
        if report.person:
            self.held, self.stretch = [], None
        elif report.reason is not Reason.UNDECIDED:
            self.held = [each for each in self.held if each.reason is not Reason.UNDECIDED]
        return replace(report, visit=self.id, worth_asking=report.worth_asking and not self.person)

    def pool(self, sighting: Sighting, settings: GaitSettings) -> Sighting:
        """A stretch that has ended, with the one before if both are short. So it is no further look."""
        if self.stretch and is_short(sighting):
            sighting = joined(self.stretch, sighting, settings) or sighting
        if sighting.stretch:
            self.stretch = sighting if is_short(sighting) else None
        return sighting

    def release(self) -> list[Report]:
        """What was held, usable walks first. Whoever was undecided has given no steady walk."""
        held, self.held = sorted(self.held, key=lambda each: each.result == "unusable"), []
        return [
            replace(each, reason=Reason.NO_STEADY_WALK) if each.reason is Reason.UNDECIDED else each
            for each in held
        ]
