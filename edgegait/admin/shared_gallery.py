"""What an operator who holds the fleet key does to the shared gallery, whether or not any node is on."""

from collections.abc import Iterable, Iterator

from edgegait.admin.client import Client
from edgegait.config.node import MqttSettings
from edgegait.gallery.records import Erasure
from edgegait.mqtt.link import Message
from edgegait.mqtt.sync_format import SyncFormat, cleared

AUTHOR = "@operator"  # no node can have this id


def erase(settings: MqttSettings, shelf: SyncFormat, name: str) -> bool:
    """Leave tombstones for a name's ids, and clear their messages. False if the broker has no such name."""
    with Client(settings, [shelf.index]) as client:
        index = map(shelf.listing, client.catch_up(whole=True))
        listings = [each for each in index if each and each.label.name == name]
        for listing in listings:
            for id_ in (*listing.enrolments, listing.label.person):
                _send(client, shelf.erasing(AUTHOR, Erasure(id_, listing.label.person)))
        client.flush()
    return bool(listings)


def rekey(
    settings: MqttSettings, old: Iterable[SyncFormat], new: SyncFormat, last: Iterable[Message]
) -> None:
    """Put every message under the new key, and then send `last`, which tells the nodes of that key."""
    with Client(settings, [new.everything]) as client:
        # Read to the end first, since each message that is sent here comes back.
        resealed = list(_resealed(client.catch_up(whole=True), list(old), new))
        _send(client, [*resealed, *last])
        client.flush()


def _resealed(messages: Iterable[Message], old: list[SyncFormat], new: SyncFormat) -> Iterator[Message]:
    for message in messages:
        # What no key opens is cleared, whatever it claims: a stolen card could leave it to stall the nodes.
        if message.payload and new.unpack(message, dict) is None:
            value = next(filter(None, (shelf.unpack(message, dict) for shelf in old)), None)
            yield new.pack(message.topic, value) if value else cleared(message.topic)


def _send(client: Client, messages: Iterable[Message]) -> None:
    for message in messages:
        client.publish(message.topic, message.payload, retained=True)
