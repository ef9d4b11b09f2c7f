"""Copies of labelled walks as worse cameras would have seen them, so that a fit meets such cameras."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import cv2
import numpy as np

from edgegait.evaluate.example import Example
from edgegait.gait.normalise import MARGIN, to_walk
from edgegait.gait.quality import MIN_FRAMES
from edgegait.gait.walk import COLUMNS, ROWS, Walk
from edgegait.match.features import describe

SPARSE_FPS = (4.5, 7.0)
WALKS_EACH = 4  # of a person, at one distorting camera


def with_variants(walks: Iterable[tuple[str, str, str, Walk]], cameras: int, seed: int = 0) -> list[Example]:
    """From (person, site, setting, walk). Each site gets so many odd `cameras`, at one setting each."""
    rng, examples = np.random.default_rng(seed), []
    sites: dict[str, dict[str, list[tuple[Example, Walk]]]] = defaultdict(lambda: defaultdict(list))
    for person, site, setting, walk in walks:
        examples.append(example := Example(person, site, setting, describe(walk)))
        sites[site][setting].append((example, walk))
        if sparse := _sparse(walk, rng):
            examples.append(
                replace(example, features=describe(sparse), variant="sparse", original=example.features)
            )
    for settings in sites.values():
        for camera in range(cameras):
            examples += _at_odd_camera(list(settings.values())[camera % len(settings)], camera, rng)
    return examples


def _sparse(walk: Walk, rng: np.random.Generator) -> Walk | None:
    masks = walk.recording.silhouettes
    fps = (len(masks) - 1) / (masks[-1].time_s - masks[0].time_s)
    every = max(round(fps / rng.uniform(*SPARSE_FPS)), 1)
    kept = masks[rng.integers(every) :: every]
    return (
        to_walk(replace(walk.recording, silhouettes=kept)) if every > 1 and len(kept) >= MIN_FRAMES else None
    )


def _at_odd_camera(
    walks: list[tuple[Example, Walk]], camera: int, rng: np.random.Generator
) -> Iterator[Example]:
    distort, taken = _distortion(rng), defaultdict[str, int](int)
    for example, walk in walks:
        taken[example.person] += 1
        if taken[example.person] <= WALKS_EACH:
            setting, features = f"{example.setting} {camera}", describe(distort(walk))
            yield replace(
                example, setting=setting, features=features, variant="distorted", original=example.features
            )


def _distortion(rng: np.random.Generator) -> Callable[[Walk], Walk]:
    """Some of: oblong pixels, hidden feet, a bent picture, fat or thin masks, gaps and shadows."""

    def sometimes(chance: float, value: float) -> float:
        return value * (rng.random() < chance)

    def patches() -> cv2.typing.MatLike:
        coarse = rng.normal(-0.7, 0.7, (8, 2)).clip(0, 1) * (rng.random() < 0.25)
        return np.asarray(cv2.resize(coarse.astype(np.float32), (COLUMNS, ROWS)))

    aspect, shown = np.exp(sometimes(0.4, rng.normal(0, 0.25))), 1 - sometimes(0.15, rng.uniform(0.05, 0.35))
    bend, skew = sometimes(0.4, rng.normal(0, 0.2)), sometimes(0.25, rng.normal(0, 0.12))
    taper, ripple = sometimes(0.3, rng.normal(0, 0.35)), sometimes(0.25, 1.2) * rng.normal(size=(6, 3, 2))
    level, lost, shadow = sometimes(0.4, rng.uniform(-0.4, 0.4)), patches(), patches()
    shadow_shift = rng.choice([-4, -2, 2, 4])
    y, x = np.mgrid[:ROWS, :COLUMNS]
    down, middle = (y - MARGIN) / (ROWS - 2 * MARGIN), (COLUMNS - 1) / 2
    bow = (ROWS - 2 * MARGIN) * down * (1 - down)
    source = [
        middle + (x - middle) * shown * aspect * np.exp(taper * (down - 0.5)) + skew * bow,
        MARGIN + shown * (y - MARGIN + bend * bow),
    ]
    from_x, from_y = (np.array(source) + cv2.resize(ripple, (COLUMNS, ROWS)).transpose(2, 0, 1)).astype(
        np.float32
    )

    def distort(walk: Walk) -> Walk:
        soft = np.array([cv2.remap(each, from_x, from_y, cv2.INTER_LINEAR) for each in walk.silhouettes])
        if level:
            soft = np.array([cv2.GaussianBlur(each, (0, 0), 0.8) for each in soft]) * 1.8 - 255 * (
                0.4 + level
            )
        soft = soft.clip(0, 255).astype(np.float32)
        soft[:, ROWS - MARGIN :] = 0
        soft = np.maximum(soft * (1 - lost), np.roll(soft, shadow_shift, 2) * shadow)
        centre = walk.trajectory.centre
        path = replace(walk.trajectory, centre=centre.mean() + (centre - centre.mean()) / (aspect * shown))
        return replace(walk, silhouettes=soft.astype(np.uint8), trajectory=path)

    return distort
