"""Follows several people. Where it cannot tell who is who, it ends their tracks rather than guess."""

import itertools
import math
from collections import deque

from edgegait.vision.blobs import PERSON_SHARE, Figure, Labeller
from edgegait.vision.box import Box
from edgegait.vision.silhouette import Silhouette

HISTORY_S = 0.8  # longer than a step, so that the swing of the limbs averages out
SETTLED_S = 0.35
SLOW_FRAME_S = 0.24
WALKING_PACE = 0.6  # heights a second
TRAVEL = 0.4  # in heights
GROWTH = 1.15  # of the height, for someone who walks along the line of sight
STIR = 0.03  # in heights
SWELL_AREA = 1.45  # over the recent most; one person's outline does not grow that fast
SWELL_HEIGHT = 1.2

MAX_TRACKS = 16
MIN_HEIGHT = 12  # pixels
LOST_S = 0.3
STALL_S = 0.55
CROSSING_S = 1.2  # how long two people who pass each other may overlap
CLAIM_SHARE = 0.25  # of the smaller box
TWIN_SHARE = 0.6  # a new track that is this much like another, and beside it, is a person too
FRAGMENT_HEIGHT, GLIMPSED_HEIGHT = 0.3, 0.7  # of a figure's; the second is for a track that was seen once
SPLIT_SHARE = 0.83  # of the area, for the larger part
SPLIT_HEIGHT = 0.45
PASSING_SPEED = 0.2  # heights a second
RETURN_HEIGHT = 1.2

_numbers = itertools.count()


class Track:
    """Where an object is and has lately been."""

    def __init__(self, figure: Figure, time_s: float) -> None:
        self.number = next(_numbers)
        self.box = figure.box  # as last seen
        self.expected = figure.box  # in the current frame
        self.area = figure.area
        self.velocity = (0.0, 0.0)  # pixels a second
        self.born_s = self.seen_s = self.stirred_s = time_s
        self.covered_s = time_s  # when it was last seen, or known to be behind or before someone
        self.silhouette: Silhouette | None = None  # in the current frame, if it was seen by itself
        self.settled = False  # it has lasted: it is more than a flicker or a piece of something else
        self.travelled = False  # it has gone somewhere, unlike a tree or a patch of sunlight
        self.several = False  # it is known to be more than one person
        self.person = False  # it is known to be a person, or several
        self.people = 0  # how many it holds now
        self.doubted = False  # it is not known to be one, and has mostly looked like something else
        self.met = False  # it has shared a figure with another track, or came of one that held several people
        self.hidden = False  # it has shared a figure with another track since it was last seen
        self.merged = False  # it ended by running into another track
        self._origin = self._rest = figure.box
        self._history: deque[tuple[float, Box, int]] = deque([(time_s, figure.box, figure.area)])

    def box_at(self, time_s: float) -> Box:
        """Where it will be, if it keeps its velocity."""
        ahead_s = time_s - self.seen_s
        return self.box.moved(round(self.velocity[0] * ahead_s), round(self.velocity[1] * ahead_s))

    def predict(self, time_s: float, interval_s: float) -> None:
        self.expected, ahead_s = self.box_at(time_s), time_s - self.seen_s
        if len(self._history) == 1 and interval_s > SLOW_FRAME_S:  # it may have gone either way, and far
            self.expected = self.expected.padded(int(WALKING_PACE * self.box.height * ahead_s), 0)
        self.silhouette = None

    def note_walk(self) -> None:
        """It has taken steps as only a person does."""
        self.person, self.people = True, max(self.people, 1)

    def swells_to(self, figure: Figure) -> bool:
        """Whether the figure is too large to be this object alone."""
        if figure.area < SWELL_AREA * self.area and figure.box.height < SWELL_HEIGHT * self.box.height:
            return False
        return figure.area > SWELL_AREA * max(area for _, _, area in self._history) or (
            figure.box.height > SWELL_HEIGHT * max(box.height for _, box, _ in self._history)
        )

    def see(self, figure: Figure, time_s: float) -> None:
        """Move to where the object was found."""
        box = self.box = figure.box
        self.area, self.seen_s, self.hidden = figure.area, time_s, False
        self.covered_s = time_s
        self.settled = time_s - self.born_s >= SETTLED_S
        while len(self._history) > 1 and time_s - self._history[0][0] > HISTORY_S:
            self._history.popleft()
        then_s, then, _ = self._history[0]
        self._history.append((time_s, box, figure.area))
        across, down = _displacement(then, box)
        self.velocity = across / (time_s - then_s), down / (time_s - then_s)

        if not self.settled:
            self._origin = box  # a patch of light grows as it appears
        elif not self.travelled:
            origin = self._origin
            self.travelled = math.hypot(*_displacement(origin, box)) > TRAVEL * box.height or (
                max(box.height, origin.height) > GROWTH * min(box.height, origin.height)
            )
        rest, stir = self._rest, 1 + STIR * (box.bottom - box.top)
        if (
            abs(box.left - rest.left) > stir
            or abs(box.right - rest.right) > stir
            or abs(box.top - rest.top) > stir
            or abs(box.bottom - rest.bottom) > stir
        ):
            self._rest, self.stirred_s = box, time_s


def _displacement(start: Box, end: Box) -> tuple[float, float]:
    return (
        (end.left + end.right - start.left - start.right) / 2,
        (end.top + end.bottom - start.top - start.bottom) / 2,
    )


class Tracker:
    """Gives each figure to at most one track, and each track at most one figure."""

    def __init__(self, labeller: Labeller, view: Box) -> None:
        self.tracks: list[Track] = []  # oldest first
        self._labeller = labeller
        self._inside = view.padded(-2, -2)

    def predict(self, time_s: float, interval_s: float) -> None:
        """Begin a frame. After a stall, whoever is there now may be somebody else."""
        self.tracks = [track for track in self.tracks if time_s - track.covered_s < STALL_S]
        for track in self.tracks:
            track.predict(time_s, interval_s)

    def update(self, figures: list[Figure], frame: int, time_s: float) -> None:
        """Take the frame's figures, largest first. A track that has ended leaves `tracks`."""
        claims: dict[Figure, list[Track]] = {figure: [] for figure in figures}
        for track in self.tracks:
            box, claimed, best = track.expected, None, 0.0
            for figure in figures:
                near = figure.box.left < box.right and figure.box.right > box.left
                if near and (fit := _fit(box, figure.box)) > best:
                    claimed, best = figure, fit
            if claimed is not None:
                claims[claimed].append(track)
        unclaimed = [figure for figure, tracks in claims.items() if not tracks]
        newcomers = [(figure, False) for figure in unclaimed]
        ended: list[Track] = []
        for figure, tracks in claims.items():
            if not (people := tracks):
                continue
            if len(tracks) > 1:
                people = _people_among(tracks, figure)
                ended += [track for track in tracks[1:] if not track.settled]
            for track in people:
                track.met |= len(people) > 1
            if self._resolve(figure, people, unclaimed, frame, time_s):
                continue
            ended += people
            for track in people:
                track.merged = len(people) > 1
            several = sum(map(self._in_full_view, people)) > 1 or any(track.several for track in people)
            newcomers.append((figure, several and len(people) > 1))

        self.tracks = [
            track
            for track in self.tracks
            if track not in ended and time_s - track.covered_s < LOST_S and time_s - track.seen_s < CROSSING_S
        ]
        for figure, several in newcomers:
            if figure.box.height >= MIN_HEIGHT and self._make_room(figure):
                self.tracks.append(track := Track(figure, time_s))
                track.several = several
                track.met = any((old.met or old.several) and old.expected.shared(figure.box) for old in ended)
                self._cut_out(track, figure, frame)

    def _make_room(self, figure: Figure) -> bool:
        """When all tracks are taken, by leaves say, a much larger newcomer ends the smallest."""
        if len(self.tracks) == MAX_TRACKS:
            smallest = min(self.tracks, key=lambda track: track.area)
            if figure.area > 2 * smallest.area:
                self.tracks.remove(smallest)
        return len(self.tracks) < MAX_TRACKS

    def _resolve(
        self, figure: Figure, people: list[Track], unclaimed: list[Figure], frame: int, time_s: float
    ) -> bool:
        """Give the figure to its track, or have its tracks wait. False if they must end instead."""
        first = people[0]
        if len(people) > 1:
            if len(people) > 2 or not _pass_each_other(*people):
                return False
            for track in people:
                track.hidden, track.covered_s = True, time_s
            return True
        for other in unclaimed:
            if _splits(first, figure, other):
                first.several = True
                return False
        if not self._continues(first, figure):
            return True  # it may be a bad mask; if it lasts, the track is lost and a new one begins
        first.see(figure, time_s)
        self._cut_out(first, figure, frame)
        return True

    def _continues(self, track: Track, figure: Figure) -> bool:
        """Whether the figure can be the same object, and nothing more."""
        if track.hidden:
            heights = track.box.height, figure.box.height
            if max(heights) > RETURN_HEIGHT * min(heights):
                return False
        if not (track.settled and track.swells_to(figure)):
            return True
        return not self._in_full_view(track)

    def _in_full_view(self, track: Track) -> bool:
        return track.box.around(self._inside) == self._inside

    def _cut_out(self, track: Track, figure: Figure, frame: int) -> None:
        bits = self._labeller.pack(figure.blobs, figure.box)
        track.silhouette = Silhouette.packed(frame, track.seen_s, figure.box, bits)


def _fit(expected: Box, found: Box) -> float:
    """Intersection over union, or 0 where the boxes hardly meet."""
    if not (shared := expected.shared(found)):
        return 0.0
    one, other = expected.area, found.area
    return 0.0 if shared < CLAIM_SHARE * (one if one < other else other) else shared / (one + other - shared)


def _people_among(tracks: list[Track], figure: Figure) -> list[Track]:
    """Sort the tracks that claim one figure, likeliest first, and return the distinct people."""
    tracks.sort(key=lambda track: (track.settled, track.area), reverse=True)
    others = (track for track in tracks[1:] if not _is_fragment(track, figure))
    return [tracks[0], *(track for track in others if _is_another_person(track, tracks[0]))]


def _is_fragment(track: Track, figure: Figure) -> bool:
    """Whether it was only the first sign of this figure: a hand, a shadow, or a half of a head."""
    glimpsed = track.seen_s == track.born_s and not track.met
    least = (GLIMPSED_HEIGHT if glimpsed else FRAGMENT_HEIGHT) * figure.box.height
    return not track.settled and track.box.height < least


def _is_another_person(track: Track, first: Track) -> bool:
    """Whether a second track in one figure is somebody else, and not the first one's legs or head."""
    if track.area < PERSON_SHARE * first.area:
        return False
    small, tall = sorted((track.box.height, first.box.height))
    overlap = -track.box.gaps(first.box)[1]
    if not (track.settled and track.travelled):
        return overlap > TWIN_SHARE * tall and track.area > TWIN_SHARE * first.area
    return overlap > small / 2 or math.dist(track.velocity, first.velocity) > PASSING_SPEED * tall


def _pass_each_other(one: Track, other: Track) -> bool:
    """Whether they go opposite ways, so that each will come out on the far side."""
    slower = min(abs(track.velocity[0]) / track.box.height for track in (one, other))
    return one.velocity[0] * other.velocity[0] < 0 and slower > PASSING_SPEED


def _splits(track: Track, figure: Figure, other: Figure) -> bool:
    """Whether what was one figure has come apart into two people, side by side."""
    return (
        (track.settled or track.several)
        and max(figure.area, other.area) < SPLIT_SHARE * track.area
        and min(figure.area, other.area) > (1 - SPLIT_SHARE) * track.area
        and other.box.shared(track.expected) > other.box.area / 2
        and -figure.box.gaps(other.box)[1] > SPLIT_HEIGHT * track.box.height
    )
