"""A walk's joints through both stages, and the one cycle that they repeat."""

from dataclasses import dataclass

import numpy as np

from edgegait.events import Unfit
from edgegait.gait.joints import fourier
from edgegait.gait.joints.markerless import Pose, find_pose
from edgegait.gait.joints.rectify import Rectified, limb_angles, rectify
from edgegait.gait.view.geometry import View
from edgegait.gait.view.straight import sideways_segment
from edgegait.gait.walk import Walk
from edgegait.types import F64

MIN_STEPS = 2.4  # a whole cycle, and enough of the next to triangulate
MAX_MISFIT = 0.02  # in heights
HIP, KNEE, ANKLE, TOES, CROWN = range(5)


@dataclass(frozen=True, slots=True)
class Stride:
    walk: Walk  # the straight segment that was used
    view: View
    pose: Pose
    rectified: Rectified  # of the pose's joints, and then the crown

    @property
    def angles_deg(self) -> F64:
        """(frames, 2, 2): left and right, hip and knee, as a side view would show them."""
        return limb_angles(self.rectified.points)

    @property
    def image_angles_deg(self) -> F64:
        """The same before rectification."""
        return limb_angles(self.pose.joints * (self.view.facing, -1))

    def cycle(self) -> tuple[F64, float]:
        """The Fourier model of each point (TERMS, points, 2) about the hip's path, and the stride."""
        points, cycles = self.rectified.points.copy(), self.pose.cycles
        # A cubic, so that neither a change of pace nor an error in the epipole passes for part of the cycle.
        powers = np.vander(cycles - cycles.mean(), 4 if np.ptp(cycles) > 2 else 2)
        hips = points[:, :, HIP].reshape(len(points), -1)
        trend = np.linalg.lstsq(powers, hips, rcond=None)[0]
        smooth = (powers @ trend).reshape(-1, 2, 1, 2)
        series = fourier.fit_series(cycles, (points - smooth).reshape(len(points), 2, -1))
        stride = np.ptp(smooth[..., 0], axis=0).mean() / np.ptp(cycles)
        return series.reshape(fourier.TERMS, -1, 2), float(stride)


def find_stride(walk: Walk) -> Stride | Unfit:
    found = sideways_segment(walk, MIN_STEPS)
    if isinstance(found, Unfit):
        return found
    segment, view = found
    pose = find_pose(segment, view)
    crowns = np.repeat(view.crowns[:, None, None], 2, axis=1)
    period_s = float(np.polyfit(pose.cycles, pose.times_s, 1)[0])
    rectified = rectify(pose.times_s, np.concatenate([pose.joints, crowns], axis=2), period_s)
    if rectified is None or not pose.misfit <= MAX_MISFIT:
        return Unfit.LEGS_UNCLEAR
    return Stride(segment, view, pose, rectified)
