"""Notices that the camera has been covered or turned."""

from typing import Literal

import cv2
import numpy as np

from edgegait.capture.frame import Frame
from edgegait.types import F32, U8

View = Literal["ok", "covered", "moved"]

INTERVAL_S = 0.5
PATIENCE_S = 5.0  # longer than someone takes to pass close in front
MEMORY_S = 60.0  # so dusk is learned as it falls
SETTLED_S = 60.0  # a view that stays moved for this long is the new view
THUMBNAIL = (48, 36)
MIN_DETAIL = 0.01  # a scene plainer than this shows neither a cover nor a turn
MAX_DETAIL = 0.04  # so that one dark walker does not outweigh a plain scene
DRIFT = 3  # pixels of the thumbnail by which a camera may sway
COVERED_DETAIL = 0.3  # of the usual detail
MOVED_CORRELATION = 0.25
CLEAR_CORRELATION = 0.5  # between two looks in a row; below this, the detail is mostly noise


class Tamper:
    """Compares the picture's coarse detail, which light hardly changes, with what it has been lately."""

    def __init__(self) -> None:
        self._state: View = "ok"
        self._seen: View = "ok"
        self._since_s = self._checked_s = -float("inf")
        self._usual: F32 | None = None
        self._last = np.zeros(THUMBNAIL[::-1], np.float32)
        self._clarity = 0.0  # the usual correlation between two looks in a row

    def check(self, frame: Frame) -> View:
        """The state that has lasted for some seconds. Most frames are skipped."""
        if 0 <= frame.time_s - self._checked_s < INTERVAL_S:
            return self._state
        rate = min(abs(frame.time_s - self._checked_s), PATIENCE_S) / MEMORY_S
        self._checked_s = frame.time_s
        detail = _detail(frame.image)
        clarity, self._last = _correlation(detail, self._last), detail
        if self._usual is None or (self._seen == "moved" and frame.time_s - self._since_s > SETTLED_S):
            self._usual = detail
        seen: View = "ok"
        if _size(self._usual) < MIN_DETAIL or self._clarity < CLEAR_CORRELATION:
            rate = 1  # too plain or too dark to show a cover or a turn
        else:
            seen = _compare(detail, self._usual, clarity)
        if seen == "ok":
            self._usual = self._usual + (detail - self._usual) * np.float32(rate)
            self._clarity += (clarity - self._clarity) * rate
        if seen != self._seen:
            self._seen, self._since_s = seen, frame.time_s
        if frame.time_s - self._since_s >= PATIENCE_S:
            self._state = seen
        return self._state


def _detail(image: U8) -> F32:
    step = max(image.shape[0] // (4 * THUMBNAIL[1]), 1)
    green = image[::step, ::step] if image.ndim == 2 else image[::step, ::step, 1]
    small = cv2.resize(np.ascontiguousarray(green), THUMBNAIL, interpolation=cv2.INTER_AREA)
    levels = np.log(small + np.float32(16))
    return np.asarray(np.clip(levels - cv2.blur(levels, (7, 7)), -MAX_DETAIL, MAX_DETAIL), np.float32)


def _size(detail: F32) -> float:
    return float(detail.std())


def _correlation(detail: F32, other: F32) -> float:
    return float(cv2.matchTemplate(detail, other[DRIFT:-DRIFT, DRIFT:-DRIFT], cv2.TM_CCORR_NORMED).max())


def _compare(detail: F32, usual: F32, clarity: float) -> View:
    if _size(detail) < COVERED_DETAIL * _size(usual):
        return "covered"
    added = max(_size(detail) / _size(usual), 1)  # new detail lowers the correlation, but is no turn
    if _correlation(detail, usual) * added >= MOVED_CORRELATION:
        return "ok"
    return "moved" if clarity >= MOVED_CORRELATION else "covered"  # under a cover, a camera shows its noise
