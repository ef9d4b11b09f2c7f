"""Cameras as they hang, and the paths that people take before them."""

import math
from dataclasses import dataclass

import numpy as np

from edgegait.sim.chance import around, pick, stream
from edgegait.types import F64
from population.person import DEG, choose, factor

KINDS = {  # how common; the ranges of height and distance in metres, and of distortion
    "level": (0.54, (0.9, 1.8), (4.0, 11.0), (0.0, 0.1)),
    "wall": (0.17, (2.0, 3.0), (4.0, 9.0), (0.0, 0.4)),
    "doorbell": (0.13, (1.1, 1.5), (2.2, 4.5), (0.3, 0.9)),
    "corner": (0.16, (2.2, 3.4), (2.8, 5.5), (0.1, 0.8)),
}
RATES = {"5": 0.09, "7.5": 0.06, "10": 0.22, "12.5": 0.35, "15": 0.2, "25": 0.06, "30": 0.02}
SIZES = ((320, 240), (320, 240), (352, 240), (320, 180), (426, 240))
LEAST_PX, MOST_PX = 45, 200
ALONG_M = np.linspace(-4, 4, 81)


@dataclass(frozen=True)
class Path:
    centre_m: tuple[float, float]
    heading_deg: float  # 0 goes to the camera's right, and 90 away from it


class Camera:
    """It stands over the origin and looks along y, with x to its right and z up."""

    def __init__(self, seed: int) -> None:
        rng = stream("population camera", seed)
        self.seed = seed
        self.kind = choose(rng, {name: row[0] for name, row in KINDS.items()})
        self.fps = float(choose(rng, RATES))
        self.pixel_aspect = (
            pick(rng, (4 / 3, 4 / 3, 3 / 4, 12 / 11, 10 / 11, 1.5)) if rng.random() < 0.12 else 1.0
        )
        self.roll_deg = rng.uniform(-15, 15) if rng.random() < 0.12 else around(rng, 0, 1.5)
        views = [
            choose(rng, {"side": 0.66 if self.kind == "level" else 0.42, "diagonal": 0.28, "frontal": 0.14})
        ]
        views.append("diagonal" if views[0] == "side" else "side")
        while True:
            self._hang(rng)
            self.paths = [self._path(rng, view) for view in views]
            if all(np.ptp(self.in_view(path, 1.95)) > 2.4 for path in self.paths):
                break

    def _hang(self, rng: np.random.Generator) -> None:
        self.height_m, self.distance_m, self.distortion = (
            rng.uniform(*span) for span in KINDS[self.kind][1:]
        )
        tall_px = float(np.clip(100 * factor(rng, 0.27), 55, 175))
        below = math.atan2(self.height_m - 0.9, self.distance_m)
        self.focal_px = tall_px * self.distance_m / 1.72 / math.cos(below) ** 2
        width, height = (160, 120) if tall_px < 95 and rng.random() < 0.5 else pick(rng, SIZES)
        self.size = (round(width / self.pixel_aspect), height)
        self.pitch_deg = (below + rng.uniform(-0.3, 0.3) * (height - tall_px) / self.focal_px) / DEG  # down
        cp, sp = math.cos(self.pitch_deg * DEG), math.sin(self.pitch_deg * DEG)
        cr, sr = math.cos(self.roll_deg * DEG), math.sin(self.roll_deg * DEG)
        turn = np.array([[cr, -sr, 0], [sr, cr, 0], [0, 0, 1]]) @ np.array(
            [[1, 0, 0], [0, -sp, -cp], [0, cp, -sp]]
        )
        self.matrix = np.column_stack([turn, -self.height_m * turn[:, 2]])  # to right, down and ahead
        self.lens = np.array(
            [self.focal_px / self.pixel_aspect, self.focal_px, self.distortion, *self.size], np.float32
        )

    def _path(self, rng: np.random.Generator, view: str) -> Path:
        angle = {
            "side": around(rng, 0, 3 if self.kind == "level" else 9),
            "diagonal": rng.uniform(22, 65),
            "frontal": rng.uniform(70, 90),
        }[view]
        across = around(rng, 0, 0.08) * self.size[0] / self.focal_px
        return Path((across * self.distance_m, self.distance_m), angle * pick(rng, (-1, 1)))

    def view(self, path: Path) -> F64:
        """(3, 4): from a walk along the x axis to the camera's axes."""
        c, s = math.cos(path.heading_deg * DEG), math.sin(path.heading_deg * DEG)
        x, y = path.centre_m
        return np.asarray(self.matrix @ np.array([[c, -s, 0, x], [s, c, 0, y], [0, 0, 1, 0], [0, 0, 0, 1]]))

    def in_view(self, path: Path, stature_m: float) -> F64:
        """The part of a path, in metres, where a walker is whole in the picture and of a useful size."""
        view = self.view(path)
        marks = np.array([[0, 0, stature_m + 0.06, 1], [0.45, 0, -0.04, 1], [-0.45, 0, -0.04, 1]]) @ view.T
        seen = marks + ALONG_M[:, None, None] * view[:, 0]
        flat = seen[..., :2] / seen[..., 2:].clip(0.05)
        pixels = flat / np.sqrt(1 + self.distortion * (flat**2).sum(2, keepdims=True)) * self.lens[:2]
        tall = pixels[:, 1:, 1].mean(1) - pixels[:, 0, 1]
        good = (np.abs(pixels) < self.lens[3:] / 2 - 2).all((1, 2)) & (seen[..., 2] > 1).all(1)
        good &= (tall > LEAST_PX) & (tall < MOST_PX)
        return ALONG_M[good][[0, -1]] if good.any() else np.zeros(2)
