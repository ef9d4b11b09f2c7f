"""The default recogniser's template: a walk's features, projected and quantised."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edgegait.gait.camera.floor import STATURE
from edgegait.match.features import BLOCKS, PHASES, Features
from edgegait.match.parameters import BLOCK_LANES, CYCLE_LANES, Parameters
from edgegait.types import F32, F64

SPREAD = 28  # the root mean square of a cycle's values; a byte then holds over four times that
LENGTH = 560  # of a signature, which gives its heaviest block about that spread

# Each block's share of a signature: the outline's head, back, chest, thighs and shins, and then the
# network's six bands and whole walker.
SHARES = np.array([0.14, 0.06, 0.075, 0.075, 0.14, *[0.07] * 6, 0.09])
TRUNK = [1, 2, 3, 7, 8]  # the blocks that a coat or bag changes
FRAME_NOISE = 2.8  # what a walk of one frame would gain in oddness, for its noise alone
LEGS = [4, 9, 10]  # those that clothes change least, and most distortions change much

# As `Features` and its conditions have them. Oddness is the log of the legs' distance from the average
# walk's, where 1 is the usual distance.
TRAIT_NAMES = ("cadence", "step", "frames", "roughness", "slant", "coat", "backpack", "distortion", "oddness")
TRAITS = np.dtype([(name, "<f4") for name in TRAIT_NAMES])
TEMPLATE = np.dtype(
    [
        ("signature", np.int8, (len(BLOCKS) * BLOCK_LANES,)),
        ("cycle", np.uint8, (2 * PHASES, CYCLE_LANES)),
        ("traits", TRAITS),
        ("stature", STATURE),
    ]
)
Templates = NDArray[np.void]


def make_templates(walks: Sequence[Features], parameters: Parameters) -> Templates:
    """A signature keeps only each projection's direction, since its length goes with the masks' sharpness."""
    templates = np.zeros(len(walks), TEMPLATE)
    cycles = parameters.cycle(np.array([walk.cycle for walk in walks]))
    whole = _at_length(cycles.reshape(len(walks), -1), SPREAD * cycles[0].size ** 0.5)
    templates["cycle"] = whole.reshape(cycles.shape) + 128
    projected = [
        each(np.array([walk.blocks[n] for walk in walks])) for n, each in enumerate(parameters.blocks)
    ]
    blocks = np.stack(projected, 1)
    templates["signature"] = _at_length(blocks, LENGTH * SHARES[:, None] ** 0.5).reshape(len(walks), -1)
    oddness = np.log(np.linalg.norm(blocks[:, LEGS], axis=2) + 1e-6).mean(1)
    templates["traits"] = list(map(_traits, walks, oddness))
    templates["stature"] = [walk.stature for walk in walks]
    return templates


def _traits(walk: Features, oddness: float) -> tuple[float, ...]:
    seen = walk.conditions
    looks = seen.slant, seen.coat, seen.backpack, seen.distortion
    return (
        walk.cadence_hz,
        walk.step,
        walk.frames,
        walk.roughness,
        *looks,
        oddness - FRAME_NOISE / walk.frames,
    )


def _at_length(values: F32, length: float | F64) -> F32:
    """Along the last axis."""
    lengths = np.sqrt(np.square(values).sum(-1, keepdims=True)) + np.float32(1e-6)
    return np.asarray(np.clip(values * (length / lengths), -127, 127).round())
