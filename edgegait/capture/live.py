"""Any camera, kept open for good: read without pause, reopened when it fails."""

import logging
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from edgegait.capture.frame import Frame, State, Wanted, always
from edgegait.capture.upright import upright
from edgegait.config.stages import CameraSettings
from edgegait.errors import SourceError
from edgegait.types import U8

BACKLOG = 3  # frames that may wait for the reader; enough for a network's bursts
RETRY_S = 0.25, 15.0  # the first pause before a camera is opened again, and the longest
STEADY_S = 10.0  # a connection that lasted this long starts the back-off afresh
MAX_STAMP_ERROR_S = 1.0  # a camera's clock that gains this much on ours in one frame has jumped
MIN_INTERVAL_S = 0.001
CLOSE_WAIT_S = 2.0
WAITING_TICK_S = 1.0
FROZEN_S = 120.0  # for a picture to stay the same to the last bit; longer than a codec's key frames are apart
STUCK_S = 30.0  # beyond a camera's own time-outs; a driver that takes this much longer will never return

log = logging.getLogger(__name__)


class Shot(NamedTuple):
    """A picture as a camera delivers it. The arrays are as in a `Frame`."""

    image: U8
    stamp_s: float | None  # by the camera's clock, if it has one
    chroma: U8 | None = None
    fov_deg: float | None = None
    pixel_aspect: float = 1.0


def i420_planes(planes: U8, width: int) -> tuple[U8, U8]:
    """Views of Y, and of U and V, in a (height * 3 / 2, stride) array. Their rows are padded alike."""
    height, stride = planes.shape[0] * 2 // 3, planes.shape[1]
    return planes[:height, :width], planes[height:].reshape(2, height // 2, stride // 2)[:, :, : width // 2]


class Camera(Protocol):
    """One connection to a camera. Opening and reading give up in time, with a `SourceError`."""

    def read(self, buffer: U8 | None) -> Shot:
        """The next picture. It may be put in `buffer`."""

    def close(self) -> None:
        """Let go of the camera."""


@runtime_checkable
class Decoder(Protocol):
    """A camera whose `read` is these two. The second is needless for a picture that is not wanted."""

    def grab(self) -> float | None:
        """Wait for the next picture, and give its `Shot.stamp_s`."""

    def retrieve(self, buffer: U8 | None) -> Shot:
        """That picture, converted."""


class _Freeze:
    """Notices a camera that has hung, and goes on sending its last picture."""

    def __init__(self) -> None:
        self._checksum: int | None = None
        self._since_s = 0.0

    def holds(self, image: U8, time_s: float) -> bool:
        """A picture of one level, as in the pitch dark, is no sign of it."""
        sample = np.ascontiguousarray(image[:: len(image) // 16 + 1])
        checksum = zlib.crc32(sample.data)
        if checksum != self._checksum:
            self._checksum, self._since_s = checksum, time_s
        return time_s - self._since_s > FROZEN_S and bool((sample != sample[0, 0]).any())


class LiveSource:
    """A thread drains the camera, so that a slow reader loses the oldest frames and never lags.

    While no frame comes, the reader's thread calls `on_waiting` each second, unless the camera's thread
    is stuck in a driver. So a watchdog can tell a camera that is away from one that needs a new process.
    """

    def __init__(
        self,
        name: str,
        connect: Callable[[], Camera],
        settings: CameraSettings | None = None,
        *,
        on_waiting: Callable[[], None] = lambda: None,
        wanted: Wanted = always,
        retry_s: tuple[float, float] = RETRY_S,
    ) -> None:
        self.name = name
        self.state: State = "opening"
        self._connect = connect
        self._settings = settings or CameraSettings()
        self._on_waiting = on_waiting
        self._wanted = wanted  # asked on the camera's thread
        self._first_retry_s, self._last_retry_s = retry_s
        self._stuck_s = 2 * self._settings.timeout_s + STUCK_S  # opening and reading may each time out
        self._changed = threading.Condition()  # guards the next three; re-entrant, for signal handlers
        self._waiting: deque[Frame] = deque()
        self._spare: list[U8] = []
        self._closed = False
        self._freeze = _Freeze()  # the rest belong to the camera's thread
        self._index = -1
        self._stamp_s: float | None = None  # of this connection's latest picture
        self._time_s = 0.0
        self._arrival_s = self._attempt_s = time.monotonic()

    def frames(self) -> Iterator[Frame]:
        thread = threading.Thread(target=self._keep_reading, name="camera", daemon=True)
        thread.start()
        try:
            while True:
                with self._changed:
                    while not self._changed.wait_for(lambda: self._waiting or self._closed, WAITING_TICK_S):
                        if time.monotonic() - max(self._arrival_s, self._attempt_s) < self._stuck_s:
                            self._on_waiting()
                    if self._closed:
                        return
                    frame = self._waiting.popleft()
                yield frame
                with self._changed:
                    self._spare.append(frame.image)
        finally:
            self.close()
            thread.join(CLOSE_WAIT_S)
            self.state = "ended"

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _keep_reading(self) -> None:
        retry_s = self._first_retry_s
        while not self._closed:
            opened_s = self._attempt_s = time.monotonic()
            camera = None
            try:
                camera = self._connect()
                self._read(camera)
            except Exception as error:  # whatever a driver raises, opening it again is the only cure
                if self._closed:
                    return
                if self.state == "streaming" and time.monotonic() - opened_s > STEADY_S:
                    retry_s = self._first_retry_s
                if self.state != "lost":
                    cause = error if isinstance(error, SourceError) else type(error).__name__
                    log.warning("camera %s: %s; trying again until it answers", self.name, cause)
                self.state = "lost"
            finally:
                # After the report, since closing a camera that hangs may hang too.
                if camera is not None:
                    with suppress(Exception):
                        camera.close()
            self._attempt_s = time.monotonic()
            with self._changed:
                self._changed.wait_for(lambda: self._closed, retry_s)
            retry_s = min(2 * retry_s, self._last_retry_s)

    def _read(self, camera: Camera) -> None:
        """Queue frames until the camera fails, spaced by its own clock while that is believable."""
        self._stamp_s, passed = None, 0
        decoder = camera if isinstance(camera, Decoder) else None
        while not self._closed:
            if decoder is not None:
                self._advance(decoder.grab())
                if not self._wanted(self._time_s):
                    passed += 1
                    continue
            with self._changed:
                buffer = self._spare.pop() if self._spare else None
            image, stamp_s, chroma, fov_deg, aspect = (decoder.retrieve if decoder else camera.read)(buffer)
            if decoder is None:
                self._advance(stamp_s)
            if self._freeze.holds(image, self._time_s):
                raise SourceError(f"its picture has not changed for {FROZEN_S:g} s")
            frame = Frame(self._index, self._time_s, image, chroma, fov_deg, aspect, passed)
            self._offer(upright(frame, self._settings))
            passed = 0

    def _advance(self, stamp_s: float | None) -> None:
        """Give the picture that has just come its index and time."""
        arrival_s = time.monotonic()
        step_s = max(arrival_s - self._arrival_s, MIN_INTERVAL_S)
        if stamp_s is not None and self._stamp_s is not None:
            stamped_s = stamp_s - self._stamp_s
            step_s = stamped_s if MIN_INTERVAL_S <= stamped_s < step_s + MAX_STAMP_ERROR_S else step_s
        self._stamp_s, self._arrival_s = stamp_s, arrival_s
        self._time_s += step_s
        self._index += 1

    def _offer(self, frame: Frame) -> None:
        with self._changed:
            if self._closed:
                return
            if self.state == "lost":
                log.info("camera %s is back", self.name)
            self.state = "streaming"
            if len(self._waiting) == BACKLOG:
                self._spare.append(self._waiting.popleft().image)
            self._waiting.append(frame)
            self._changed.notify_all()
