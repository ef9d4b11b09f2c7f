"""A blocking MQTT client for commands, with the same settings and TLS rules as a node."""

import copy
import logging
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import islice

from edgegait.config.node import MqttSettings
from edgegait.errors import BrokerError
from edgegait.mqtt.fetcher import SHORTEST_QUEUE, SMALL_WINDOW, Fetcher, Probe
from edgegait.mqtt.link import MAX_UNACKNOWLEDGED, Connection, Link, Message
from edgegait.names import new_id

log = logging.getLogger(__name__)

CONNECT_TIMEOUT_S = 10.0
SILENCE_S = 2.0
QUIET_S = 0.5  # of each round in which something is asked for by its topic
POLL_S = 0.05
CHANGING_SHARE = 0.03  # of the retained messages, by which two readings may differ by chance
MAX_UNREAD = 100_000


class Client:
    """A context manager, subscribed to `topics` once entered. It must connect at once; later it retries."""

    def __init__(self, settings: MqttSettings, topics: Sequence[str]) -> None:
        self._unread: queue.Queue[Message] = queue.Queue(MAX_UNREAD)
        self._readers = {self._unread}  # with those of its branches
        self._probes = f"{settings.prefix}/sync/"
        self._probe_topic = f"{self._probes}{new_id()}"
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

    @contextmanager
    def branch(self) -> Iterator["Client"]:
        """A client for another thread, on this connection. It reads the messages from now on."""
        branch = copy.copy(self)
        branch._unread, branch._probe_topic = queue.Queue(MAX_UNREAD), f"{self._probes}{new_id()}"
        self._readers.add(branch._unread)
        try:
            yield branch
        finally:
            self._readers.remove(branch._unread)

    def publish(self, topic: str, payload: bytes, *, retained: bool = False) -> None:
        """Waits only while many messages are unacknowledged."""
        if self._await_room(MAX_UNACKNOWLEDGED // 2).publish(Message(topic, payload, retained)) is None:
            raise self._not_taking()

    def flush(self) -> None:
        """Return once the broker has acknowledged all that was published."""
        self._await_room(0)

    @property
    def connection(self) -> Connection:
        if (connection := self._link.connection) is None:
            raise self._not_taking()
        return connection

    def _unfit(self, problem: str) -> BrokerError:
        return BrokerError(f"the broker {self._link.broker} {problem}")

    def catch_up(self, *, whole: bool = False) -> Iterator[Message]:
        """Yields all that was retained or sent before this call. Some messages may come twice.

        A read-only login never gets its probe back, so silence also ends the wait. With `whole` it raises.
        """
        first: set[str] = set()
        yield from self._settle(first, whole=whole)
        if len(first) < SHORTEST_QUEUE:
            return
        # The broker may have dropped what its queue could not hold, so each filter gets the queue to itself.
        each: list[set[str]] = []
        for topic in self._link.topics:
            self.connection.subscribe([topic])
            each.append(set())
            yield from self._settle(each[-1], whole=whole)
        slack = CHANGING_SHARE * len(first)
        if len(set().union(*each) - first) > slack and max(map(len, each)) > len(first) - slack:
            raise self._unfit(
                f"sends only about {len(first):,} retained messages at a time, too few for this fleet: "
                "raise its queue's limit, in Mosquitto `max_queued_messages`"
            )

    def _settle(self, retained: set[str], *, whole: bool) -> Iterator[Message]:
        """Yields messages until the retained ones have ended, and adds the topics of those to `retained`."""
        connection = self.connection
        probe = Probe(connection, f"{self._probe_topic}/probe", f"{self._probe_topic}/+")
        heard_s = time.monotonic()
        newer: set[str] = set()  # a retained message that comes after another on its topic is the older
        with closing(probe):
            while probe.delay_s is None or probe.overtaken:
                for message in self._batch(POLL_S):
                    probe.hear(message)
                    heard_s = time.monotonic() if message.retained else heard_s
                    if not (self._is_probe(message) or (message.retained and message.topic in newer)):
                        (retained if message.retained else newer).add(message.topic)
                        yield message
                probe.work()
                if connection.ended.is_set():
                    raise self._unfit("closed the connection on a retained message, which edgegait needs")
                if probe.problem and (whole or probe.echoed):
                    raise self._unfit(probe.problem + ("" if probe.echoed else ": use the operator's"))
                # Where the probe was overtaken, other retained messages may be later still.
                expected = probe.delay_s is None and (whole or probe.echoed)
                if not expected and time.monotonic() - heard_s > SILENCE_S + (probe.delay_s or 0):
                    return

    def fetch(
        self, filters: Sequence[str], wanted: Callable[[], Iterable[str]], hear: Callable[[Message], bool]
    ) -> None:
        """Subscribe, and ask for the topics that are `wanted` until each has come or is overdue.

        `hear` gets every message, and says whether its topic need not be asked for again.
        """
        connection = self.connection
        fetcher = Fetcher(connection, self._probe_topic, filters, QUIET_S)
        fetcher.probe()
        while fetcher.busy:
            for message in self._batch(POLL_S):
                fetcher.hear(message)
                if not self._is_probe(message) and hear(message):
                    fetcher.done(message.topic)
            if fetcher.problem or connection.ended.is_set():
                raise self._unfit(fetcher.problem or "closed the connection")
            if fetcher.poll():
                fetcher.ask((topic for topic in wanted() if not fetcher.is_overdue(topic)), SMALL_WINDOW)

    def batch(self, timeout_s: float) -> list[Message]:
        """The messages that are waiting, or else the first to come in that time."""
        return [message for message in self._batch(timeout_s) if not self._is_probe(message)]

    def messages(self, timeout_s: float | None = None) -> Iterator[Message]:
        """Messages as they come, until none has come for `timeout_s`."""
        return (message for message in self._messages(timeout_s) if not self._is_probe(message))

    def _batch(self, timeout_s: float) -> list[Message]:
        return list(islice(self._messages(timeout_s), max(self._unread.qsize(), 1)))

    def _is_probe(self, message: Message) -> bool:
        return message.topic.startswith(self._probes)

    def _messages(self, timeout_s: float | None) -> Iterator[Message]:
        with suppress(queue.Empty):
            while True:
                yield self._unread.get(timeout=timeout_s)

    def _await_room(self, unacknowledged: int) -> Connection:
        connection = self.connection
        if not connection.await_acknowledgements(unacknowledged, CONNECT_TIMEOUT_S):
            raise self._not_taking()
        return connection

    def _not_taking(self) -> BrokerError:
        return self._unfit("is not taking messages")

    def _on_message(self, message: Message) -> None:
        for unread in self._readers.copy():
            try:
                unread.put_nowait(message)
            except queue.Full:
                log.warning("a message on %s was dropped: the reader is too slow", message.topic)

    def _on_problem(self, problem: str) -> None:
        if self._tried.is_set():
            log.warning("%s", problem)
        else:
            self._first_problem = problem
