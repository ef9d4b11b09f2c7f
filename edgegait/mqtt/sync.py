"""Keeps a node's gallery and the broker's retained copy of it the same.

The node hears the erasures and listings, checks by the index that it has them all, and fetches the walks that
it lacks a few at a time. What the broker seems to lack, it sends again, which does no harm if it was only
late. It clears only what a tombstone names.
"""

import logging
import math
import random
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from edgegait.config.node import FleetSettings
from edgegait.gallery import replica
from edgegait.gallery.database import Retry
from edgegait.gallery.records import MAX_ENROLMENT_BYTES, MAX_PEOPLE, Bundle, Erasure, Label
from edgegait.gallery.store import Gallery
from edgegait.mqtt.fetcher import PATIENCE_S, SHORTEST_QUEUE, SMALL_WINDOW, Fetcher
from edgegait.mqtt.link import Connection, Message
from edgegait.mqtt.protocol import SharingState, Topics
from edgegait.mqtt.sync_format import Listing, Wanted, claimed_epoch, cleared, token
from edgegait.mqtt.sync_index import Index
from edgegait.mqtt.sync_keys import Keys
from edgegait.mqtt.sync_walks import WINDOW, Downloads, SizeLimit

log = logging.getLogger(__name__)

QUIET_S = 0.3
RECHECK_S, BUSY_RECHECK_S = 60.0, 2.0
REPAIR_WITHIN_S = 3.0
REPAIR_SKEW = 6.0  # about the log of the largest fleet
MAX_ENTRY_BYTES = 64 * 1024
MAX_UNREAD = 100_000


class GallerySync:
    """`hear` is for paho's thread, and the rest for the storage thread."""

    def __init__(self, gallery: Gallery, settings: FleetSettings, topics: Topics) -> None:
        self._gallery = gallery
        self._topics = topics
        self._keys = Keys(gallery.database, settings, topics)
        self._limit = SizeLimit()
        self._unread: deque[Message] = deque(maxlen=MAX_UNREAD)
        self._erasures: dict[str, Erasure] = {}  # heard, and not yet stored
        self._repair_s = math.inf
        self._told: str | None = None
        # Apart, so that walks for which the card has no room cannot hold up an erasure.
        self._erasing, self._adding = Retry(), Retry()
        self._refresh()
        self._begin(None)

    def _begin(self, connection: Connection | None) -> None:
        """Forget what the broker held, and ask again."""
        self._connection, self._format = connection, self._keys.format
        self._began_s, self._losses = time.monotonic(), self._gallery.database.losses
        self._unread.clear()
        self._keys.forget_broker()
        self._index = Index(self._format)
        self._listings: dict[str, Listing] = {}  # by topic
        self.listed: set[str] = set()  # the people whose listing the broker has sent
        self._uncompared: set[str] = set()  # the topics of those whose label may be news here
        self._outdated: set[str] = set()  # the topics of those that the broker may hold otherwise
        self._tombstones: set[str] = set()  # the tokens of those on the broker
        self._other_key: dict[str, int] = {}  # the epoch that each listing claims which does not open
        self._left_out: set[str] = set()  # listed people for whom the gallery has no room
        self._wanted_s: dict[
            str, float
        ] = {}  # when any node last asked for an enrolment that is lacking here
        self._to_resend: set[str] = set()  # enrolments that some node has asked for
        self._resent: set[str] = set()
        self._repairs: Iterator[list[Message]] = iter(())
        self._sending: deque[Message] = deque()
        self._unsent_bytes = 0
        self._checked_s, self._heard = self._began_s, 0  # how many messages have come since then
        self._latest = dict.fromkeys([self._keys.own_topic, self._format.root_topic], b"")
        self._absent: list[str] = []  # the topics of what is named on the broker, and does not come
        self._no_index = False  # the subscription has brought all that it will, and no root
        self._indexed = False  # all that the index names has come, or is overdue
        self._vouched = False  # it has all come, by an index that this node did not begin
        self._complete = False  # so have the walks
        self._changed = False  # something was heard that is yet to be stored and answered
        self._warned = False  # of a listing that does not open
        self._fetcher: Fetcher | None = None
        if connection is not None:
            standing = (
                self._keys.own_topic,
                self._format.keyrings,
                self._format.root_topic,
                self._format.wanted_topic,
                self._format.index,
            )
            self._fetcher = Fetcher(connection, self._topics["sync"], standing, QUIET_S)
            self._downloads = Downloads(self._format, self._fetcher)

    @property
    def epoch(self) -> int:
        return self._format.epoch

    @property
    def state(self) -> SharingState:
        if self._has_old_key:
            return "old_key"
        if self._changed or not self._complete:
            return "syncing"
        return "full" if self._left_out else "synced"

    @property
    def problem(self) -> str | None:
        """What keeps the node from sharing, in words for the operator."""
        if self._fetcher is not None and self._fetcher.problem:
            return f"the broker {self._fetcher.problem}"
        if self._unsent_bytes:
            return f"the broker refuses a message of {self._unsent_bytes:,} bytes: raise its limit on packets"
        if self._absent and not self._has_old_key:
            return f"waiting for a node to send what the broker does not deliver, such as {min(self._absent)}"
        return None

    @property
    def knows_labels(self) -> bool:
        """Whether it has heard every listing and erasure, even if some walks are still to come."""
        return self._indexed and not (self._has_old_key or self._changed or any(self._index.wanted()))

    @property
    def is_alone(self) -> bool:
        """Whether it has filled an empty broker, to which nobody else has added yet."""
        return self._index.is_alone

    @property
    def _has_old_key(self) -> bool:
        return self._keys.superseded or any(epoch > self.epoch for epoch in self._other_key.values())

    def has_caught_up(self, connection: Connection | None, *, surely: bool) -> bool:
        """Whether the erasures made while the node was away are in, or the wait for them has timed out.

        A broker with no index may be new, or may have lost it. `surely` gives other nodes time to refill it.
        """
        timed_out = time.monotonic() - self._began_s > PATIENCE_S
        heard = self._vouched if surely else self._indexed or self._no_index
        return connection is self._connection and (timed_out or heard)

    def hear(self, message: Message) -> None:
        limit = MAX_ENTRY_BYTES if self._format.is_entry(message.topic) else 2 * MAX_ENROLMENT_BYTES
        if len(message.payload) <= limit:
            self._unread.append(message)

    def work(self, connection: Connection | None) -> None:
        if self._gallery.revision() != self._revision:
            self._refresh()
            self._uncompared = set(self._listings)
            self._repair_s = 0.0  # a change that was made here, which nobody else can publish
            self._changed |= bool(self._left_out or self._absent)  # it may have made room, or erased those
        if connection is not self._connection and self._connection is not None:
            self._limit.note_end(self._connection)
        retry = self._unsent_bytes and self._limit.allows(self._unsent_bytes)
        if retry or connection is not self._connection or self._losses != self._gallery.database.losses:
            self._begin(connection)
        try:
            if connection is not None:
                self._exchange(connection)
        finally:
            self._gallery.withheld = {erasure.person for erasure in self._erasures.values()}
        if (problem := self.problem) and problem != self._told:
            log.warning("sharing: %s", problem)
        self._told = problem
        self._keys.keep()

    def _exchange(self, connection: Connection) -> None:
        while self._unread:
            self._read(self._unread.popleft())
        self._recheck(connection)
        assert self._fetcher is not None
        if self._fetcher.opening and not any(self._index.wanted()):
            self._fetcher.opening = False
        self._changed |= self._fetcher.poll()
        if self._changed:
            if not self._store(self._fetcher):
                return  # a gallery that lags the broker's copy must not repair it
            self._fetch(connection, self._fetcher)
            self._changed = False
            self._repair_s = min(self._repair_s, time.monotonic() + _repair_delay_s())
        if self._indexed:
            self._repair(connection)

    # Reading the broker's copy.

    def _recheck(self, connection: Connection) -> None:
        """A full queue drops any message, a new key or root too. So ask for those now and then."""
        busy = self._heard >= SHORTEST_QUEUE
        if time.monotonic() - self._checked_s > (BUSY_RECHECK_S if busy else RECHECK_S):
            self._checked_s, self._heard = time.monotonic(), 0
            connection.subscribe([*self._latest, *([self._format.keyrings] if self._has_old_key else [])])

    def _read(self, message: Message) -> None:
        assert self._fetcher is not None
        self._fetcher.hear(message)
        self._heard += 1
        topic = message.topic
        if topic == self._topics["sync"] or (message.retained and self._latest.get(topic) == message.payload):
            return
        if topic in self._latest:
            self._latest[topic] = message.payload
        before = self._listings.get(topic)
        if self._keys.hear(message):
            if self._keys.format is not self._format:
                left = self._index.clearing()
                self._begin(self._connection)
                self._sending.extend(left)
        elif topic == self._format.wanted_topic:
            self._hear_wanted(self._format.unpack(message, Wanted) or Wanted(()))
        elif not self._downloads.hear(message):
            if self._index.hear(message):
                self._fetcher.done(topic)
            if self._format.is_listing(topic):
                self._hear_listing(message)
            elif self._format.is_entry(topic):
                self._hear_tombstone(message)
        # Most of what a node hears while it fills a broker is the echo of its own listings.
        self._changed |= message.retained or before is None or before != self._listings.get(topic)
        self._changed |= topic in self._outdated

    def _hear_listing(self, message: Message) -> None:
        topic = message.topic
        before = self._listings.pop(topic, None)
        self._other_key.pop(topic, None)
        self._outdated.discard(topic)
        if (listing := self._format.listing(message)) is None:
            if message.payload:
                self._other_key[topic] = claimed_epoch(message)
            if claimed_epoch(message) == self.epoch and not self._warned:
                self._warned = True
                log.warning("a shared person cannot be read: is fleet.key the same on every node?")
            return
        if (label := self._local.labels.get(listing.label.person)) == listing.label:
            listing = replace(listing, label=label)  # one copy in memory
        else:
            self._uncompared.add(topic)
        self.listed.add(listing.label.person)
        self._to_resend.difference_update(() if message.retained else listing.enrolments)
        self._listings[topic] = listing
        if before is not None and before != listing:
            self._listings[topic] = self._merged(before, listing)
            # A retained message may be older than one that came before it, so the broker may hold either.
            if message.retained or self._listings[topic] != listing:
                self._outdated.add(topic)

    def _merged(self, before: Listing, listing: Listing) -> Listing:
        """With what its writer had not heard of, but for walks that are held here: those are sent again."""
        person, overdue = listing.label.person, self._downloads.overdue().values()
        coming = {
            each for each in before.enrolments if self._local.lacks(each, person) and each not in overdue
        }
        return self._listing([before, listing], {*listing.enrolments, *coming})

    def _hear_tombstone(self, message: Message) -> None:
        if erasure := self._format.erasure(message):
            self._tombstones.add(token(erasure.id))
            if erasure.id not in self._local.erased:
                self._erasures[erasure.id] = erasure
        else:
            self._tombstones.discard(message.topic.rpartition("/")[2])

    def _hear_wanted(self, wanted: Wanted) -> None:
        self._to_resend.update(each for each in wanted.enrolments if each in self._local.enrolments)
        asked = {enrolment for enrolment, _ in self._downloads.asked.values()}
        self._wanted_s = {each: at_s for each, at_s in self._wanted_s.items() if each in asked}
        self._wanted_s |= dict.fromkeys(asked.intersection(wanted.enrolments), time.monotonic())

    def _store(self, fetcher: Fetcher) -> bool:
        """False while writes pause after an error of the card."""
        erasures = list(self._erasures.values())
        if erasures and not self._erasing.attempt(lambda: self._merge(erasures, {}, [])):
            return False
        arrived = [] if fetcher.busy else self._downloads.arrived  # a round is one write
        topics = {*self._uncompared, *(self._format.listing_topic(each.person) for each in arrived)}
        listings = filter(None, map(self._listings.get, topics))
        labels = {each.label.person: each.label for each in listings}
        bundles = [
            each for each in arrived if each.person in labels and self._local.lacks(each.id, each.person)
        ]
        news = bundles or any(map(self._local.trails, labels.values()))
        if news and not self._adding.attempt(lambda: self._merge([], labels, bundles)):
            return False
        arrived.clear()
        self._uncompared = set()
        return True

    def _merge(self, erasures: list[Erasure], labels: Mapping[str, Label], bundles: list[Bundle]) -> None:
        replica.merge(self._gallery, erasures, labels, bundles, "fleet")
        self._refresh()

    def _refresh(self) -> None:
        revision = self._gallery.revision()  # read first, so that a change meanwhile brings another refresh
        self._local = replica.holdings(self._gallery)
        self._erasures = {id_: each for id_, each in self._erasures.items() if id_ not in self._local.erased}
        self._revision = revision
        self._repairs = iter(())

    def _fetch(self, connection: Connection, fetcher: Fetcher) -> None:
        """The index first, so that no walk is fetched whose tombstone is still to come."""
        for topic in [each for each in self._index.promised if fetcher.is_overdue(each)]:
            if topic.rpartition("/")[2] in self._tombstones:  # it was cleared, or another node has written it
                self._index.hear(cleared(topic))
                fetcher.done(topic)
        unheard = list(self._index.wanted())
        settled = all(map(fetcher.is_overdue, unheard))
        self._no_index |= fetcher.opened_in_order and not self._index.has_root
        self._indexed |= settled
        self._vouched |= not (unheard or self._index.is_own or self._has_old_key)
        self._note_left_out()
        self._complete = settled and not (self._index.promised or any(self._lacking()))
        fetcher.ask(unheard, SMALL_WINDOW)
        if not fetcher.busy:
            self._fetch_walks(connection, fetcher)

    def _fetch_walks(self, connection: Connection, fetcher: Fetcher) -> None:
        for topic, pair in list(self._downloads.asked.items()):
            if not self._local.lacks(*pair) or self._format.listing_topic(pair[1]) not in self._listings:
                self._downloads.cancel(topic)
        asked = fetcher.ask(self._downloads.wanted(self._lacking()), WINDOW)
        overdue = self._downloads.overdue()
        self._absent = [*overdue, *self._index.promised]
        lately_s = time.monotonic() - 2 * REPAIR_WITHIN_S  # one request serves every node
        late = [overdue[topic] for topic in asked if topic in overdue]
        if wanted := tuple(each for each in late if self._wanted_s.get(each, -math.inf) < lately_s):
            connection.publish(self._format.pack(self._format.wanted_topic, Wanted(wanted), retained=False))

    def _note_left_out(self) -> None:
        listed = (each.label.person for each in self._listings.values())
        new = [each for each in listed if each not in self._local.labels and each not in self._local.erased]
        self._left_out = set(new[max(MAX_PEOPLE - len(self._local.labels), 0) :])

    def _lacking(self) -> Iterator[tuple[str, str]]:
        return (
            (enrolment, listing.label.person)
            for listing in self._listings.values()
            if listing.label.person not in self._left_out
            for enrolment in listing.enrolments
            if self._local.lacks(enrolment, listing.label.person)
        )

    # Repairing the broker's copy.

    def _repair(self, connection: Connection) -> None:
        if time.monotonic() >= self._repair_s:
            self._repair_s, self._repairs = math.inf, self._differences()
        while connection.unacknowledged < 2 * WINDOW:
            if not self._sending:
                if (messages := next(self._repairs, None)) is None:
                    return
                self._sending.extend(messages)
                for message in messages:
                    if self._format.is_entry(message.topic):
                        self._index.hear(message)
            elif self._limit.allows(len((message := self._sending.popleft()).payload)):
                connection.publish(message)
            else:
                self._unsent_bytes = len(message.payload)

    def _differences(self) -> Iterator[list[Message]]:
        """Lazy, so that what another node has repaired meanwhile is passed over."""
        assert self._fetcher is not None
        if not self._has_old_key:
            yield self._keys.repairs()
        yield from self._missing_erasures()
        people: dict[str, list[str]] = {each.label.person: [] for each in self._listings.values()}
        for enrolment, person in self._local.enrolments.items():
            people.setdefault(person, []).append(enrolment)
        for person in random.sample(list(people), len(people)):  # so that two nodes share the work
            topic = self._format.listing_topic(person)
            if topic not in self._index.promised or self._fetcher.is_overdue(topic):
                # A revoked card could read what is sealed with an old key.
                if self._has_old_key:
                    return
                yield from self._differences_of(person, people[person])
        if all(map(self._fetcher.is_overdue, self._index.wanted())) and not self._has_old_key:
            yield self._index.repairs()

    def _missing_erasures(self) -> Iterator[list[Message]]:
        # A node that had heard neither of the erasure nor of the new key may have left the person there.
        older = {topic for topic, epoch in self._other_key.items() if epoch < self.epoch}
        left: list[Message] = []
        for erasure in self._local.erasures():
            topic = self._format.listing_topic(erasure.person)
            if (mark := token(erasure.id)) not in self._tombstones:
                self._tombstones.add(mark)
                yield self._format.erasing(self._topics.node, erasure, self._listings.get(topic))
            if topic in older and erasure.person not in self._local.labels:
                left += [*self._format.clearing(erasure, None), cleared(topic)]
        yield left

    def _differences_of(self, person: str, held: Sequence[str]) -> Iterator[list[Message]]:
        topic = self._format.listing_topic(person)
        if listing := self._listings.get(topic):
            for enrolment in {*listing.enrolments, *dict(listing.parts)}:
                if enrolment in self._local.erased or person in self._local.erased:
                    yield self._format.clearing(Erasure(enrolment, person), listing)
        for enrolment in held:
            if (enrolment in self._to_resend or enrolment not in self._to_keep(person)) and (
                bundle := replica.bundle(self._gallery, enrolment)
            ):
                yield self._sharing(bundle)
        yield self._relist(person, self._to_keep(person))

    def _sharing(self, bundle: Bundle) -> list[Message]:
        """The walks go together with their listing, because it is by that that an erasure finds them."""
        person, walks = bundle.person, self._format.walks(bundle, self._limit.part_bytes)
        if bundle.id in self._to_resend:
            if bundle.id in self._resent:
                self._limit.note_loss(len(walks[0].payload))
                walks = self._format.walks(bundle, self._limit.part_bytes)
            self._to_resend.discard(bundle.id)
            self._resent.add(bundle.id)
            self._outdated.add(self._format.listing_topic(person))  # by it, other holders know not to send
        # Parts are announced before they are sent, so that a crash between the two leaves none unlisted.
        announced = self._relist(person, self._to_keep(person), {bundle.id: len(walks)}) if walks[1:] else []
        return [*announced, *walks, *self._relist(person, self._to_keep(person) | {bundle.id})]

    def _to_keep(self, person: str) -> set[str]:
        listing = self._listings.get(self._format.listing_topic(person))
        if listing is None or person in self._local.erased:
            return set()
        return {each for each in listing.enrolments if each not in self._local.erased}

    def _relist(self, person: str, enrolments: set[str], parts: Mapping[str, int] = {}) -> list[Message]:
        topic = self._format.listing_topic(person)
        before, label = self._listings.get(topic), self._local.labels.get(person)
        outdated = topic in self._outdated
        self._outdated.discard(topic)
        known = [before] if before else []
        if label and (parts or before is None or label.rank > before.label.rank):
            known.append(Listing(label, (), tuple(parts.items())))
        elif before and not (outdated or before.parts) and enrolments == set(before.enrolments) != set():
            return []  # as for nearly everyone
        listing = self._listing(known, enrolments) if known and person not in self._local.erased else None
        if listing is None or not (listing.enrolments or listing.parts):
            return [cleared(topic)] if self._listings.pop(topic, None) else []
        self._listings[topic] = listing
        return [] if listing == before and not outdated else [self._format.pack(topic, listing)]

    def _listing(self, known: Sequence[Listing], enrolments: set[str]) -> Listing:
        """With the newest of the labels, and the most parts that each enrolment has had."""
        parts = dict(
            sorted(pair for each in known for pair in each.parts if pair[0] not in self._local.erased)
        )
        label = max((each.label for each in known), key=lambda label: label.rank)
        return Listing(label, tuple(sorted(enrolments)), tuple(parts.items()))


def _repair_delay_s() -> float:
    """Skewed towards the longest, so that in a large fleet a few early nodes repair for all."""
    return REPAIR_WITHIN_S * math.log1p(random.random() * math.expm1(REPAIR_SKEW)) / REPAIR_SKEW
