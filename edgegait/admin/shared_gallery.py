"""Erases from, and re-encrypts, the shared gallery on the broker. It needs the fleet key, but no node."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import msgspec

from edgegait.admin.client import POLL_S, Client
from edgegait.config.node import MqttSettings
from edgegait.gallery.people import to_forget
from edgegait.gallery.records import Erasure
from edgegait.mqtt.fetcher import Fetcher
from edgegait.mqtt.link import Message
from edgegait.mqtt.sync_format import PAGES, Listing, Part, SyncFormat, cleared, first_part_topic, part_topics
from edgegait.mqtt.sync_index import Index

log = logging.getLogger(__name__)

AUTHOR = "@operator"  # no node can have this id
QUIET_S = 0.5

T = TypeVar("T")


class _Copy:
    """What the broker holds under some keys: all that their indexes name, and what a filter brings."""

    def __init__(self, client: Client, formats: Sequence[SyncFormat], *, walks: bool) -> None:
        self._client = client
        self._formats = formats
        self._walks = walks
        self.indexes = [Index(each) for each in formats]
        self.messages: dict[str, Message] = {}
        self.listings: dict[str, Listing] = {}  # by topic
        self._named: set[str] = set()  # the topics of walks that are yet to be heard
        filter_ = formats[0].everything if walks else formats[0].index
        standing = [*(each.root_topic for each in formats), filter_]
        self._read(Fetcher(client.connection, client.probe_topic, standing, QUIET_S))
        self.absent = sorted({*self._named, *(topic for each in self.indexes for topic in each.promised)})

    def open(self, message: Message, kind: type[T]) -> T | None:
        found = (each.unpack(message, kind) for each in self._formats)
        return next((each for each in found if each is not None), None)

    def _read(self, fetcher: Fetcher) -> None:
        connection = self._client.connection
        while True:
            for message in self._client.batch(POLL_S):
                fetcher.hear(message)
                if not self._client.is_probe(message) and self._hear(message):
                    fetcher.done(message.topic)
            if fetcher.problem or connection.ended.is_set():
                raise self._client.unfit(fetcher.problem or "closed the connection")
            fetcher.poll()
            wanted = (topic for topic in self._wanted() if not fetcher.is_overdue(topic))
            if not (fetcher.ask(wanted, PAGES + 1) or fetcher.busy):
                return

    def _wanted(self) -> Iterator[str]:
        """Of several keys, most have no index. So one that is missing counts only if all are."""
        for index in [each for each in self.indexes if each.has_root] or self.indexes:
            yield from index.wanted()
        yield from self._named

    def _hear(self, message: Message) -> bool:
        topic = message.topic
        self.messages[topic] = message
        self.listings.pop(topic, None)
        if listing := next(filter(None, (each.listing(message) for each in self._formats)), None):
            self.listings[topic] = listing
            self._name(
                self._formats[0].walks_topic(listing.label.person, each) for each in listing.enrolments
            )
        elif topic == first_part_topic(topic) and (part := self.open(message, Part)):
            self._name(part_topics(topic, part))
        answers = [topic in self._named, *(index.hear(message) for index in self.indexes)]
        self._named.discard(topic)
        return any(answers)

    def _name(self, topics: Iterable[str]) -> None:
        if self._walks:
            self._named.update(topic for topic in topics if topic not in self.messages)


def erase(settings: MqttSettings, sync_format: SyncFormat, who: str, *, everyone: bool) -> bool:
    """Leave tombstones for a person's ids, and clear their messages. False if the broker lacks them."""
    with Client(settings, [sync_format.root_topic]) as client:
        copy = _Copy(client, [sync_format], walks=False)
        (index,) = copy.indexes
        chosen = to_forget((each.label for each in copy.listings.values()), who, everyone=everyone)
        for person, counter in chosen.items():
            listing = copy.listings[sync_format.listing_topic(person)]
            for id_ in (*listing.enrolments, person):
                _send(client, sync_format.erasing(AUTHOR, Erasure(id_, person, counter), listing), index)
        if chosen:
            _send(client, index.repairs())
        client.flush()
    _report(copy.absent, "searched for the name")
    return bool(chosen)


def rekey(
    settings: MqttSettings, old: Iterable[SyncFormat], new: SyncFormat, last: Iterable[Message]
) -> None:
    """Put every message under the new key, and then send `last`, which tells the nodes of that key."""
    with Client(settings, [new.root_topic]) as client:
        # Read to the end first, since each message that is sent here comes back.
        copy = _Copy(client, formats := [new, *old], walks=True)
        client.connection.unsubscribe([new.everything])
        index, *old_indexes = copy.indexes
        _send(client, _resealed(copy, formats), index)
        _send(client, [*index.repairs(), *(message for each in old_indexes for message in each.clearing())])
        _send(client, last)
        client.flush()
    _report(copy.absent, "sealed again")


def _resealed(copy: _Copy, formats: Sequence[SyncFormat]) -> Iterator[Message]:
    new = formats[0]
    for topic, message in copy.messages.items():
        if not message.payload or topic == new.keyring_topic or new.version(message) is not None:
            continue
        content = None if any(each.is_index(topic) for each in formats) else copy.open(message, msgspec.Raw)
        # A message that no key opens is cleared: a stolen card could have left it to stall the nodes.
        yield cleared(topic) if content is None else new.pack(topic, content)


def _send(client: Client, messages: Iterable[Message], index: Index | None = None) -> None:
    for message in messages:
        client.publish(message.topic, message.payload, retained=True)
        if index is not None:
            index.hear(message)


def _report(absent: Sequence[str], undone: str) -> None:
    if absent:
        log.warning(
            "the broker did not deliver %d of the shared gallery's messages, such as %s: they were not %s",
            len(absent),
            absent[0],
            undone,
        )
