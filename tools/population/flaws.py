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
FEET = (FOOT, TOES, FOOT + RIGHT, TOES + RIGHT)
TRUNK = (PELVIS, LUMBAR, CHEST)
PARTS = (  # each has two patches of its own contrast: its bones, and their radius in metres
    (FEET, 0.1),
    (FEET, 0.1),
    ((FOREARM, FOREARM + RIGHT), 0.1),
    ((SHIN, SHIN + RIGHT), 0.13),
    ((HEAD,), 0.08),
    ((HEAD, NECK), 0.08),
    ((*TRUNK, ARM, ARM + RIGHT), 0.13),
    ((*TRUNK, THIGH, THIGH + RIGHT), 0.13),
)
ON_FEET = 4  # the first patches: even the refiner can lose a foot
RADII_M = np.repeat([radius for _, radius in PARTS], 2)


@cache
def textures() -> F32:
    """(2, TEXTURE, TEXTURE) noise of unit variance: a fine grain and a coarse one."""
    white = stream("population texture").standard_normal((2, TEXTURE, TEXTURE), np.float32)
    smooth = np.array(
        [cv2.GaussianBlur(each, (0, 0), px) for each, px in zip(white, (1.1, 3.0), strict=True)]
    )
    return np.asarray(smooth / smooth.std((1, 2), keepdims=True), np.float32)


class Flaws:
    """Most cameras have the refiner's smooth masks. The rest have a subtraction's ragged ones."""

    def __init__(self, camera: Camera, outfit: Outfit) -> None:
        place, light = (
            stream("population place", camera.seed),
            stream("population light", camera.seed, outfit.day),
        )
        self._outfit, self._camera = outfit, camera
        self.refined = bool(place.random() < 0.72)
        blur_px = place.uniform(0.8, 1.5) if self.refined else place.uniform(0.6, 1.4)
        self._level = around(place, 0.46 if self.refined else 0.33, 0.055) + around(light, 0, 0.035)
        rough = (0.035 if self.refined else 0.075) * factor(place, 0.3) * factor(light, 0.15)
        self._style = [blur_px, rough * (0.6 if self.refined else 1), rough * 1.2, rough * 0.7]
        self._scene = place.integers(TEXTURE // 4, size=2)
        self._faint = (0.08 if self.refined else 0.3) * factor(place, 0.5) * factor(light, 0.3)
        shadow = place.random() < 0.22 and light.random() < 0.75
        self._shadow_m = shadow * place.uniform(0.05, 0.14) * factor(light, 0.25)
        self._cast = light.normal(0, 0.35, 2) + place.normal(0, 0.4, 2)

    def edge(self, frames: int, rng: np.random.Generator) -> tuple[F32, F32, I32]:
        """The blur and the three noises' sizes; each frame's threshold; where it reads each noise."""
        levels = self._level + around(rng, 0, 0.015) + rng.normal(0, 0.02, frames)
        places = rng.integers(TEXTURE // 4, size=(frames, 3, 2), dtype=np.int32)
        places[:, 2] = self._scene
        return np.array(self._style, np.float32), levels.clip(0.17, 0.6).astype(np.float32), places

    def patches(self, frames: int, rng: np.random.Generator) -> tuple[I32, F32]:
        """Each patch's vertex, and by frame its two radii and the share that it adds to the contrast.

        A little moves the edge, and much makes a hole.
        """
        worn = stream("population contrast", self._outfit.person.seed, self._outfit.day, self._camera.seed)
        count = len(RADII_M)
        options = [vertices_on(*bones) for bones, _ in PARTS for _ in range(2)]
        vertices = [each[int(at * len(each))] for each, at in zip(options, worn.random(count), strict=True)]
        gains = worn.normal(0, 0.13, count) + rng.normal(0, 0.13, count) + rng.normal(0, 0.1, (frames, count))
        faint = np.repeat(worn.random(len(PARTS)) < self._faint, 2)
        gains -= faint * worn.uniform(0.3, 1, count) * rng.uniform(0.5, 1.3, (frames, count))
        sizes = np.empty((frames, count, 3), np.float32)
        sizes[..., :2] = RADII_M[:, None] * np.exp(rng.normal(0, 0.25, (frames, count, 2)))
        if self.refined:  # it knows a body's shape, and leaves no holes
            gains[:, ON_FEET:] = gains[:, ON_FEET:].clip(-0.22)
        else:  # what is behind a walker often runs in level bands
            sizes[:, faint, :2] *= np.array([1, 0.45], np.float32)
        sizes[..., 2] = gains
        return np.array(vertices, np.int32), sizes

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
