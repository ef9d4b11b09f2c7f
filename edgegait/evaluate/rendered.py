"""Rendered walks in every view, with imperfect masks, on which `joints` and `synthesis` are fitted."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

import cv2
import numpy as np

from edgegait import sim
from edgegait.capture.frame import Frame
from edgegait.config.stages import GaitSettings, VisionSettings
from edgegait.gait.finder import WalkFinder
from edgegait.gait.walk import Walk
from edgegait.types import U8

WALKS_EACH = 8
CLEAN = 0.3  # the chance that its masks have no flaws
FPS = 12.5
FIRST_ROAMING_SEED, ROAMING_DEG, ROAMING_CHANGE_OUTFIT = 300_000, 62, 0.15

Choice = TypeVar("Choice")


def roaming_walks(person: int) -> Iterator[Walk]:
    """Numbered people, who walk every way before various lenses, and seldom change clothes."""
    seed = FIRST_ROAMING_SEED + person
    rng, walker = np.random.default_rng(seed), sim.Person.from_seed(seed)
    outfit, flaws = _outfit(rng), _Flaws(rng)
    for take, place in enumerate(rng.permutation(WALKS_EACH) + rng.random(WALKS_EACH)):
        if rng.random() < ROAMING_CHANGE_OUTFIT:
            outfit, flaws = _outfit(rng), _Flaws(rng)
        fov_deg = rng.uniform(38, 64)
        scene = sim.crossing(
            walker,
            take=take,
            direction=_pick(rng, 1, -1),
            azimuth_deg=ROAMING_DEG * (2 * place / WALKS_EACH - 1),
            speed=rng.uniform(0.88, 1.12),
            outfit=outfit,
            fps=FPS,
            fov_deg=fov_deg,
            distance_m=rng.uniform(5, 7) * sim.Camera.fov_deg / fov_deg,
            elevation_deg=rng.uniform(0, 12),
        )
        yield from walks_in(flaws.masks(scene))


def walks_in(frames: Iterable[Frame], finder: WalkFinder | None = None) -> list[Walk]:
    """The usable walks in one scene. With no finder given, the frames are masks."""
    finder = finder or WalkFinder(VisionSettings(), GaitSettings(), masks=True)
    sightings = [each for frame in frames for each in finder.feed(frame)] + finder.finish()
    return [each.walk for each in sightings if each.ended and each.walk]


def _pick(rng: np.random.Generator, *choices: Choice) -> Choice:
    return choices[int(rng.integers(len(choices)))]


def _outfit(rng: np.random.Generator) -> sim.Outfit:
    return sim.Outfit.from_seed(
        int(rng.integers(1 << 30)),
        coat=_pick(rng, "none", "none", "none", "none", "short", "short", "hooded", "long"),
        hat=_pick(rng, "none", "none", "none", "none", "none", "none", "cap", "beanie"),
        bag=_pick(rng, "none", "none", "none", "none", "backpack", "backpack", "shoulder", "hand"),
    )


class _Flaws:
    """What background subtraction does to one outfit in one place: a fat or thin edge, holes, a shadow."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._clean = rng.random() < CLEAN
        self._level = rng.uniform(0.3, 0.65)
        self._noise = rng.uniform(0, 0.2)
        self._faint = rng.uniform(0, 1) ** 2 * np.maximum(rng.normal(-0.2, 0.45, (12, 3)), 0).astype(
            np.float32
        )
        self._shadow = max(rng.normal(-0.02, 0.025), 0)  # in heights

    def masks(self, scene: sim.Scene) -> Iterator[Frame]:
        return (replace(frame, image=self.spoil(frame.image)) for frame in scene.masks())

    def spoil(self, mask: U8) -> U8:
        left, top, width, height = cv2.boundingRect(mask)
        if self._clean or not height:
            return mask
        window = np.s_[max(top - 3, 0) : top + height + 3, max(left - 3, 0) : left + width + 3]
        soft = cv2.GaussianBlur(mask[window] * np.float32(1 / 255), (0, 0), 0.5 + height / 120)
        soft = np.asarray(soft, np.float32)
        size = soft.shape[::-1]
        soft *= 1 - cv2.resize(np.asarray(self._faint, np.float32), size)
        grain = self._rng.normal(0, self._noise, (24, 12)).astype(np.float32)
        soft += cv2.resize(grain, size) * (soft > 0.05)
        if rows := int(self._shadow * height):
            soft[-3 - rows : -2] = np.maximum(
                soft[-3 - rows : -2], cv2.blur(soft[-4 - rows : -3], (15, 1)) * 2
            )
        spoiled = np.zeros_like(mask)
        spoiled[window] = (soft > self._level) * 255
        return spoiled
