"""Recordings of rendered walks with their truth, singly and as a set to train on."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from edgegait.gait.walk import Recording
from edgegait.sim.chance import around, pick, stream
from edgegait.vision.box import Box
from edgegait.vision.silhouette import Silhouette
from population import raster
from population.camera import Camera, Path
from population.flaws import Flaws, textures
from population.motion import Manner
from population.outfit import Outfit
from population.person import Person

LEAST_STEPS, MOST_STEPS, MOST_FRAMES = 2.6, 8.0, 40
WARDROBE = 8  # the most outfits that a person has
GROUP, CAMERAS = 10, 4  # each ten people in a row share four cameras
# A person's walks: the day, the camera, which of its paths, and whether it is the way back.
PLAN = (
    (0, 0, 0, False), (0, 0, 0, False), (0, 0, 0, True), (0, 1, 0, False),
    (1, 0, 0, False), (1, 1, 0, False), (1, 1, 0, True),
    (2, 2, 0, False), (2, 2, 1, False),
    (3, 2, 0, True), (3, 3, 0, False),
    (4, 0, 1, False),
)  # fmt: skip

camera_of = lru_cache(64)(Camera)


@dataclass(frozen=True)
class Truth:
    person: int
    female: bool
    stature_m: float  # barefoot and upright
    day: int
    top: str
    legwear: str
    hat: str
    bag: str
    hands: str
    camera: int
    kind: str
    roll_deg: float  # the picture is turned clockwise by this
    pitch_deg: float  # down
    height_m: float
    focal_px: float  # down the picture; across, it is divided by `pixel_aspect`
    distortion: float  # a radius r, in focal lengths, is seen at r / sqrt(1 + distortion * r ** 2)
    pixel_aspect: float  # a pixel's width over its height
    fps: float
    refined: bool
    path: int
    direction: int
    heading_deg: float  # 0 goes to the camera's right, and 90 away from it
    azimuth_deg: float  # from a side view, against the line of sight at the walk's middle: 0 to 90
    distance_m: float  # along the floor, to the walk's middle
    cadence_hz: float
    speed_m_s: float


def render(
    outfit: Outfit, camera: Camera, take: int = 0, direction: int = 1, path: int = 0
) -> tuple[Recording, Truth]:
    """One pass along one of the camera's two paths, of which the first is the usual one."""
    person = outfit.person
    rng = stream("population walk", person.seed, outfit.day, camera.seed, take, direction + 1, path)
    manner, flaws = Manner(outfit, rng), Flaws(camera, outfit)
    step_m = 0.44 * person.stature_m
    line, (start, end) = _line(camera, camera.paths[path], direction, person.stature_m, rng)
    steps = min(
        rng.uniform(3.2, MOST_STEPS), (end - start) / step_m, MOST_FRAMES / camera.fps * manner.cadence_hz
    )
    steps = max(steps, LEAST_STEPS)
    frames = math.ceil(steps / manner.cadence_hz * camera.fps) + 1
    middle = (start + end) / 2 + rng.uniform(-0.35, 0.35) * max(end - start - steps * step_m, 0)
    moves = manner.transforms(frames, camera.fps, rng)
    flaws.cast_shadows(moves, rng)
    view = camera.view(line)
    view[:, 3] += middle * view[:, 0]
    seen = view[:, :3] @ moves
    seen[..., 3] += view[:, 3]
    falls = (
        rng.normal([-0.1, 0, -1], [0.15, 0.1, 0], (frames, 3)) @ view[:, :3].T
    )  # slack cloth trails and flaps
    boxes, bits = raster.draw(
        (outfit.vertices, outfit.bones, outfit.weights, outfit.slack_m),
        raster.topology(outfit.pieces),
        seen.astype(np.float32),
        falls.astype(np.float32),
        camera.lens,
        flaws.edge(frames, rng),
        flaws.patches(frames, rng),
        textures(),
    )
    silhouettes = []
    for frame, (left, top, right, bottom) in enumerate(boxes.tolist()):
        if right:
            rows, size = bottom - top, (right - left + 7) // 8
            packed = bits[frame, : rows * size].reshape(rows, size).copy()
            silhouettes.append(
                Silhouette.packed(frame, frame / camera.fps, Box(left, top, right, bottom), packed)
            )
    heading = math.radians(line.heading_deg)
    x, y = line.centre_m[0] + middle * math.cos(heading), line.centre_m[1] + middle * math.sin(heading)
    truth = Truth(
        person=person.seed,
        female=person.female,
        stature_m=person.stature_m,
        day=outfit.day,
        top=outfit.top,
        legwear=outfit.legwear,
        hat=outfit.hat,
        bag=outfit.bag,
        hands=manner.hands,
        camera=camera.seed,
        kind=camera.kind,
        roll_deg=camera.roll_deg,
        pitch_deg=camera.pitch_deg,
        height_m=camera.height_m,
        focal_px=camera.focal_px,
        distortion=camera.distortion,
        pixel_aspect=camera.pixel_aspect,
        fps=camera.fps,
        refined=flaws.refined,
        path=path,
        direction=direction,
        heading_deg=line.heading_deg % 360,
        azimuth_deg=math.degrees(math.asin(abs(math.cos(heading - math.atan2(y, x))))),
        distance_m=math.hypot(x, y),
        cadence_hz=manner.cadence_hz,
        speed_m_s=float(moves[-1, 0, 0, 3] - moves[0, 0, 0, 3]) * camera.fps / (frames - 1),
    )
    return Recording(camera.size, tuple(silhouettes)), truth


def _line(
    camera: Camera, path: Path, direction: int, stature_m: float, rng: np.random.Generator
) -> tuple[Path, list[float]]:
    """Near the path, unless that leaves too little of it in view; and the part that is in view."""
    heading = path.heading_deg + 90 * (1 - direction)
    near = Path(
        (path.centre_m[0] + around(rng, 0, 0.2), path.centre_m[1] * (1 + around(rng, 0, 0.04))),
        heading + around(rng, 0, 3),
    )
    for line in (near, Path(path.centre_m, heading)):
        start, end = camera.in_view(line, stature_m).tolist()
        if end - start > 2.3:
            break
    return line, [start, end]


def on_day(outfit: Outfit, day: int) -> Outfit:
    """The same clothes, in another day's light and manner."""
    worn = copy.copy(outfit)
    worn.day = WARDROBE + day
    return worn


def walks_of(number: int) -> Iterator[tuple[Recording, Truth]]:
    """Twelve walks of one person, on five days and before four cameras."""
    rng = stream("population plan", number)
    person = Person(number)
    outfits = [Outfit(person, day) for day in rng.permutation(5).tolist()]
    cameras = [camera_of(number // GROUP * CAMERAS + each) for each in rng.permutation(CAMERAS).tolist()]
    ways = [pick(rng, (-1, 1)) for _ in cameras]
    for take, (day, camera, path, back) in enumerate(PLAN):
        yield render(outfits[day], cameras[camera], take, -ways[camera] if back else ways[camera], path)
