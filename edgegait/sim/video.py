"""Frames to a video file."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import cv2

from edgegait import files
from edgegait.capture.frame import Frame

# The encoders that every OpenCV wheel has. FFV1 is lossless, which masks need.
CODECS = {".avi": "MJPG", ".mkv": "FFV1", ".mp4": "mp4v"}


def write_video(
    path: str | Path, frames: Iterable[Frame], fps: float = 25.0, *, replace: bool = False
) -> int:
    """Returns the number of frames written. The file's suffix picks the codec."""
    codec = CODECS.get(Path(path).suffix.lower())
    if codec is None:
        raise ValueError(f"{path}: the name must end in one of {', '.join(CODECS)}")
    if Path(path).is_file() and Path(path).stat().st_size and not replace:
        raise FileExistsError(f"{path} exists: choose another name, or give replace=True")
    images = (frame.image for frame in frames)
    first = next(images, None)
    if first is None:
        raise ValueError(f"{path}: there are no frames to write")
    height, width = first.shape[:2]
    with files.utf8_name(path) as name:
        fourcc = cv2.VideoWriter.fourcc(*codec)
        writer = cv2.VideoWriter(f"file:{name}", cv2.CAP_FFMPEG, fourcc, fps, (width, height))
    if not writer.isOpened():
        raise OSError(f"{path}: cannot be written")
    count = 0
    try:
        for image in chain([first], images):
            if image.shape[:2] != (height, width):
                raise ValueError(f"{path}: frame {count} differs in size from the first")
            writer.write(cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image)
            count += 1
    finally:
        writer.release()
    return count
