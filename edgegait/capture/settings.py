"""The `[camera]` table."""

from typing import Annotated, Literal

from msgspec import Meta

from edgegait.types import Section


class CameraSettings(Section, frozen=True):
    """Where the frames come from."""

    source: Annotated[
        str,
        Meta(
            min_length=1,
            description="`auto`, `picamera2`, `jetson`, a USB camera (`0`, `/dev/video0`), an `rtsp://` or "
            "`http://` address, `gstreamer:PIPELINE`, a video or a folder of images.",
        ),
    ] = "auto"
    rotation: Annotated[
        Literal[0, 90, 180, 270], Meta(description="Degrees clockwise that turn a camera's picture upright.")
    ] = 0
    loop: Annotated[bool, Meta(description="Play a video or folder again when it ends.")] = False
    fps: Annotated[
        float,
        Meta(ge=1, le=240, description="Frames a second of an image folder, and asked of a camera."),
    ] = 25.0
    width: Annotated[int, Meta(ge=64, le=4096, description="Width asked of a camera, in pixels.")] = 640
    height: Annotated[int, Meta(ge=64, le=4096, description="Height asked of a camera, in pixels.")] = 360
    timeout_s: Annotated[
        float, Meta(ge=0.1, le=120, description="A camera that is silent for this long is opened again.")
    ] = 5.0
