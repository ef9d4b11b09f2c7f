"""How much more evidence a person's name needs here, since someone else was wrongly given it.

A raise is a natural logarithm of odds. It is kept with the person's id and the day, and with nothing of the
walker. It is never shared or backed up: the look-alike passes this camera.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import msgspec

from edgegait.events import Candidate
from edgegait.gait.camera.model import CameraModel
from edgegait.gallery import rows
from edgegait.gallery.database import Database
from edgegait.gallery.notes import Note
from edgegait.match.recogniser import Index

LEAST_RAISE, MOST_RAISE = 1.0, 4.0  # of one mistake, and of all together: odds of about 3 and 55 to 1
FADE_DAYS = 60
DAY_S = 86_400


class _Raise(msgspec.Struct, frozen=True):
    log_odds: float
    day: int  # from 1970

    def left(self, day: int) -> float:
        """A clock that has gone back leaves it whole."""
        return min(self.log_odds, MOST_RAISE) * (1 - max(day - self.day, 0) / FADE_DAYS)


class _Raises(msgspec.Struct, frozen=True):
    people: dict[str, _Raise] = {}


def day_of(wall_s: float) -> int:
    return int(wall_s // DAY_S)


def log_odds(score: float) -> float:
    score = min(max(score, 1e-9), 1 - 1e-9)
    return math.log(score / (1 - score))


def read(database: Database, day: int) -> dict[str, float]:
    """By person id: what is left of each raise on that day."""
    stored = _note(database).read().people
    return {person: left for person, each in stored.items() if (left := each.left(day)) > 0}


def move(database: Database, person: str, by: float, day: int) -> float:
    """Raise a person's bar, or lower it, as far as the bounds allow. Returns how far it moved."""
    with database.writing() as db:
        note, enrolled = _note(database), {label.person for label in rows.labels(db)}
        stored = {id_: each for id_, each in note.read().people.items() if id_ in enrolled}
        before = max(stored[person].left(day), 0.0) if person in stored else 0.0
        stored[person] = _Raise(min(max(before + by, 0.0), MOST_RAISE), day)
        note.keep(_Raises({id_: each for id_, each in stored.items() if each.left(day) > 0}))
        rows.note_change(db)
    return stored[person].log_odds - before


def _note(database: Database) -> Note[_Raises]:
    return Note(database, "raised bars", _Raises())


@dataclass(frozen=True, slots=True)
class Raised:
    """An index in which some people's odds are lower. What they lose goes to a stranger, and to no rival."""

    whole: Index
    raises: Mapping[str, float]

    def rank(self, template: bytes, camera: CameraModel | None = None) -> list[Candidate]:
        return sorted(map(self._lowered, self.whole.rank(template, camera)), key=lambda each: -each.score)

    def _lowered(self, candidate: Candidate) -> Candidate:
        if candidate.person not in self.raises:
            return candidate
        kept = candidate.score * math.exp(-self.raises[candidate.person])
        return replace(candidate, score=kept / (kept + 1 - candidate.score))
