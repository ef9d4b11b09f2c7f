"""A Jetson's CSI camera, or any GStreamer source. The OpenCV wheel has no GStreamer, so a child runs it."""

import os
import re
import selectors
import shlex
import signal
import subprocess
import time
from collections.abc import Sequence
from fractions import Fraction
from typing import IO, cast

import numpy as np

from edgegait.capture.live import Shot, i420_planes
from edgegait.config.address import without_password
from edgegait.config.stages import CameraSettings
from edgegait.errors import SourceError
from edgegait.types import U8

LAUNCHER = "gst-launch-1.0"
START_S = 15.0  # on top of the time-out: GStreamer's first start scans every plugin
STOP_S = 1.5
KEPT_OUTPUT_BYTES = 8192
WIDTH_STEP = 8  # GStreamer pads the rows of any other width
# Argus takes the narrowest sensor mode that holds this. The modes of 1920 and less are cropped.
ARGUS_SIZE = (2048, 1152)

_COMPLAINT = re.compile(r"^.*\b(?:error|erroneous)\b.*$", re.IGNORECASE | re.MULTILINE)
_WORD = re.compile(r'[^\s"]+')


def argus_pipeline(settings: CameraSettings, number: int = 0) -> list[str]:
    """A CSI camera, scaled by the Jetson's own converter."""
    rate = Fraction(settings.fps).limit_denominator(1001)
    sensor = f"width={ARGUS_SIZE[0]},height={ARGUS_SIZE[1]},framerate={rate.numerator}/{rate.denominator}"
    return [
        *("nvarguscamerasrc", f"sensor-id={number}", "!", f"video/x-raw(memory:NVMM),{sensor},format=NV12"),
        *("!", "nvvidconv", "!", _caps(settings)),
    ]


def own_pipeline(settings: CameraSettings, description: str) -> list[str]:
    """A user's source of raw video. No shell sees it. A picture of another shape gets borders."""
    try:
        words = shlex.split(description)
    except ValueError as error:
        raise SourceError(f"the GStreamer pipeline in camera.source is unfinished: {error}") from None
    if not words:
        raise SourceError("camera.source needs a pipeline, such as gstreamer:videotestsrc is-live=true")
    return [*words, "!", "videoconvert", "!", "videoscale", "!", f"{_caps(settings)},pixel-aspect-ratio=1/1"]


def _size(settings: CameraSettings) -> tuple[int, int]:
    return settings.width // WIDTH_STEP * WIDTH_STEP, settings.height & ~1


def _caps(settings: CameraSettings) -> str:
    return "video/x-raw,format=I420,width={},height={}".format(*_size(settings))


class GStreamerCamera:
    """Raw frames come through a pipe of their own, since plugins print on standard output."""

    def __init__(self, settings: CameraSettings, pipeline: Sequence[str]) -> None:
        self._width, self._height = _size(settings)
        self._timeout_s = settings.timeout_s
        self._allowed_s = settings.timeout_s + START_S
        self._said = b""
        self._pictures, sink = os.pipe()
        try:
            self._child = subprocess.Popen(
                [LAUNCHER, "--quiet", "--no-fault", *pipeline, "!", "fdsink", f"fd={sink}", "sync=true"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[sink],
                env={**os.environ, "LC_ALL": "C.UTF-8"},  # so that its errors can be told from its chatter
            )
        except OSError as error:
            os.close(self._pictures)
            raise SourceError(
                f"cannot run {LAUNCHER}: {error.strerror} (install gstreamer1.0-tools)"
            ) from None
        finally:
            os.close(sink)
        self._output = cast(IO[bytes], self._child.stdout)
        self._open = selectors.PollSelector()
        self._open.register(self._pictures, selectors.EVENT_READ)
        self._open.register(self._output, selectors.EVENT_READ)

    def read(self, buffer: U8 | None) -> Shot:
        planes = np.empty((self._height * 3 // 2, self._width), np.uint8)
        missing = planes.reshape(-1).data
        deadline_s = time.monotonic() + self._allowed_s
        while missing:
            if not self._open.get_map():
                raise self._fault("its pipeline ended")
            left_s = deadline_s - time.monotonic()
            ready = self._open.select(left_s) if left_s > 0 else []
            if not ready:
                raise self._fault(f"it sent no picture for {self._allowed_s:g} s")
            for key, _ in ready:
                if key.fd == self._pictures:
                    count = os.readv(key.fd, [missing])
                    missing = missing[count:]
                else:
                    count = len(said := os.read(key.fd, KEPT_OUTPUT_BYTES))
                    self._said = (self._said + said)[-KEPT_OUTPUT_BYTES:]
                if not count:
                    self._open.unregister(key.fd)
        self._allowed_s = self._timeout_s
        luma, chroma = i420_planes(planes, self._width)
        return Shot(luma, None, chroma)

    def close(self) -> None:
        # Asked first, since a client that is killed can leave Argus unable to open the camera again.
        self._child.send_signal(signal.SIGINT)
        try:
            self._child.wait(STOP_S)
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.wait()
        os.close(self._pictures)
        self._output.close()

    def _fault(self, otherwise: str) -> SourceError:
        complaint = _COMPLAINT.search(self._said.decode(errors="replace"))
        if complaint is None:
            return SourceError(otherwise)
        return SourceError(
            f"GStreamer says: {_WORD.sub(lambda word: without_password(word[0]), complaint[0])}"
        )
