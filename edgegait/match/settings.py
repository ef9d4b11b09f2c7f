"""The `[match]` table."""

from typing import Annotated, Literal

from msgspec import Meta

from edgegait.types import Section


class MatchSettings(Section, frozen=True):
    """How a walk gets a name."""

    method: Annotated[Literal["default"], Meta(description="The recogniser.")] = "default"
    threshold: Annotated[float, Meta(gt=0, lt=1, description="Least score that names a person.")] = 0.9
