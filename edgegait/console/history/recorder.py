"""Writes down what the nodes report, and misses nothing while the console is off.

The broker queues for a persistent session, and a message is acknowledged only once it is on the disk. That
session has nothing else of any volume, so the whole of the broker's queue is left for events.
"""

import fcntl
import hmac
import logging
import math
import queue
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from sqlite3 import Connection as Sqlite

import msgspec

from edgegait.config.load import Config
from edgegait.console.history import changes
from edgegait.console.history.database import HistoryError, note, set_note
from edgegait.console.history.store import History
from edgegait.console.presence import Announcer
from edgegait.errors import GalleryError
from edgegait.mqtt.broker import broker_from
from edgegait.mqtt.link import Connection, Delivery, Link, Message
from edgegait.mqtt.protocol import Confirmed, Erased, Response, Topics
from edgegait.mqtt.requests import Forget, parse
from edgegait.names import new_id
from edgegait.payload import MessageError, decode

log = logging.getLogger(__name__)

LEAVES = "event", "response/confirm", "response/undo", "request/forget"
MAX_UNREAD = 1000
MAX_MESSAGE_BYTES = 16 * 1024
TICK_S = 0.1
RETRY_S = 1.0
PROBE_S = 2.0  # a full queue drops a probe like any other message
START_S = 5.0
UPKEEP_S = 60.0
DAY_S = 86_400
CLOCK_SLACK_S = 120.0
# What a queue of Mosquitto's stock size holds when it is full, with those in flight and a few that follow.
STOCK_QUEUE = range(1000, 1050)


class Recorder:
    """A context manager, with a thread of its own. `on_change` is called there, and must not block."""

    def __init__(self, history: History, config: Config, on_change: Callable[[], None]) -> None:
        self._history = history
        self._config = config
        self._on_change = on_change
        self._announcer = Announcer(history, config)
        self._unread: queue.Queue[Delivery] = queue.Queue(MAX_UNREAD)
        self._stopping, self._tried = threading.Event(), threading.Event()
        self._heard_probe = threading.Condition()
        self._run_id = new_id()  # the broker may still hold the probes of an earlier run
        self._asked = self._answered = 0  # the numbers of probes
        self._stack = ExitStack()
        # The rest belongs to the thread.
        self._connection: Connection | None = None
        self._probed: tuple[int, float] = 0, -math.inf
        self._backlog: int | None = None  # counts the messages that a connection brings before its probe
        self._listened_s = history.listened_s()
        self._upkeep_s = self._scrub_s = -math.inf
        self._revision = history.revision
        self.problem: str | None = None  # why the history cannot be written

    def __enter__(self) -> "Recorder":
        with ExitStack() as stack:
            self._lock_out_others(stack)
            mqtt, session = self._config.mqtt, self._session()
            # Whoever knew the session's id could take its messages, so the topic does not give it away.
            mark = hmac.digest(session.encode(), b"probe", "sha256").hex()[:32]
            self._probe_topic = f"{mqtt.prefix}/sync/{mark}"
            everyone = Topics(mqtt.prefix, "+")
            self._link = Link(
                mqtt,
                session,
                [*(everyone[leaf] for leaf in LEAVES), self._probe_topic, self._announcer.birth_topic],
                on_message=self._on_message,
                on_change=self._tried.set,
                on_problem=lambda problem: log.debug("%s", problem),  # the console's other link reports it
                will=self._announcer.will,
                persistent=True,
            )
            self._link.quiet = True
            self._link.start()
            stack.callback(self._link.close)
            (thread := threading.Thread(target=self._run, name="recorder", daemon=True)).start()
            stack.callback(thread.join)
            stack.callback(self._stopping.set)
            self._tried.wait(START_S)  # so that a first start has subscribed before it says that it runs
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def catch_up(self, timeout_s: float) -> bool:
        """For other threads. True once all that the broker held at this call is in the history."""
        with self._heard_probe:
            self._asked = number = self._asked + 1
            self._heard_probe.wait_for(lambda: self._answered >= number or self._stopping.is_set(), timeout_s)
            return self._answered >= number

    def _lock_out_others(self, stack: ExitStack) -> None:
        """Two consoles with one session would push each other off the broker."""
        path = self._history.database.path
        try:
            (lock := path.with_suffix(".lock")).touch(0o600)
            fcntl.flock(stack.enter_context(lock.open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HistoryError(f"another console records to {path}: stop it, or set console.data") from None
        except OSError as error:
            raise HistoryError(f"cannot use the history {path}: {error.strerror}") from None

    def _session(self) -> str:
        """Stored, so that it moves with the file, and derived, so that a new file there takes it over."""
        with self._history.database.writing() as db:
            if not note(db, "session"):
                place = f"{socket.gethostname()} {self._history.database.path.resolve()}"
                secret = broker_from(self._config.mqtt).password or ""
                digest = hmac.digest(secret.encode(), place.encode(errors="replace"), "sha256")
                set_note(db, "session", f"edgegait-history-{digest.hex()[:24]}")
            return str(note(db, "session"))

    def _on_message(self, message: Message) -> None:
        """It holds up paho's thread while the disk does not keep up, and the broker then keeps the rest."""
        assert isinstance(message, Delivery)
        while not self._stopping.is_set():
            with suppress(queue.Full):
                self._unread.put(message, timeout=TICK_S)
                break

    def _run(self) -> None:
        batch: list[Delivery] = []
        while not self._stopping.is_set():
            try:
                if not batch:  # or else it is tried again, and probes would only fill the broker's queue
                    batch = self._batch()
                    self._follow_link()
                seen = self._record(batch)
                stored, batch = bool(batch), []
                self._announcer.work(self._connection, seen)
                if stored or self._revision != self._history.revision:
                    self._revision = self._history.revision
                    self._on_change()
                self._upkeep()
                self._report(self._scrub())
            except HistoryError as error:
                self._report(str(error))
                self._expect_backlog()
                self._stopping.wait(RETRY_S)
        with self._heard_probe:
            self._heard_probe.notify_all()
        with suppress(HistoryError), self._history.database.writing() as db:
            self._note_listening(db)

    def _report(self, problem: str | None) -> None:
        if problem != self.problem:
            self.problem = problem
            log.warning("%s", problem or "the history is written again")
            self._on_change()

    def _batch(self) -> list[Delivery]:
        try:
            first = self._unread.get(timeout=TICK_S)
        except queue.Empty:
            return []
        return [first, *(self._unread.get() for _ in range(self._unread.qsize()))]

    def _follow_link(self) -> None:
        connection = self._link.connection
        if connection is not None and connection is not self._connection:
            if not connection.resumed:
                self._note_gap("session")
            self._expect_backlog()
        elif connection is not None and self._backlog is None:
            self._listened_s = time.time()
        self._connection, (number, sent_s) = connection, self._probed
        unanswered = self._answered < number and time.monotonic() - sent_s > PROBE_S
        if connection is not None and (number < self._asked or unanswered):
            self._probed = self._asked, time.monotonic()
            connection.publish(Message(self._probe_topic, f"{self._run_id} {self._probed[0]}".encode()))

    def _expect_backlog(self) -> None:
        with self._heard_probe:
            self._asked += 1
        self._backlog = self._backlog or 0

    def _note_gap(self, cause: str) -> None:
        if self._listened_s is not None:
            with self._history.changing() as db:
                db.execute("REPLACE INTO gaps VALUES (?, ?, ?)", [self._listened_s, time.time(), cause])

    def _record(self, batch: Sequence[Delivery]) -> set[str]:
        """Returns the ids of those who were seen."""
        if not batch:
            return set()
        reports = [each for each in batch if each.topic.startswith(f"{self._config.mqtt.prefix}/node/")]
        answers = any(not each.topic.endswith("/event") for each in reports)
        with self._history.changing() if answers else self._history.database.writing() as db:
            seen = {self._store(db, message) for message in reports}
        for message in batch:
            message.acknowledge()
            if message.topic == self._probe_topic:
                self._hear_probe(message.payload.decode(errors="replace"))
            elif self._backlog is not None or self._connection is None:
                self._backlog = (self._backlog or 0) + 1
            self._announcer.hear(message)
        return {each for each in seen if each}

    def _hear_probe(self, payload: str) -> None:
        run_id, _, number = payload.partition(" ")
        if run_id != self._run_id or not number.isdecimal():
            return
        with self._heard_probe:
            self._answered = max(self._answered, int(number))
            self._heard_probe.notify_all()
        backlog, self._backlog = self._backlog, None
        if backlog in STOCK_QUEUE:
            with suppress(HistoryError):  # the batch is stored, and must not be acknowledged twice
                self._note_gap("queue")
        self._listened_s = time.time()

    def _store(self, db: Sqlite, message: Message) -> str | None:
        node, _, leaf = message.topic.removeprefix(f"{self._config.mqtt.prefix}/node/").partition("/")
        now_s = time.time()
        try:
            if leaf == "event":
                event = decode(message.payload, changes.Heard, MAX_MESSAGE_BYTES)
                return changes.add_event(db, node, event, self._time_of(event, now_s), now_s)
            if leaf == "request/forget":
                if isinstance(request := parse(message)[1], Forget):
                    changes.follow_forget(db, node, request.person, everyone=request.all is True)
                return None
            reply = decode(message.payload, Response, MAX_MESSAGE_BYTES)
            if reply.status != "ok" or not isinstance(reply.data, dict):
                return None
            if "visit" in reply.data:
                changes.add_answer(
                    db, node, msgspec.convert(reply.data, Confirmed), now_s, repeat=reply.repeat
                )
            else:
                changes.undo(db, msgspec.convert(reply.data, Erased).confirmations)
        except (MessageError, GalleryError, msgspec.ValidationError):  # the cause may quote a name
            log.warning("a message on %s is not understood, and is left out of the history", message.topic)
        return None

    def _time_of(self, event: changes.Heard, now_s: float) -> float:
        """A clock that is not set is believed only if, by it, the event was sent when it can have been."""
        time_s = event.time.timestamp()
        if event.clock_set:
            believed = time_s < now_s + DAY_S
        else:
            earliest_s = (self._listened_s or now_s) - CLOCK_SLACK_S
            believed = earliest_s < time_s + event.age_s < now_s + CLOCK_SLACK_S
        return time_s if believed else now_s - event.age_s

    def _upkeep(self) -> None:
        if time.monotonic() - self._upkeep_s >= UPKEEP_S:
            with self._history.changing() as db:
                more = changes.expire(db, time.time() - self._config.console.history_days * DAY_S)
            with self._history.database.writing() as db:
                self._note_listening(db)
            self._upkeep_s = self._upkeep_s if more else time.monotonic()

    def _scrub(self) -> str | None:
        """Returns why it has failed. A try can take long, so events go on between one and the next."""
        if time.monotonic() >= self._scrub_s:
            try:
                self._history.database.scrub()
            except HistoryError as error:
                self._scrub_s = time.monotonic() + UPKEEP_S
                return f"an erasure is unfinished: {error}"
            return None
        return self.problem

    def _note_listening(self, db: Sqlite) -> None:
        if self._listened_s is not None:
            set_note(db, "listened_s", self._listened_s)
