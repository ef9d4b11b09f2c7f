"""The default recogniser's template: a walk's features, projected and quantised."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edgegait.match.features import PARTS, PHASES, Features
from edgegait.match.parameters import CYCLE_LANES, PART_LANES, Parameters
from edgegait.types import F32

SPREAD = 28  # the root mean square of a stored value; int8 then holds over four times that

# Walks that are far from the average one resemble each other for that alone, as do short or small ones.
ODDNESS = 0.04  # the doubt for each factor of e in a walk's distance from the average
SHORTFALL = 0.05  # and for each factor of e by which it lacks these:
ENOUGH = (3.0, 50.0)  # steps, and pixels of height

TEMPLATE = np.dtype(
    [
        ("signature", np.int8, (len(PARTS) * PART_LANES,)),
        ("cycle", np.uint8, (2 * PHASES, CYCLE_LANES)),
        ("doubt", "<f4"),  # added to every distance from this walk, in units of an unrelated one
    ]
)
Templates = NDArray[np.void]


def make_templates(walks: Sequence[Features], parameters: Parameters) -> Templates:
    templates = np.zeros(len(walks), TEMPLATE)
    cycles, _ = _normalised(parameters.cycle.apply(np.array([walk.cycle for walk in walks])))
    parts = [
        _normalised(projection.apply(np.array([walk.parts[number] for walk in walks])))
        for number, projection in enumerate(parameters.parts)
    ]
    templates["cycle"] = cycles.round() + 128
    templates["signature"] = np.hstack(
        [(values * part.weight**0.5).round() for (values, _), part in zip(parts, PARTS, strict=True)]
    )
    shortfalls = np.log(np.array([ENOUGH]) / [(walk.steps, walk.height) for walk in walks]).clip(0)
    templates["doubt"] = ODDNESS * np.log([size for _, size in parts]).mean(0) + SHORTFALL * shortfalls.sum(1)
    return templates


def _normalised(values: F32) -> tuple[F32, F32]:
    """Each walk's values at the same length, so that only their direction counts; and their old lengths."""
    sizes = np.sqrt(np.mean(values**2, axis=tuple(range(1, values.ndim)), keepdims=True)) + np.float32(1e-6)
    return np.clip(values * (SPREAD / sizes), -127, 127), sizes.ravel()
