"""The shared gallery as it lies on the broker: its topics, and the encryption of its messages.

Every node may write people and walks, so that any of them can refill the broker or clear an erased
person while the node that enrolled them is off. Only its own node writes an erasure.
"""

import hashlib
import hmac
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta

from edgegait.config.node import Secret
from edgegait.gallery.records import MAX_ENROLMENT_BYTES, Bundle, Erasure, Id, Label
from edgegait.gallery.seal import Seal
from edgegait.mqtt.link import SMALL_BYTES, Message
from edgegait.mqtt.protocol import PEOPLE, key_topic
from edgegait.names import check_clean

_MAGIC = b"EG1"
_HEADER_BYTES = len(_MAGIC) + 4
_PART_OVERHEAD_BYTES = 128  # the header, the seal, and a `Part` less its data
PAGES = 64

PartCount = Annotated[int, Meta(ge=2, le=2 * MAX_ENROLMENT_BYTES // SMALL_BYTES)]
T = TypeVar("T")


class FleetKey(msgspec.Struct, frozen=True):
    """The key that all nodes share. Each rotation raises the epoch."""

    epoch: Annotated[int, Meta(ge=1, lt=2**32)]
    secret: Secret

    def __repr__(self) -> str:
        return f"FleetKey({self.epoch}, ...)"


class Listing(msgspec.Struct, frozen=True, omit_defaults=True):
    """A person, and the enrolments whose walks the broker holds."""

    label: Label
    enrolments: tuple[Id, ...]  # in the order of their ids
    parts: tuple[tuple[Id, PartCount], ...] = ()  # how many topics to clear, for those that were split

    def __post_init__(self) -> None:
        check_clean(self.label.name, self.label.tags)


class Part(msgspec.Struct, frozen=True):
    """A piece of an enrolment that is too large for one message. The first lies where the whole would."""

    count: PartCount
    digest: bytes  # of the whole, so that the pieces of two sendings are never joined
    data: bytes


class Root(msgspec.Struct, frozen=True):
    """The top of the index: a checksum of each page, or 0 for one that is empty."""

    sums: tuple[Annotated[int, Meta(ge=0)], ...]


class Page(msgspec.Struct, frozen=True):
    """Some of the listings and tombstones: the version of each, by its topic below `gallery/`."""

    versions: dict[Annotated[str, Meta(pattern=r"^[^/+#\x00]+/[0-9a-f]{32}\Z", max_length=200)], int]


class Wanted(msgspec.Struct, frozen=True):
    """Asks whoever holds these listed enrolments to send their walks again."""

    enrolments: tuple[Id, ...]


class Keyring(msgspec.Struct, frozen=True):
    """Every node's envelope with one key, so that any node can pass them on. It can open only its own."""

    envelopes: dict[str, bytes]
    proof: bytes  # their digest, sealed with the key that they hold


class SyncFormat:
    """One fleet's shared gallery, under one key."""

    def __init__(self, prefix: str, key: FleetKey) -> None:
        self.epoch = key.epoch
        self._root = f"{prefix}/gallery"
        self._seal = Seal(key.secret.encode())
        self._header = _MAGIC + key.epoch.to_bytes(_HEADER_BYTES - len(_MAGIC), "big")
        self.index = f"{self._root}/+/+"  # the listings and the erasures, which are small
        self.everything = f"{self._root}/#"
        # The rest lies at the depth of walks, where every node may write, and where `index` does not reach.
        self._keyrings = f"{self._root}/{PEOPLE}/@keys"
        self.keyrings = f"{self._keyrings}/+"
        self.keyring_topic = f"{self._keyrings}/{key.epoch}"
        # Apart for each key, so that nodes with different keys do not overwrite each other for ever.
        mark = hmac.digest(key.secret.encode(), b"edgegait index", "sha256").hex()[:16]
        self._index = f"{self._root}/{PEOPLE}/@{mark}"
        self.root_topic = f"{self._index}/root"
        self.wanted_topic = f"{self._index}/wanted"
        self.page_topics = [f"{self._index}/{page}" for page in range(PAGES)]

    def listing_topic(self, person: str) -> str:
        return f"{self._root}/{PEOPLE}/{token(person)}"

    def walks_topic(self, person: str, enrolment: str) -> str:
        return f"{self.listing_topic(person)}/{token(enrolment)}"

    def entry(self, topic: str) -> str:
        """A topic as a `Page` has it."""
        return topic.removeprefix(f"{self._root}/")

    def entry_topic(self, entry: str) -> str:
        return f"{self._root}/{entry}"

    def is_entry(self, topic: str) -> bool:
        """Whether it is where a listing or a tombstone lies."""
        return topic.startswith(f"{self._root}/") and self.entry(topic).count("/") == 1

    def is_index(self, topic: str) -> bool:
        return topic.rpartition("/")[0] == self._index

    def keyring_epoch(self, topic: str) -> int:
        """Which key the keyring on this topic says that it holds, or 0 for any other topic."""
        place, _, epoch = topic.rpartition("/")
        return int(epoch) if place == self._keyrings and epoch.isdecimal() and len(epoch) <= 10 else 0

    def version(self, message: Message) -> int | None:
        """The same for the same content, whoever sealed it. None if it does not open."""
        content = self.unpack(message, msgspec.Raw)
        return None if content is None else zlib.crc32(content)

    def is_listing(self, topic: str) -> bool:
        return topic.rpartition("/")[0] == f"{self._root}/{PEOPLE}"

    def listing(self, message: Message) -> Listing | None:
        found = self.unpack(message, Listing) if self.is_listing(message.topic) else None
        return found if found and message.topic == self.listing_topic(found.label.person) else None

    def erasure(self, message: Message) -> Erasure | None:
        """Only from a tombstone's topic: an enrolment's walks have the same two ids, and would decode too."""
        author, _, mark = message.topic.removeprefix(f"{self._root}/").partition("/")
        found = None if author == PEOPLE else self.unpack(message, Erasure)
        return found if found and mark == token(found.id) else None

    def erasing(self, author: str, erasure: Erasure, listing: Listing | None) -> list[Message]:
        """The tombstone, and the clearing of what it stands for."""
        # Cleared first: once the tombstone is there, nobody takes the clearing for unfinished.
        tombstone = self.pack(f"{self._root}/{author}/{token(erasure.id)}", erasure)
        return [*self.clearing(erasure, listing), tombstone]

    def clearing(self, erasure: Erasure, listing: Listing | None) -> list[Message]:
        """Takes an enrolment or a person off the broker. `listing` is that person's."""
        person, parts = erasure.person, dict(listing.parts if listing else ())
        enrolments = (
            [erasure.id] if erasure.id != person else {*parts, *(listing.enrolments if listing else ())}
        )
        topics = [
            part_topic(self.walks_topic(person, enrolment), number)
            for enrolment in enrolments
            for number in range(parts.get(enrolment, 1))
        ]
        return [
            *map(cleared, topics),
            *([cleared(self.listing_topic(person))] if erasure.id == person else []),
        ]

    def walks(self, bundle: Bundle, max_bytes: int) -> list[Message]:
        """One message if that is small enough, and otherwise parts that are."""
        topic, whole = self.walks_topic(bundle.person, bundle.id), msgspec.msgpack.encode(bundle)
        step = max_bytes - _PART_OVERHEAD_BYTES
        if len(whole) <= step:
            return [self.pack(topic, msgspec.Raw(whole))]
        starts, digest = range(0, len(whole), step), hashlib.sha256(whole).digest()
        return [
            self.pack(part_topic(topic, number), Part(len(starts), digest, whole[start : start + step]))
            for number, start in enumerate(starts)
        ]

    def walks_in(self, message: Message) -> Bundle | Part | None:
        content = self.unpack(message, msgspec.Raw)
        return None if content is None else decoded(content, Bundle) or decoded(content, Part)

    def keyring(self, envelopes: Mapping[str, bytes]) -> Message:
        proof = self._seal.close(_digest(envelopes), self.keyring_topic.encode())
        return Message(
            self.keyring_topic, msgspec.msgpack.encode(Keyring(dict(envelopes), proof)), retained=True
        )

    def vouches_for(self, keyring: Keyring) -> bool:
        """Whether a holder of this key made it."""
        return self._seal.open(keyring.proof, self.keyring_topic.encode(), bytes) == _digest(
            keyring.envelopes
        )

    def pack(self, topic: str, value: object, *, retained: bool = True) -> Message:
        return Message(topic, self._header + self._seal.close(value, topic.encode()), retained)

    def unpack(self, message: Message, kind: type[T]) -> T | None:
        if not message.payload.startswith(self._header):
            return None
        return self._seal.open(message.payload[_HEADER_BYTES:], message.topic.encode(), kind)


def claimed_epoch(message: Message) -> int:
    """Which key the message says that it is under, or 0. Nothing vouches for it."""
    header = message.payload[:_HEADER_BYTES]
    return int.from_bytes(header.removeprefix(_MAGIC), "big") if header.startswith(_MAGIC) else 0


def part_topic(walks_topic: str, number: int) -> str:
    return f"{walks_topic}-{number}" if number else walks_topic  # NATS refuses a dot


def first_part_topic(topic: str) -> str:
    place, _, last = topic.rpartition("/")
    return f"{place}/{last.partition('-')[0]}"


def part_topics(walks_topic: str, first: Part) -> Iterator[str]:
    """Those of the other parts."""
    return (part_topic(walks_topic, number) for number in range(1, first.count))


def joined(parts: Sequence[Part]) -> Bundle | None:
    """None unless they are all of one sending."""
    whole = b"".join(part.data for part in parts)
    return decoded(whole, Bundle) if hashlib.sha256(whole).digest() == parts[0].digest else None


@lru_cache(maxsize=8)  # each step about one person needs it again
def token(id_: str) -> str:
    """Stands for a random id in topics. It takes no key, so a new key finds and replaces the old messages."""
    return hashlib.sha256(id_.encode()).hexdigest()[:32]


def cleared(topic: str) -> Message:
    return Message(topic, b"", retained=True)


def envelope(prefix: str, node: str, node_key: str, key: FleetKey) -> Message:
    """A fleet key that only one node can read."""
    return Message(key_topic(prefix, node), Seal(node_key.encode()).close(key, node.encode()), retained=True)


def open_envelope(payload: bytes, node: str, node_key: str) -> FleetKey | None:
    return Seal(node_key.encode()).open(payload, node.encode(), FleetKey)


def read_keyring(payload: bytes) -> Keyring | None:
    return decoded(payload, Keyring)


def _digest(envelopes: Mapping[str, bytes]) -> bytes:
    return hashlib.sha256(msgspec.msgpack.encode(sorted(envelopes.items()))).digest()


def decoded(data: bytes | msgspec.Raw, kind: type[T]) -> T | None:
    try:
        return msgspec.msgpack.decode(data, type=kind)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
