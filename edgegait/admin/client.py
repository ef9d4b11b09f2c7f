"""A blocking MQTT client for commands, with the same settings and TLS rules as a node."""

import logging
import queue
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from edgegait.config.node import MqttSettings
from edgegait.errors import BrokerError
from edgegait.mqtt.link import MAX_UNACKNOWLEDGED, Connection, Link, Message
from edgegait.names import new_id

log = logging.getLogger(__name__)

CONNECT_TIMEOUT_S = 10.0
SILENCE_S = 2.0
MAX_UNREAD = 100_000


class Client:
    """A context manager, subscribed to `topics` once entered. It must connect at once; later it retries."""

    def __init__(self, settings: MqttSettings, topics: Sequence[str]) -> None:
        self._unread: queue.Queue[Message] = queue.Queue(MAX_UNREAD)
        self._marker = f"{settings.prefix}/sync/{new_id()}"
        self._tried = threading.Event()
        self._first_problem: str | None = None
        self._link = Link(
            settings,
            f"edgegait-{new_id()[:12]}",
            topics,
            on_message=self._on_message,
            on_change=self._tried.set,
            on_problem=self._on_problem,
        )

    def __enter__(self) -> "Client":
        self._link.quiet = True
        self._link.start()
        self._tried.wait(CONNECT_TIMEOUT_S)
        self._link.quiet = False
        if self._link.connection is None:
            self._link.close()
            raise BrokerError(self._first_problem or f"the broker {self._link.broker} does not answer")
        return self

    def __exit__(self, *_: object) -> None:
        self._link.close()

    def publish(self, topic: str, payload: bytes, *, retained: bool = False) -> None:
        """Waits only while many messages are unacknowledged."""
        if self._await_room(MAX_UNACKNOWLEDGED // 2).publish(Message(topic, payload, retained)) is None:
            raise self._not_taking()

    def flush(self) -> None:
        """Return once the broker has acknowledged all that was published."""
        self._await_room(0)

    def catch_up(self, *, whole: bool = False) -> Iterator[Message]:
        """Yields all that was retained or sent before this call, by publishing a marker and awaiting it.

        A read-only login never gets its marker back, so silence also ends the wait. With `whole` it raises.
        """
        self._await_room(0).subscribe([self._marker])
        self.publish(self._marker, b"")
        self.flush()
        for message in self.messages(CONNECT_TIMEOUT_S if whole else SILENCE_S):
            if message.topic == self._marker:
                return
            yield message
        if whole:
            raise BrokerError(
                f"the broker {self._link.broker} does not pass on this login's messages: use the operator's"
            )

    def batch(self, timeout_s: float) -> list[Message]:
        """The messages that are waiting, or else the first to come in that time."""
        return list(islice(self.messages(timeout_s), max(self._unread.qsize(), 1)))

    def messages(self, timeout_s: float | None = None) -> Iterator[Message]:
        """Messages as they come, until none has come for `timeout_s`."""
        with suppress(queue.Empty):
            while True:
                yield self._unread.get(timeout=timeout_s)

    def _await_room(self, unacknowledged: int) -> Connection:
        connection = self._link.connection
        if connection is None or not connection.await_acknowledgements(unacknowledged, CONNECT_TIMEOUT_S):
            raise self._not_taking()
        return connection

    def _not_taking(self) -> BrokerError:
        return BrokerError(f"the broker {self._link.broker} is not taking messages")

    def _on_message(self, message: Message) -> None:
        try:
            self._unread.put_nowait(message)
        except queue.Full:
            log.warning("a message on %s was dropped: the reader is too slow", message.topic)

    def _on_problem(self, problem: str) -> None:
        if self._tried.is_set():
            log.warning("%s", problem)
        else:
            self._first_problem = problem
