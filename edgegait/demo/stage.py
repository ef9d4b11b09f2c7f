"""A camera that films rendered scenes on request."""

import queue
from collections.abc import Iterator

from edgegait.capture.frame import Frame, State
from edgegait.sim import Scene


class Stage:
    """A source whose clock runs only while a scene plays, and then as fast as the node reads."""

    name = "rendered walkers"

    def __init__(self) -> None:
        self.state: State = "streaming"
        self._scenes: queue.SimpleQueue[Scene | None] = queue.SimpleQueue()
        self._booked = 0

    def play(self, scene: Scene) -> range:
        """Queue a scene. Returns the numbers that its frames will have."""
        first, self._booked = self._booked, self._booked + len(scene)
        self._scenes.put(scene)
        return range(first, self._booked)

    def frames(self) -> Iterator[Frame]:
        index, time_s = 0, 0.0
        while (scene := self._scenes.get()) is not None:
            for frame in scene.frames():
                if self.state == "ended":
                    return
                yield Frame(index, time_s, frame.image)
                index, time_s = index + 1, time_s + 1 / scene.fps

    def close(self) -> None:
        self.state = "ended"
        self._scenes.put(None)
