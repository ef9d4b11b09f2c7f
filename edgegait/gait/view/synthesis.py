"""Draws a walker as another camera would see them (Kale, 5.2.4 and 5.4.2).

The walker is taken as flat, in the upright plane of the path, so one homography carries them to any view.
That is the thesis's 5.10, whose denominator should have `x - x_ref`: as printed, the point that the view
turns about moves. It also takes the depth as constant where the plane recedes, which the homography here does
not.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from edgegait.gait.normalise import MARGIN
from edgegait.gait.outline import Outlines, measure
from edgegait.gait.view.geometry import View, project, unproject
from edgegait.gait.walk import COLUMNS, ROWS, Walk
from edgegait.types import F64, U8

# Up the body, in heights: its breadth over its depth, and the radius of a leg where the two are apart.
LEVELS = (0.0, 0.25, 0.55, 0.72, 0.88)
BREADTHS = (0.0, 0.3, 1.4, 2.1, 0.85)
RADII = (0.015, 0.025, 0.0, 0.0, 0.0)
APART = (0.03, 0.035, 0.0, 0.0, 0.0)  # and how far each leg is from the path's plane
TRAILING, CROTCH = 0.02, 0.06  # how far the legs part behind the chest, and over what width
MAX_SLANT = 1.3  # radians; nearer to frontal the corrections grow without bound
STANDING = 0.1  # in heights; a walker who gets no further is on a treadmill


@dataclass(frozen=True, slots=True)
class Plane:
    """The plane of a walk. A point in it is (forward, up), in heights."""

    to_picture: F64  # (3, 3)
    centres: F64  # (frames,) forward, of the upper body
    slants: F64  # (frames,) radians from a side view
    splays: F64  # (frames,) from -1 to 1: whether the leading leg is the one that the slant moves forwards

    @classmethod
    def of(cls, walk: Walk, view: View) -> "Plane":
        to_picture = view.camera[:, [0, 2, 3]]
        return cls(to_picture, unproject(to_picture, view.chests)[:, 0], view.slants, _splays(walk))

    @classmethod
    def given(cls, walk: Walk) -> "Plane":
        """From the recording's own homography, which needs no movement."""
        shares = np.diag([*walk.recording.frame_size, 1])
        to_side = shares @ np.reshape(walk.recording.optics.homography, (3, 3)) @ np.linalg.inv(shares)
        trajectory, x = (
            walk.trajectory,
            Outlines.of([measure(mask) for mask in walk.recording.silhouettes]).centre,
        )
        crowns, chests, feet = (
            project(to_side, np.column_stack([x, trajectory.top + trajectory.height * share]))
            for share in (0, 0.28, 1)
        )
        floor, height = np.median(feet[:, 1]), np.median(feet[:, 1] - crowns[:, 1])
        forward = -height if chests[-1, 0] - chests[0, 0] < -STANDING * height else height
        to_picture = np.linalg.inv(to_side) @ [[forward, 0, 0], [0, -height, floor], [0, 0, 1]]
        centres = chests[:, 0] / forward
        ends = np.array([[(-0.05, 0.5), (0.05, 0.5)], [(0, 0.45), (0, 0.55)]])
        crosses = project(to_picture, ends + np.outer(centres, [1, 0])[:, None, None])
        wide, tall = np.abs(np.diff(crosses, axis=2)[:, [0, 1], 0, [0, 1]]).T
        return cls(to_picture, centres, np.arccos(np.minimum(wide / tall, 1)), _splays(walk))

    def sources(self, frame: int, forward: F64, up: F64, slant: float = 0.0) -> F64:
        """(2, 3, ...): x and y of three pixels, which are all on the walker if a point is, seen from `slant`.

        A body is not flat. At a slant its breadth shows, and the plane would pass that off as depth (5.12).
        So the trunk is narrowed as an elliptic column would be, and each leg loses as much at both edges.
        """
        seen, wanted = np.tan(np.minimum(np.abs([self.slants[frame], slant]), MAX_SLANT))
        breadths = np.interp(up, LEVELS, BREADTHS)
        ahead = (forward - self.centres[frame]) * (
            np.hypot(1, breadths * seen) / np.hypot(1, breadths * wanted)
        )
        splay = np.interp(up, LEVELS, APART) * self.splays[frame] * (seen - wanted)
        ahead += splay * np.tanh((ahead + TRAILING) / CROTCH) + self.centres[frame]
        excess = np.interp(up, LEVELS, RADII) * max(np.hypot(1, seen) - np.hypot(1, wanted), 0)
        three = np.array([ahead, ahead - excess, ahead + excess])
        x, y, depth = (
            three * by_forward + (up * by_up + rest) for by_forward, by_up, rest in self.to_picture
        )
        return np.array([x / depth, y / depth])


def _splays(walk: Walk) -> F64:
    """The legs are side by side, so at a slant one step looks wider than it is and the next narrower."""
    sides = np.tanh(2 * np.sin(np.pi * walk.rhythm.phases))
    widths = walk.widths[:, :2, ROWS // 2 :].sum((1, 2))
    return np.asarray(sides * np.sign(sides @ (widths - widths.mean())))


def sample(image: U8, x: F64, y: F64) -> U8:
    """An image at places (rows, columns); 0 outside it."""
    x32, y32 = ((each - 0.5).astype(np.float32) for each in (x, y))
    return np.asarray(cv2.remap(image, x32, y32, cv2.INTER_LINEAR), np.uint8)


def coverage(walk: Walk, frame: int, sources: F64) -> U8:
    """How much of each point the walker covers, from 0 to 255."""
    mask, (x, y) = walk.recording.silhouettes[frame], sources.reshape(2, -1, sources.shape[-1])
    covered = sample(mask.mask * np.uint8(255), x - mask.left, y - mask.top)
    return np.asarray(covered.reshape(sources.shape[1:]).min(0))


def side_view(walk: Walk, plane: Plane) -> U8:
    """The walk's silhouettes as `Walk` has them, but seen squarely from the side."""
    rows, columns = ((each + 0.5) / (ROWS - 2 * MARGIN) for each in np.ogrid[:ROWS, :COLUMNS])
    forward, up = columns - columns.mean(), rows.mean() + 0.5 - rows
    return np.array(
        [coverage(walk, n, plane.sources(n, forward + x, up)) for n, x in enumerate(plane.centres)]
    )
