"""`legs-height`: the indirect HMM on the legs alone, and height, under the PRODUCT rule (Kale, 4.1.2).

A height in pixels says something of a person only beside another from the same spot before the same camera.
"""

import numpy as np

from edgegait.config.stages import MatchSettings
from edgegait.gait.walk import Walk
from edgegait.match.columns import Fields
from edgegait.match.methods.hmm_indirect import IndirectHmm
from edgegait.match.methods.sequence import LEGS
from edgegait.types import F64

SAME_LINE = 0.08  # in heights, between the feet of two walks at about the same distance
MAX_DRIFT = 1.15  # of the height within a walk; beyond it the walker came nearer, and has no one height
# Shares of the height: how well it repeats, and the difference that speaks neither for nor against.
REPEATS, NEUTRAL = 0.015, 0.025
MOST = 4 * NEUTRAL  # a hat or a lost head must not outweigh the legs


class LegsHeight(IndirectHmm):
    def __init__(self, settings: MatchSettings) -> None:
        super().__init__(settings, LEGS)
        self._fixed_camera = settings.fixed_camera
        self.name = f"legs{'-height' if self._fixed_camera else ''} {settings.exemplars}"
        stature = [("height", np.float32), ("feet", np.float32), ("frame_size", np.int32, (2,))]
        self.layout = np.dtype([*self.layout.descr, *stature])

    def describe(self, walk: Walk) -> Fields:
        trajectory = walk.trajectory
        # The trajectory is a robust fit already, so a frame with no head or with a shadow does not move it.
        level = trajectory.height.max() < MAX_DRIFT * trajectory.height.min()
        return {
            **super().describe(walk),
            "height": np.array(np.median(trajectory.height) if level else np.nan),
            "feet": np.array(np.median(trajectory.top + trajectory.height)),
            "frame_size": np.array(walk.recording.frame_size),
        }

    def distances(self, probe: Fields, enrolled: Fields) -> F64:
        legs = super().distances(probe, enrolled)
        if not self._fixed_camera:
            return legs
        difference = np.abs(np.log(enrolled["height"] / probe["height"]))
        comparable = (
            np.isfinite(difference)
            & (enrolled["frame_size"] == probe["frame_size"]).all(1)
            & (np.abs(enrolled["feet"] - probe["feet"]) < SAME_LINE * probe["height"])
        )
        difference = np.where(comparable, np.minimum(difference, MOST), NEUTRAL)
        return np.asarray(legs * np.hypot(difference, REPEATS) / np.hypot(NEUTRAL, REPEATS))


measure = LegsHeight
