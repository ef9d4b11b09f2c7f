"""The node's frames: one source, which is opened anew when a pushed config changes the camera's settings."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace

from edgegait.capture.frame import Frame, State
from edgegait.capture.source import Source
from edgegait.config.stages import CameraSettings


class Feed:
    """A `Source` that can be opened anew with other settings, while its frame numbers go on rising."""

    def __init__(self, settings: CameraSettings, opener: Callable[[CameraSettings], Source]) -> None:
        self.settings = settings
        self._open = opener
        self._source = opener(settings)
        self._closed = False
        self.name = self._source.name
        # The capture thread writes these three, and any thread reads them.
        self.count = 0
        self.latest_index = -1
        self.latest_s = -math.inf  # by the monotonic clock

    @property
    def state(self) -> State:
        return self._source.state

    def frames(self) -> Iterator[Frame]:
        source = None
        while source is not self._source:
            source, first = self._source, self.latest_index + 1
            with closing(source):
                for frame in source.frames():
                    self.count += 1
                    self.latest_index, self.latest_s = first + frame.index, time.monotonic()
                    yield replace(frame, index=self.latest_index) if first else frame

    def change(self, settings: CameraSettings) -> None:
        """For one thread. A camera is only opened once `frames` has let go of the one before."""
        if settings != self.settings:
            old, self._source = self._source, self._open(settings)
            self.settings = settings
            if old is not self._source:
                old.close()
            if self._closed:
                self._source.close()

    def close(self) -> None:
        self._closed = True
        self._source.close()
