"""The shared gallery as it lies on the broker: its topics, and the encryption of its messages.

Every node may write people and walks, so that any of them can refill the broker or clear an erased
person while the node that enrolled them is off. Only its own node writes an erasure.
"""

import hashlib
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta

from edgegait.config.node import Secret
from edgegait.gallery.records import Erasure, Id, Label
from edgegait.gallery.seal import Seal
from edgegait.mqtt.link import Message
from edgegait.mqtt.protocol import PEOPLE, key_topic
from edgegait.names import check_clean

_MAGIC = b"EG1"
_HEADER_BYTES = len(_MAGIC) + 4

T = TypeVar("T")


class FleetKey(msgspec.Struct, frozen=True):
    """The key that all nodes share. Each rotation raises the epoch."""

    epoch: Annotated[int, Meta(ge=1, lt=2**32)]
    secret: Secret

    def __repr__(self) -> str:
        return f"FleetKey({self.epoch}, ...)"


class Listing(msgspec.Struct, frozen=True):
    """A person, and the enrolments whose walks the broker holds."""

    label: Label
    enrolments: tuple[Id, ...]  # in the order of their ids

    def __post_init__(self) -> None:
        check_clean(self.label.name, self.label.tags)


class SyncFormat:
    """One fleet's shared gallery, under one key."""

    def __init__(self, prefix: str, key: FleetKey) -> None:
        self.epoch = key.epoch
        self._root = f"{prefix}/gallery"
        self._seal = Seal(key.secret.encode())
        self._header = _MAGIC + key.epoch.to_bytes(_HEADER_BYTES - len(_MAGIC), "big")
        self.index = f"{self._root}/+/+"  # the listings and the erasures, which are small
        self.everything = f"{self._root}/#"

    def listing_topic(self, person: str) -> str:
        return f"{self._root}/{PEOPLE}/{token(person)}"

    def walks_topic(self, person: str, enrolment: str) -> str:
        return f"{self.listing_topic(person)}/{token(enrolment)}"

    def is_listing(self, topic: str) -> bool:
        return topic.rpartition("/")[0] == f"{self._root}/{PEOPLE}"

    def listing(self, message: Message) -> Listing | None:
        found = self.unpack(message, Listing)
        return found if found and message.topic == self.listing_topic(found.label.person) else None

    def erasure(self, message: Message) -> Erasure | None:
        """Only from a tombstone's topic: an enrolment's walks have the same two ids, and would decode too."""
        author, _, mark = message.topic.removeprefix(f"{self._root}/").partition("/")
        found = None if author == PEOPLE else self.unpack(message, Erasure)
        return found if found and mark == token(found.id) else None

    def erasing(self, author: str, erasure: Erasure) -> list[Message]:
        """The tombstone, and the clearing of what it stands for."""
        if erasure.id == erasure.person:
            gone = self.listing_topic(erasure.person)
        else:
            gone = self.walks_topic(erasure.person, erasure.id)
        # Cleared first: once the tombstone is there, nobody takes the clearing for unfinished.
        return [cleared(gone), self.pack(f"{self._root}/{author}/{token(erasure.id)}", erasure)]

    def pack(self, topic: str, value: object) -> Message:
        return Message(topic, self._header + self._seal.close(value, topic.encode()), retained=True)

    def unpack(self, message: Message, kind: type[T]) -> T | None:
        if not message.payload.startswith(self._header):
            return None
        return self._seal.open(message.payload[_HEADER_BYTES:], message.topic.encode(), kind)


def claimed_epoch(message: Message) -> int:
    """Which key the message says that it is under, or 0. Nothing vouches for it."""
    header = message.payload[:_HEADER_BYTES]
    return int.from_bytes(header.removeprefix(_MAGIC), "big") if header.startswith(_MAGIC) else 0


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
