"""The `[gait]` table."""

from typing import Annotated

from msgspec import Meta

from edgegait.types import Section


class GaitSettings(Section, frozen=True):
    """What counts as a usable walk."""

    min_height: Annotated[
        int, Meta(ge=16, le=1000, description="Least height of a walker, in working-resolution pixels.")
    ] = 32
    min_steps: Annotated[int, Meta(ge=2, le=8, description="Least number of half-cycles in a walk.")] = 2
