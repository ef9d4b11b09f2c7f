"""A small network that redraws a tracked person's mask, without shadows and with faint clothes."""

import functools
import os
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edgegait import files
from edgegait.errors import ModelError
from edgegait.types import U8
from edgegait.vision.background import LEVEL, Background
from edgegait.vision.box import Box
from edgegait.vision.planes import Planes

ROWS, COLUMNS = 128, 96
PERSON_ROWS = 104
INPUT_SHAPE, OUTPUT_SHAPE = [1, 4, ROWS, COLUMNS], [1, 1, ROWS, COLUMNS]
PROVIDERS = ("TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider")  # best first


class Refiner:
    """`model` is `builtin` or the path of an ONNX file."""

    def __init__(self, model: str) -> None:
        self._session = _open(model)
        self._input: str = self._session.get_inputs()[0].name
        self._crop = np.zeros(INPUT_SHAPE, np.float32)

    def refine(self, planes: Planes, background: Background, person: Box) -> tuple[Box, U8]:
        """A window of the frame around a person, and the mask (0 or 1) of people in it."""
        size = person.height / PERSON_ROWS  # of a crop's pixel, in the frame's
        left = (person.left + person.right - COLUMNS * size) / 2
        top = (person.top + person.bottom - ROWS * size) / 2

        def cut(plane: Any, shrunk: int = 1) -> Any:
            to_plane = np.array([[size, 0, left + size / 2], [0, size, top + size / 2]]) / shrunk
            to_plane[:, 2] -= 0.5
            return _warp(plane, to_plane, COLUMNS, ROWS)

        crop = self._crop[0]
        crop[0], crop[1] = cut(planes.luma), cut(background.picture)
        crop[2:] = 0
        if planes.chroma is not None and background.chroma is not None:
            for channel, now, usual in zip(crop[2:], planes.chroma, background.chroma, strict=True):
                channel[:] = cut(np.subtract(now, usual // LEVEL, dtype=np.float32), shrunk=2)
        crop *= 1 / 255
        logits = self._session.run(None, {self._input: self._crop})[0][0, 0]

        height, width = planes.luma.shape
        right, bottom = int(left + COLUMNS * size), int(top + ROWS * size)
        window = Box(max(int(left) + 1, 0), max(int(top) + 1, 0), min(right, width), min(bottom, height))
        if window.width <= 0 or window.height <= 0:
            return Box(0, 0, 0, 0), np.zeros((0, 0), np.uint8)
        to_crop = np.array([[1, 0, window.left + 0.5 - left], [0, 1, window.top + 0.5 - top]]) / size
        to_crop[:, 2] -= 0.5
        return window, (_warp(logits, to_crop, window.width, window.height) > 0).view(np.uint8)


def _warp(source: Any, to_source: Any, width: int, height: int) -> Any:
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(source, to_source, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)


@functools.lru_cache(maxsize=1)
def _open(model: str) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it keeps a device id and reports to its makers
    import onnxruntime

    path = Path(__file__).with_name("refiner.onnx") if model == "builtin" else Path(model).expanduser()
    if not path.is_file():
        raise ModelError(
            f"vision.refiner must be none, builtin or an ONNX file, and there is no file {model}"
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    providers = [name for name in PROVIDERS if name in onnxruntime.get_available_providers()]
    try:
        with files.utf8_name(path) as name:
            session = onnxruntime.InferenceSession(name, options, providers)
        _check(model, "take", [each.shape for each in session.get_inputs()], INPUT_SHAPE)
        outputs = session.run(None, {session.get_inputs()[0].name: np.zeros(INPUT_SHAPE, np.float32)})
    except ModelError:
        raise
    except Exception as error:  # onnxruntime's errors share no base class
        raise ModelError(f"cannot run the refiner {model}: {' '.join(str(error).split())}") from error
    _check(model, "give", [list(np.shape(each)) for each in outputs], OUTPUT_SHAPE)
    return session


def _check(model: str, verb: str, shapes: list[list[Any]], wanted: list[int]) -> None:
    """An axis with a name instead of a length fits any."""
    if not (
        len(shapes) == 1
        and len(shapes[0]) == len(wanted)
        and all(
            has == needs or not isinstance(has, int) for has, needs in zip(shapes[0], wanted, strict=True)
        )
    ):
        found = " and ".join(map(str, shapes)) or "none"
        raise ModelError(f"the refiner {model} must {verb} one tensor of shape {wanted}, not {found}")
