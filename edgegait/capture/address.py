"""What a source's name says, and how much of it may be shown."""

import re

STREAM_SCHEMES = ("rtsp", "rtsps", "http", "https")

_USB = re.compile(r"[1-9]?[0-9]|/dev/video[0-9]+|/dev/v4l/.+")
# Up to the last @, since people leave a password's own @ and / unescaped.
_LOGIN = re.compile(r"^(\s*\w+:/+[^/:]*|[^/:]*(?=:[^/])):.*@", re.DOTALL)
# Many cameras take their login in the path or the query instead.
_PARAMETER = re.compile(r"((?:password|passwd|pass|pwd|pas|token|auth|key|secret)=)[^&]*", re.IGNORECASE)


def is_usb(source: str) -> bool:
    """Whether this is a Video4Linux camera, by index or by device file."""
    return _USB.fullmatch(source) is not None


def is_stream(source: str) -> bool:
    """Whether this is the address of a network camera."""
    return source.lower().startswith(tuple(f"{scheme}://" for scheme in STREAM_SCHEMES))


def without_password(address: str) -> str:
    """The address as it may appear in events, logs and errors, even if it was mistyped."""
    return _PARAMETER.sub(r"\1***", _LOGIN.sub(r"\1@", address))
