"""The fitted parameters of the default recogniser, and their file."""

import hashlib
import io
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from edgegait import files
from edgegait.errors import ModelError
from edgegait.match import features, network
from edgegait.native.linear import Linear
from edgegait.types import F64

log = logging.getLogger(__name__)

CYCLE_LANES, BLOCK_LANES = 32, 64  # values that come out for each frame of a cycle, and for each block
WEIGHTS_SHAPE = (3, 19)
SHIPPED = {"builtin": "builtin.npz", "rendered": "rendered.npz"}
MAX_UNPACKED_BYTES = 16 * 2**20
MAX_VALUE = 1e6  # far above any that a fit gives, and far below an overflow


@dataclass(frozen=True, slots=True)
class Parameters:
    """All that is fitted, but for the network."""

    cycle: Linear
    blocks: tuple[Linear, ...]  # one for each of `features.BLOCKS`
    weights: F64  # (`score.Sharing`, `score.Terms`)
    threshold: float
    origin: str = ""  # for a site's own, the shipped parameters that they were made from

    @property
    def projections(self) -> tuple[Linear, ...]:
        return self.cycle, *self.blocks

    @property
    def key(self) -> str:
        """The same for any two sets of parameters that give the same templates."""
        digest = hashlib.sha256(bytes([features.VERSION]) + network.digest())
        for projection in self.projections:
            for array in projection.arrays("").values():
                digest.update(array.tobytes())
        return digest.hexdigest()[:16]

    def to_bytes(self) -> bytes:
        """The content of an `.npz` file."""
        arrays: dict[str, Any] = {"weights": self.weights, "model": _model()}
        for number, projection in enumerate(self.projections):
            arrays |= projection.arrays(str(number))
        file = io.BytesIO()
        np.savez_compressed(
            file, version=features.VERSION, threshold=self.threshold, origin=self.origin, **arrays
        )
        return file.getvalue()


_SHAPES = [
    ((CYCLE_LANES, features.CYCLE_VALUES), (CYCLE_LANES,), (2 * features.PHASES, CYCLE_LANES)),
    *(((BLOCK_LANES, inputs), (BLOCK_LANES,), (BLOCK_LANES,)) for inputs in features.BLOCKS),
]


def load_parameters(name: str) -> Parameters:
    """One of `SHIPPED`, or the file of that name."""
    path = Path(__file__).with_name(SHIPPED[name]) if name in SHIPPED else Path(name).expanduser()
    try:
        with np.load(io.BytesIO(files.read(path, MAX_UNPACKED_BYTES))) as file:
            if sum(each.file_size for each in file.zip.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError("too large")
            threshold, origin = float(file["threshold"]), name if name in SHIPPED else str(file["origin"])
            if not 0 < threshold < 1:
                raise ValueError("wrong threshold")
            if file["version"] > features.VERSION:
                raise ModelError(f"{name} was fitted for a later release of edgegait: calibrate again")
            if name not in SHIPPED and (file["version"] < features.VERSION or str(file["model"]) != _model()):
                return _upgraded(name, origin if origin in SHIPPED else "builtin", threshold)
            layers = [Linear.read(file, str(number)) for number in range(len(_SHAPES))]
            weights = file["weights"].astype(np.float64).reshape(WEIGHTS_SHAPE)
            if [(each.matrix.shape, each.scales.shape, each.bias.shape) for each in layers] != _SHAPES:
                raise ValueError("wrong shapes")
            floats = [weights, *(each.scales for each in layers), *(each.bias for each in layers)]
            if not all(np.abs(each).max() < MAX_VALUE for each in floats):
                raise ValueError("wrong values")
            return Parameters(layers[0], tuple(layers[1:]), weights, threshold, origin)
    except ModelError:
        raise
    except OSError as error:
        raise ModelError(f"cannot read match.parameters {name}: {error.strerror}") from error
    except Exception as error:  # zipfile and numpy raise a dozen kinds for a damaged archive
        raise ModelError(f"{name} is not a file of edgegait's parameters") from error


def _model() -> str:
    """What a file was fitted for, beside its version: one network, and so many terms."""
    return f"{network.digest().hex()} {WEIGHTS_SHAPE}"


def _upgraded(name: str, origin: str, threshold: float) -> Parameters:
    """It was fitted for other features or another model, so only its strictness carries over."""
    log.warning(
        "%s is from another release, so `%s` is used with its threshold: calibrate again", name, origin
    )
    shipped = load_parameters(origin)
    return replace(shipped, threshold=max(threshold, shipped.threshold))
