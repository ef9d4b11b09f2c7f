"""Walkers and backgrounds, rendered once so that a training sample only has to combine them.

Pictures are planes of Y, U and V, with the chroma centred on 128.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from edgegait.sim import Backdrop, Camera, Light, Outfit, Person, Walker
from edgegait.sim.body import Body
from edgegait.sim.camera import project
from edgegait.sim.chance import mottle, pick
from edgegait.sim.outfit import random_colour
from edgegait.sim.paint import Figure
from edgegait.types import F32, F64, U8

LAYER_SIZE = (144, 160)  # width, height
LAYER_PERSON_PX = 120  # the person's height, centred in the layer
POSES_PER_WALK = 3
BACKGROUND_SIDE = 176
# BT.601 with the video range of chroma, as in OpenCV's I420. Luma keeps the full range.
BGR_TO_YUV = np.array([[0.114, 0.587, 0.299], [0.439, -0.291, -0.148], [-0.071, -0.368, 0.439]], np.float32)


@dataclass(frozen=True)
class Layer:
    planes: U8  # (3, height, width), multiplied by the coverage
    alpha: U8
    floor_shadow: U8


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def _planes(bgr: F32 | U8) -> U8:
    yuv = cv2.transform(bgr.astype(np.float32), np.column_stack([BGR_TO_YUV, (0.5, 128.5, 128.5)]))
    return np.ascontiguousarray(yuv.clip(0, 255).transpose(2, 0, 1), np.uint8)


def _framing(rng: np.random.Generator, camera: Camera, joints_m: F64, height_m: float) -> F64:
    """The camera's matrix, zoomed and shifted to centre this person in a layer."""
    x, y, _ = joints_m[0]
    ends, _ = project(camera.matrix, np.array([[x, y, height_m], [x, y, -0.03]]))
    zoom = LAYER_PERSON_PX / (ends[1, 1] - ends[0, 1]) * np.array([rng.uniform(0.88, 1.18), 1])
    shift = np.array(LAYER_SIZE) / 2 - zoom * ends.mean(axis=0)
    return np.asarray([[zoom[0], 0, shift[0]], [0, zoom[1], shift[1]], [0, 0, 1]] @ camera.matrix)


def _add_oddments(rng: np.random.Generator, bgra: F32) -> None:
    """Scarves, flapping coats and odd bags, so that the network does not force a body's shape on them."""
    upper_body = np.argwhere(bgra[: LAYER_SIZE[1] * 3 // 5, :, 3] == 255)
    for _ in range(rng.poisson(0.6)):
        row, column = upper_body[rng.integers(len(upper_body))]
        size_px = rng.uniform(2, 9) * (0.5 if row < LAYER_SIZE[1] // 4 else 1)
        corners = rng.normal((column + rng.normal(0, size_px / 2), row), size_px, (6, 2))
        hull = cv2.convexHull(np.vstack([corners, (column, row)]).astype(np.int32))
        own, other = bgra[row, column, :3].tolist(), random_colour(rng, log_uniform(rng, 15, 240), 15)
        cv2.fillConvexPoly(bgra, hull, (*pick(rng, (own, other)), 255))


def _light_and_shade(rng: np.random.Generator, alpha: F32) -> F32:
    """A gain for each pixel of a person: patches of light, a shaded side and the dark lines of folds."""
    shape = LAYER_SIZE[::-1]
    dapple = np.tanh(mottle(rng, shape, (log_uniform(rng, 2.5, 8), 20)) * rng.uniform(0.5, 3))
    shade = np.roll(alpha, int(rng.integers(-7, 8)), axis=1)
    upright = cv2.resize(mottle(rng, (shape[0] // 3, shape[1]), (rng.uniform(5, 12),)), LAYER_SIZE)
    folds = np.exp(-((upright / 0.2) ** 2)) * (mottle(rng, shape, (15,)) > 0)
    gain = np.exp(dapple * log_uniform(rng, 0.02, 0.25)) * (1 - rng.uniform(0, 0.65) ** 2 * folds)
    return np.asarray(gain * (1 + rng.normal(0, 0.2) * (1 - cv2.blur(shade, (5, 5)))), np.float32)


def _layer(rng: np.random.Generator, figure: Figure, matrix: F64) -> Layer:
    shape = LAYER_SIZE[::-1]
    light = Light(azimuth_deg=rng.uniform(-180, 180), elevation_deg=rng.uniform(18, 80))
    painted = figure.picture(matrix, LAYER_SIZE, rng.uniform(-1.6, 1.6))
    assert painted is not None
    sprite, colours = painted
    bgra = np.zeros((*shape, 4), np.float32)
    bgra[sprite.window] = np.dstack([colours, sprite.alpha])
    _add_oddments(rng, bgra)
    alpha = bgra[..., 3] / np.float32(255)
    bgra[..., :3] *= _light_and_shade(rng, alpha)[..., None]
    bgra[..., :3] += (alpha * mottle(rng, shape, (1.5, 4)) * log_uniform(rng, 0.5, 6))[..., None]
    # Real outlines are less regular than any made of ellipses.
    rows, columns = np.indices(shape, np.float32)
    for axis in (rows, columns):
        axis += rng.uniform(0, 0.55) * mottle(rng, shape, (6,)) + rng.uniform(0, 1.5) * mottle(
            rng, shape, (24,)
        )
    bgra = np.asarray(cv2.remap(bgra, columns, rows, cv2.INTER_LINEAR), np.float32)
    shadow = np.zeros(shape, np.uint8)
    if cast := figure.shadow(matrix @ light.casts(0.0)[0], LAYER_SIZE, log_uniform(rng, 0.4, 4)):
        shadow[cast.window] = cast.alpha
    return Layer(_planes(bgra[..., :3]), np.rint(bgra[..., 3]).astype(np.uint8), shadow)


def walker_layers(rng: np.random.Generator, walks: int) -> list[Layer]:
    """Every walk is another person, outfit and view. Half are near the side view."""
    layers = []
    for seed in rng.integers(1 << 20, 1 << 30, walks).tolist():
        person = Person.from_seed(seed)
        hair = random_colour(rng, log_uniform(rng, 15, 190), 8)
        skin = np.multiply(person.build.skin_colour, rng.uniform(0.7, 1.4)).tolist()
        build = replace(person.build, hair_colour=hair, skin_colour=(skin[0], skin[1], skin[2]))
        gait = replace(person.gait, elbow_deg=person.gait.elbow_deg + rng.exponential(9))
        heading = rng.normal(0, 0.25) if rng.random() < 0.5 else rng.uniform(-np.pi / 2, np.pi / 2)
        x, y = 2.5 * np.cos(heading), 2.5 * np.sin(heading)
        walker = Walker(
            replace(person, build=build, gait=gait),
            (-x, -y),
            (x, y),
            speed=rng.uniform(0.6, 1.45),
            outfit=replace(
                Outfit.anything(seed), top_slack=rng.uniform(0, 1.4), leg_slack=rng.uniform(0, 1.3)
            ),
            pockets=rng.random() < 0.12,
            pauses=[(0.5, 3.0)] * (rng.random() < 0.1),
        )
        elevation_deg = rng.uniform(0, 16) if rng.random() < 0.65 else rng.uniform(10, 45)
        camera = Camera(distance_m=rng.uniform(4, 12), elevation_deg=elevation_deg)
        poses = walker.poses(walker.end_s * rng.uniform(0.25, 0.75, POSES_PER_WALK))
        body = Body(build, walker.worn, walker.pockets)
        for joints_m, axes_m in zip(poses.joints_m, poses.axes_m, strict=True):
            matrix = _framing(rng, camera, joints_m, build.height_m)
            layers.append(_layer(rng, Figure(body, joints_m, axes_m), matrix))
    return layers


def _room(rng: np.random.Generator) -> F32:
    backdrop = Backdrop.from_seed(int(rng.integers(1 << 30)), wall_m=log_uniform(rng, 0.4, 5))
    size = (BACKGROUND_SIDE, BACKGROUND_SIDE)
    camera = Camera(size, 5, rng.uniform(2, 30), rng.uniform(30, 45), rng.normal(0, 2))
    return backdrop.render(camera)[0].astype(np.float32)


def _bands(rng: np.random.Generator) -> F32:
    """A bare wall, a skirting board and a floor."""
    picture = _flat(rng)
    row, slope = rng.uniform(0.6, 0.85) * BACKGROUND_SIDE, rng.normal(0, 5)
    for top in (row, row + rng.uniform(3, 9)):
        corners = [(0, top - slope), (BACKGROUND_SIDE, top + slope), (BACKGROUND_SIDE, 999), (0, 999)]
        colour = random_colour(rng, rng.uniform(30, 230), 6)
        cv2.fillConvexPoly(picture, np.array(corners, np.int32), colour)
    return picture


def _flat(rng: np.random.Generator) -> F32:
    colour = random_colour(rng, rng.uniform(50, 210), 12)
    return np.full((BACKGROUND_SIDE, BACKGROUND_SIDE, 3), colour, np.float32)


def _ground(rng: np.random.Generator) -> F32:
    """Grass or gravel seen at a low angle, with tracks and painted lines."""
    picture = _flat(rng)
    squashed = (BACKGROUND_SIDE, int(BACKGROUND_SIDE / rng.uniform(1, 4)))
    for grains in ((1.0, 2.0), (4.0, 14.0)):
        texture = cv2.resize(mottle(rng, squashed, grains), picture.shape[:2], interpolation=cv2.INTER_CUBIC)
        picture += (texture * log_uniform(rng, 2, 18))[..., None]
    for _ in range(rng.integers(4)):
        start, end = rng.integers(-40, BACKGROUND_SIDE + 40, (2, 2)).tolist()
        cv2.line(picture, start, end, random_colour(rng, rng.uniform(30, 230), 5), int(rng.integers(1, 3)))
    return picture


def _clutter(rng: np.random.Generator) -> F32:
    """Overlapping shapes of all sizes, whose edges have the statistics of photographs (dead leaves)."""
    picture = _flat(rng)
    luma, spread, saturation = rng.uniform(60, 180), rng.uniform(15, 75), rng.uniform(2, 20)
    for _ in range(int(log_uniform(rng, 8, 250))):
        centre = rng.uniform(0, BACKGROUND_SIDE, 2).tolist()
        sides = log_uniform(rng, 1.5, 90), log_uniform(rng, 3, 130)
        box = (centre, sides, pick(rng, (0.0, 0.0, 90.0, rng.uniform(0, 180))))
        colour = random_colour(rng, rng.normal(luma, spread), saturation)
        if rng.random() < 0.25:
            cv2.ellipse(picture, box, colour, cv2.FILLED)
        else:
            cv2.fillConvexPoly(picture, cv2.boxPoints(box).astype(np.int32), colour)
    return picture


def backgrounds(rng: np.random.Generator, count: int) -> list[U8]:
    shape, pictures = (BACKGROUND_SIDE, BACKGROUND_SIDE), []
    for _ in range(count):
        picture = pick(rng, (_room, _bands, _bands, _ground, _ground, _ground, _clutter, _clutter, _clutter))(
            rng
        )
        picture *= np.exp(mottle(rng, shape, (60, 150)) * rng.uniform(0, 0.25))[..., None]
        picture += (mottle(rng, shape, (1.5, 5)) * log_uniform(rng, 0.3, 5))[..., None]
        pictures.append(_planes(picture))
    return pictures
