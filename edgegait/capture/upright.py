"""Gives every later stage an upright picture with square pixels."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import cv2
import numpy as np

from edgegait.capture.frame import Clip, Frame, Wanted, always
from edgegait.config.stages import CameraSettings
from edgegait.types import U8

TURNS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


def upright(frame: Frame, settings: CameraSettings) -> Frame:
    """The frame, stretched and then turned. It shows the same view, so shares of its sides still hold."""
    aspect = settings.pixel_aspect or frame.pixel_aspect
    if aspect == 1 and not settings.rotation:
        return frame if frame.pixel_aspect == 1 else replace(frame, pixel_aspect=1.0)
    # One side grows, since shrinking the other would lose detail.
    height, width = frame.image.shape[:2]
    width, height = round(width * max(aspect, 1)), round(height / min(aspect, 1))

    def correct(plane: U8, size: tuple[int, int]) -> U8:
        stretched = plane if aspect == 1 else cv2.resize(plane, size)
        return cast(U8, cv2.rotate(stretched, TURNS[settings.rotation]) if settings.rotation else stretched)

    chroma = frame.chroma
    if chroma is not None:
        chroma = np.stack([correct(plane, (width // 2, height // 2)) for plane in chroma])
    return replace(frame, image=correct(frame.image, (width, height)), chroma=chroma, pixel_aspect=1.0)


class UprightClip:
    """A recording whose frames go through `upright`."""

    def __init__(self, clip: Clip, settings: CameraSettings) -> None:
        self.name, self.length_hint, self.interval_s = clip.name, clip.length_hint, clip.interval_s
        self._clip, self._settings = clip, settings

    def frames(self, wanted: Wanted = always) -> Iterator[Frame]:
        return (upright(frame, self._settings) for frame in self._clip.frames(wanted))
