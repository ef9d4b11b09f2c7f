"""What changes, on its way from any thread to the pages that are open."""

import asyncio
import itertools
import threading
from collections.abc import AsyncIterator, Callable, Collection

import msgspec

MAX_BEHIND = 500  # messages; a page that falls further behind is cut off, and reloads when it reconnects
HEARTBEAT_S = 15.0  # proxies close a silent stream


class _Stream:
    def __init__(self, channels: Collection[str]) -> None:
        self.channels = frozenset(channels)
        self.loop = asyncio.get_running_loop()
        self.queue: asyncio.Queue[bytes | None] = asyncio.Queue()  # None ends it

    def put(self, message: bytes | None) -> None:
        self.loop.call_soon_threadsafe(self.queue.put_nowait, message)


class Updates:
    """Named channels, as server-sent events."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._streams: set[_Stream] = set()
        self._numbers = itertools.count(1)
        self._latest: dict[str, int] = {}  # by channel, the number of its last message
        self._closed = False
        self.number = 0  # of the last message. A page carries it, to learn what it missed while it loaded.

    def send(self, channel: str, data: object = None) -> None:
        message = _event(channel=channel, data=data)
        with self._lock:
            self.number = self._latest[channel] = next(self._numbers)
            for stream in [each for each in self._streams if channel in each.channels]:
                stream.put(message)
                if stream.queue.qsize() > MAX_BEHIND:
                    self._streams.remove(stream)
                    stream.put(None)

    def watched(self, channel: str) -> bool:
        with self._lock:
            return any(channel in each.channels for each in self._streams)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for stream in self._streams:
                stream.put(None)

    async def stream(
        self, channels: Collection[str], since: int, allowed: Callable[[], bool]
    ) -> AsyncIterator[bytes]:
        """It begins with the channels that had a message after number `since`, and lasts while `allowed`."""
        stream = _Stream(channels)
        with self._lock:
            self._streams.add(stream)
            missed = [each for each in channels if self._latest.get(each, 0) > since]
        try:
            message: bytes | None = b"retry: 1000\n" + _event(missed=missed)
            while message is not None and not self._closed and allowed():
                yield message
                try:
                    message = await asyncio.wait_for(stream.queue.get(), HEARTBEAT_S)
                except asyncio.TimeoutError:
                    message = b":\n\n"
        finally:
            with self._lock:
                self._streams.discard(stream)


def _event(**fields: object) -> bytes:
    return b"data: %s\n\n" % msgspec.json.encode(fields)
