"""The operator's side of the broker, with the same settings and rules as a node."""

import logging
import queue
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress

from edgegait.errors import BrokerError
from edgegait.fleet.link import Link, Message
from edgegait.fleet.settings import MqttSettings
from edgegait.gallery.names import new_id

log = logging.getLogger(__name__)

CONNECT_TIMEOUT_S = 10.0
MAX_UNREAD = 10_000


class Client:
    """A context manager, subscribed to `topics` once entered. It must connect at once; later it retries."""

    def __init__(self, settings: MqttSettings, topics: Sequence[str]) -> None:
        self._unread: queue.Queue[Message] = queue.Queue(MAX_UNREAD)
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
        self._link.start()
        self._tried.wait(CONNECT_TIMEOUT_S)
        if self._link.connection is None:
            self._link.close()
            raise BrokerError(self._first_problem or f"the broker {self._link.broker} does not answer")
        return self

    def __exit__(self, *_: object) -> None:
        self._link.close()

    def publish(self, topic: str, payload: bytes) -> None:
        if not self._link.publish(Message(topic, payload)):
            raise BrokerError(f"the broker {self._link.broker} is not taking messages")

    def messages(self, timeout_s: float | None = None) -> Iterator[Message]:
        """Messages as they come, until none has come for `timeout_s`."""
        with suppress(queue.Empty):
            while True:
                yield self._unread.get(timeout=timeout_s)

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
