"""USB and network cameras, through OpenCV, and the search for a connected camera."""

import importlib.util
import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import cast

import cv2

from edgegait import files
from edgegait.capture.live import Shot
from edgegait.capture.tunnel import Tunnel, reach
from edgegait.capture.video import ONE_THREAD, has_codec, stated_pixel_aspect
from edgegait.config.address import Stream, stream_of
from edgegait.config.stages import CameraSettings
from edgegait.errors import SourceError
from edgegait.types import U8

VIDEO_CLASS = Path("/sys/class/video4linux")
JETSON_CSI = "vi-output"  # how the name of a Jetson's sensor begins
KEY_FRAME_S = 15.0  # to wait for the first. A common setting is every 50 frames: 10 s on a slow sub-stream


class _OpenCvCamera:
    def __init__(self, capture: cv2.VideoCapture, *, stamped: bool, pixel_aspect: float = 1.0) -> None:
        self._capture = capture
        self._stamped = stamped
        self._pixel_aspect = pixel_aspect
        self._stamp_s: float | None = None

    def read(self, buffer: U8 | None) -> Shot:
        self.grab()
        return self.retrieve(buffer)

    def grab(self) -> float | None:
        if not self._capture.grab():
            raise SourceError("it stopped sending pictures")
        self._stamp_s = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 if self._stamped else None
        return self._stamp_s

    def retrieve(self, buffer: U8 | None) -> Shot:
        converted, image = self._capture.retrieve(buffer)
        if not converted:
            raise SourceError("it stopped sending pictures")
        return Shot(cast(U8, image), self._stamp_s, pixel_aspect=self._pixel_aspect)

    def close(self) -> None:
        self._capture.release()


class UsbCamera(_OpenCvCamera):
    """The driver picks its mode nearest to the one asked for. OpenCV gives up on a read after 10 s."""

    def __init__(self, settings: CameraSettings) -> None:
        source = settings.source
        with files.utf8_name(source) as name:
            capture = cv2.VideoCapture(int(name)) if name.isdigit() else cv2.VideoCapture(name, cv2.CAP_V4L2)
        if not capture.isOpened():
            raise SourceError(_usb_fault(Path(f"/dev/video{source}" if source.isdigit() else source)))
        # OpenCV starts with raw pictures. They need no decoding, but USB 2 carries few large ones a second.
        raw, share = capture.get(cv2.CAP_PROP_FOURCC), _ask_for_mode(capture, settings)
        if share < 1:
            capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
            if _ask_for_mode(capture, settings) <= share:
                capture.set(cv2.CAP_PROP_FOURCC, raw)
                _ask_for_mode(capture, settings)
        super().__init__(capture, stamped=True)
        self._height = int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))

    def retrieve(self, buffer: U8 | None) -> Shot:
        shot = super().retrieve(buffer)
        if len(shot.image) == 1:  # OpenCV 4.11 hands over a camera's own BGR as one row of bytes
            return Shot(shot.image.reshape(self._height, -1, 3), shot.stamp_s)
        return shot


def _ask_for_mode(capture: cv2.VideoCapture, settings: CameraSettings) -> float:
    """Returns the share of the pixels a second that the camera agrees to."""
    asked = {
        cv2.CAP_PROP_FRAME_WIDTH: settings.width,
        cv2.CAP_PROP_FRAME_HEIGHT: settings.height,
        cv2.CAP_PROP_FPS: settings.fps,
    }
    for key, value in asked.items():
        capture.set(key, value)
    return math.prod(min(max(capture.get(key), 1) / value, 1) for key, value in asked.items())


class NetworkCamera(_OpenCvCamera):
    """An RTSP or HTTP stream, with or without TLS."""

    def __init__(self, settings: CameraSettings) -> None:
        stream = checked_stream(settings)
        with ExitStack() as opened:
            tunnel = None
            if stream.has_tls:
                tunnel = opened.enter_context(
                    closing(Tunnel(stream, settings.fingerprint, settings.timeout_s))
                )
            url, began_s = (tunnel or stream).url, time.monotonic()
            capture = opened.enter_context(_opened(url, stream, settings.timeout_s))
            over_http = stream.scheme.startswith("http")
            # Two pictures are dropped, so that a snapshot address never counts as streaming.
            if over_http and capture.grab() and not capture.grab():
                raise SourceError(
                    "it gives one picture, not a stream (use the camera's RTSP or MJPEG address)"
                )
            # FFmpeg cannot go on once a time-out has broken into a read, as it may have before the key frame.
            if not (over_http or (capture.grab() and time.monotonic() - began_s < settings.timeout_s)):
                capture.release()
                capture = opened.enter_context(_opened(url, stream, max(settings.timeout_s, KEY_FRAME_S)))
                if not capture.grab():
                    raise SourceError("no key frame came (set the camera to send one every few seconds)")
            # MJPEG over HTTP carries no times, and FFmpeg invents 25 frames a second for it.
            invented = over_http and has_codec(capture, "MJPG")
            super().__init__(capture, stamped=not invented, pixel_aspect=stated_pixel_aspect(capture))
            self._opened = opened.pop_all()

    def close(self) -> None:
        self._opened.close()


@contextmanager
def _opened(url: str, stream: Stream, timeout_s: float) -> Iterator[cv2.VideoCapture]:
    timeout_ms = round(1000 * timeout_s)
    timeouts = (cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, timeout_ms, cv2.CAP_PROP_READ_TIMEOUT_MSEC, timeout_ms)
    capture = cv2.VideoCapture(url, cv2.CAP_FFMPEG, (*ONE_THREAD, *timeouts))
    try:
        if not capture.isOpened():
            reach(stream, timeout_s).close()  # OpenCV gives no cause
            raise SourceError("it answers, but gives no video (check the login, the port and the path)")
        yield capture
    finally:
        capture.release()


def checked_stream(settings: CameraSettings) -> Stream:
    """The address of a network camera, unless no attempt at it could be right."""
    stream = stream_of(settings.source)
    if settings.fingerprint and not stream.has_tls:
        raise SourceError(
            f"camera.fingerprint is set, but {stream.scheme}:// would not use it: write {stream.scheme}s://"
        )
    return stream


def _usb_fault(device: Path) -> str:
    if not device.exists():
        return f"there is no {device}"
    if not os.access(device, os.R_OK | os.W_OK):
        return f"this user may not open {device} (add it to the group 'video')"
    return f"{device} is in use, or is not a camera"


def find_camera() -> str:
    """The source that `auto` means now: the board's own camera, or else the first on USB."""
    nodes = sorted(VIDEO_CLASS.glob("video*"), key=lambda node: (len(node.name), node.name))
    if any(_read(node / "name").startswith(JETSON_CSI) for node in nodes):
        return "jetson"
    # A USB camera's later nodes carry only metadata, and a Pi has a dozen nodes that are codecs.
    usb = [node for node in nodes if _on_usb(node) and _read(node / "index") == "0"]
    # picamera2 is too large to load only to ask it. A sensor on the ribbon cable shows as a sub-device.
    if importlib.util.find_spec("picamera2") and (not usb or any(VIDEO_CLASS.glob("v4l-subdev*"))):
        return "picamera2"
    if not usb:
        raise SourceError("no camera was found (connect one, or name a stream in camera.source)")
    return f"/dev/{usb[0].name}"


def _on_usb(node: Path) -> bool:
    return (node / "device" / "subsystem").resolve().name == "usb"


def _read(file: Path) -> str:
    try:
        return file.read_text().strip()
    except OSError:  # unplugged meanwhile
        return ""
