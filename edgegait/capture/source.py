"""What the rest of the program opens: a live source, or a recording to read at full speed."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from edgegait.capture.cameras import NetworkCamera, UsbCamera, checked_stream, find_camera
from edgegait.capture.frame import Clip, Frame, State, Wanted, always
from edgegait.capture.images import Folder
from edgegait.capture.live import Camera, LiveSource
from edgegait.capture.playback import Playback
from edgegait.capture.upright import UprightClip
from edgegait.capture.video import Video
from edgegait.config.address import AUTO, csi_camera, is_camera, is_usb, pipeline, without_password
from edgegait.config.stages import CameraSettings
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


def open_source(
    settings: CameraSettings, on_waiting: Callable[[], None] = lambda: None, wanted: Wanted = always
) -> Source:
    """A camera, or a recording played as one.

    A recording that cannot be read is refused at once. A camera that is away may come back, so it is not.
    `on_waiting` is as in `LiveSource`.
    """
    if not is_camera(settings.source):
        return Playback(open_clip(settings.source, settings), loop=settings.loop, wanted=wanted)
    return LiveSource(
        without_password(settings.source), connector(settings), settings, on_waiting=on_waiting, wanted=wanted
    )


def connector(settings: CameraSettings) -> Callable[[], Camera]:
    """What makes one connection to the camera that the settings name. A node loads only that kind's code."""
    name = settings.source
    if name.lower() == AUTO:
        return lambda: connector(replace(settings, source=find_camera()))()
    if (description := pipeline(name)) is not None:
        from edgegait.capture.gstreamer import GStreamerCamera, own_pipeline

        return partial(GStreamerCamera, settings, own_pipeline(settings, description))
    match csi_camera(name):
        case "picamera2", number:
            from edgegait.capture.pi import PiCamera

            return partial(PiCamera, settings, number)
        case "jetson", number:
            from edgegait.capture.gstreamer import GStreamerCamera, argus_pipeline

            return partial(GStreamerCamera, settings, argus_pipeline(settings, number))
    if is_usb(name):
        return partial(UsbCamera, settings)
    checked_stream(settings)  # now, since trying again would not help
    return partial(NetworkCamera, settings)


def open_clip(name: str, settings: CameraSettings | None = None) -> Clip:
    """A video or image folder, checked as far as its first frame. The settings turn and stretch it."""
    path, settings = Path(name), settings or CameraSettings()
    try:
        name.encode()  # no event could carry any other name
        if name and path.is_dir():
            return UprightClip(Folder(name, settings.fps), settings)
        if path.is_file():
            return UprightClip(Video(name, settings.fps), settings)
    except UnicodeEncodeError:
        raise SourceError(f"the name {without_password(name)!a} is not UTF-8: rename it") from None
    except OSError as error:
        raise SourceError(f"cannot read {without_password(name)}: {error.strerror}") from None
    if is_camera(name):
        raise SourceError(f"{without_password(name)} is a camera, and this needs a video or image folder")
    raise SourceError(f"there is no video or image folder at '{without_password(name)}'")
