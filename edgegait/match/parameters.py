"""The fitted parameters of the default recogniser, and their file."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgegait.errors import ModelError
from edgegait.match import features
from edgegait.match.score import Scale
from edgegait.native import kernels
from edgegait.types import F32, F64, I8, I16

CYCLE_LANES, PART_LANES = 32, 96  # values that come out for each frame of a cycle, and for each part
SHIPPED = {"builtin": "builtin.npz", "rendered": "rendered.npz"}
MAX_UNPACKED_BYTES = 16 * 2**20
MAX_SCALE = 1e6  # far above any that a fit gives, and far below an overflow


@dataclass(frozen=True, slots=True)
class Projection:
    """`(x - centre) @ (matrix * scales).T`, with the product in integers."""

    centre: I16  # (inputs,), or (frames, inputs) for a cycle
    matrix: I8  # (outputs, inputs)
    scales: F32  # (outputs,)

    @classmethod
    def quantise(cls, centre: F64, matrix: F64) -> "Projection":
        scales = np.abs(matrix).max(1) / 127 + 1e-30
        whole = np.ascontiguousarray((matrix / scales[:, None]).round(), np.int8)
        return cls(centre.round().astype(np.int16), whole, scales.astype(np.float32))

    def apply(self, values: I16) -> F32:
        """Project one input, or many along leading axes."""
        centred = (values - self.centre).reshape(-1, self.matrix.shape[1])
        out = np.empty((len(centred), len(self.matrix)), np.int32)
        kernels.project(self.matrix, centred, out)
        return (out.astype(np.float32) * self.scales).reshape(*values.shape[:-1], -1)


@dataclass(frozen=True, slots=True)
class Parameters:
    """All that is fitted."""

    cycle: Projection
    parts: tuple[Projection, ...]  # one for each of `features.PARTS`
    scale: Scale
    threshold: float
    origin: str = ""  # for a site's own, the shipped parameters that they were made from

    @property
    def key(self) -> str:
        """The same for any two sets of parameters that give the same templates."""
        digest = hashlib.sha256(bytes([features.VERSION]))
        for projection in (self.cycle, *self.parts):
            for array in (projection.centre, projection.matrix, projection.scales):
                digest.update(array.tobytes())
        return digest.hexdigest()[:16]

    def to_bytes(self) -> bytes:
        """The content of an `.npz` file."""
        arrays: dict[str, Any] = {"scale": self.scale, "threshold": self.threshold, "origin": self.origin}
        for number, projection in enumerate((self.cycle, *self.parts)):
            arrays |= {f"{field}{number}": getattr(projection, field) for field in _FIELDS}
        np.savez_compressed(file := io.BytesIO(), version=features.VERSION, **arrays)
        return file.getvalue()


_FIELDS = {"centre": np.int16, "matrix": np.int8, "scales": np.float32}
_SHAPES = [
    (inputs, outputs, inputs, outputs)
    for inputs, outputs in [
        (features.CYCLE_VALUES, CYCLE_LANES),
        *((part.values, PART_LANES) for part in features.PARTS),
    ]
]


def load_parameters(name: str) -> Parameters:
    """One of `SHIPPED`, or the file of that name."""
    path = Path(__file__).with_name(SHIPPED[name]) if name in SHIPPED else Path(name).expanduser()
    try:
        with np.load(path) as file:
            if sum(each.file_size for each in file.zip.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError("too large")
            if file["version"] != features.VERSION:
                raise ModelError(f"{name} was fitted for another release of edgegait: calibrate again")
            cycle, *parts = (
                Projection(
                    *(np.ascontiguousarray(file[f"{field}{n}"], kind) for field, kind in _FIELDS.items())
                )
                for n in range(1 + len(features.PARTS))
            )
            if [
                (each.centre.shape[-1], *each.matrix.shape, *each.scales.shape) for each in (cycle, *parts)
            ] != _SHAPES:
                raise ValueError("wrong shapes")
            scale, origin = Scale(*file["scale"].tolist()), name if name in SHIPPED else str(file["origin"])
            threshold = float(file["threshold"])
            scales = np.hstack([scale, *(each.scales for each in (cycle, *parts))])
            if not (0 < threshold < 1 and np.abs(scales).max() < MAX_SCALE):
                raise ValueError("wrong values")
            return Parameters(cycle, tuple(parts), scale, threshold, origin)
    except ModelError:
        raise
    except OSError as error:
        raise ModelError(f"cannot read match.parameters {name}: {error.strerror}") from error
    except Exception as error:  # zipfile and numpy raise a dozen kinds for a damaged archive
        raise ModelError(f"{name} is not a file of edgegait's parameters") from error
