"""One object, followed from frame to frame."""

import math
from collections import deque

from edgegait.vision.box import Box
from edgegait.vision.figures import Figure
from edgegait.vision.silhouette import Silhouette

HISTORY_S = 0.8  # longer than a step, so that the swing of the limbs averages out
SETTLED_S = 0.35
TRAVEL = 0.4  # in heights
GROWTH = 1.15  # of the height, for someone who walks along the line of sight
STIR = 0.03  # in heights
SWELL_AREA = 1.45  # over the recent most; one person's outline does not grow that fast
SWELL_HEIGHT = 1.2


class Track:
    """Where an object is and has lately been."""

    def __init__(self, figure: Figure, time_s: float) -> None:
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
        self.hidden = False  # it has shared a figure with another track since it was last seen
        self.merged = False  # it ended by running into another track
        self._origin = self._rest = figure.box
        self._history: deque[tuple[float, Box, int]] = deque([(time_s, figure.box, figure.area)])

    def predict(self, time_s: float) -> None:
        ahead_s = time_s - self.seen_s
        self.expected = self.box.moved(round(self.velocity[0] * ahead_s), round(self.velocity[1] * ahead_s))
        self.silhouette = None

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
