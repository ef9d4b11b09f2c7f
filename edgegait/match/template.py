"""The default recogniser's template: a walk's features, projected and quantised."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edgegait.match.features import PARTS, PHASES, Features
from edgegait.match.parameters import Parameters
from edgegait.types import F32

CYCLE_LANES = 32
PART_LANES = 96
SPREAD = 28  # the root mean square of a stored value; int8 then holds over four times that

TEMPLATE = np.dtype(
    [
        ("signature", np.int8, (len(PARTS) * PART_LANES,)),
        ("cycle", np.uint8, (2 * PHASES, CYCLE_LANES)),
        # Oddness is the log of how far the walk was from the average one, before normalising.
        ("quality", [("oddness", "<f4"), ("steps", "<f4"), ("height", "<f4")]),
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
    templates["cycle"] = cycles + 128
    templates["signature"] = np.hstack([part for part, _ in parts])
    quality = templates["quality"]
    quality["oddness"] = np.log([size for _, size in parts]).mean(0)
    quality["steps"] = [walk.steps for walk in walks]
    quality["height"] = [walk.height for walk in walks]
    return templates


def _normalised(values: F32) -> tuple[F32, F32]:
    """Each walk's values at the same length, so that only their direction counts; and their old lengths."""
    sizes = np.sqrt(np.mean(values**2, axis=tuple(range(1, values.ndim)), keepdims=True)) + np.float32(1e-6)
    return np.clip((values * (SPREAD / sizes)).round(), -127, 127), sizes.ravel()
