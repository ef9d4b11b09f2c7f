"""Walkers, a backdrop and a camera, played as frames with their ground truth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from edgegait.capture.frame import Frame
from edgegait.sim.backdrop import Backdrop
from edgegait.sim.body import Body
from edgegait.sim.camera import Camera, project
from edgegait.sim.chance import stream, wander
from edgegait.sim.motion import Poses, Walker
from edgegait.sim.paint import Figure, Sprite
from edgegait.sim.skeleton import Bone
from edgegait.types import F64, U8

EMPTY_TAIL_S = 0.7
SHAKE_PERIOD_S = 0.9
DRIFT_PERIOD_S = 6.0
NOISE_OFFSETS = 1 << 16  # each frame takes its noise from one bank, at one of this many places
HALF_COVERED = 127


@dataclass(frozen=True)
class Light:
    """One distant lamp."""

    shadow: float = 0.0  # the share of the light that a shadow takes away
    azimuth_deg: float = 35.0  # 0 shines from behind the camera; positive throws shadows to the right
    elevation_deg: float = 40.0
    softness_m: float = 0.04

    def casts(self, wall_m: float) -> tuple[F64, F64 | None]:
        """(4, 4) matrices that slide a point along the light onto the floor and, if it is lit, the wall."""
        azimuth, elevation = np.radians([self.azimuth_deg, self.elevation_deg])
        ray = np.array([np.sin(azimuth), np.cos(azimuth), -np.tan(elevation), 0])
        floor = np.eye(4) - np.outer(ray / ray[2], [0, 0, 1, 0])
        return floor, (np.eye(4) - np.outer(ray / ray[1], [0, 1, 0, -wall_m]) if ray[1] > 0.05 else None)


@dataclass(frozen=True)
class Conditions:
    """What the camera does to the picture. Each amount is a standard deviation."""

    noise: float = 1.5  # grey levels
    blur_px: float = 0.0
    shake_px: float = 0.0
    exposure_drift: float = 0.0  # of the gain
    grey: bool = False


@dataclass(frozen=True)
class Truth:
    """One walker in one frame."""

    walker: int  # index into `Scene.walkers`
    mask: U8  # (height, width), 255 where this walker is seen; nearer walkers hide parts
    joints_m: F64  # (len(JOINTS), 3) in the world
    joints_px: F64  # (len(JOINTS), 2) x and y, hidden or not
    angles_deg: F64  # (2, len(ANGLES)): left leg, right leg
    phase: float  # gait cycles; whole at a left heel strike


@dataclass(frozen=True)
class Shot:
    frame: Frame
    mask: U8  # (height, width), 255 on any walker
    truths: tuple[Truth, ...]  # the walkers who are in the frame, far to near


@dataclass(frozen=True)
class Scene:
    """Every iterator starts from the first frame and gives the same frames each time."""

    walkers: Sequence[Walker]
    camera: Camera = field(default_factory=Camera)
    backdrop: Backdrop = field(default_factory=Backdrop)
    light: Light = field(default_factory=Light)
    conditions: Conditions = field(default_factory=Conditions)
    fps: float = 25.0
    duration_s: float | None = None  # by default, until EMPTY_TAIL_S after the last walker has gone
    seed: int = 0  # of noise, shake and drift

    def __len__(self) -> int:
        last_s = max((walker.end_s for walker in self.walkers), default=0.0)
        return round(self.fps * (last_s + EMPTY_TAIL_S if self.duration_s is None else self.duration_s))

    def frames(self) -> Iterator[Frame]:
        """BGR pictures, or grey ones if the conditions say so."""
        for index in range(len(self)):
            yield self._frame(index, self._picture(index)[0])

    def masks(self) -> Iterator[Frame]:
        """Grey frames that are 255 on walkers and 0 elsewhere. Quicker, as no picture is painted."""
        for index in range(len(self)):
            matrix, size = self._matrices[index], self.camera.size
            sprites = [figure.coverage(matrix, size) for _, figure in self._figures(index)]
            yield self._frame(index, self._mask([sprite for sprite in sprites if sprite]))

    def shots(self) -> Iterator[Shot]:
        """Pictures with their ground truth."""
        for index in range(len(self)):
            yield self.shot(index)

    def shot(self, index: int) -> Shot:
        picture, seen = self._picture(index)
        sprites = list(seen.values())
        truths = []
        for rank, (walker, sprite) in enumerate(seen.items()):
            poses = self._poses[walker]
            truths.append(
                Truth(
                    walker=walker,
                    mask=self._mask([sprite]) & ~self._mask(sprites[rank + 1 :]),
                    joints_m=poses.joints_m[index],
                    joints_px=project(self._matrices[index], poses.joints_m[index])[0],
                    angles_deg=poses.angles_deg[index],
                    phase=float(poses.phase[index]),
                )
            )
        return Shot(self._frame(index, picture), self._mask(sprites), tuple(truths))

    @cached_property
    def _times_s(self) -> F64:
        return np.arange(len(self), dtype=np.float64) / self.fps

    @cached_property
    def _poses(self) -> list[Poses]:
        return [walker.poses(self._times_s) for walker in self.walkers]

    @cached_property
    def _bodies(self) -> list[Body]:
        return [Body(walker.person.build, walker.worn, walker.pockets) for walker in self.walkers]

    @cached_property
    def _shakes(self) -> F64:
        """(frames, 3, 3) shifts of the picture."""
        rng = stream("shake", self.seed)
        shifts = np.tile(np.eye(3), (len(self), 1, 1))
        for axis in range(2):
            shifts[:, axis, 2] = self.conditions.shake_px * wander(rng, self._times_s, SHAKE_PERIOD_S)
        return shifts

    @cached_property
    def _matrices(self) -> F64:
        return self._shakes @ self.camera.matrix

    @cached_property
    def _gains(self) -> F64:
        drift = wander(stream("exposure", self.seed), self._times_s, DRIFT_PERIOD_S)
        return np.exp(self.conditions.exposure_drift * drift)

    @cached_property
    def _noise(self) -> U8:
        """Centred on 128."""
        width, height = self.camera.size
        noise = stream("noise", self.seed).standard_normal(3 * width * height + NOISE_OFFSETS, np.float32)
        return np.asarray(np.rint(128 + self.conditions.noise * noise).clip(0, 255), np.uint8)

    def _frame(self, index: int, image: U8) -> Frame:
        return Frame(index, index / self.fps, image)

    def _figures(self, index: int) -> list[tuple[int, Figure]]:
        """The walkers who are on their way, far to near."""
        present = [n for n, w in enumerate(self.walkers) if w.start_s <= self._times_s[index] <= w.end_s]
        present.sort(key=lambda n: -self._poses[n].joints_m[index, Bone.PELVIS, 1])
        return [
            (n, Figure(self._bodies[n], self._poses[n].joints_m[index], self._poses[n].axes_m[index]))
            for n in present
        ]

    def _mask(self, sprites: Sequence[Sprite]) -> U8:
        mask = np.zeros(self.camera.size[::-1], np.uint8)
        for sprite in sprites:
            mask[sprite.window][sprite.alpha > HALF_COVERED] = 255
        return mask

    def _picture(self, index: int) -> tuple[U8, dict[int, Sprite]]:
        """The picture, and the sprite of each walker in it, far to near."""
        empty, wall = self.backdrop.render(self.camera)
        matrix, size = self._matrices[index], self.camera.size
        picture = empty.copy()
        if self.conditions.shake_px:
            cv2.warpAffine(empty, self._shakes[index, :2], size, picture, borderMode=cv2.BORDER_REFLECT)
        figures = self._figures(index)
        if self.light.shadow:
            for _, figure in figures:
                self._add_shadow(picture, wall, figure, matrix)
        seen = {}
        for walker, figure in figures:
            if painted := figure.picture(matrix, size, -np.sin(np.radians(self.light.azimuth_deg))):
                sprite, colours = painted
                behind = picture[sprite.window] * (1 - sprite.alpha[..., None] / np.float32(255))
                picture[sprite.window] = (behind + colours + 0.5).clip(0, 255)
                seen[walker] = sprite
        return self._expose(picture, index), seen

    def _add_shadow(self, picture: U8, wall: U8, figure: Figure, matrix: F64) -> None:
        blur_px = self.light.softness_m * self.camera.focal_px / self.camera.distance_m
        for cast, surface in zip(self.light.casts(self.backdrop.wall_m), (~wall, wall), strict=True):
            if cast is not None and (sprite := figure.shadow(matrix @ cast, self.camera.size, blur_px)):
                depth = sprite.alpha * (surface[sprite.window] * np.float32(self.light.shadow / 255**2))
                picture[sprite.window] = picture[sprite.window] * (1 - depth[..., None]) + 0.5

    def _expose(self, picture: U8, index: int) -> U8:
        image = cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY) if self.conditions.grey else picture
        if self.conditions.blur_px:
            image = cv2.GaussianBlur(image, (0, 0), self.conditions.blur_px)
        start = stream("noise offset", self.seed, index).integers(NOISE_OFFSETS)
        noise = self._noise[start : start + image.size].reshape(image.shape)
        return np.asarray(cv2.addWeighted(image, float(self._gains[index]), noise, 1, -128), np.uint8)
