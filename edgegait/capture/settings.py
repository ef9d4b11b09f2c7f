"""The `[camera]` table."""

from typing import Annotated

from msgspec import Meta

from edgegait.types import Section


class CameraSettings(Section, frozen=True):
    """Where the frames come from."""

    source: Annotated[
        str,
        Meta(
            min_length=1,
            description="A USB camera (`0`, `/dev/video0`), an `rtsp://` or `http://` address, "
            "a video or a folder of images.",
        ),
    ] = "0"
    loop: Annotated[bool, Meta(description="Play a video or folder again when it ends.")] = False
    fps: Annotated[
        float,
        Meta(ge=1, le=240, description="Frames a second of an image folder, and asked of a USB camera."),
    ] = 25.0
    width: Annotated[int, Meta(ge=64, le=4096, description="Width asked of a USB camera, in pixels.")] = 640
    height: Annotated[int, Meta(ge=64, le=4096, description="Height asked of a USB camera, in pixels.")] = 360
    timeout_s: Annotated[
        float, Meta(ge=0.1, le=120, description="A stream that is silent for this long is opened again.")
    ] = 5.0
