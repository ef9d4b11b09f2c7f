"""The `[gait]` table."""

from typing import Annotated

from msgspec import Meta

from edgegait.types import Section
from edgegait.vision.settings import Point

PointPair = tuple[Point, Point]


class GaitSettings(Section, frozen=True):
    """What counts as a usable walk, and how the camera sees it."""

    min_height: Annotated[
        int, Meta(ge=16, le=1000, description="Least height of a walker, in working-resolution pixels.")
    ] = 32
    min_steps: Annotated[int, Meta(ge=2, le=8, description="Least number of half-cycles in a walk.")] = 2
    fov_deg: Annotated[
        Annotated[float, Meta(ge=5, le=150)] | None,
        Meta(
            description="Field of view along the picture's longer side. Unset: the Pi camera's, or learned."
        ),
    ] = None
    homography: Annotated[
        tuple[PointPair, ...],
        Meta(
            max_length=32,
            description="Pairs of `[x, y]` points, from the picture to a side view of the path.",
        ),
    ] = ()
    treadmill: Annotated[bool, Meta(description="Accept a walker who stays on the spot.")] = False
