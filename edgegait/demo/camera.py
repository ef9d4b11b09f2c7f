"""A camera that shows rendered scenes."""

import itertools
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from edgegait.capture.frame import Frame, State
from edgegait.sim import Scene
from edgegait.types import U8

IDLE_FPS = 6.0  # the fewest that a node does not complain of, with a margin


class _Showing(NamedTuple):
    scene: Scene
    hurried: bool
    over: threading.Event


class RenderedCamera:
    """A source whose clock waits for a slow node, so that no frame is dropped.

    Between scenes it repeats the frames of `empty`, slowly. Without that, its clock stands still then.
    """

    name = "rendered walkers"

    def __init__(self, empty: Scene | None = None) -> None:
        self.state: State = "streaming"
        self._idle = itertools.cycle([frame.image for frame in empty.frames()]) if empty else None
        self._queue: queue.SimpleQueue[_Showing | None] = queue.SimpleQueue()

    def play(self, scene: Scene, *, hurried: bool = False) -> threading.Event:
        """Queue a scene, at its own pace or as fast as the node reads. The event is set at its end."""
        self._queue.put(showing := _Showing(scene, hurried, threading.Event()))
        return showing.over

    def frames(self) -> Iterator[Frame]:
        time_s = 0.0
        for index, (image, interval_s) in enumerate(self._images()):
            if self.state == "ended":
                return
            yield Frame(index, time_s := time_s + interval_s, image)

    def close(self) -> None:
        self.state = "ended"
        self._queue.put(None)

    def _images(self) -> Iterator[tuple[U8, float]]:
        while True:
            with suppress(queue.Empty):
                if (showing := self._queue.get(timeout=1 / IDLE_FPS if self._idle else None)) is None:
                    return
                yield from _paced(showing)
                continue
            if self._idle:
                yield next(self._idle), 1 / IDLE_FPS


def _paced(showing: _Showing) -> Iterator[tuple[U8, float]]:
    interval_s, due_s = 1 / showing.scene.fps, time.monotonic()
    for frame in showing.scene.frames():
        if not showing.hurried:
            due_s = max(due_s + interval_s, now_s := time.monotonic())
            time.sleep(due_s - now_s)
        yield frame.image, interval_s
    showing.over.set()
