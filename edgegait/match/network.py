"""A small convolutional network that reads a walk's phase-averaged silhouette. It runs in int8.

`tools/train-network` has the same layers in PyTorch, and trains them on rendered people alone.
"""

import functools
import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgegait.match.linear import Linear
from edgegait.types import F32

WEIGHTS = Path(__file__).with_name("network.npz")
COLUMNS = slice(4, 44)  # of a silhouette; only a foot at full stride reaches further
BANDS = (slice(0, 2), slice(2, 5), slice(5, 8))  # of the last layer's rows: head, trunk and legs
EMBEDDINGS = (64, 64, 64, 128)  # values for each band, and for the whole walker


class Conditions(NamedTuple):
    """What the network makes of everything but who walks."""

    view: float  # radians from a side view; positive towards the camera
    slant: float  # the size of that, which is surer than its sign
    coat: float  # from 0 for a shirt to about 2 for a padded coat
    backpack: float  # 0 to 1
    log_aspect: float  # of the pixels' width over their height
    distortion: float  # 0 where the camera shows a walker truly, and about 1 where it plainly does not


def run(image: F32, path: F32) -> tuple[list[F32], Conditions]:
    """The embeddings of an image (harmonics, rows, columns), and of a few numbers on how it was seen."""
    layers = _layers()

    def convolve(name: str, maps: F32, size: int, stride: int) -> F32:
        windows = sliding_window_view(np.pad(maps, ((1, 1), (1, 1), (0, 0))), (size, size), (0, 1))
        windows = windows[::stride, ::stride]
        return np.maximum(layers[name](windows.reshape(*windows.shape[:2], -1)), 0)

    def dense(name: str, *inputs: F32) -> F32:
        return layers[name](np.concatenate(inputs))

    maps = convolve("second", convolve("first", image[..., COLUMNS].transpose(1, 2, 0), 4, 2), 3, 2)
    gain, shift = dense("modulation", np.maximum(dense("path", path), 0)).reshape(2, -1)
    maps = maps * (1 + gain) + shift
    maps = convolve("fourth", maps + convolve("third", maps, 3, 1), 3, 2).transpose(2, 0, 1)
    bands = [maps[:, band].ravel() for band in BANDS]
    hidden = [np.maximum(dense(f"hidden.{n}", band, path), 0) for n, band in enumerate(bands)]
    embeddings = [dense(f"embedding.{n}", band, hidden[n]) for n, band in enumerate(bands)]
    embeddings.append(dense("whole", *hidden, *embeddings))
    conditions = dense("conditions", np.maximum(dense("context", maps.mean(2).ravel(), *hidden, path), 0))
    return embeddings, Conditions(*conditions.tolist())


@functools.cache
def digest() -> bytes:
    return hashlib.sha256(WEIGHTS.read_bytes()).digest()


@functools.cache
def _layers() -> dict[str, Linear]:
    with np.load(WEIGHTS) as file:
        return {name: Linear.read(file, name) for name in {key.rpartition(".")[0] for key in file}}
