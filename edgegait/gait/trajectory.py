"""Where a walker is in the picture and how large, free of the bob of each step and of bad masks.

On a straight walk at a steady pace, 1/height and top/height are linear in time under any
perspective: these are the lines through the head and the feet. They are fitted locally, so a
change of pace or a drifting camera bends them.
"""

import math
from dataclasses import dataclass

import numpy as np

from edgegait.gait.outline import Outlines
from edgegait.types import F64

SMOOTHING_S = 0.7
OUTLIER = 0.04  # in heights; a frame this far off the fit has half the weight


class Smoother:
    """Local straight-line fits to values at given times."""

    def __init__(self, times_s: F64, sigma_s: float) -> None:
        self._times_s = times_s - times_s[0]
        # In place, since a long walk's square matrices would set the size of a node's heap.
        window = np.subtract.outer(self._times_s, self._times_s)
        window *= window
        window *= -0.5 / sigma_s**2
        self.window: F64 = np.exp(window, out=window)

    def fit(self, values: F64, weights: F64 | float = 1.0) -> F64:
        """The fitted value at each time, for each row of `values`."""
        t = self._times_s
        s0, m1, m2 = (weights * t ** np.arange(3)[:, None]) @ self.window
        s1, s2 = m1 - t * s0, m2 - 2 * t * m1 + t * t * s0 + 1e-9  # moments about each time
        scale = 1 / (s0 * s2 - s1 * s1)
        fitted: F64 = (values * weights) @ self.window * ((s2 + s1 * t) * scale)
        fitted -= (values * (weights * t)) @ self.window * (s1 * scale)
        return fitted


@dataclass(frozen=True, slots=True)
class Trajectory:
    """Pixels, for each frame."""

    top: F64
    height: F64
    centre: F64  # x of the upper body, as seen
    sideways: float  # speed across the line of sight, in heights a second; positive to the right
    approach: float  # the same along it, positive towards the camera; rough, as the lens is not known

    @property
    def speed(self) -> float:
        return math.hypot(self.sideways, self.approach)

    @property
    def azimuth_deg(self) -> float:
        """Roughly how far the walk is from a side view: 0 to 90."""
        return math.degrees(math.atan2(abs(self.approach), abs(self.sideways)))


def fit_trajectory(outlines: Outlines, frame_size: tuple[int, int]) -> Trajectory:
    smoother = Smoother(outlines.time_s, SMOOTHING_S)
    height = np.full_like(outlines.height, np.median(outlines.height))
    top, tolerance = outlines.top, 10 * OUTLIER
    for _ in range(4):
        misfit = np.hypot(outlines.height - height, outlines.top - top) / (tolerance * height)
        weights = 1 / (1 + misfit**2) ** 2 + 1e-6
        inverse, ratio = smoother.fit(np.stack([np.ones_like(top), outlines.top]) / outlines.height, weights)
        height = 1 / np.maximum(inverse, 0.5 / outlines.height.max())
        top, tolerance = ratio * height, max(tolerance / 2.5, OUTLIER)
    span_s = outlines.time_s[-1] - outlines.time_s[0]
    across = np.sum(np.diff(outlines.centre) / height[1:])
    # A usual lens has a focal length near the picture's longer side, which gives the distance.
    along = max(frame_size) * (1 / height[0] - 1 / height[-1])
    return Trajectory(top, height, outlines.centre, float(across / span_s), float(along / span_s))
