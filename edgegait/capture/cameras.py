"""USB and network cameras, through OpenCV, and the search for a connected camera."""

import importlib.util
import os
from pathlib import Path
from typing import cast

import cv2

from edgegait.capture.live import Shot
from edgegait.capture.video import ONE_THREAD, has_codec, stated_pixel_aspect
from edgegait.config.stages import CameraSettings
from edgegait.errors import SourceError
from edgegait.types import U8

VIDEO_CLASS = Path("/sys/class/video4linux")
JETSON_CSI = "vi-output"  # how the name of a Jetson's sensor begins


class _OpenCvCamera:
    def __init__(self, capture: cv2.VideoCapture, *, stamped: bool, pixel_aspect: float = 1.0) -> None:
        self._capture = capture
        self._stamped = stamped
        self._pixel_aspect = pixel_aspect

    def read(self, buffer: U8 | None) -> Shot:
        delivered, image = self._capture.read(buffer)
        if not delivered:
            raise SourceError("it stopped sending pictures")
        stamp_s = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 if self._stamped else None
        return Shot(cast(U8, image), stamp_s, pixel_aspect=self._pixel_aspect)

    def close(self) -> None:
        self._capture.release()


class UsbCamera(_OpenCvCamera):
    """The driver picks its mode nearest to the one asked for. OpenCV gives up on a read after 10 s."""

    def __init__(self, settings: CameraSettings) -> None:
        source = settings.source
        capture = (
            cv2.VideoCapture(int(source)) if source.isdigit() else cv2.VideoCapture(source, cv2.CAP_V4L2)
        )
        if not capture.isOpened():
            raise SourceError(_usb_fault(Path(f"/dev/video{source}" if source.isdigit() else source)))
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, settings.width)
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, settings.height)
        capture.set(cv2.CAP_PROP_FPS, settings.fps)
        super().__init__(capture, stamped=True)
        self._height = int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))

    def read(self, buffer: U8 | None) -> Shot:
        shot = super().read(buffer)
        if len(shot.image) == 1:  # OpenCV 4.11 hands over a camera's own BGR as one row of bytes
            return Shot(shot.image.reshape(self._height, -1, 3), shot.stamp_s)
        return shot


class NetworkCamera(_OpenCvCamera):
    """An RTSP or HTTP stream."""

    def __init__(self, settings: CameraSettings) -> None:
        scheme, rest = settings.source.split(":", 1)
        timeout_ms = round(1000 * settings.timeout_s)
        timeouts = (cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, timeout_ms, cv2.CAP_PROP_READ_TIMEOUT_MSEC, timeout_ms)
        capture = cv2.VideoCapture(f"{scheme.lower()}:{rest}", cv2.CAP_FFMPEG, (*ONE_THREAD, *timeouts))
        if not capture.isOpened():
            raise SourceError("no video came from it (check the address, the login and the network)")
        # MJPEG over HTTP carries no times, and FFmpeg invents 25 frames a second for it.
        invented = scheme.lower().startswith("http") and has_codec(capture, "MJPG")
        super().__init__(capture, stamped=not invented, pixel_aspect=stated_pixel_aspect(capture))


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
