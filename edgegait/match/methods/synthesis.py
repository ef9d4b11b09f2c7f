"""`synthesis`: the legs of the synthesised side view under DTW, fused with height (Kale, 5.3 and 5.4.1)."""

from dataclasses import replace

import numpy as np

from edgegait.config.stages import MatchSettings
from edgegait.events import Unfit
from edgegait.gait.view.geometry import View, project
from edgegait.gait.view.straight import sideways_segment
from edgegait.gait.view.synthesis import Plane, side_view
from edgegait.gait.walk import Walk
from edgegait.match.columns import Fields
from edgegait.match.methods import sequence
from edgegait.match.methods.legs_height import MOST, NEUTRAL
from edgegait.match.methods.silhouette import Silhouettes
from edgegait.types import F64

MIN_STEPS = 2.0
SAME_ROW = 0.01  # in heights, between the feet of two walks at the same distance
HEIGHT_GAIN = (
    5.0  # the thesis scales a distance by 1 plus the heights' difference, which is too faint to count
)


class Synthesis:
    neighbours = 1
    variant = ""

    def __init__(self, settings: MatchSettings) -> None:
        self._fixed_camera = settings.fixed_camera
        self.name = "synthesis height" if self._fixed_camera else "synthesis"
        # Both steps are pooled into one, so a single half-cycle says it all.
        self._legs = Silhouettes(MatchSettings(legs_only=True, half_cycles=1, either_foot=False))
        self.layout = np.dtype([*self._legs.layout.descr, ("stature", np.float32, (2, 2))])

    def view(self, walk: Walk) -> tuple[Fields, float] | Unfit:
        if walk.recording.optics.homography:
            plane, stature = Plane.given(walk), np.full((2, 2), np.nan)
        elif isinstance(found := sideways_segment(walk, MIN_STEPS), Unfit):
            return found
        else:
            walk, plane, stature = found[0], Plane.of(*found), _stature(*found)
        side, phases = side_view(walk, plane), walk.rhythm.phases
        # At a slant the legs' spread widens one step and narrows the next. Their mean is free of it.
        pooled = np.tensordot(sequence.nearness(phases, phases), side, 1).astype(np.uint8)
        fields = self._legs.describe(replace(walk, silhouettes=pooled))
        return {**fields, "stature": stature}, float(plane.slants.mean())

    def distances(self, probe: Fields, enrolled: Fields) -> F64:
        legs = self._legs.distances(probe, enrolled)
        if not self._fixed_camera:
            return legs
        return np.asarray(
            legs * (1 + HEIGHT_GAIN * _height_differences(probe["stature"], enrolled["stature"]))
        )


def _stature(walk: Walk, view: View) -> F64:
    """At the walk's far end and its near one: the row of the feet and the height, in picture heights."""
    ends = np.array([[(along, 0, up) for up in (0, 1)] for along in view.along[[0, -1]]])
    feet, crowns = project(view.camera, ends)[..., 1].T / walk.recording.frame_size[1]
    return np.column_stack([feet, feet - crowns])[np.argsort(feet)]


def _height_differences(probe: F64, enrolled: F64) -> F64:
    """To one camera, people whose feet are on one row are equally far off, whichever way they walk."""
    far, near = np.maximum(probe[0, 0], enrolled[:, 0, 0]), np.minimum(probe[1, 0], enrolled[:, 1, 0])
    rows, (first, last) = (far + near) / 2, enrolled.transpose(1, 2, 0)
    shares = ((rows - first[0]) / (last[0] - first[0] + 1e-6)).clip(0, 1)
    own = np.interp(rows, *probe.T)
    differences = np.abs(np.log((first[1] + shares * (last[1] - first[1])) / own))
    return np.where(far - near < SAME_ROW * own, np.minimum(differences, MOST), NEUTRAL)


measure = Synthesis
