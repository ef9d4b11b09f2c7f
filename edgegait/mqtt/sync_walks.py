"""Enrolments on their way from and to the broker, in messages of a size that it takes."""

import logging
import math
import time
from collections.abc import Iterable, Iterator

from edgegait.gallery.records import Bundle
from edgegait.mqtt.fetcher import Fetcher
from edgegait.mqtt.link import SMALL_BYTES, Connection, Message
from edgegait.mqtt.sync_format import Part, SyncFormat, first_part_topic, joined, part_topics

log = logging.getLogger(__name__)

WINDOW = 8  # enrolments or parts on their way in or out; few more walks than theirs are ever in memory
MAX_MESSAGE_BYTES = 960 * 1024  # under the stock limits of EMQX, NATS and Mosquitto
LIMIT_LASTS_S = 3600.0  # it is only a guess, and the broker's may be raised
PART_TRIES = 4


class SizeLimit:
    """How large a message the broker takes, as far as its refusals have shown."""

    def __init__(self) -> None:
        self._part_bytes = MAX_MESSAGE_BYTES
        self._refused_bytes = 0
        self._learned_s = -math.inf
        self._suspicious = False

    @property
    def part_bytes(self) -> int:
        return self._part_bytes if self._holds else MAX_MESSAGE_BYTES

    @property
    def _holds(self) -> bool:
        return time.monotonic() - self._learned_s < LIMIT_LASTS_S

    def allows(self, size: int) -> bool:
        return not (self._holds and size >= self._refused_bytes)

    def note_end(self, connection: Connection) -> None:
        """One connection may end on a large message by chance. Two in a row show a limit."""
        size = connection.suspect_bytes
        if size and (self._suspicious or self._holds):
            self._lower(max(connection.largest_taken, size // 4), size)
        self._suspicious = bool(size)

    def note_loss(self, size: int) -> None:
        """A message of this size was acknowledged time and again, and reached nobody."""
        if size > SMALL_BYTES:
            self._lower(size // 4, MAX_MESSAGE_BYTES + 1)

    def _lower(self, part_bytes: int, refused_bytes: int) -> None:
        self._part_bytes = max(min(part_bytes, self.part_bytes), SMALL_BYTES)
        self._refused_bytes = min(refused_bytes, self._refused_bytes) if self._holds else refused_bytes
        self._learned_s = time.monotonic()
        log.warning(
            "the broker seems to refuse large messages: walks go in parts of %d bytes", self._part_bytes
        )


class Downloads:
    """The enrolments that one connection has asked for. Those that are whole gather in `arrived`."""

    def __init__(self, sync_format: SyncFormat, fetcher: Fetcher) -> None:
        self._format = sync_format
        self._fetcher = fetcher
        self.asked: dict[str, tuple[str, str]] = {}  # (enrolment, person), by the topic of its walks
        self._parts: dict[str, dict[str, Part]] = {}  # of some of those, each by its own topic
        self.arrived: list[Bundle] = []

    def hear(self, message: Message) -> bool:
        """False if it is no part of what was asked for."""
        if (topic := first_part_topic(message.topic)) not in self.asked:
            return False
        if isinstance(found := self._format.walks_in(message), Part):
            self._hear_part(topic, message.topic, found)
        elif message.topic == topic:
            self._finish(topic, found)
        return True

    def wanted(self, lacking: Iterable[tuple[str, str]]) -> Iterator[str]:
        """The topics to ask for. What has been begun is finished first."""
        for topic, parts in list(self._parts.items()):
            missing = [each for each in part_topics(topic, parts[topic]) if each not in parts]
            if max(map(self._fetcher.tries, missing)) < PART_TRIES:
                yield from missing
            else:
                self._drop_parts(topic)
        if len(self._parts) < WINDOW:
            for enrolment, person in lacking:
                if (topic := self._format.walks_topic(person, enrolment)) not in self._parts:
                    self.asked[topic] = enrolment, person
                    yield topic

    def overdue(self) -> dict[str, str]:
        """The enrolments that do not come, by topic."""
        late = (topic for topic in self.asked if self._fetcher.is_overdue(topic) and topic not in self._parts)
        return {topic: self.asked[topic][0] for topic in late}

    def cancel(self, topic: str) -> None:
        self._drop_parts(topic)
        self._fetcher.done(topic)
        del self.asked[topic]

    def _hear_part(self, topic: str, part_topic: str, part: Part) -> None:
        first = self._parts.get(topic, {}).get(topic)
        if part_topic == topic and part != first:
            self._drop_parts(topic)
            self._parts[topic] = {topic: part}
        elif first is not None and part.digest == first.digest:
            parts, topics = self._parts[topic], [topic, *part_topics(topic, first)]
            parts[part_topic] = part
            if all(each in parts for each in topics):
                self._finish(topic, joined([parts[each] for each in topics]))

    def _finish(self, topic: str, bundle: Bundle | None) -> None:
        self._drop_parts(topic)
        if bundle is not None and (bundle.id, bundle.person) == self.asked[topic]:
            self.arrived.append(bundle)
            self.cancel(topic)

    def _drop_parts(self, topic: str) -> None:
        if parts := self._parts.pop(topic, None):
            for each in part_topics(topic, parts[topic]):
                self._fetcher.done(each)
