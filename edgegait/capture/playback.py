"""A recording played at its own pace, as a camera would deliver it."""

import time
from collections.abc import Iterator

from edgegait.capture.frame import Clip, Frame, State, Wanted, always
from edgegait.errors import SourceError

MAX_LAG_S = 0.25  # a later frame is dropped; about what a camera's own buffers hold
MAX_CATCH_UP_S = 1.0  # after dropping for this long, the decoder itself is too slow to catch up
MAX_SLEEP_S = 0.1  # how soon `close` takes effect during a pause in the recording


class Playback:
    """Needs no thread: the reader's own thread decodes, then sleeps until the frame is due."""

    def __init__(self, clip: Clip, *, loop: bool = False, wanted: Wanted = always) -> None:
        self.name = clip.name
        self.state: State = "opening"
        self._clip = clip
        self._loop = loop
        self._wanted = wanted
        self._closed = False
        self._start_s = self._reached_s = 0.0  # when this lap began, and the time of the clip's latest frame
        self._passed = 0  # since the last frame that was wanted

    def frames(self) -> Iterator[Frame]:
        origin_s = None  # the monotonic time at which the recording's clock read zero
        asked_s = time.monotonic()
        try:
            for frame in self._laps():
                now_s = time.monotonic()
                if origin_s is None or now_s - asked_s > MAX_CATCH_UP_S:
                    origin_s = now_s - frame.time_s
                due_s = origin_s + frame.time_s
                while not self._closed and (wait_s := due_s - time.monotonic()) > 0:
                    time.sleep(min(wait_s, MAX_SLEEP_S))
                if self._closed:
                    return
                if now_s - due_s <= MAX_LAG_S:
                    self.state = "streaming"
                    yield frame
                    asked_s = time.monotonic()
        finally:
            self.state = "ended"

    def close(self) -> None:
        self._closed = True

    def _laps(self) -> Iterator[Frame]:
        """The clip once, or for ever with its index and time still rising."""
        first_index, index = 0, -1
        while True:
            before = index + self._passed
            for frame in self._clip.frames(self._is_wanted):
                index, passed, self._passed = first_index + frame.index, self._passed, 0
                yield Frame(index, self._start_s + frame.time_s, frame.image, passed=passed)
            if index + self._passed == before:
                raise SourceError(f"{self.name} has no readable frames any more")
            if not self._loop:
                return
            first_index = index + self._passed + 1
            self._start_s += self._reached_s + self._clip.interval_s

    def _is_wanted(self, time_s: float) -> bool:
        self._reached_s, wanted = time_s, self._wanted(self._start_s + time_s)
        self._passed += not wanted
        return wanted
