"""The empty scene: a textured floor, and a wall with doors, windows and pictures."""

from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from edgegait.sim.camera import Camera
from edgegait.sim.chance import mottle, stream
from edgegait.sim.outfit import random_colour
from edgegait.types import U8

TEXTURE_PX = 512
TEXTURE_M = 12.0  # the side of the square that repeats, mirrored
DRAWN_WIDTH_PX = 640  # every frame size is resampled from this one, so all show the same place
SKIRTING_PX = 5


@dataclass(frozen=True)
class Backdrop:
    """The default is pale all over, so that dark outfits and skin stand out."""

    seed: int = 0
    wall_m: float = 8.0  # how far behind the world's origin the wall stands
    floor_luma: float = 190.0
    wall_luma: float = 205.0
    grain: float = 4.0  # of the floor, in grey levels; the wall has half
    fittings: int = 9  # rectangles on the wall
    contrast: float = 18.0  # of fittings, skirting and floor joints, in grey levels
    saturation: float = 5.0
    tile_m: float = 1.0  # 0 for a floor without joints

    @classmethod
    def from_seed(cls, seed: int, *, wall_m: float = 8.0) -> "Backdrop":
        """Any tones, so a walker may be hard to tell from it."""
        rng = stream("backdrop", seed)
        return cls(
            seed=seed,
            wall_m=wall_m,
            floor_luma=rng.uniform(50, 200),
            wall_luma=rng.uniform(60, 225),
            grain=rng.uniform(1, 16),
            fittings=int(rng.integers(40)),
            contrast=rng.uniform(15, 90),
            saturation=rng.uniform(2, 20),
            tile_m=rng.uniform(0.3, 1.5) * rng.integers(2),
        )

    def render(self, camera: Camera) -> tuple[U8, U8]:
        """The BGR picture, and a mask that is 255 on the wall and 0 on the floor. Both are read-only."""
        return _render(self, camera)


def _surface(rng: np.random.Generator, backdrop: Backdrop, luma: float, grain: float, marks: U8) -> U8:
    """`marks` is (TEXTURE_PX, TEXTURE_PX, 3), with 128 where the surface has its own colour."""
    texture = grain * mottle(rng, (TEXTURE_PX, TEXTURE_PX), (1.5, 5, 20, 80))[..., None]
    colour = np.array(random_colour(rng, luma, backdrop.saturation), np.float32)
    return np.asarray((texture + (colour - 128) + marks).clip(0, 255), np.uint8)


@lru_cache(maxsize=4)
def _textures(backdrop: Backdrop) -> tuple[U8, U8]:
    """Floor and wall. The wall's first row lies on the floor."""
    rng = stream("textures", backdrop.seed)
    px_per_m = TEXTURE_PX / TEXTURE_M
    floor, wall = np.full((2, TEXTURE_PX, TEXTURE_PX, 3), 128, np.uint8)
    if backdrop.tile_m:
        pitch = round(backdrop.tile_m * px_per_m)
        floor[::pitch] = floor[:, ::pitch] = round(128 - backdrop.contrast)
    wall[:SKIRTING_PX] = round(128 + backdrop.contrast * rng.choice((-1, 1)))
    for _ in range(backdrop.fittings):
        left = rng.integers(TEXTURE_PX)
        foot = int(max(rng.uniform(-1.5, 3), 0) * px_per_m)
        width, height = (rng.uniform(0.1, (1.5, 2.2)) * px_per_m).astype(int)
        luma = 128 + backdrop.contrast * rng.uniform(-1, 1)
        wall[foot : foot + height, left : left + width] = random_colour(rng, luma, 2 * backdrop.saturation)
    return (
        _surface(rng, backdrop, backdrop.floor_luma, backdrop.grain, floor),
        _surface(rng, backdrop, backdrop.wall_luma, backdrop.grain / 2, wall),
    )


@lru_cache(maxsize=4)
def _render(backdrop: Backdrop, camera: Camera) -> tuple[U8, U8]:
    size = (DRAWN_WIDTH_PX, round(DRAWN_WIDTH_PX * camera.size[1] / camera.size[0]))
    matrix = replace(camera, size=size).matrix
    m, left_m = TEXTURE_M / TEXTURE_PX, -TEXTURE_M / 2
    # Both textures start at the foot of the wall, and their rows count away from it.
    onto_floor = matrix @ [[m, 0, left_m], [0, -m, backdrop.wall_m], [0, 0, 0], [0, 0, 1]]
    onto_wall = matrix @ [[m, 0, left_m], [0, 0, backdrop.wall_m], [0, m, 0], [0, 0, 1]]
    foot = np.cross(onto_wall[:, 0], onto_wall[:, 2])  # the line where they meet, in the picture
    rows, columns = np.ogrid[: size[1], : size[0]]
    on_wall = rows < -(foot[0] * columns + foot[2]) / foot[1]
    floor, wall = (
        cv2.warpPerspective(texture, onto, size, borderMode=cv2.BORDER_REFLECT)
        for texture, onto in zip(_textures(backdrop), (onto_floor, onto_wall), strict=True)
    )
    picture, mask = (
        np.asarray(cv2.resize(image, camera.size, interpolation=cv2.INTER_AREA), np.uint8)
        for image in (np.where(on_wall[..., None], wall, floor), on_wall.astype(np.uint8) * 255)
    )
    picture.flags.writeable = mask.flags.writeable = False
    return picture, mask
