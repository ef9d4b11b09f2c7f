"""The part of `edgegait inspect` that shows a walk's view and its joints."""

from dataclasses import dataclass

import numpy as np

from edgegait.evaluate.pages import ACCENT, FAINT, INK, SECOND, inline_plot, new_plot
from edgegait.events import Unfit
from edgegait.gait.joints.stride import Stride, find_stride
from edgegait.gait.view.geometry import View, fit_view
from edgegait.gait.view.straight import straight_segments
from edgegait.gait.walk import Walk

SKELETONS = 10
LEGS = (("left", ACCENT), ("right", SECOND))
SPACING, LEG = 0.75, 0.48  # in heights: between two skeletons, and from hip to ankle


@dataclass(frozen=True, slots=True)
class Kinematics:
    view: View
    stretches: int
    stride: Stride | None
    unfit: Unfit | None

    @classmethod
    def of(cls, walk: Walk) -> "Kinematics":
        found, stretches = find_stride(walk), len(straight_segments(walk))
        if isinstance(found, Unfit):
            return cls(fit_view(walk), stretches, None, found)
        return cls(found.view, stretches, found, None)


def skeletons(stride: Stride) -> str:
    """One cycle from the middle of the walk: the legs over their masks, and below that rectified."""
    pose, walk = stride.pose, stride.walk
    wanted = pose.cycles.mean() + np.arange(SKELETONS) / SKELETONS - 0.5
    figure, (seen, side) = new_plot(11, 3.4, rows=2)
    for place, frame in enumerate(np.unique(np.abs(pose.cycles - wanted[:, None]).argmin(1))):
        mask, height = walk.recording.silhouettes[frame], walk.trajectory.height[frame]
        origin = np.array(
            [stride.view.chests[frame, 0] - place * SPACING * height, walk.trajectory.top[frame]]
        )
        left, top = ((mask.left, mask.top) - origin) / height
        extent = (left, left + mask.width / height, top + mask.height / height, top)
        seen.imshow(np.ma.masked_equal(mask.mask, 0), extent=extent, cmap="Greys", vmin=0, vmax=3)
        for leg, (_, colour) in enumerate(LEGS):
            seen.plot(*((pose.joints[frame, leg] - origin) / height).T, ".-", color=colour, markersize=4)
            points = stride.rectified.points[frame, leg, : pose.joints.shape[2]]
            points = (points - points[0]) * (stride.view.facing * LEG, LEG) + (place * SPACING, 0)
            side.plot(*points.T, ".-", color=colour, markersize=4)
    seen.set(xlim=(-SPACING / 2, (SKELETONS - 0.5) * SPACING), ylim=(1.08, -0.04))
    for panel in (seen, side):
        panel.set_axis_off()
    side.set(ylim=(-0.82, 0.3), aspect="equal")
    return inline_plot(figure)


def curves(stride: Stride) -> str:
    frames = [mask.frame for mask in stride.walk.recording.silhouettes]
    figure, panels = new_plot(11, 4.2, rows=2, columns=2)
    views = {"In the picture": stride.image_angles_deg, "Rectified": stride.angles_deg}
    for row, joint in enumerate(("Hip", "Knee")):
        panels[2 * row].set(ylabel=f"{joint}, degrees")
        panels[2 * row + 1].sharey(panels[2 * row])
        for column, (title, angles_deg) in enumerate(views.items()):
            panel = panels[2 * row + column]
            panel.axhline(0, color=FAINT)
            for leg, (label, colour) in enumerate(LEGS):
                panel.plot(frames, angles_deg[:, leg, row], color=colour, label=label)
            panel.set(**({"xlabel": "Frame"} if row else {"title": title}))
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside right upper", frameon=False, labelcolor=INK
    )
    return inline_plot(figure)
