"""Video files, with the times that their container records."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import cv2

from edgegait.capture.frame import Frame
from edgegait.errors import SourceError
from edgegait.types import U8

# Each further decoder thread holds pictures of its own, and delays a stream by a frame.
ONE_THREAD = (cv2.CAP_PROP_N_THREADS, 1)
# OpenCV reports a damaged packet as it reports the end. So many failures in a row are the end.
MAX_FAILED_READS = 64
PLAUSIBLE_FPS = (1, 1000)

# FFmpeg and OpenCV write straight to the terminal, stream addresses and their passwords included.
# Whoever wants that sets these two variables.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
if "OPENCV_LOG_LEVEL" not in os.environ:
    _logging: Any = getattr(cv2.utils, "logging", cv2)  # it moved after OpenCV 4.10
    _logging.setLogLevel(0)


def has_codec(capture: cv2.VideoCapture, code: str) -> bool:
    """Whether the pictures are coded as this four-character code says."""
    return int(capture.get(cv2.CAP_PROP_FOURCC)) == cv2.VideoWriter.fourcc(*code)


class Video:
    """A video file, turned upright. One that is damaged or cut short yields what can be decoded."""

    def __init__(self, name: str, fps: float) -> None:
        self.name = name
        capture = self._open()
        try:
            # FFmpeg would play a text file, as a picture of a terminal.
            if has_codec(capture, "ansi") or next(_decode(capture), None) is None:
                raise _not_a_video(name)
            stated_fps, count = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
        finally:
            capture.release()
        self.interval_s = 1 / (stated_fps if PLAUSIBLE_FPS[0] <= stated_fps < PLAUSIBLE_FPS[1] else fps)
        self.length_hint = int(count) if count > 0 else None

    def frames(self) -> Iterator[Frame]:
        capture = self._open()
        try:
            time_s = -self.interval_s
            for index, image in enumerate(_decode(capture)):
                stamp_s = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                # Raw streams have no times, and some containers have none for their last frames.
                time_s = stamp_s if stamp_s > time_s else time_s + self.interval_s
                yield Frame(index, time_s, image)
        finally:
            capture.release()

    def _open(self) -> cv2.VideoCapture:
        # Without "file:", FFmpeg would take the start of "08:15.mp4" for a protocol.
        capture = cv2.VideoCapture(f"file:{self.name}", cv2.CAP_FFMPEG, ONE_THREAD)
        if not capture.isOpened():
            try:
                Path(self.name).open("rb").close()  # OpenCV gives no cause; the system does
            except OSError as error:
                raise SourceError(f"cannot read {self.name}: {error.strerror}") from None
            raise _not_a_video(self.name)
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # the default differs between releases
        return capture


def _not_a_video(name: str) -> SourceError:
    return SourceError(f"{name} is not a video, or is damaged or unfinished")


def _decode(capture: cv2.VideoCapture) -> Iterator[U8]:
    """Every picture that can be decoded, all in one buffer."""
    buffer, failures = None, 0
    while failures < MAX_FAILED_READS:
        decoded, image = capture.read(buffer)
        failures = 0 if decoded else failures + 1
        if decoded:
            buffer = image
            yield cast(U8, image)
