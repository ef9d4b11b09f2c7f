"""A pinhole camera. The world is in metres: x to the camera's right, y away from it, z up from the floor."""

from dataclasses import dataclass

import numpy as np

from edgegait.types import F64

AIM_HEIGHT_M = 0.9


@dataclass(frozen=True)
class Camera:
    """Looks at a point at hip height above the world's origin."""

    size: tuple[int, int] = (320, 240)  # width, height
    distance_m: float = 6.0  # along the floor
    elevation_deg: float = 6.0  # how steeply it looks down
    fov_deg: float = 45.0  # across the width
    roll_deg: float = 0.0

    @property
    def focal_px(self) -> float:
        return float(self.size[0] / 2 / np.tan(np.radians(self.fov_deg / 2)))

    @property
    def position_m(self) -> F64:
        rise_m = self.distance_m * np.tan(np.radians(self.elevation_deg))
        return np.array([0.0, -self.distance_m, AIM_HEIGHT_M + rise_m])

    @property
    def matrix(self) -> F64:
        """(3, 4), from the world to pixels, whose centres are at whole numbers. Its last row gives depth."""
        tilt, roll = np.radians([self.elevation_deg, self.roll_deg])
        aim = np.array([[1, 0, 0], [0, -np.sin(tilt), -np.cos(tilt)], [0, np.cos(tilt), -np.sin(tilt)]])
        cos, sin = self.focal_px * np.cos(roll), self.focal_px * np.sin(roll)
        lens = np.array([[cos, -sin, (self.size[0] - 1) / 2], [sin, cos, (self.size[1] - 1) / 2], [0, 0, 1]])
        return np.asarray(lens @ np.column_stack([aim, -aim @ self.position_m]))


def project(matrix: F64, points_m: F64) -> tuple[F64, F64]:
    """Pixels (..., 2) and depths (...) of points (..., 3)."""
    seen = points_m @ matrix[:, :3].T + matrix[:, 3]
    return seen[..., :2] / seen[..., 2:], seen[..., 2]
