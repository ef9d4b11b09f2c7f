"""Pictures that a program holds already."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from edgegait.capture.frame import Frame
from edgegait.errors import SourceError
from edgegait.types import U8


class Images:
    """A recording made of uint8 arrays, grey or BGR. They are read one at a time, and none is kept."""

    length_hint: int | None = None

    def __init__(self, images: Iterable[U8], fps: float = 25.0, name: str = "images") -> None:
        if not 0 < fps < math.inf:
            raise SourceError(f"{name} cannot have {fps} frames a second")
        self.name = name
        self.interval_s = 1 / fps
        self._images = images

    def frames(self) -> Iterator[Frame]:
        index = -1
        for index, image in enumerate(map(np.asarray, self._images)):
            if (
                image.dtype != np.uint8
                or image.ndim < 2
                or not image.size
                or image.shape[2:] not in ((), (3,))
            ):
                raise SourceError(
                    f"picture {index} of {self.name} is {image.dtype} of shape {image.shape}: "
                    "give uint8 of shape (height, width) or (height, width, 3)"
                )
            yield Frame(index, index * self.interval_s, image)
        if index < 0:
            raise SourceError(f"{self.name} holds no pictures; an iterator can be read only once")
