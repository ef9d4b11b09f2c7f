"""A recording's walk, drawn from another azimuth (Kale, 5.4.2)."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from edgegait.capture.frame import Frame
from edgegait.errors import EdgegaitError
from edgegait.events import Unfit
from edgegait.gait.view.geometry import fit_view, project, unproject
from edgegait.gait.view.optics import USUAL_FOCAL
from edgegait.gait.view.straight import MAX_SLANT_DEG, straightest
from edgegait.gait.view.synthesis import Plane, coverage, sample
from edgegait.gait.walk import Walk
from edgegait.sim import write_video
from edgegait.types import F64, U8

SIZE = (640, 480)
# In heights.
EYE_LEVEL = 0.7
LEAST_DISTANCE = 3.0
REACH = np.array([(x, up) for x in (-0.45, 0.45) for up in (-0.08, 1.08)])  # of a walker in their plane
FLOOR_LINES = np.linspace(-0.6, 0.6, 5)
PAPER, INK, WALKER = 235, 190, 40
MIN_STEPS = 1.0


def turned(
    walk: Walk, frames: Iterable[Frame], azimuth_deg: float, *, masks: bool = False
) -> Iterator[Frame]:
    """The walk's longest straight stretch over a plain floor. `frames` are those that it was found in."""
    walk, plane, facing = _plane_of(walk)
    camera, position = _camera(plane.centres, math.radians(azimuth_deg), facing)
    floor, to_picture = _floor(camera, plane.centres), camera[:, [0, 2, 3]]
    places = {mask.frame: place for place, mask in enumerate(walk.recording.silhouettes)}
    last = max(places)
    for frame in frames:
        if frame.index > last:
            return
        if (place := places.get(frame.index)) is None:
            continue
        corners = project(to_picture, REACH + np.array([plane.centres[place], 0])).clip(0, SIZE).astype(int)
        (left, top), (right, bottom) = corners.min(0), corners.max(0)
        pixels = np.dstack(np.meshgrid(np.arange(left, right), np.arange(top, bottom))) + 0.5
        slant = math.atan2(position[0] - plane.centres[place], abs(position[1]))
        forward, up = unproject(to_picture, pixels).transpose(2, 0, 1)
        sources = plane.sources(place, forward, up, slant)
        cover = coverage(walk, place, sources)[..., None] / 255
        zoom = frame.image.shape[1] / walk.recording.frame_size[0]
        colours = WALKER if masks else np.atleast_3d(sample(frame.image, *sources[:, 0] * zoom))
        picture = floor.copy()
        window = picture[top:bottom, left:right]
        window[:] = window * (1 - cover) + colours * cover
        yield Frame(frame.index, frame.time_s, picture)


def as_mp4(frames: Iterable[Frame], walk: Walk) -> tuple[bytes, int]:
    """A video at the walk's frame rate, and how many frames it has."""
    interval_s = np.median(np.diff([mask.time_s for mask in walk.recording.silhouettes]))
    with tempfile.TemporaryDirectory() as folder:
        count = write_video(path := Path(folder, "turned.mp4"), frames, round(1 / interval_s, 2))
        return path.read_bytes(), count


def _plane_of(walk: Walk) -> tuple[Walk, Plane, int]:
    if walk.recording.optics.homography:
        return walk, Plane.given(walk), 1
    stretch = straightest(walk, MIN_STEPS)
    if isinstance(stretch, Unfit):
        raise EdgegaitError("the walk has no straight stretch: walk in a straight line")
    view = fit_view(stretch)
    if (slant_deg := math.degrees(np.median(np.abs(view.slants)))) > MAX_SLANT_DEG:
        raise EdgegaitError(
            f"the walk is too frontal to turn: it is {slant_deg:.0f} degrees from a side view, "
            f"and the most is {MAX_SLANT_DEG:.0f}"
        )
    return stretch, Plane.of(stretch, view), view.facing


def _camera(centres: F64, azimuth: float, facing: int) -> tuple[F64, F64]:
    """A level one, far enough off to see the whole path: its matrix and its position, in the walk's frame."""
    middle, half = (centres.max() + centres.min()) / 2, np.ptp(centres) / 2 + REACH[:, 0].max()
    sine, cosine = math.sin(azimuth), math.cos(azimuth)
    distance = half * abs(sine) + max(2 * USUAL_FOCAL * half * cosine, LEAST_DISTANCE)
    axes = np.array([[facing * cosine, sine, 0], [0, 0, -1], [-sine, facing * cosine, 0]])
    position = np.array([middle, 0, EYE_LEVEL]) - distance * axes[2]
    focal_px = USUAL_FOCAL * SIZE[0]
    lens = np.array([[focal_px, 0, SIZE[0] / 2], [0, focal_px, SIZE[1] / 2], [0, 0, 1]])
    return lens @ np.column_stack([axes, -axes @ position]), position


def _floor(camera: F64, centres: F64) -> U8:
    """Lines along the path, which show its direction."""
    picture = np.full((SIZE[1], SIZE[0], 3), PAPER, np.uint8)
    ends = np.array([[(centres.min(), aside, 0), (centres.max(), aside, 0)] for aside in FLOOR_LINES])
    cv2.polylines(picture, list(project(camera, ends).astype(np.int32)), False, (INK,) * 3, 1, cv2.LINE_AA)
    return picture
