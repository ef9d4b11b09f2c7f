"""Keeps a node's gallery and the broker's retained copy of it the same.

The node reads the index, takes in the erasures and labels, and fetches the walks that it lacks a few at a
time. Whatever the broker lacks, or should no longer hold, it repairs. MQTT does not say when the
retained messages end, so each subscription is followed by a marker that the node sends to itself.
"""

import logging
import math
import random
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from edgegait.config.node import FleetSettings
from edgegait.gallery import replica
from edgegait.gallery.database import Retry
from edgegait.gallery.notes import Note
from edgegait.gallery.records import MAX_ENROLMENT_BYTES, MAX_PEOPLE, Bundle, Erasure, Label
from edgegait.gallery.store import Gallery
from edgegait.mqtt.link import Connection, Message
from edgegait.mqtt.protocol import SharingState, Topics, key_topic
from edgegait.mqtt.sync_format import (
    FleetKey,
    Listing,
    SyncFormat,
    claimed_epoch,
    cleared,
    open_envelope,
    token,
)
from edgegait.names import new_id

log = logging.getLogger(__name__)

WINDOW = 8  # enrolments on their way in or out; no more walks than theirs are ever in memory
MARKER_RETRY_S = 10.0
REPAIR_WITHIN_S = 3.0
REPAIR_SKEW = 6.0  # about the log of the largest fleet
MAX_INDEX_BYTES = 64 * 1024
MAX_UNREAD = 100_000


class GallerySync:
    """`hear` is for paho's thread, and the rest for the storage thread."""

    def __init__(self, gallery: Gallery, settings: FleetSettings, topics: Topics) -> None:
        assert settings.key is not None
        self._gallery = gallery
        self._topics = topics
        self._node_key = settings.node_key
        self._key_topic = key_topic(topics.prefix, topics.node)
        self._format = SyncFormat(topics.prefix, FleetKey(settings.key_epoch, settings.key))
        self._note = Note(gallery.database, "fleet key", b"")
        self._envelope = self._note.read()
        self._use_key(self._envelope)
        self._unread: deque[Message] = deque(maxlen=MAX_UNREAD)
        self._erasures: dict[str, Erasure] = {}  # heard, and not yet stored
        self._repair_s = math.inf
        # Apart, so that walks for which the card has no room cannot hold up an erasure.
        self._erasing, self._adding = Retry(), Retry()
        self._refresh()
        self._begin(None)

    def _begin(self, connection: Connection | None) -> None:
        """Forget what the broker held, and ask again."""
        self._connection = connection
        self._began_s, self._losses = time.monotonic(), self._gallery.database.losses
        self._unread.clear()
        self._listings: dict[str, Listing] = {}  # by topic
        self.listed: set[str] = set()  # the people whose listing the broker has sent
        self._tombstones: set[str] = set()  # the tokens of those on the broker
        self._newer_key: set[str] = set()  # the topics of listings under a newer key
        self._missing: set[str] = set()  # enrolments that are listed, and whose walks are not there
        self._left_out: set[str] = set()  # listed people for whom the gallery has no room
        self._fetching: dict[str, tuple[str, str]] = {}  # (enrolment, person), by topic
        self._fetched: dict[str, Bundle] = {}
        self._repairs: Iterator[list[Message]] = iter(())
        self._indexed = self._changed = self._warned = False
        self._marker: bytes | None = None
        if connection is not None:
            self._ask(connection, [self._topics["sync"], self._key_topic, self._format.index])

    @property
    def epoch(self) -> int:
        return self._format.epoch

    @property
    def state(self) -> SharingState:
        if self._newer_key:
            return "old_key"
        if not self._indexed or self._fetching or self._changed:
            return "syncing"
        return "full" if self._left_out else "synced"

    def has_caught_up(self, connection: Connection | None) -> bool:
        """Whether the erasures made while the node was away are in, or the wait for them has timed out."""
        patient = time.monotonic() - self._began_s < MARKER_RETRY_S
        return connection is self._connection and (self._indexed or not patient)

    def hear(self, message: Message) -> None:
        limit = 2 * MAX_ENROLMENT_BYTES if message.topic in self._fetching else MAX_INDEX_BYTES
        self._unread.append(message if len(message.payload) <= limit else cleared(message.topic))

    def work(self, connection: Connection | None) -> None:
        if self._gallery.revision() != self._revision:
            self._refresh()
            self._repair_s = 0.0  # a change that was made here, which nobody else can publish
            self._changed |= bool(self._left_out)  # it may have made room
        if connection is not self._connection or self._losses != self._gallery.database.losses:
            self._begin(connection)
        try:
            if connection is not None:
                self._exchange(connection)
        finally:
            self._gallery.withheld = {erasure.person for erasure in self._erasures.values()}
        self._note.keep(self._envelope)

    def _exchange(self, connection: Connection) -> None:
        while self._unread:
            self._read(self._unread.popleft())
        if self._marker is not None and time.monotonic() - self._asked_s > MARKER_RETRY_S:
            log.warning("sharing waits for the broker to return a message on %s", self._topics["sync"])
            self._send_marker(connection, self._marker)
        if self._changed:
            if not self._store():
                return  # a gallery that lags the broker's copy must not repair it
            self._end_round(connection)
            self._fetch(connection)
        if self._indexed:
            self._repair(connection)

    # Reading the broker's copy.

    def _ask(self, connection: Connection, topics: Sequence[str]) -> None:
        connection.subscribe(topics)
        self._send_marker(connection, new_id().encode())

    def _send_marker(self, connection: Connection, marker: bytes) -> None:
        self._marker, self._asked_s = marker, time.monotonic()
        connection.publish(Message(self._topics["sync"], marker))

    def _read(self, message: Message) -> None:
        topic = message.topic
        if topic == self._key_topic:
            if self._use_key(message.payload):
                self._begin(self._connection)
                self._envelope = message.payload
            return
        self._changed = True
        if topic == self._topics["sync"]:
            if message.payload == self._marker:
                self._marker, self._indexed = None, True
        elif topic in self._fetching:
            bundle = self._format.unpack(message, Bundle)
            if bundle and (bundle.id, bundle.person) == self._fetching[topic]:
                self._fetched[topic] = bundle
            elif claimed_epoch(message) > self.epoch:
                self._newer_key.add(topic.rpartition("/")[0])
        elif self._format.is_listing(topic):
            self._listings.pop(topic, None)
            self._newer_key.discard(topic)
            if listing := self._format.listing(message):
                self._listings[topic] = listing
                self.listed.add(listing.label.person)
                self._missing.difference_update(listing.enrolments)
            elif claimed_epoch(message) > self.epoch:
                self._newer_key.add(topic)
            elif claimed_epoch(message) == self.epoch and not self._warned:
                self._warned = True
                log.warning("a shared person cannot be read: is fleet.key the same on every node?")
        elif erasure := self._format.erasure(message):
            self._tombstones.add(token(erasure.id))
            if erasure.id not in self._local.erased:
                self._erasures[erasure.id] = erasure
        else:
            self._tombstones.discard(topic.rpartition("/")[2])

    def _use_key(self, sealed: bytes) -> bool:
        """Change to the key in an envelope, if it is for this node and newer."""
        key = open_envelope(sealed, self._topics.node, self._node_key) if self._node_key else None
        if key is None or key.epoch <= self.epoch:
            return False
        self._format = SyncFormat(self._topics.prefix, key)
        return True

    def _store(self) -> bool:
        """False while writes pause after an error of the card."""
        labels = {each.label.person: each.label for each in self._listings.values()}
        answered = self._marker is None
        erasures = list(self._erasures.values())
        if erasures and not self._erasing.attempt(lambda: self._merge(erasures, {}, [])):
            return False
        fetched = (each for each in self._fetched.values() if answered and each.person in labels)
        bundles = [each for each in fetched if self._local.lacks(each.id, each.person)]
        if bundles or any(map(self._local.trails, labels.values())):
            return self._adding.attempt(lambda: self._merge([], labels, bundles))
        return True

    def _end_round(self, connection: Connection) -> None:
        if self._marker is None and self._fetching:
            connection.unsubscribe(list(self._fetching))
            self._missing.update(
                pair[0] for topic, pair in self._fetching.items() if topic not in self._fetched
            )
            self._fetching, self._fetched = {}, {}
        self._changed = False
        self._repair_s = min(self._repair_s, time.monotonic() + _repair_delay_s())

    def _merge(self, erasures: list[Erasure], labels: Mapping[str, Label], bundles: list[Bundle]) -> None:
        replica.merge(self._gallery, erasures, labels, bundles, "fleet")
        self._refresh()

    def _refresh(self) -> None:
        revision = self._gallery.revision()  # read first, so that a change meanwhile brings another refresh
        self._local = replica.holdings(self._gallery)
        self._erasures = {id_: each for id_, each in self._erasures.items() if id_ not in self._local.erased}
        self._revision = revision
        self._repairs = iter(())

    def _fetch(self, connection: Connection) -> None:
        if self._marker is not None:
            return
        listed = (each.label.person for each in self._listings.values())
        new = [each for each in listed if each not in self._local.labels and each not in self._local.erased]
        self._left_out = set(new[max(MAX_PEOPLE - len(self._local.labels), 0) :])
        wanted = (
            (enrolment, listing.label.person)
            for listing in self._listings.values()
            if listing.label.person not in self._left_out
            for enrolment in listing.enrolments
            if enrolment not in self._missing and self._local.lacks(enrolment, listing.label.person)
        )
        self._fetching = {self._format.walks_topic(pair[1], pair[0]): pair for pair in islice(wanted, WINDOW)}
        if self._fetching:
            self._ask(connection, list(self._fetching))

    # Repairing the broker's copy.

    def _repair(self, connection: Connection) -> None:
        if time.monotonic() >= self._repair_s:
            self._repair_s, self._repairs = math.inf, self._differences()
        while connection.unacknowledged < 2 * WINDOW and (messages := next(self._repairs, None)):
            for message in messages:
                connection.publish(message)

    def _differences(self) -> Iterator[list[Message]]:
        """Lazy, so that what another node has repaired meanwhile is passed over."""
        for erasure in self._local.erasures():
            if (mark := token(erasure.id)) not in self._tombstones:
                self._tombstones.add(mark)
                yield self._format.erasing(self._topics.node, erasure)
        people: dict[str, list[str]] = {each.label.person: [] for each in self._listings.values()}
        for enrolment, person in self._local.enrolments.items():
            people.setdefault(person, []).append(enrolment)
        for person in random.sample(list(people), len(people)):  # so that two nodes share the work
            if self._format.listing_topic(person) not in self._newer_key:
                yield from self._differences_of(person, people[person])

    def _differences_of(self, person: str, held: Sequence[str]) -> Iterator[list[Message]]:
        for enrolment in self._listed(person) - self._to_keep(person):
            yield [cleared(self._format.walks_topic(person, enrolment))]
        for enrolment in held:
            if enrolment not in self._to_keep(person) and (
                bundle := replica.bundle(self._gallery, enrolment)
            ):
                # Sent together, because it is by the listing that an erasure finds the walks.
                walks = self._format.pack(self._format.walks_topic(person, enrolment), bundle)
                yield [walks, *self._relist(person, self._to_keep(person) | {enrolment})]
        if changed := self._relist(person, self._to_keep(person)):
            yield changed

    def _listed(self, person: str) -> set[str]:
        listing = self._listings.get(self._format.listing_topic(person))
        return set(listing.enrolments if listing else ())

    def _to_keep(self, person: str) -> set[str]:
        """The listed enrolments that should stay. One without walks goes, so that it is sent again."""
        if person in self._local.erased:
            return set()
        return {each for each in self._listed(person) - self._missing if each not in self._local.erased}

    def _relist(self, person: str, enrolments: set[str]) -> list[Message]:
        topic = self._format.listing_topic(person)
        before = self._listings.pop(topic, None)
        if not enrolments:
            return [cleared(topic)] if before else []
        labels = filter(None, [self._local.labels.get(person), before.label if before else None])
        listing = Listing(max(labels, key=lambda label: label.rank), tuple(sorted(enrolments)))
        self._listings[topic] = listing
        return [] if listing == before else [self._format.pack(topic, listing)]


def _repair_delay_s() -> float:
    """Skewed towards the longest, so that in a large fleet a few early nodes repair for all."""
    return REPAIR_WITHIN_S * math.log1p(random.random() * math.expm1(REPAIR_SKEW)) / REPAIR_SKEW
