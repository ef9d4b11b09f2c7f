"""How far any point near a walker's legs is from the edge of their mask."""

import cv2
import numpy as np

from edgegait.gait.walk import Walk
from edgegait.types import C128, F32, F64, U8

SCALE = 80  # cells in a height
ROWS, COLUMNS = 56, 72
UNIT = 1e-4  # of a stored distance, in heights; int16 holds three heights


class Edges:
    """Signed distances to the mask's edge near the legs, positive outside. Places are `x + iy` pixels."""

    def __init__(self, walk: Walk, middles: F64) -> None:
        masks, heights = walk.recording.silhouettes, walk.trajectory.height
        self._zooms = SCALE / heights[:, None]
        corners = middles - np.array([COLUMNS, ROWS]) / 2 / self._zooms
        self._corners = as_complex(corners)[:, None]
        self._windows = np.empty((len(masks), ROWS, COLUMNS), np.int16)
        for window, mask, corner, height in zip(self._windows, masks, corners, heights, strict=True):
            skipped, margin = int(np.clip(corner[1] - mask.top, 0, mask.height - 1)), int(height / 12) + 1
            inside = np.zeros((mask.height - skipped + margin, mask.width + 2 * margin), np.uint8)
            inside[:-margin, margin:-margin] = mask.mask[skipped:]
            # Both transforms measure to the centres of pixels, half a pixel beyond the edge.
            distances = np.subtract(_to_zero(1 - inside), _to_zero(inside)) + inside - np.float32(0.5)
            x, y = corner - (mask.left - margin + 0.5, mask.top + skipped + 0.5)
            window[:] = cv2.warpAffine(
                distances * np.float32(1 / (UNIT * height)),
                np.array([[height / SCALE, 0, x], [0, height / SCALE, y]]),
                (COLUMNS, ROWS),
                flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                borderMode=cv2.BORDER_REPLICATE,
            )

    def at(self, places: C128) -> F32:
        """In heights, for places (frames, points)."""
        cells = (places - self._corners) * self._zooms
        x = cells.real.clip(0, COLUMNS - 1)
        y = cells.imag.clip(0, ROWS - 1) + ROWS * np.arange(len(cells))[:, None]
        tall = self._windows.reshape(-1, COLUMNS)
        found = cv2.remap(tall, x.astype(np.float32), y.astype(np.float32), cv2.INTER_LINEAR)
        return np.asarray(found * np.float32(UNIT), np.float32)


def as_complex(points: F64) -> C128:
    return np.asarray(points[..., 0] + 1j * points[..., 1])


def _to_zero(mask: U8) -> F32:
    return np.asarray(cv2.distanceTransform(mask, cv2.DIST_L2, 3), np.float32)
