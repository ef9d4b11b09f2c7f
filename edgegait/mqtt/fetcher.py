"""Reads retained messages by their exact topics, a few at a time, and asks again for those that stay away.

MQTT does not say when a subscription's retained messages end, or that there are none. A broker may send
them late, in any order, or drop those that its queue cannot hold. So silence only means "ask again".
"""

import math
import time
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import islice

from edgegait.mqtt.link import QOS, Connection, Message
from edgegait.names import new_id

FIRST_PROBE_S = 0.25
PATIENCE_S = 10.0  # for a probe, before the broker is said to be at fault
FIRST_RETRY_S = 1.0
LAST_RETRY_S = 60.0
OVERDUE_TRIES = 2
SMALL_WINDOW = 65  # small messages in one round: an index's root and pages, and fewer than a queue holds
SHORTEST_QUEUE = 100  # Mosquitto 1's; no fewer messages are taken to have filled a broker's queue
_ECHO = b"after "


class Probe:
    """A retained message that a client asks back, behind what it has asked for before.

    A message that is not retained follows it. If that overtakes it, the broker keeps no order.
    """

    def __init__(self, connection: Connection, topic: str, topic_filter: str | None = None) -> None:
        self._connection = connection
        self._topic = topic
        self._filter = topic_filter or topic
        self._sent: deque[bytes] = deque(maxlen=SHORTEST_QUEUE)
        self._echoes: deque[bytes] = deque(maxlen=SHORTEST_QUEUE)
        self._began_s = self._due_s = time.monotonic()
        self._pause_s = FIRST_PROBE_S
        self.delay_s: float | None = None  # until it came back
        self.overtaken = self.repeated = self._closed = False  # `repeated`: the first one did not come back
        self.work()

    @property
    def echoed(self) -> bool:
        """Whether a message that is not retained has come back."""
        return bool(self._echoes)

    @property
    def problem(self) -> str | None:
        """What is wrong with the broker, once it has had its time."""
        if self.delay_s is not None or time.monotonic() - self._began_s < PATIENCE_S:
            return None
        if self.echoed:
            return f"does not return the retained messages on {self._filter}, which edgegait needs"
        return f"does not pass on this login's messages on {self._topic}"

    def work(self) -> None:
        """Send it again if that is due: a full queue drops it like any other message."""
        if self.delay_s is None and time.monotonic() >= self._due_s:
            self._sent.append(payload := new_id().encode())
            self._connection.publish(Message(self._topic, payload, retained=True))
            self._connection.subscribe([self._filter])
            self._connection.publish(Message(self._topic, _ECHO + payload))
            self._due_s, self._pause_s = time.monotonic() + self._pause_s, min(2 * self._pause_s, PATIENCE_S)

    def hear(self, message: Message) -> None:
        if message.topic != self._topic or (payload := message.payload.removeprefix(_ECHO)) not in self._sent:
            return
        if payload != message.payload:
            self._echoes.append(payload)
        elif message.retained and self.delay_s is None:
            self.delay_s, self.overtaken = time.monotonic() - self._began_s, payload in self._echoes
            self.repeated = payload != self._sent[0]
            self.close()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._connection.publish(Message(self._topic, b"", retained=True))


class Fetcher:
    """Asks in rounds. A round ends when all of it has arrived, or `quiet_s` after a probe has passed it.

    The first round is the subscription to `standing`, which lasts as long as the connection. A topic that was
    asked for stays subscribed until it is `done`, so that an answer counts however late it comes.
    """

    def __init__(
        self, connection: Connection, probe_topic: str, standing: Sequence[str], quiet_s: float
    ) -> None:
        self._connection = connection
        self._probe_topic = probe_topic
        self._standing = standing
        self._quiet_s = quiet_s
        self._tries: dict[str, tuple[int, float]] = {}  # how often each was asked, and when it may be again
        self._round: list[str] = []
        self._pending: set[str] = set()
        self._done: list[str] = []
        self._retry_s = math.inf
        self._heard_s = time.monotonic()
        self.busy = True
        self.opening = True  # the caller may clear it, if it can tell that the first round is whole
        self.opened_in_order = False  # the probe behind the first round was neither overtaken nor dropped
        self._probe: Probe | None = None
        connection.subscribe(standing)

    @property
    def problem(self) -> str | None:
        return self._probe.problem if self._probe else None

    def probe(self) -> None:
        """Now, rather than once the broker has fallen silent."""
        self._probe = Probe(self._connection, self._probe_topic)

    def tries(self, topic: str) -> int:
        """How many rounds it has outlasted."""
        return self._tries.get(topic, (0, 0.0))[0]

    def is_overdue(self, topic: str) -> bool:
        return self.tries(topic) >= OVERDUE_TRIES

    def hear(self, message: Message) -> None:
        if message.retained or message.topic in self._pending:
            self._heard_s = time.monotonic()
        self._pending.discard(message.topic)
        if self._probe is not None:
            self._probe.hear(message)

    def done(self, topic: str) -> None:
        """Its answer was what was wanted, or it is wanted no more."""
        self._pending.discard(topic)
        if self._tries.pop(topic, None) is not None and topic not in self._standing:
            self._done.append(topic)

    def poll(self) -> bool:
        """Call regularly. True when there is a new reason to `ask`."""
        now_s = time.monotonic()
        if not self.busy:
            if due := now_s >= self._retry_s:
                self._retry_s = min((at for _, at in self._tries.values() if at > now_s), default=math.inf)
            return due
        if not self._has_ended(now_s):
            return False
        for topic in self._tries.keys() & self._round:
            tries = self.tries(topic) + 1
            pause_s = min(FIRST_RETRY_S * 2 ** min(tries - OVERDUE_TRIES, 16), LAST_RETRY_S)
            self._tries[topic] = tries, now_s + (pause_s if tries >= OVERDUE_TRIES else 0)
            self._retry_s = min(self._retry_s, now_s + pause_s)
        if (probe := self._probe) is not None:
            self.opened_in_order |= self.opening and not (probe.overtaken or probe.repeated)
            probe.close()
        self._round, self._pending, self._probe = [], set(), None
        self.opening = self.busy = False
        return True

    def ask(self, wanted: Iterable[str], window: int) -> list[str]:
        """Begin a round, unless one is running, with the first so many that are due. Returns those."""
        if self.busy:
            return []
        if self._done:
            self._connection.unsubscribe(self._done)
            self._done = []
        now_s = time.monotonic()
        due = (topic for topic in wanted if self._tries.get(topic, (0, 0.0))[1] <= now_s)
        self._round = list(islice(due, window))
        self._pending, self._heard_s, self.busy = set(self._round), now_s, bool(self._round)
        for topic in self._round:
            self._tries.setdefault(topic, (0, 0.0))
        # What is asked for again anyway needs no acknowledgement, nor a place in the broker's queue.
        for qos in (QOS, 0):
            if topics := [topic for topic in self._round if (topic in self._standing) == bool(qos)]:
                self._connection.subscribe(topics, qos)
        if any(topic in self._standing or self.tries(topic) for topic in self._round):
            self.probe()  # they have stayed away before
        return self._round

    def _has_ended(self, now_s: float) -> bool:
        if not (self._pending or self.opening):
            return True
        silent_s = now_s - self._heard_s
        if self._probe is None:
            if silent_s > FIRST_PROBE_S:
                self.probe()
            return False
        self._probe.work()
        if self._probe.delay_s is None:
            return False
        in_order = self.opening and not self._probe.overtaken
        return in_order or silent_s > self._quiet_s + self._probe.delay_s
