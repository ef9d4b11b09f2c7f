"""What a source's name says, and how much of it may be shown."""

import re

STREAM_SCHEMES = ("rtsp", "rtsps", "http", "https")

AUTO = "auto"

_CSI = re.compile(r"(picamera2|jetson)(?::([0-9]))?", re.IGNORECASE)
_PIPELINE = re.compile(r"gstreamer:(.*)", re.IGNORECASE | re.DOTALL)
_USB = re.compile(r"[1-9]?[0-9]|/dev/video[0-9]+|/dev/v4l/.+")
# Up to the last @, since people leave a password's own @ and / unescaped.
_LOGIN = re.compile(r"^(\s*\w+:/+[^/:]*|[^/:]*(?=:[^/])):.*@", re.DOTALL)
# Many cameras take their login in the path or the query instead.
_PARAMETER = re.compile(r"((?:password|passwd|pass|pwd|pw|pas|token|auth|key|secret)=)[^&]*", re.IGNORECASE)


def is_usb(source: str) -> bool:
    """Whether this is a Video4Linux camera, by index or by device file."""
    return _USB.fullmatch(source) is not None


def is_stream(source: str) -> bool:
    """Whether this is the address of a network camera."""
    return source.lower().startswith(tuple(f"{scheme}://" for scheme in STREAM_SCHEMES))


def csi_camera(source: str) -> tuple[str, int] | None:
    """`picamera2` or `jetson`, and the camera's number, if this names a camera on a ribbon cable."""
    found = _CSI.fullmatch(source)
    return (found[1].lower(), int(found[2] or 0)) if found else None


def pipeline(source: str) -> str | None:
    """The description after `gstreamer:`."""
    found = _PIPELINE.fullmatch(source)
    return found[1] if found else None


def is_camera(source: str) -> bool:
    """Whether this is anything live, rather than a recording."""
    named = source.lower() == AUTO or csi_camera(source) is not None or pipeline(source) is not None
    return named or is_usb(source) or is_stream(source)


def without_password(address: str) -> str:
    """The address as it may appear in events, logs and errors, even if it was mistyped."""
    if pipeline(address):
        return "gstreamer"  # any element may take a login, under any name
    return _PARAMETER.sub(r"\1***", _LOGIN.sub(r"\1@", address))
