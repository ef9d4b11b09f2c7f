"""Keeps the decoders off the terminal. What they cannot read, edgegait reports in its own words."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import cv2

_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
_swapping = threading.Lock()


def silence_opencv() -> None:
    """FFmpeg and OpenCV print stream addresses, passwords included. Whoever wants that sets these two."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    if "OPENCV_LOG_LEVEL" not in os.environ:
        logging: Any = getattr(cv2.utils, "logging", cv2)  # it moved after OpenCV 4.10
        logging.setLogLevel(0)


@contextmanager
def image_libraries_silenced() -> Iterator[None]:
    """libpng and libjpeg have no such switch, but glibc lets their stream be replaced.

    Python does not write through that stream, so no other thread's line is lost meanwhile.
    """
    if _LIBC is None or not hasattr(_LIBC, "gnu_get_libc_version"):
        yield
        return
    stream = ctypes.c_void_p.in_dll(_LIBC, "stderr")
    with _swapping:
        usual = stream.value
        try:
            stream.value = _nowhere(_LIBC) or usual
            yield
        finally:
            stream.value = usual


@cache
def _nowhere(libc: ctypes.CDLL) -> int | None:
    libc.fopen.restype = ctypes.c_void_p
    stream: int | None = libc.fopen(os.fsencode(os.devnull), b"we")
    return stream
