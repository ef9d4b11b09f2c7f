"""Runs convolutional layers with int8 weights on a picture of any size, in one call of a kernel."""

import enum
import functools
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgegait.native import kernels
from edgegait.native.linear import Linear
from edgegait.types import F32, I32

LANES = 16  # as in the kernel; a layer's outputs are a multiple of it

_scratch = threading.local()  # all networks of a thread share their maps' memory


class Kind(enum.IntEnum):
    CONVOLUTION = 0
    RECTIFIED = 1
    RESIDUAL = 2  # rectified after its input is added
    SUM = 3


class Step(NamedTuple):
    """It reads the map before it. Map 0 is the picture, and each convolution makes the next."""

    kind: Kind
    layer: Linear | None = (
        None  # whose inputs are (side, side, channels), with side * channels a multiple of 4
    )
    side: int = 3  # over 1, it pads by 1
    stride: int = 1
    onto: int = 0  # the map to which a sum adds, and from which the next step then reads


class Network:
    def __init__(self, steps: Sequence[Step]) -> None:
        layers, rows, latest, made = [step.layer for step in steps if step.layer], [], 0, 0
        for step in steps:
            made += step.layer is not None
            rows.append(
                (step.kind, latest, latest := made if step.layer else step.onto, step.side, step.stride)
            )
        self._steps = np.array(rows, np.int32)
        blocks = [each.matrix.reshape(-1, LANES, each.matrix.shape[1]).swapaxes(1, 2) for each in layers]
        self._weights = np.concatenate([each.ravel() for each in blocks])
        factors = [np.concatenate([getattr(each, name) for each in layers]) for name in ("scales", "bias")]
        self._factors = np.stack([each.reshape(-1, LANES) for each in factors], 1).reshape(-1, LANES)
        self._channels = [
            layers[0].matrix.shape[1] // steps[0].side ** 2,
            *(len(each.matrix) for each in layers),
        ]
        self._block = LANES * (1 + max(each.matrix.shape[1] for each in layers))
        self._layout = functools.cache(self._lay_out)

    def picture(self, rows: int, columns: int) -> F32:
        """Room for a picture within a border of one pixel, to be filled and given to `run`."""
        shapes, size = self._layout(rows, columns)
        if len(getattr(_scratch, "values", ())) < size:
            values = np.empty(size + LANES, np.float32)
            _scratch.values = values[-values.ctypes.data // values.itemsize % LANES :]  # on a cache line
        return _view(shapes[0])

    def run(self, picture: F32) -> F32:
        """The last map, within a border that holds nothing. It lasts until this thread's next picture."""
        rows, columns, _ = picture.shape
        (shapes, size), values = self._layout(rows - 2, columns - 2), _scratch.values
        places = np.empty(2 * rows * columns, np.int32)
        block = values[size - self._block : size]
        kernels.run_layers(self._steps, shapes, self._weights, self._factors, values, block, places)
        return _view(shapes[self._steps[-1, 2]])

    def __call__(self, image: F32) -> F32:
        """(rows, columns, channels) in and out."""
        picture = self.picture(*image.shape[:2])
        picture[1:-1, 1:-1] = image
        return self.run(picture)[1:-1, 1:-1].copy()

    def _lay_out(self, rows: int, columns: int) -> tuple[I32, int]:
        """Each map's start, rows, columns and channels, and the room for them and a block of weights."""
        sizes = [(rows, columns)]
        for kind, source, _, side, stride in self._steps.tolist():
            if kind != Kind.SUM:
                down, across = ((each + 2 * (side > 1) - side) // stride + 1 for each in sizes[source])
                sizes.append((down, across))
        shapes, end = [], 0
        for (down, across), channels in zip(sizes, self._channels, strict=True):
            shapes.append((end, down, across, channels))
            end += -(-(down + 2) * (across + 2) * channels // LANES) * LANES
        return np.array(shapes, np.int32), end + self._block


def _view(shape: I32) -> F32:
    start, rows, columns, channels = shape.tolist()
    values: F32 = _scratch.values[start : start + (rows + 2) * (columns + 2) * channels]
    return values.reshape(rows + 2, columns + 2, channels)
