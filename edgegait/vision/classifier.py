"""A small convolutional network that tells how many people a mask shows, if any. It runs in int8.

`tools/train-classifier` has the same layers in PyTorch, and trains them on rendered footage alone.
"""

import functools
from pathlib import Path

import cv2
import numpy as np

from edgegait.native.linear import Linear
from edgegait.types import F32, I32, U8
from edgegait.vision.silhouette import Silhouette

WEIGHTS = Path(__file__).with_name("classifier.npz")
ROWS, COLUMNS = 40, 32
FILL = 0.9  # of the crop, by the mask's box
CONVOLUTIONS = ((4, 2), (3, 2), (3, 1), (3, 2))  # size and stride
MOST_PEOPLE = 4  # the last class is this many or more
IN_FRAME = 128  # a crop's first channel is 0 outside the frame, this within it, and 255 on the mask
_LOG = np.log(np.arange(256, dtype=np.float32) + 16)  # the offset keeps noise in the dark small


def crop_of(silhouette: Silhouette, frame_size: tuple[int, int], pictures: tuple[U8, U8] | None) -> U8:
    """(ROWS, COLUMNS, 3) around a silhouette: its mask, and the luma of the frame and the background."""
    size = max(silhouette.height / ROWS, silhouette.width / COLUMNS) / FILL  # of a cell, in pixels
    top, bottom, rows = _span(silhouette.top + silhouette.height / 2, size, ROWS, frame_size[1])
    left, right, columns = _span(silhouette.left + silhouette.width / 2, size, COLUMNS, frame_size[0])
    mask = np.full((bottom - top, right - left), IN_FRAME, np.uint8)
    within = mask[silhouette.top - top :, silhouette.left - left :]
    within[: silhouette.height, : silhouette.width] += silhouette.mask * np.uint8(255 - IN_FRAME)
    step = max(int(size / 2), 1)  # two samples across a cell are enough
    planes = [mask, *(picture[top:bottom, left:right] for picture in pictures or ())]
    crop = np.zeros((ROWS, COLUMNS, 3), np.uint8)
    cells = crop[rows, columns]
    stacked = np.dstack([plane[::step, ::step] for plane in planes])
    shrunk = cv2.resize(stacked, cells.shape[1::-1], interpolation=cv2.INTER_AREA)
    cells[..., : len(planes)] = np.atleast_3d(shrunk)
    return crop


def _span(middle: float, size: float, cells: int, limit: int) -> tuple[int, int, slice]:
    """Along one axis: the first pixel of the crop that lies in the frame, the end, and their cells."""
    origin = middle - cells * size / 2
    start, end = max(int(origin), 0), min(int(origin + cells * size) + 1, limit)
    first = min(max(round((start - origin) / size), 0), cells - 1)
    return start, end, slice(first, max(round((end - origin) / size), first + 1))


def inputs_of(crops: U8) -> F32:
    """Of one crop or many: the mask, the frame over the background, and the frame over its own mean.

    The last two are logarithms, so the exposure does not matter, and are 0 where there are no pictures.
    """
    inside = crops[..., 0] > 0
    frame, background = _LOG[crops[..., 1]] * inside, _LOG[crops[..., 2]] * inside
    mean = frame.sum((-2, -1), keepdims=True) / inside.sum((-2, -1), np.float32, keepdims=True)
    mask = crops[..., 0] / np.float32(IN_FRAME) - 1
    return np.stack([mask, frame - background, frame - mean * inside], -1)


def classify(crop: U8) -> F32:
    """The probabilities of 0 to MOST_PEOPLE people."""
    *convolutions, hidden, last = _layers()
    maps = inputs_of(crop)
    for layer, (size, stride) in zip(convolutions, CONVOLUTIONS, strict=True):
        rows, columns, channels = maps.shape
        padded = np.zeros((rows + 2, columns + 2, channels), np.float32)
        padded[1:-1, 1:-1] = maps
        windows = padded.reshape(-1, channels).take(_windows(rows, columns, size, stride), 0)
        maps = np.maximum(layer(windows.reshape(*windows.shape[:2], -1)), 0)
    logits = last(np.maximum(hidden(maps.ravel()), 0))
    odds = np.exp(logits - logits.max())
    return np.asarray(odds / odds.sum())


@functools.cache
def _windows(rows: int, columns: int, size: int, stride: int) -> I32:
    """(rows, columns, size, size) of the output: which cells of the padded input each one reads."""
    cells = np.arange((rows + 2) * (columns + 2), dtype=np.int32).reshape(rows + 2, columns + 2)
    return np.lib.stride_tricks.sliding_window_view(cells, (size, size))[::stride, ::stride].copy()


@functools.cache
def _layers() -> list[Linear]:
    with np.load(WEIGHTS) as file:
        return [Linear.read(file, str(number)) for number in range(len(CONVOLUTIONS) + 2)]
