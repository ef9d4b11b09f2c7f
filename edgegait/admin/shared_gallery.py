"""Erases from, and re-encrypts, the shared gallery on the broker. It needs the fleet key, but no node."""

from collections.abc import Iterable, Iterator

from edgegait.admin.client import Client
from edgegait.config.node import MqttSettings
from edgegait.gallery.people import to_forget
from edgegait.gallery.records import Erasure
from edgegait.mqtt.link import Message
from edgegait.mqtt.sync_format import SyncFormat, cleared

AUTHOR = "@operator"  # no node can have this id


def erase(settings: MqttSettings, sync_format: SyncFormat, who: str, *, everyone: bool) -> bool:
    """Leave tombstones for a person's ids, and clear their messages. False if the broker lacks them."""
    with Client(settings, [sync_format.index]) as client:
        index = map(sync_format.listing, client.catch_up(whole=True))
        listings = {each.label.person: each for each in index if each}
        chosen = to_forget((each.label for each in listings.values()), who, everyone=everyone)
        for person, counter in chosen.items():
            for id_ in (*listings[person].enrolments, person):
                _send(client, sync_format.erasing(AUTHOR, Erasure(id_, person, counter)))
        client.flush()
    return bool(chosen)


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
        # A message that no key opens is cleared: a stolen card could have left it to stall the nodes.
        if message.payload and new.unpack(message, dict) is None:
            value = next(filter(None, (sync_format.unpack(message, dict) for sync_format in old)), None)
            yield new.pack(message.topic, value) if value else cleared(message.topic)


def _send(client: Client, messages: Iterable[Message]) -> None:
    for message in messages:
        client.publish(message.topic, message.payload, retained=True)
