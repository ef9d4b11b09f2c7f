"""What the rest of the program opens: a live source, or a recording to read at full speed."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Protocol

from edgegait.capture.address import is_stream, is_usb, without_password
from edgegait.capture.cameras import NetworkCamera, UsbCamera
from edgegait.capture.folder import Folder
from edgegait.capture.frame import Clip, Frame, State
from edgegait.capture.live import LiveSource
from edgegait.capture.playback import Playback
from edgegait.capture.settings import CameraSettings
from edgegait.capture.video import Video
from edgegait.errors import SourceError


class Source(Protocol):
    """Frames as they happen. A reader that is too slow misses some, and never falls behind."""

    @property
    def name(self) -> str:
        """As it was given, less any password."""

    @property
    def state(self) -> State:
        """For the status message. Any thread may read it."""

    def frames(self) -> Iterator[Frame]:
        """Call once. Waits while a camera is away; ends with a file, or after `close`."""

    def close(self) -> None:
        """End `frames`. Safe from any thread and from a signal handler."""


def open_source(settings: CameraSettings) -> Source:
    """A camera, or a recording played as one.

    A recording that cannot be read is refused at once. A camera that is away may come back, so it is not.
    """
    name = settings.source
    if is_usb(name):
        return LiveSource(name, partial(UsbCamera, settings))
    if is_stream(name):
        return LiveSource(without_password(name), partial(NetworkCamera, settings))
    return Playback(open_clip(name, settings.fps), loop=settings.loop)


def open_clip(name: str, fps: float) -> Clip:
    """A video or image folder, checked as far as its first frame. `fps` serves where it has no times."""
    path = Path(name)
    try:
        name.encode()  # OpenCV crashes on any other name, and no event could carry it
        if name and path.is_dir():
            return Folder(name, fps)
        if path.is_file():
            return Video(name, fps)
    except UnicodeEncodeError:
        raise SourceError(f"the name {without_password(name)!a} is not UTF-8: rename it") from None
    except OSError as error:
        raise SourceError(f"cannot read {without_password(name)}: {error.strerror}") from None
    if is_usb(name) or is_stream(name):
        raise SourceError(f"{without_password(name)} is a camera, and this needs a video or image folder")
    raise SourceError(f"there is no video or image folder at '{without_password(name)}'")
