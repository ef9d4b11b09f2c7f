"""What a source's name says, and how much of it may be shown."""

import re
from typing import NamedTuple
from urllib.parse import quote

from edgegait.errors import SourceError

STREAM_PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}
MAX_PORT = 65535

AUTO = "auto"

_CSI = re.compile(r"(picamera2|jetson)(?::([0-9]))?", re.IGNORECASE)
_PIPELINE = re.compile(r"gstreamer:(.*)", re.IGNORECASE | re.DOTALL)
_USB = re.compile(r"[1-9]?[0-9]|/dev/video[0-9]+|/dev/v4l/.+")
# Up to the last @, since people leave a password's own @ and / unescaped.
_LOGIN = re.compile(r"^(\s*\w+:/+[^/:]*|[^/:]*(?=:[^/])):.*@", re.DOTALL)
# Many cameras take their login in the path or the query instead.
_PARAMETER = re.compile(
    r"((?:pass(?:word|wd|code)?|pwd?|pas|psw|token|auth|key|secret)=)[^&]*", re.IGNORECASE
)
_USER = re.compile(r"[^/?#:]*(?::.*)?", re.DOTALL)  # and any password
_PLACE = re.compile(
    r"(?P<place>(?:\[(?P<ipv6>[\w:.%]+)]|(?P<host>[\w.-]+))(?::(?P<port>[0-9]{1,5})?)?)"
    r"(?P<path>[/?].*|#[^@]*|)",
    re.DOTALL,
)
_SEPARATOR = re.compile(r"[/?#@\[\] ]")


class Stream(NamedTuple):
    """A network camera's address, in its parts."""

    scheme: str
    login: str  # escaped, and with its @; or empty
    place: str  # the host and any port, as written
    path: str
    host: str
    port: int

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.login}{self.place}{self.path}"

    @property
    def has_tls(self) -> bool:
        return self.scheme.endswith("s")

    def __repr__(self) -> str:
        return f"Stream({without_password(self.url)!r})"


def is_usb(source: str) -> bool:
    """Whether this is a Video4Linux camera, by index or by device file."""
    return _USB.fullmatch(source) is not None


def is_stream(source: str) -> bool:
    """Whether this is the address of a network camera."""
    return source.lower().startswith(tuple(f"{scheme}://" for scheme in STREAM_PORTS))


def stream_of(source: str) -> Stream:
    """Split an address whose password is written as it is, or in % escapes."""
    scheme, rest = source.split("://", 1)
    scheme, found = scheme.lower(), _find_place(rest)
    # FFmpeg undoes the escapes. It cuts a login at 127 characters, so only what must be is escaped.
    login = _SEPARATOR.sub(lambda sign: quote(sign[0], safe=""), rest[: found.start()].removesuffix("@"))
    path = found["path"]
    if scheme.startswith("http"):  # where a # would end the address
        path = _PARAMETER.sub(lambda parameter: parameter[0].replace("#", "%23"), path)
    port = int(found["port"] or STREAM_PORTS[scheme])
    return Stream(scheme, login and f"{login}@", found["place"], path, found["ipv6"] or found["host"], port)


def _find_place(rest: str) -> re.Match[str]:
    """The host, the port and the path. They start the text or follow an @, which a password may hold too."""
    readings = []
    for start in (0, *(at.end() for at in re.finditer("@", rest))):
        found = _PLACE.fullmatch(rest, start)
        if (
            found
            and int(found["port"] or 0) <= MAX_PORT
            and (not start or _USER.fullmatch(rest, 0, start - 1))
        ):
            readings.append(found)
            if "=" in found["path"].partition("@")[0]:  # any further @ is in a parameter's value
                break
    if not readings:
        raise SourceError("camera.source must be like rtsp://USER:PASSWORD@HOST:PORT/PATH")
    # A wrong guess would send the login to another host, so one is taken only if it stands out.
    likely = [each for each in readings if each["ipv6"] or re.search(r"\w\.\w|^localhost$", each["host"])]
    if len(likely or readings) > 1:
        raise SourceError(
            "camera.source can be read in two ways: in its password and its path, write @ as %40; "
            "and in its password, / as %2F and ? as %3F"
        )
    return (likely or readings)[0]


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
    if login := _LOGIN.match(address):
        for parameter in _PARAMETER.finditer(address):
            if parameter.start() < login.end() <= parameter.end():  # that @ may be inside this secret
                return _PARAMETER.sub(r"\1***", f"{login[1]}:***{address[parameter.end() :]}")
    return _PARAMETER.sub(r"\1***", _LOGIN.sub(r"\1@", address))
