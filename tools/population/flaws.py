"""How a mask differs from the true outline: by camera, by day, by outfit and by frame."""

from functools import cache

import cv2
import numpy as np

from edgegait.sim.chance import around, stream
from edgegait.types import F32, F64, I32
from population.camera import Camera
from population.outfit import Outfit
from population.person import factor, vertices_on
from population.rig import (
    ARM,
    CHEST,
    FOOT,
    FOREARM,
    HEAD,
    LUMBAR,
    NECK,
    PELVIS,
    RIGHT,
    SHADOW,
    SHIN,
    THIGH,
    TOES,
)

TEXTURE = 512
PATCHES = 14
PARTS = (  # that may be as bright as what is behind them, and a patch's radius in metres
    ((FOOT, TOES, FOOT + RIGHT, TOES + RIGHT), 0.09),
    ((FOOT, TOES, FOOT + RIGHT, TOES + RIGHT), 0.09),
    ((SHIN, SHIN + RIGHT), 0.1),
    ((HEAD, NECK), 0.045),
    ((FOREARM, FOREARM + RIGHT), 0.075),
    ((PELVIS, LUMBAR, CHEST, ARM, ARM + RIGHT), 0.075),
    ((PELVIS, LUMBAR, CHEST, THIGH, THIGH + RIGHT), 0.075),
)


@cache
def textures() -> F32:
    """(2, TEXTURE, TEXTURE) noise of unit variance: a fine grain and a coarse one."""
    white = stream("population texture").standard_normal((2, TEXTURE, TEXTURE), np.float32)
    smooth = np.array(
        [cv2.GaussianBlur(each, (0, 0), px) for each, px in zip(white, (1.1, 3.0), strict=True)]
    )
    return np.asarray(smooth / smooth.std((1, 2), keepdims=True), np.float32)


class Flaws:
    """Three cameras in four have the refiner's smooth masks. The rest have a subtraction's ragged ones."""

    def __init__(self, camera: Camera, outfit: Outfit) -> None:
        place, light = (
            stream("population place", camera.seed),
            stream("population light", camera.seed, outfit.day),
        )
        self._outfit, self._camera = outfit, camera
        self.refined = bool(place.random() < 0.72)
        blur_px = place.uniform(0.7, 1.3) if self.refined else place.uniform(0.5, 1.1)
        self._level = around(place, 0.47 if self.refined else 0.38, 0.07) + around(light, 0, 0.035)
        rough = (0.035 if self.refined else 0.075) * factor(place, 0.3) * factor(light, 0.15)
        self._style = [blur_px, rough * (0.6 if self.refined else 1), rough * 1.2, rough * 0.7]
        self._scene = place.integers(TEXTURE // 4, size=2)
        self._faint = (0.05 if self.refined else 0.25) * factor(place, 0.5) * factor(light, 0.3)
        shadow = place.random() < 0.22 and light.random() < 0.75
        self._shadow_m = shadow * place.uniform(0.05, 0.14) * factor(light, 0.25)
        self._cast = light.normal(0, 0.35, 2) + place.normal(0, 0.4, 2)

    def edge(self, frames: int, rng: np.random.Generator) -> tuple[F32, F32, I32]:
        """The blur and the three noises' sizes; each frame's threshold; where it reads each noise."""
        levels = self._level + around(rng, 0, 0.015) + rng.normal(0, 0.02, frames)
        places = rng.integers(TEXTURE // 4, size=(frames, 3, 2), dtype=np.int32)
        places[:, 2] = self._scene
        return np.array(self._style, np.float32), levels.clip(0.17, 0.72).astype(np.float32), places

    def patches(self, frames: int, rng: np.random.Generator) -> tuple[I32, F32]:
        """For each frame and patch: its vertex; and its two radii and what it adds to the mask."""
        worn = stream("population contrast", self._outfit.person.seed, self._outfit.day, self._camera.seed)
        vertices, sizes = np.empty((frames, PATCHES), np.int32), np.empty((frames, PATCHES, 3), np.float32)
        draws = worn.random((len(PARTS), 4))
        for part, (bones, radius) in enumerate(PARTS):
            options, pair = vertices_on(*bones), slice(2 * part, 2 * part + 2)
            vertices[:, pair] = options[(draws[part, :2] * len(options)).astype(int)]
            faint = draws[part, 2] < self._faint * (2 if part < 2 else 1)
            sizes[:, pair] = radius, radius, -faint.item() * (0.3 + 0.8 * draws[part, 3])
        # The last two come and go anywhere, as a bite or a bulge.
        anywhere = vertices_on(
            *range(FOREARM), *range(THIGH, FOREARM + RIGHT), *range(THIGH + RIGHT, TOES + RIGHT)
        )
        vertices[:, -2:] = anywhere[rng.integers(len(anywhere), size=(frames, 2))]
        sizes[:, -2:, 2] = rng.normal(-0.1, 0.1 + 0.6 * self._faint, (frames, 2)).clip(-1, 0.45)
        sizes *= np.exp(rng.normal(0, 0.3, sizes.shape))
        return vertices, sizes

    def cast_shadows(self, moves: F64, rng: np.random.Generator) -> None:
        """A disc on the floor under each foot, which shrinks as the foot rises."""
        discs = moves[:, SHADOW:]
        radius = (
            self._shadow_m
            * (1.5 - discs[..., 2, 3] / 0.16).clip(0, 1)
            * rng.uniform(0.6, 1.3, discs.shape[:2])
        )
        discs[..., 0, 0], discs[..., 1, 1], discs[..., 2, 3] = 1.5 * radius, 1.2 * radius, 0
        discs[..., :2, 3] += radius[..., None] * self._cast + [0.05, 0]
