"""A linear layer with int8 weights: each projection, and each layer of the network."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgegait.native import kernels
from edgegait.types import F32, F64, I8

FULL_SCALE = 4095  # of an input, as `kernels.linear` rounds it


@dataclass(frozen=True, slots=True)
class Linear:
    """`x @ (matrix * scales).T + bias`, with the product in integers."""

    matrix: I8  # (outputs, inputs)
    scales: F32  # (outputs,)
    bias: F32  # (outputs,), or (frames, outputs) for a cycle

    @classmethod
    def quantise(cls, weights: F64, bias: F64) -> "Linear":
        scales = np.abs(weights).max(1) / 127 + 1e-30
        whole = np.ascontiguousarray((weights / scales[:, None]).round(), np.int8)
        return cls(whole, scales.astype(np.float32), bias.astype(np.float32))

    @classmethod
    def centred(cls, weights: F64, centre: F64) -> "Linear":
        """The layer that takes `centre` to 0, rounding included."""
        layer = cls.quantise(weights, np.zeros(len(weights)))
        return cls(layer.matrix, layer.scales, (-centre @ layer.weights.T).astype(np.float32))

    @classmethod
    def read(cls, arrays: Mapping[str, NDArray[Any]], name: str) -> "Linear":
        return cls(
            *(np.ascontiguousarray(arrays[f"{name}.{field}"], kind) for field, kind in _FIELDS.items())
        )

    def arrays(self, name: str) -> dict[str, NDArray[Any]]:
        return {f"{name}.{field}": getattr(self, field) for field in _FIELDS}

    @property
    def weights(self) -> F64:
        return np.multiply(self.matrix, self.scales[:, None], dtype=np.float64)

    def __call__(self, values: NDArray[Any]) -> F32:
        """Of one input, or of many along leading axes. No input's result depends on the others."""
        outputs, inputs = self.matrix.shape
        rows = np.ascontiguousarray(values, np.float32).reshape(-1, inputs)
        out = np.empty((len(rows), outputs), np.float32)
        kernels.linear(
            self.matrix, self.scales, rows, np.empty(inputs, np.int16), np.empty(outputs, np.int32), out
        )
        return np.asarray(out.reshape(*values.shape[:-1], outputs) + self.bias)


_FIELDS = {"matrix": np.int8, "scales": np.float32, "bias": np.float32}
