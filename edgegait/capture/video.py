"""Video files, with the times that their container records."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import cv2

from edgegait import files
from edgegait.capture.frame import Frame, Wanted, always
from edgegait.config.stages import MAX_PIXEL_ASPECT
from edgegait.errors import SourceError
from edgegait.types import U8

# Each further decoder thread holds pictures of its own, and delays a stream by a frame.
ONE_THREAD = (cv2.CAP_PROP_N_THREADS, 1)
# OpenCV reports a damaged packet as it reports the end. So many failures in a row are the end.
MAX_FAILED_READS = 64
PLAUSIBLE_FPS = (1, 1000)
INVENTED_FPS = 25  # what FFmpeg says of a stream with no container
MAX_PAUSE_S = 5.0  # a longer one between two frames is shortened to this, which still ends the scene
MAX_JITTER_S = 1.0  # times that go back by more than this have started anew
WHOLE_SHARE = 0.9  # of its stated length

log = logging.getLogger(__name__)


def _silence_opencv() -> None:
    """FFmpeg and OpenCV print stream addresses, passwords included. These variables turn that back on."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    if "OPENCV_LOG_LEVEL" not in os.environ:
        switch: Any = getattr(cv2.utils, "logging", cv2)  # it moved after OpenCV 4.10
        switch.setLogLevel(0)


_silence_opencv()


def has_codec(capture: cv2.VideoCapture, code: str) -> bool:
    """Whether the pictures are coded as this four-character code says."""
    return int(capture.get(cv2.CAP_PROP_FOURCC)) == cv2.VideoWriter.fourcc(*code)


def stated_pixel_aspect(capture: cv2.VideoCapture) -> float:
    """A pixel's width over its height in the decoded picture, or 1 if no plausible one is stated."""
    across, down = capture.get(cv2.CAP_PROP_SAR_NUM), capture.get(cv2.CAP_PROP_SAR_DEN)
    if capture.get(cv2.CAP_PROP_ORIENTATION_AUTO) and capture.get(cv2.CAP_PROP_ORIENTATION_META) % 180 == 90:
        across, down = down, across
    return across / down if down > 0 and 1 / MAX_PIXEL_ASPECT <= across / down <= MAX_PIXEL_ASPECT else 1.0


class Video:
    """A video file, turned upright. One that is damaged or cut short yields what can be decoded."""

    def __init__(self, name: str, fps: float) -> None:
        self.name = name
        capture = self._open()
        try:
            # FFmpeg would play a text file, as a picture of a terminal.
            if has_codec(capture, "ansi") or not any(capture.grab() for _ in range(MAX_FAILED_READS)):
                raise _not_a_video(name)
            stated_fps, count = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
            raw = count < 0 and stated_fps == INVENTED_FPS
            self._stamped = not (raw and has_codec(capture, "MJPG"))
        finally:
            capture.release()
        believed = PLAUSIBLE_FPS[0] <= stated_fps < PLAUSIBLE_FPS[1] and not raw
        self.interval_s = 1 / (stated_fps if believed else fps)
        self.length_hint = int(count) if count > 0 else None
        self._stated_s = max(count, 0) * self.interval_s

    def frames(self, wanted: Wanted = always) -> Iterator[Frame]:
        capture = self._open()
        try:
            time_s, offset_s, reached_s = -self.interval_s, 0.0, 0.0
            pixel_aspect, buffer = stated_pixel_aspect(capture), None
            for index in _decoded(capture):
                stamp_s = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 if self._stamped else 0
                step_s = stamp_s + offset_s - time_s
                # Raw streams have no times, and some containers have none for their last frames.
                time_s += min(step_s, MAX_PAUSE_S) if stamp_s and step_s > 0 else self.interval_s
                if stamp_s and not -MAX_JITTER_S < step_s < MAX_PAUSE_S:
                    offset_s = time_s - stamp_s
                reached_s = max(reached_s, stamp_s, time_s)
                if wanted(time_s):
                    converted, image = capture.retrieve(buffer)
                    if converted:
                        yield Frame(index, time_s, cast(U8, buffer := image), pixel_aspect=pixel_aspect)
        finally:
            capture.release()
        if reached_s + 2 * self.interval_s < WHOLE_SHARE * self._stated_s:
            log.warning(
                "%s ends after %.1f of its %.1f s: it may be cut short", self.name, reached_s, self._stated_s
            )
            self._stated_s = 0  # said once, though it may be played in a loop

    def _open(self) -> cv2.VideoCapture:
        # Without "file:", FFmpeg would take the start of "08:15.mp4" for a protocol.
        with files.utf8_name(self.name) as name:
            capture = cv2.VideoCapture(f"file:{name}", cv2.CAP_FFMPEG, ONE_THREAD)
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


def _decoded(capture: cv2.VideoCapture) -> Iterator[int]:
    """Decodes each picture that can be, and gives its number. It is converted only if it is retrieved."""
    index = failures = 0
    while failures < MAX_FAILED_READS:
        failures = 0 if capture.grab() else failures + 1
        if not failures:
            yield index
            index += 1
