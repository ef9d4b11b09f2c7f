"""The `[match]` table."""

from typing import Annotated, Literal

from msgspec import Meta

from edgegait.types import Section


class MatchSettings(Section, frozen=True):
    """How a walk gets a name."""

    method: Annotated[Literal["default"], Meta(description="The recogniser.")] = "default"
    parameters: Annotated[
        str,
        Meta(
            min_length=1,
            description="`builtin`, `rendered` (fitted on no real people) or a file from `calibrate`.",
        ),
    ] = "builtin"
    threshold: Annotated[
        Annotated[float, Meta(gt=0, lt=1)] | None,
        Meta(description="Least score that names a person. By default, the one fitted with the parameters."),
    ] = None
    early: Annotated[bool, Meta(description="Name a walker before the walk ends, once that is sure.")] = True
