"""The `[match]` table."""

from typing import Annotated, Literal

from msgspec import Meta

from edgegait.types import Section

Method = Literal[
    "default",
    "width",
    "silhouette",
    "contours",
    "legs-height",
    "hmm-direct",
    "hmm-indirect",
    "synthesis",
    "joints",
]
INVARIANT: tuple[Method, ...] = ("synthesis", "joints")  # these hand some walks to `default`
Rule = Literal["sum", "product", "min"]
Transform = Literal["linear", "logarithmic", "exponential", "logistic"]
WidthFeature = Literal[
    "raw",
    "smoothed-3",
    "smoothed-5",
    "smoothed-11",
    "smoothed-21",
    "differenced",
    "eigen",
    "eigen-differenced",
]
Distance = Literal["inner-product", "euclidean", "absolute"]


class MatchSettings(Section, frozen=True):
    """How a walk gets a name."""

    method: Annotated[Method, Meta(description="The recogniser.")] = "default"
    fuse: Annotated[
        tuple[Method, ...], Meta(max_length=7, description="Further recognisers, fused with `method`.")
    ] = ()
    rule: Annotated[Rule, Meta(description="How recognisers, two cameras, or face and gait are fused.")] = (
        "sum"
    )
    transform: Annotated[Transform, Meta(description="What is done to each score before that.")] = "linear"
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
    half_cycles: Annotated[
        Literal[1, 2, 4], Meta(description="How many `width`, `contours` and `silhouette` compare.")
    ] = 4
    either_foot: Annotated[bool, Meta(description="Those three also try a walk from its other foot.")] = True
    interpolate: Annotated[bool, Meta(description="Those three interpolate between frames.")] = True
    width_feature: Annotated[WidthFeature, Meta(description="What `width` makes of the width vector.")] = (
        "eigen"
    )
    eigenvectors: Annotated[int, Meta(ge=1, le=5, description="How many the eigen features keep.")] = 2
    legs_only: Annotated[bool, Meta(description="`silhouette` compares only the legs.")] = False
    exemplars: Annotated[
        int, Meta(ge=3, le=8, description="States of `hmm-direct`, `hmm-indirect` and `legs-height`.")
    ] = 5
    distance: Annotated[Distance, Meta(description="From a frame to an exemplar, in `hmm-direct`.")] = (
        "inner-product"
    )
    fixed_camera: Annotated[
        bool,
        Meta(description="Every walk comes from one camera that never moved, so height counts."),
    ] = False
    early: Annotated[bool, Meta(description="Name a walker before the walk ends, once that is sure.")] = True

    @property
    def methods(self) -> tuple[Method, ...]:
        """`method` and those fused with it, each once."""
        return tuple(dict.fromkeys((self.method, *self.fuse)))
