"""A node's newest fleet key, and the keyring from which the nodes that were away get it."""

from edgegait.config.node import FleetSettings
from edgegait.gallery.database import Database
from edgegait.gallery.notes import Note
from edgegait.mqtt.link import Message
from edgegait.mqtt.protocol import Topics, key_topic
from edgegait.mqtt.sync_format import FleetKey, SyncFormat, cleared, open_envelope, read_keyring


class Keys:
    """Only the operator can make an envelope. So each node keeps them all, for a broker that loses them."""

    def __init__(self, database: Database, settings: FleetSettings, topics: Topics) -> None:
        assert settings.key is not None
        self._topics = topics
        self._node_key = settings.node_key
        self.own_topic = key_topic(topics.prefix, topics.node)
        self.format = SyncFormat(topics.prefix, FleetKey(settings.key_epoch, settings.key))
        self._notes = Note(database, "fleet key", b""), Note(database, "fleet keyring", b"")
        self._envelope, stored = (note.read() for note in self._notes)
        self._keyring = b""
        self._open(self._envelope)
        self._take(stored)
        self._on_broker: dict[str, bool] = {}  # by topic, whether the keyring there is this key's

    @property
    def superseded(self) -> bool:
        """Whether the broker has a keyring that says that it is newer, and that has nothing for this node."""
        return any(self.format.keyring_epoch(topic) > self.format.epoch for topic in self._on_broker)

    def forget_broker(self) -> None:
        self._on_broker = {}

    def hear(self, message: Message) -> bool:
        """False for a message that is about something else. `format` may be another afterwards."""
        if message.topic == self.own_topic:
            self._open(message.payload)
        elif self.format.keyring_epoch(message.topic):
            self._on_broker.pop(message.topic, None)
            if message.payload:
                self._on_broker[message.topic] = self._take(message.payload)
        else:
            return False
        return True

    def repairs(self) -> list[Message]:
        """The keyring, if the broker lacks it. Older ones go: they may serve a card that is revoked now."""
        if not self._keyring:
            return []
        topic = self.format.keyring_topic
        messages = [] if self._on_broker.get(topic) else [Message(topic, self._keyring, retained=True)]
        older = [each for each in self._on_broker if self.format.keyring_epoch(each) < self.format.epoch]
        self._on_broker = {each: False for each in self._on_broker if each not in older} | {topic: True}
        return [*messages, *map(cleared, older)]

    def keep(self) -> None:
        """Call regularly."""
        for note, value in zip(self._notes, (self._envelope, self._keyring), strict=True):
            note.keep(value)

    def _open(self, envelope: bytes) -> None:
        """Change to the key in it, if it is for this node and newer."""
        key = open_envelope(envelope, self._topics.node, self._node_key) if self._node_key else None
        if key is not None and key.epoch > self.format.epoch:
            self.format, self._envelope, self._keyring = SyncFormat(self._topics.prefix, key), envelope, b""

    def _take(self, payload: bytes) -> bool:
        """Whether it is the keyring of the node's key, once the node has looked for a newer key in it."""
        if (keyring := read_keyring(payload)) is None:
            return False
        self._open(keyring.envelopes.get(self._topics.node, b""))
        if sound := self.format.vouches_for(keyring):
            self._keyring = payload
        return sound
