"""The `[vision]` table."""

from typing import Annotated

from msgspec import Meta

from edgegait.types import Section

Share = Annotated[float, Meta(ge=0, le=1)]
Point = tuple[Share, Share]  # (x, y) from the top left, as shares of the picture's width and height
Polygon = Annotated[tuple[Point, ...], Meta(min_length=3, max_length=100)]


class VisionSettings(Section, frozen=True):
    """How frames become tracks."""

    max_pixels: Annotated[
        int,
        Meta(ge=160 * 120, le=1920 * 1080, description="Frames shrink by a whole factor to fit this."),
    ] = 640 * 360
    min_contrast: Annotated[
        int, Meta(ge=2, le=100, description="Grey levels by which foreground differs from the background.")
    ] = 10
    refiner: Annotated[
        str,
        Meta(min_length=1, description="The network that redraws masks: `builtin`, `none` or an ONNX file."),
    ] = "builtin"
    max_refined: Annotated[
        int, Meta(ge=1, le=16, description="How many people in a frame the refiner redraws, tallest first.")
    ] = 4
    ignore: Annotated[
        tuple[Polygon, ...],
        Meta(max_length=32, description="Polygons of `[x, y]` points from 0 to 1, in which nothing is seen."),
    ] = ()
