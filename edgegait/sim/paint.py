"""Draws one posed body as a sprite: its coverage, its colours or its shadow."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from edgegait.sim.body import Solid
from edgegait.sim.camera import project
from edgegait.sim.chance import mottle, stream
from edgegait.sim.outfit import Cloth
from edgegait.sim.skeleton import Bone
from edgegait.types import F32, F64, I32, U8

OUTLINE_POINTS = 16
# OpenCV fills a polygon's border too. Drawing at least this tall keeps that excess to about 3 mm.
DRAWN_HEIGHT_PX = 280
SHADOW_HEIGHT_PX = 70
MAX_OVERSAMPLING = 8
SUBPIXEL_BITS = 4
NEAREST_M = 0.3
SWATCH_PX = 64
SWATCH_M = 0.8  # the side of the square of cloth that repeats
LIMB_RADIUS_M = 0.05
ROUNDNESS = 0.9  # how strongly a limb's lit side differs from its other side

_TURN = np.linspace(0, 2 * np.pi, OUTLINE_POINTS, endpoint=False)
_COS, _SIN = np.cos(_TURN), np.sin(_TURN)


@dataclass(frozen=True)
class Sprite:
    window: tuple[slice, slice]  # rows and columns of the frame
    alpha: U8  # the share of each pixel that is covered, out of 255


@lru_cache(maxsize=64)
def _swatch(cloth: Cloth) -> F32:
    """(SWATCH_PX, SWATCH_PX) grey levels that the pattern and the creases add to the cloth's colour."""
    rng = stream("swatch", round(sum(cloth.colour) * 1000))
    shape = (SWATCH_PX, SWATCH_PX)
    down_m, across_m = np.indices(shape) * (SWATCH_M / SWATCH_PX)
    rows, columns = (np.sin(2 * np.pi * metres / cloth.repeat_m) > 0 for metres in (down_m, across_m))
    pattern = {
        "plain": np.zeros(shape),
        "stripes": rows,
        "checks": rows / 2 + columns / 2,
        "band": np.abs(down_m - rng.uniform(0, SWATCH_M)) < cloth.repeat_m / 2,
        "print": mottle(rng, shape, [cloth.repeat_m / SWATCH_M * SWATCH_PX / 2]) > 0.6,
    }[cloth.pattern]
    creases = mottle(rng, shape, (3, 7, 16)) * cloth.creases * np.mean(cloth.colour)
    return np.asarray(cloth.contrast * pattern + creases, np.float32)


class Figure:
    """A body in one pose. Each method takes the (3, 4) matrix from the world to a frame of `size`."""

    def __init__(self, body: Solid, joints_m: F64, axes_m: F64) -> None:
        self._body, self._joints_m, self._trunk = body, joints_m, axes_m[Bone.PELVIS]
        axes = axes_m[body.bones]
        self._centres_m = joints_m[body.bones] + (axes @ body.centres[..., None])[..., 0]
        self._radii_m = axes * body.radii[:, None, :]

    def coverage(self, matrix: F64, size: tuple[int, int], detail_px: int = DRAWN_HEIGHT_PX) -> Sprite | None:
        """None when nothing of the body is in the frame."""
        drawn = self._draw(matrix, size, detail_px, np.arange(len(self._body.pieces)))
        return drawn[0] if drawn else None

    def shadow(self, matrix: F64, size: tuple[int, int], blur_px: float) -> Sprite | None:
        """`matrix` flattens the body onto the surface that takes the shadow."""
        sprite = self.coverage(matrix, size, SHADOW_HEIGHT_PX)
        if sprite is None:
            return None
        reach = int(2 * blur_px) + 1
        rows, columns = sprite.window
        top, left = min(reach, rows.start), min(reach, columns.start)
        bottom, right = min(reach, size[1] - rows.stop), min(reach, size[0] - columns.stop)
        alpha = cv2.copyMakeBorder(sprite.alpha, top, bottom, left, right, cv2.BORDER_CONSTANT, value=(0,))
        alpha = cv2.GaussianBlur(alpha, (2 * reach + 1, 2 * reach + 1), blur_px)
        window = (
            slice(rows.start - top, rows.stop + bottom),
            slice(columns.start - left, columns.stop + right),
        )
        return Sprite(window, np.asarray(alpha, np.uint8))

    def picture(self, matrix: F64, size: tuple[int, int], light_x: float) -> tuple[Sprite, F32] | None:
        """The sprite and its BGR colours, already multiplied by its coverage.

        `light_x` is -1 for light from the picture's left and 1 for light from its right.
        """
        body = self._body
        view = matrix[2, :2] / np.linalg.norm(matrix[2, :2])
        beyond = body.orders[:, :2] @ (view @ self._trunk[:2, :2]) / np.linalg.norm(self._trunk[:, 0])
        drawn = self._draw(
            matrix, size, DRAWN_HEIGHT_PX, np.argsort(body.orders[:, 2] - beyond, kind="stable")
        )
        if drawn is None:
            return None
        sprite, labels = drawn
        height, width = sprite.alpha.shape
        palette = np.zeros((256, 1, 3), np.uint8)
        # Far limbs lie in the body's shade, which also tells them from the near ones.
        shade = (1 - 1.3 * beyond).clip(0.8, 1.08)[:, None]
        palette[1 : len(shade) + 1, 0] = (shade * [piece.cloth.colour for piece in body.pieces]).clip(0, 255)
        flat = cv2.resize(cv2.applyColorMap(labels, palette), (width, height), interpolation=cv2.INTER_AREA)

        _, depth_m = project(matrix, self._joints_m[Bone.PELVIS])
        px_per_m = float(np.linalg.norm(np.cross(matrix[0, :3], matrix[2, :3])) / depth_m)
        alpha = sprite.alpha.astype(np.float32) / 255
        step = len(labels) // height
        weave = self._weave(matrix, sprite, labels[step // 2 :: step, step // 2 :: step], px_per_m) * alpha
        radius_px = LIMB_RADIUS_M * px_per_m
        bulge = cv2.GaussianBlur(alpha, (0, 0), radius_px, borderType=cv2.BORDER_CONSTANT)
        slope = np.array([[0, -0.5, 0], [light_x, 0, -light_x], [0, 0.5, 0]]) * (ROUNDNESS * radius_px / 2)
        lit = 1 + cv2.filter2D(bulge, -1, slope)
        return sprite, np.asarray((flat + weave[..., None]) * lit[..., None], np.float32)

    def _weave(self, matrix: F64, sprite: Sprite, labels: U8, px_per_m: float) -> F32:
        """Each pixel's pattern and creases, pinned to its piece's bone so that they move with it."""
        body = self._body
        cloths = {cloth: index for index, cloth in enumerate({piece.cloth: 0 for piece in body.pieces})}
        swatches = np.stack([_swatch(cloth) for cloth in cloths])
        pins, _ = project(matrix, self._joints_m[body.bones[body.starts[1:] - 1]])
        pieces = np.maximum(labels, 1) - 1
        rows, columns = np.ogrid[sprite.window]
        scale = SWATCH_PX / SWATCH_M / px_per_m
        down = np.floor((rows - pins[:, 1].take(pieces)) * scale).astype(int) % SWATCH_PX
        across = np.floor((columns - pins[:, 0].take(pieces)) * scale).astype(int) % SWATCH_PX
        which = np.array([cloths[piece.cloth] for piece in body.pieces]).take(pieces)
        return np.asarray(swatches[which, down, across])

    def _outlines(self, matrix: F64) -> F64 | None:
        """(ellipsoids, OUTLINE_POINTS, 2) pixels. Perspective is taken as constant across one ellipsoid."""
        centres, depths = project(matrix, self._centres_m)
        if depths.min() < NEAREST_M:
            return None
        jacobians = (matrix[:2, :3] - centres[..., None] * matrix[2, :3]) / depths[:, None, None]
        across, down = (jacobians @ self._radii_m).transpose(1, 0, 2)
        # The Cholesky factor of the ellipse's 2x2 shape matrix maps a circle onto it.
        a = np.sqrt((across * across).sum(axis=1, keepdims=True) + 1e-9)
        b = (across * down).sum(axis=1, keepdims=True) / a
        c = np.sqrt(np.abs((down * down).sum(axis=1, keepdims=True) - b * b))
        return np.asarray(centres[:, None] + np.stack([a * _COS, b * _COS + c * _SIN], axis=-1))

    def _draw(
        self, matrix: F64, size: tuple[int, int], detail_px: int, order: NDArray[np.intp]
    ) -> tuple[Sprite, U8] | None:
        """The sprite, and an oversampled image of its window that holds each piece's number, from 1."""
        outlines = self._outlines(matrix)
        if outlines is None:
            return None
        xs, ys = outlines[..., 0], outlines[..., 1]
        left, right = max(int(xs.min()) - 1, 0), min(int(xs.max()) + 3, size[0])
        top, bottom = max(int(ys.min()) - 1, 0), min(int(ys.max()) + 3, size[1])
        width, height = right - left, bottom - top
        if width <= 0 or height <= 0:
            return None
        step = min(int(np.ceil(detail_px / max(np.ptp(xs), np.ptp(ys)))), MAX_OVERSAMPLING)
        fine = (outlines + np.array([0.5 - left, 0.5 - top])) * step - 0.5
        points: I32 = np.rint(fine * (1 << SUBPIXEL_BITS)).astype(np.int32).reshape(-1, 2)
        labels = np.zeros((height * step, width * step), np.uint8)
        starts = (self._body.starts * OUTLINE_POINTS).tolist()
        for piece in order.tolist():
            hull = cv2.convexHull(points[starts[piece] : starts[piece + 1]])
            cv2.fillConvexPoly(labels, hull, (piece + 1,), cv2.LINE_8, SUBPIXEL_BITS)
        _, covered = cv2.threshold(labels, 0, 255, cv2.THRESH_BINARY)
        alpha = cv2.resize(covered, (width, height), interpolation=cv2.INTER_AREA)
        return Sprite((slice(top, bottom), slice(left, right)), np.asarray(alpha, np.uint8)), labels
