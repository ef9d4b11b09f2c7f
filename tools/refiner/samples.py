"""Training crops: pooled walkers over pooled backgrounds, spoilt the way cameras and codecs spoil them.

A picture here is float32 (planes, ROWS, COLUMNS) in grey levels: luma alone, or luma and signed chroma.
Light therefore multiplies every plane alike.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from refiner.pools import (
    BACKGROUND_SIDE,
    LAYER_PERSON_PX,
    LAYER_SIZE,
    Layer,
    backgrounds,
    log_uniform,
    walker_layers,
)

from edgegait.sim.chance import mottle, pick, stream
from edgegait.types import F32, F64, U8

CHANNELS, ROWS, COLUMNS = 4, 128, 96
SIZE = (COLUMNS, ROWS)
PERSON_ROWS = 104
CHROMA_ZERO = np.array([0, 128, 128], np.float32)[:, None, None]
FIELDS = 256  # smooth random fields, and as many of white noise

# The share of samples with each feature.
GREY = 0.55
NOBODY = 0.07
COMPANION = 0.1
CAMOUFLAGE = 0.45
FLOOR_SHADOW = 0.5
WALL_SHADOW = 0.5
CONTACT_SHADOW = 0.4
REFLECTION = 0.1
GHOST = 0.1
SMEAR = 0.2
OCCLUDER = 0.05
LIGHT_PATCH = 0.08
MOTION_BLUR = 0.5
INTERLACE = 0.1
SHARPENING = 0.45
COMPRESSION = 0.75
OVEREXPOSURE = 0.08
SHAKE = 0.6
FRAME_EDGE = 0.15

_ROW = np.arange(ROWS, dtype=np.float32)[:, None]


def _each(picture: F32 | U8, change: Callable[[cv2.typing.MatLike], cv2.typing.MatLike]) -> F32:
    return np.array([change(plane) for plane in picture], np.float32)


def _soft(plane: U8, affine: F64, blur_px: float = 0.0) -> F32:
    """A layer's 0 to 255 plane as a 0 to 1 share of each pixel of the crop."""
    placed = cv2.warpAffine(plane, affine, SIZE)
    if blur_px:
        side = 2 * int(1.2 * blur_px) + 3
        placed = cv2.blur(cv2.blur(placed, (side, side)), (side - 2, side - 2))
    return np.asarray(placed * np.float32(1 / 255), np.float32)


@dataclass(frozen=True)
class _Cutout:
    """A layer as it lies in the crop."""

    layer: Layer
    affine: F64
    picture: F32  # multiplied by alpha
    alpha: F32
    feet_row: float

    def over(self, behind: F32, opacity: float = 1.0) -> F32:
        return np.asarray(behind + opacity * (self.picture - behind * self.alpha))


class Sampler:
    def __init__(self, purpose: str, seed: int, walks: int) -> None:
        self._rng = rng = stream(purpose, seed)
        self._layers = walker_layers(rng, walks)
        self._backgrounds = backgrounds(rng, walks // 2)
        self._fields = [mottle(rng, (ROWS, COLUMNS), (log_uniform(rng, 30, 150),)) for _ in range(FIELDS)]
        self._noise = rng.standard_normal(FIELDS * ROWS * COLUMNS, np.float32)

    def batch(self, count: int) -> tuple[F32, F32]:
        """The network's input (count, CHANNELS, ROWS, COLUMNS), and the coverage that it should give."""
        crops = np.zeros((count, CHANNELS, ROWS, COLUMNS), np.float32)
        truths = np.zeros((count, 1, ROWS, COLUMNS), np.float32)
        for crop, truth in zip(crops, truths, strict=True):
            frame, estimate, truth[0] = self._scene(1 if self._chance(GREY) else 3)
            frame, estimate = self._film(frame, estimate)
            crop[0], crop[1] = frame[0], estimate[0]
            crop[2 : 1 + len(frame)] = frame[1:] - estimate[1:]
            if self._chance(FRAME_EDGE):
                self._leave_frame(crop, truth)
        crops /= 255
        return crops, truths

    def _chance(self, share: float) -> bool:
        return self._rng.random() < share

    def _between(self, low: float, high: float) -> float:
        return low + (high - low) * self._rng.random()

    def _field(self) -> F32:
        return pick(self._rng, self._fields)

    def _cutout(self, planes: int, scale: float, dx: float, dy: float) -> _Cutout:
        layer = pick(self._rng, self._layers)
        zoom = scale * PERSON_ROWS / LAYER_PERSON_PX
        mirror, roll = pick(self._rng, (-1, 1)), self._rng.normal(0, 0.035)
        linear = zoom * np.array([[mirror, -roll], [mirror * roll, 1]])
        centre = np.array([COLUMNS / 2 + dx, ROWS / 2 + dy])
        affine = np.column_stack([linear, centre - linear @ LAYER_SIZE / 2])
        picture = _each(
            layer.planes[:planes], lambda p: cv2.warpAffine(p, affine, SIZE, borderMode=cv2.BORDER_REPLICATE)
        )
        picture -= CHROMA_ZERO[:planes]
        picture *= self._between(0.65, 1.3)
        return _Cutout(
            layer, affine, picture, _soft(layer.alpha, affine), centre[1] + scale * PERSON_ROWS / 2
        )

    def _background(self, planes: int) -> tuple[F32, F32]:
        """The same place twice, as a shaking camera sees it."""
        source = pick(self._rng, self._backgrounds)[:planes]
        zoom = self._between(0.8, 1.5)
        linear = np.diag([zoom * pick(self._rng, (-1, 1)), zoom])
        shift = np.array(SIZE) / 2 - linear @ (BACKGROUND_SIDE / 2 + self._rng.uniform(-20, 20, 2))
        shake = self._rng.normal(0, log_uniform(self._rng, 0.25, 3.0), 2) * self._chance(SHAKE)

        def seen(offset: F64) -> F32:
            affine = np.column_stack([linear, offset])
            picture = _each(source, lambda p: cv2.warpAffine(p, affine, SIZE, borderMode=cv2.BORDER_REFLECT))
            return picture - CHROMA_ZERO[:planes]

        estimate = seen(shift + shake)
        if shake.any() and self._chance(0.3):  # a mean over a wandering view loses fine detail
            estimate = _each(estimate, lambda p: cv2.GaussianBlur(p, (0, 0), 0.5 + np.abs(shake).mean()))
        return seen(shift), estimate

    def _scene(self, planes: int) -> tuple[F32, F32, F32]:
        """The frame and the background estimate before the camera has spoilt them, and the truth."""
        rng = self._rng
        frame, estimate = self._background(planes)
        scale = self._between(0.7, 1.18) if self._chance(0.5) else self._between(0.92, 1.08)
        dx = rng.normal(0, pick(rng, (4, 9, 17)))
        dy = rng.normal(0, 3) + (1 - scale) * self._between(-50, 30)
        walker = self._cutout(planes, scale, dx, dy)
        if self._chance(CAMOUFLAGE):
            self._match_tones(walker, frame, estimate)
        frame *= self._shade(walker)
        if self._chance(REFLECTION):
            self._reflect(walker, frame)
        estimate = self._haunt(walker, estimate, scale)

        people = [] if self._chance(NOBODY) else [walker]
        if people and self._chance(COMPANION):
            aside = dx + pick(rng, (-1, 1)) * self._between(12, 60)
            other = self._cutout(planes, scale * self._between(0.6, 1.25), aside, dy + rng.normal(0, 14))
            people = sorted([walker, other], key=lambda cutout: cutout.feet_row)
        truth = np.zeros((ROWS, COLUMNS), np.float32)
        for cutout in people:
            frame = self._moving(cutout).over(frame)
            truth += cutout.alpha * (1 - truth)
        if self._chance(OCCLUDER):
            top, left = (rng.integers(70, ROWS), 0) if self._chance(0.5) else (0, rng.integers(COLUMNS))
            window = np.s_[..., top:, left : left + rng.integers(4, 96 if top else 16)]
            frame[window] = estimate[window] = self._background(planes)[0][window]
            truth[window] = 0
        return frame, estimate, truth

    def _match_tones(self, walker: _Cutout, frame: F32, estimate: F32) -> None:
        """Gives the background about the tone of the walker's face or of one garment."""
        row = int(np.clip(walker.feet_row - PERSON_ROWS * self._between(0.15, 0.95), 0, ROWS - 1))
        inside = walker.alpha[row] > 0.9
        if inside.any():
            gap = (walker.picture[:, row, inside] - frame[:, row, inside]).mean(axis=1)
            gap += self._rng.normal(0, 1, len(gap)) * (11, 4, 4)[: len(gap)]
            tone = float(frame[0, row, inside].mean())
            gain = float(np.clip(1 + gap[0] / max(tone, 20), 0.25, 2.5))
            for picture in (frame, estimate):
                picture[0] *= gain
                picture[1:] += gap[1:, None, None].astype(np.float32)

    def _shade(self, walker: _Cutout) -> F32:
        """The share of the light that reaches each pixel of the background."""
        rng, light = self._rng, np.ones((ROWS, COLUMNS), np.float32)
        if self._chance(FLOOR_SHADOW):
            light -= self._between(0.1, 0.72) * _soft(walker.layer.floor_shadow, walker.affine)
        if self._chance(CONTACT_SHADOW):
            squash = self._between(0.04, 0.2)
            affine = walker.affine * [[1], [squash]]
            affine[1, 2] += walker.feet_row * (1 - squash) + self._between(-1, 5)
            light *= 1 - self._between(0.15, 0.7) * _soft(walker.layer.alpha, affine, self._between(1, 5))
        for _ in range(self._chance(WALL_SHADOW) * int(rng.integers(1, 3))):  # one for each lamp
            # A lamp sees the walker from elsewhere, so the shadow may have another outline.
            layer = walker.layer if self._chance(0.6) else pick(rng, self._layers)
            affine = walker.affine.copy()
            affine[:, :2] *= rng.uniform((0.8, 0.75), (1.5, 1.15))
            affine[:, 2] += (walker.affine - affine)[:, :2] @ LAYER_SIZE / 2
            affine[:, 2] += (self._between(-38, 38), self._between(-8, 22))
            shadow = _soft(layer.alpha, affine, log_uniform(rng, 0.5, 9))
            floor_row = walker.feet_row - self._between(-5, 18)
            shadow *= np.where(floor_row > _ROW, np.float32(1), np.float32(self._between(0, 0.8)))
            light *= 1 - log_uniform(rng, 0.1, 0.62) * shadow
        if self._chance(LIGHT_PATCH):
            light *= 1 + self._between(-0.4, 0.4) * (self._field() * self._between(1, 8) - 1).clip(0, 1)
        return light

    def _reflect(self, walker: _Cutout, frame: F32) -> None:
        """A polished floor."""
        row = int(np.clip(walker.feet_row - 2, ROWS // 2, ROWS - 1))
        mirrored = walker.over(frame, self._between(0.1, 0.4)) - frame
        frame[:, row:] += _each(mirrored[:, row::-1][:, : ROWS - row], lambda p: cv2.blur(p, (3, 5)))

    def _haunt(self, walker: _Cutout, estimate: F32, scale: float) -> F32:
        """Adds what a running background learns from people who pass or stand."""
        if self._chance(GHOST):
            ghost = self._cutout(len(estimate), scale, self._between(-40, 40), self._rng.normal(0, 4))
            return ghost.over(estimate, min(self._between(0.3, 1.6), 1.0))
        if self._chance(SMEAR):
            length = int(self._rng.integers(6, 50))
            trace = walker.over(estimate, log_uniform(self._rng, 0.04, 0.4)) - estimate
            anchor = (pick(self._rng, (0, length - 1)), 0)
            return estimate + _each(trace, lambda p: cv2.blur(p, (length, 1), anchor=anchor))
        return estimate

    def _moving(self, cutout: _Cutout) -> _Cutout:
        """Blur and combing spread evenly to both sides, so the true outline stays where it is."""
        planes = np.concatenate([cutout.picture, cutout.alpha[None]])
        if self._chance(MOTION_BLUR):
            # A swinging foot moves about three times as fast as the trunk.
            width = pick(self._rng, (1, 1, 3, 3, 5))
            legs = ((_ROW - cutout.feet_row + 40) / 35).clip(0, 1).astype(np.float32)
            slow, fast = (_each(planes, partial(cv2.blur, ksize=(w, 1))) for w in (width, 2 * width + 1))
            planes = slow + (fast - slow) * legs * self._between(0, 1)
        if self._chance(INTERLACE):
            step, line = int(self._rng.integers(1, 3)), int(self._rng.integers(1, 3))
            odd = np.arange(ROWS) // line % 2 == 1
            planes[:, odd, step:] = planes[:, odd, :-step]
            planes[:, ~odd, :-step] = planes[:, ~odd, step:]
        return _Cutout(cutout.layer, cutout.affine, planes[:-1], planes[-1], cutout.feet_row)

    def _film(self, frame: F32, estimate: F32) -> tuple[F32, F32]:
        """Both pictures through the lens, the sensor and the codec at the source's size, and back."""
        rng = self._rng
        person_px = self._between(50, 110) if self._chance(0.7) else log_uniform(rng, 25, 220)
        shrink = min(person_px / PERSON_ROWS, 1.0)  # taller sources are as sharp as the crop can show
        size = (round(COLUMNS * shrink), round(ROWS * shrink))
        blur_px = 0.3 / shrink * log_uniform(rng, 1, 2.6)
        halo = self._between(0.2, 1.3) * self._chance(SHARPENING)
        noise, exposure = log_uniform(rng, 0.5, 7), log_uniform(rng, 0.6, 1.3)
        veil = self._between(0, 25) * self._chance(0.5)  # flare lifts the blacks
        if self._chance(OVEREXPOSURE):
            exposure = min((self._between(205, 250) - veil) / max(float(estimate[0].mean()), 1), 2.5)
        drift = log_uniform(rng, 0.006, 0.12)
        estimate = estimate * (np.float32(np.exp(rng.normal(0, drift))) + 0.5 * drift * self._field())

        def sense(picture: F32, blur_px: float, noise: float, quality: int) -> F32:
            seen = np.empty_like(picture)
            for index, plane in enumerate(picture):
                width, height = (size[0] // 2, size[1] // 2) if index else size
                small = cv2.resize(
                    cv2.GaussianBlur(plane, (0, 0), blur_px * (1.5 if index else 1)), (width, height)
                )
                if halo and not index:
                    small = cv2.addWeighted(small, 1 + halo, cv2.GaussianBlur(small, (5, 5), 1.2), -halo, 0)
                start = rng.integers(len(self._noise) - small.size)
                grain = self._noise[start : start + small.size].reshape(small.shape)
                gain, level = (exposure * colourfulness, 128.0) if index else (exposure, veil)
                small = cv2.addWeighted(small, gain, grain, noise / (1 + bool(index)), level, dtype=cv2.CV_8U)
                if quality:
                    small = _compressed(small, quality)
                seen[index] = cv2.resize(small, SIZE)
            return seen

        colourfulness = self._between(0.3, 1.2)
        quality = int(self._between(40, 95)) * self._chance(COMPRESSION)
        frame = sense(frame, blur_px, noise, quality)
        estimate = sense(
            estimate, blur_px * max(1, self._between(0.6, 1.7)), noise * self._between(0, 0.6), 0
        )
        estimate[1:] += rng.normal(0, 1.2, (len(estimate) - 1, 1, 1)).astype(np.float32)  # white balance
        return frame, estimate

    def _leave_frame(self, crop: F32, truth: F32) -> None:
        """Repeats one row or column out to the crop's border, as the cropper does at the frame's."""
        turns, reach = pick(self._rng, ((0, 48), (2, 48), (1, 36), (3, 36)))
        edge = self._rng.integers(1, reach)
        for planes in (crop, truth):
            turned = np.rot90(planes, turns, axes=(1, 2))
            turned[..., :edge] = turned[..., edge, None]


def _compressed(plane: cv2.typing.MatLike, quality: int) -> cv2.typing.MatLike:
    _, data = cv2.imencode(".jpg", plane, (cv2.IMWRITE_JPEG_QUALITY, quality))
    decoded = cv2.imdecode(data, cv2.IMREAD_GRAYSCALE)
    assert decoded is not None
    return decoded
