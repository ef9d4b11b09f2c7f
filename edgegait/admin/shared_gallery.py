"""Erases from, and re-encrypts, the shared gallery on the broker. It needs the fleet key, but no node."""

import logging
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from paho.mqtt.client import topic_matches_sub

from edgegait.admin.client import Client
from edgegait.config.node import MqttSettings
from edgegait.gallery.people import to_forget
from edgegait.gallery.records import Erasure
from edgegait.mqtt.link import Message
from edgegait.mqtt.sync_format import (
    Listing,
    Part,
    SyncFormat,
    cleared,
    decoded,
    first_part_topic,
    part_topics,
)
from edgegait.mqtt.sync_index import Index

log = logging.getLogger(__name__)

AUTHOR = "@operator"  # no node can have this id


class _Copy:
    """What the broker holds under some keys: all that their indexes name, and what a filter brings."""

    def __init__(self, client: Client, formats: Sequence[SyncFormat], *, walks: bool) -> None:
        self._formats = formats
        self._walks = walks
        self.indexes = [Index(each) for each in formats]
        # What is not under the first key, by topic: its content, or None if no key opens it.
        self.stale: dict[str, msgspec.Raw | None] = {}
        self._heard: set[str] = set()
        self.listings: dict[str, Listing] = {}  # by topic
        self._named: set[str] = set()  # the topics of walks that are yet to be heard
        filter_ = formats[0].everything if walks else formats[0].index
        standing = [*(each.root_topic for each in formats), filter_]
        client.fetch(standing, self._wanted, self._hear)
        self.absent = sorted({*self._named, *(topic for each in self.indexes for topic in each.promised)})

    def _wanted(self) -> Iterator[str]:
        """Of several keys, most have no index. So one that is missing counts only if all are."""
        for index in [each for each in self.indexes if each.has_root] or self.indexes:
            yield from index.wanted()
        yield from self._named

    def _hear(self, message: Message) -> bool:
        topic, newest = message.topic, self._formats[0]
        if not topic_matches_sub(newest.everything, topic):
            return False  # amqtt sends more than was subscribed to, and `rekey` would clear that
        self.listings.pop(topic, None)
        if listing := next(filter(None, (each.listing(message) for each in self._formats)), None):
            self.listings[topic] = listing
        answers = [topic in self._named, *(index.hear(message) for index in self.indexes)]
        if self._walks:
            self._heard.add(topic)
            self._named.discard(topic)
            self._note_stale(message)
            if listing:
                self._name(newest.walks_topic(listing.label.person, each) for each in listing.enrolments)
        return any(answers)

    def _note_stale(self, message: Message) -> None:
        topic, (newest, *older) = message.topic, self._formats
        self.stale.pop(topic, None)
        content = newest.unpack(message, msgspec.Raw)
        if content is None and message.payload and topic != newest.keyring_topic:
            found = (each.unpack(message, msgspec.Raw) for each in older if not each.is_index(topic))
            content = self.stale[topic] = next(filter(None, found), None)
        if content and topic == first_part_topic(topic) and (part := decoded(content, Part)):
            self._name(part_topics(topic, part))

    def _name(self, topics: Iterable[str]) -> None:
        self._named.update(topic for topic in topics if topic not in self._heard)


def erase(settings: MqttSettings, sync_format: SyncFormat, who: str, *, everyone: bool) -> bool:
    """Leave tombstones for a person's ids, and clear their messages. False if the broker lacks them."""
    with Client(settings, [sync_format.root_topic]) as client:
        copy = _Copy(client, [sync_format], walks=False)
        (index,) = copy.indexes
        chosen = to_forget((each.label for each in copy.listings.values()), who, everyone=everyone)
        for person, counter in chosen.items():
            listing = copy.listings[sync_format.listing_topic(person)]
            for id_ in (person, *listing.enrolments):  # a node that hears only the first has erased them all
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
        copy = _Copy(client, [new, *old], walks=True)
        client.connection.unsubscribe([new.everything])
        index, *old_indexes = copy.indexes
        # A message that no key opens is cleared: a stolen card could have left it to stall the nodes.
        resealed = (new.pack(topic, each) if each else cleared(topic) for topic, each in copy.stale.items())
        _send(client, resealed, index)
        _send(client, [*index.repairs(), *(message for each in old_indexes for message in each.clearing())])
        _send(client, last)
        client.flush()
    _report(copy.absent, "sealed again")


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
