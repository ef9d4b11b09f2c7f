"""One decision for each walk, as soon as the evidence suffices."""

from dataclasses import dataclass
from typing import Literal

from edgegait.config.stages import INVARIANT, MatchSettings
from edgegait.events import Candidate, Reason
from edgegait.gait.quality import MIN_SPEED
from edgegait.gait.view.geometry import glance
from edgegait.gait.walk import Sighting, Walk
from edgegait.match.recogniser import Index, Recogniser
from edgegait.types import Point

# Each look at an unfinished walk is another chance to name a stranger, so it must leave less doubt.
EARLY_DOUBT = 0.1
EARLY_STEPS = 3


@dataclass(frozen=True, slots=True)
class Decision:
    """What one walk came to. People are opaque ids."""

    result: Literal["match", "unknown", "unusable"]
    person: str | None
    score: float | None  # of the best candidate, if there is one
    candidates: tuple[Candidate, ...]
    reason: Reason | None
    first_frame: int
    last_frame: int
    path: tuple[Point, ...] = ()  # of the feet, oldest first
    azimuth_deg: float | None = None
    cadence_hz: float | None = None


class Judge:
    """Hears the sightings of one camera."""

    def __init__(self, recogniser: Recogniser, settings: MatchSettings) -> None:
        self._recogniser = recogniser
        # Those take too long to repeat at every step, and would find the start of any walk too short.
        self._early = settings.early and not set(settings.methods) & set(INVARIANT)
        self._named: set[int] = set()  # walks that were decided and have not yet ended

    def consider(self, sighting: Sighting, index: Index) -> Decision | None:
        """The walk's decision, or None if that must wait or has been given."""
        if sighting.serial in self._named:
            if sighting.ended:
                self._named.remove(sighting.serial)
            return None
        span = sighting.first_frame, sighting.last_frame, sighting.path
        if sighting.walk is None:
            return Decision("unusable", None, None, (), sighting.reason, *span)
        if not sighting.ended and not (self._early and sighting.walk.rhythm.steps >= EARLY_STEPS):
            return None

        candidates = tuple(index.rank(self._recogniser.template(sighting.walk)))
        score = candidates[0].score if candidates else None
        doubt = (1 - self._recogniser.threshold) * (1 if sighting.ended else EARLY_DOUBT)
        if score is not None and 1 - score <= doubt:
            if not sighting.ended:
                self._named.add(sighting.serial)
            return Decision(
                "match", candidates[0].person, score, candidates, None, *span, *_gait(sighting.walk)
            )
        if not sighting.ended:
            return None
        return Decision("unknown", None, score, candidates, None, *span, *_gait(sighting.walk))


def _gait(walk: Walk) -> tuple[float | None, float]:
    """A walker on a treadmill has no path, and so no azimuth."""
    return glance(walk).azimuth_deg if walk.trajectory.speed >= MIN_SPEED else None, walk.rhythm.cadence_hz
