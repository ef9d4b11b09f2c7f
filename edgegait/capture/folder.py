"""Folders of images, one a frame."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import cv2
import numpy as np

from edgegait.capture.frame import Frame
from edgegait.capture.quiet import image_libraries_silenced
from edgegait.errors import SourceError
from edgegait.types import U8

PHOTO_ENDINGS = {".jpg", ".jpeg"}
IMAGE_ENDINGS = PHOTO_ENDINGS | {".png", ".bmp", ".pbm", ".pgm", ".ppm", ".tif", ".tiff", ".webp"}
LEVELS_16_PER_8 = 257
STRAY_SHARE = 0.1  # of the images that are named alike

_NUMBER = re.compile(r"([0-9]+)")

log = logging.getLogger(__name__)


class Folder:
    """Images in the order that a person would count them. A damaged one is a dropped frame."""

    def __init__(self, name: str, fps: float) -> None:
        self.name = name
        self.interval_s = 1 / fps
        images = [
            path
            for path in Path(name).iterdir()
            if path.suffix.lower() in IMAGE_ENDINGS and not path.name.startswith(".") and not path.is_dir()
        ]
        self._paths = sorted(_without_strays(images), key=_counted)
        self.length_hint = len(self._paths)
        if all(_read(path) is None for path in self._paths):
            raise SourceError(f"{name} holds no readable images; name each video or image folder itself")

    def frames(self) -> Iterator[Frame]:
        for index, path in enumerate(self._paths):
            image = _read(path)
            if image is None:
                log.warning("skipped %s, which is not a readable image", path)
            else:
                yield Frame(index, index * self.interval_s, image)


def _without_strays(images: list[Path]) -> list[Path]:
    """Among numbered frames, the few that are named otherwise are thumbnails, copies or background plates."""
    images = [path for path in images if _NUMBER.search(path.stem)] or images
    forms = [_NUMBER.sub("0", path.stem.lower()) for path in images]
    counts = Counter(forms)
    few = STRAY_SHARE * max(counts.values(), default=0)
    return [path for path, form in zip(images, forms, strict=True) if counts[form] > few]


def _counted(path: Path) -> tuple[list[int | str], str]:
    """A sort key that puts 2 before 10."""
    parts = _NUMBER.split(path.stem.lower())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], path.name


def _read(path: Path) -> U8 | None:
    """The image in 8 bits, grey or BGR as it was stored."""
    # Only one of these modes turns a photo upright, and only the other keeps transparency.
    mode = cv2.IMREAD_ANYCOLOR if path.suffix.lower() in PHOTO_ENDINGS else cv2.IMREAD_UNCHANGED
    try:
        content = np.frombuffer(path.read_bytes(), np.uint8)
        with image_libraries_silenced():
            image = cv2.imdecode(content, mode)
    except (OSError, cv2.error):
        return None
    if image is None or image.dtype not in (np.uint8, np.uint16):
        return None
    if image.dtype == np.uint16:
        image = np.ceil(image / LEVELS_16_PER_8).astype(np.uint8)  # upwards, so a mask of 0 and 1 survives
    if image.shape[2:] == (4,):
        # Laid on black, since a mask may live in the transparency alone.
        image = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGBA2mRGBA), cv2.COLOR_BGRA2BGR)
    return cast(U8, image)
