"""Which camera `auto` means. Asked anew at each attempt, so one that is plugged in later is found."""

import importlib.util
from pathlib import Path

from edgegait.errors import SourceError

VIDEO_CLASS = Path("/sys/class/video4linux")
JETSON_CSI = "vi-output"  # how the name of a Jetson's sensor begins


def find_camera() -> str:
    """A source's name: the board's own camera if it has one, and otherwise the first on USB."""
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
