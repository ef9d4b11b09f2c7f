"""Reports on their way to one topic: in order, at least once, and through the card only if need be.

A report goes out at once and is held in memory. Only when the broker is away or slow to acknowledge
is it written to the outbox, so a node with a healthy broker writes nothing.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Container, Iterable

from edgegait.clock import Moment
from edgegait.errors import GalleryError
from edgegait.events import Report
from edgegait.gallery.database import Retry
from edgegait.gallery.outbox import Outbox
from edgegait.mqtt.link import Connection, Message

log = logging.getLogger(__name__)

WINDOW = 64  # reports sent and not yet acknowledged
MAX_HELD = 1000  # reached only while the card fails too
STORE_AFTER_S = 1.0
REMOVE_EVERY_S = 1.0  # a backlog is removed in batches; a crash between two of them only causes repeats


class PublishQueue:
    """Any thread may `post`. The storage thread calls the rest.

    `render` makes a report's payload as it leaves, or returns None if it should no longer be sent.
    A report that `may_leave` refuses stays at the head of the queue, until a later `pump`.
    `short_lived` reports are soon stale, so they go to the card only when `store` is called.
    """

    def __init__(
        self,
        outbox: Outbox,
        topic: str,
        render: Callable[[Report], bytes | None],
        *,
        short_lived: bool = False,
        may_leave: Callable[[Report], bool] = lambda _: True,
    ) -> None:
        self._may_leave = may_leave
        self._short_lived = short_lived
        self._outbox = outbox
        self._topic = topic
        self._render = render
        self._removed_s = time.monotonic()
        self._overflowing = False
        self._retry = Retry()

        self._lock = threading.Lock()  # guards the rest, and is never held over the card's I/O
        self._connection: Connection | None = None
        self._held: deque[tuple[int, Report]] = deque()  # newer than all in the outbox
        self._in_flight: deque[tuple[int, int]] = deque()  # (seq, its number on the connection)
        self.dropped = 0
        # Reports are numbered as they are posted. Each mark is the last number to have reached a stage.
        self._posted = self._stored = outbox.last_seq()
        self._sent = self._delivered = self._removed = 0

    @property
    def backlog(self) -> bool:
        """Whether the outbox holds anything."""
        return self._removed < self._stored

    @property
    def idle(self) -> bool:
        return not (self._held or self.backlog)

    def depth(self) -> int:
        try:
            stored = len(self._outbox) if self.backlog else 0
        except GalleryError:  # the status must go out most of all when the card fails
            stored = min(self._stored - self._removed, self._outbox.limit)
        return len(self._held) + stored

    def post(self, report: Report) -> None:
        """Never blocks. With nothing waiting ahead of it, the report is with paho when this returns."""
        with self._lock:
            self._note_acknowledged()
            if len(self._held) == MAX_HELD:
                self._held.popleft()
                self.dropped += 1
            self._posted += 1
            self._held.append((self._posted, report))
            self._send_held()

    def pump(self, connection: Connection | None) -> None:
        """Send what can be sent, and store what cannot."""
        with self._lock:
            self._note_acknowledged()
            if connection is not self._connection:
                self._connection = connection
                self._in_flight.clear()
                self._sent = self._delivered
        self._send_stored()
        with self._lock:
            self._send_held()
            overdue = bool(self._held) and (
                connection is None or self._held[0][1].moment.age_s(Moment.now()) > STORE_AFTER_S
            )
        if len(self._held) == MAX_HELD and not self._short_lived:
            self._note_overflow("the queue in memory", MAX_HELD)
        if overdue and not self._short_lived:
            self._retry.attempt(self.store)
        elif self._delivered >= self._stored or time.monotonic() - self._removed_s > REMOVE_EVERY_S:
            self._retry.attempt(self._remove_delivered)

    def store(self) -> None:
        """Bring the outbox up to date, so that a restart neither loses nor repeats a report."""
        with self._lock:
            self._note_acknowledged()
            held = list(self._held)
        self._remove_delivered()
        if not held:
            return
        dropped = self._outbox.add(held)
        with self._lock:
            self._stored = held[-1][0]
            self._release_through(self._stored)
            self.dropped += dropped
        if dropped:
            self._note_overflow("the outbox", self._outbox.limit)
        self._overflowing = bool(dropped)

    def keep_only(self, enrolled: Container[str]) -> None:
        """Do in memory what an erasure has done in the outbox."""
        with self._lock:
            self._held = deque((seq, kept) for seq, report in self._held if (kept := report.among(enrolled)))

    def _note_overflow(self, place: str, limit: int) -> None:
        if not self._overflowing:
            log.warning("%s is full at %d %ss: the oldest are being dropped", place, limit, self._outbox.kind)
        self._overflowing = True

    def _send_stored(self) -> None:
        # `post` sends nothing while `_sent` trails `_stored`, so the rows cannot be overtaken.
        while self._connection and self._sent < self._stored and len(self._in_flight) <= WINDOW // 2:
            rows = self._outbox.after(self._sent, WINDOW)
            with self._lock:
                if not rows:  # the newest were erased
                    self._skip(self._stored)
                if not self._send(rows):
                    return
                self._note_acknowledged()

    def _remove_delivered(self) -> None:
        through = min(self._delivered, self._stored)
        if through > self._removed:
            self._outbox.remove_through(through)
            self._removed, self._removed_s = through, time.monotonic()

    # The rest is called with the lock held.

    def _send_held(self) -> None:
        if self._sent >= self._stored:
            self._send(self._held)
            self._note_acknowledged()

    def _send(self, reports: Iterable[tuple[int, Report]]) -> bool:
        """False if some had to stay."""
        for seq, report in reports:
            if seq <= self._sent:
                continue
            if self._connection is None or len(self._in_flight) >= WINDOW or not self._may_leave(report):
                return False
            if (payload := self._render(report)) is None:
                self._skip(seq)
            elif (receipt := self._connection.publish(Message(self._topic, payload))) is None:
                return False
            else:
                self._in_flight.append((seq, receipt))
                self._sent = seq
        return True

    def _skip(self, seq: int) -> None:
        """It counts as delivered as soon as those before it are."""
        self._in_flight.append((seq, 0))
        self._sent = seq

    def _note_acknowledged(self) -> None:
        while self._connection and self._in_flight and self._in_flight[0][1] <= self._connection.acknowledged:
            self._delivered = self._in_flight.popleft()[0]
        self._release_through(self._delivered)

    def _release_through(self, seq: int) -> None:
        while self._held and self._held[0][0] <= seq:
            self._held.popleft()
