"""Shows those who are opted in to Home Assistant, each as a device.

A name travels only in discovery, which is not retained, and so is sent again whenever Home Assistant starts.
What is retained has no name, and lies under a random token that only that message ties to the person.
"""

import time
from collections.abc import Collection
from datetime import datetime, timezone

import msgspec

from edgegait import __version__
from edgegait.config.load import Config
from edgegait.console.history.store import History, Whereabouts
from edgegait.mqtt import homeassistant
from edgegait.mqtt.link import MAX_UNACKNOWLEDGED, Connection, Message
from edgegait.mqtt.protocol import OFFLINE, ONLINE, presence_topic
from edgegait.mqtt.sync_format import cleared

WITHDRAWN = "Withdrawn"
REMOVAL_DELAY_S = 2.0  # for Home Assistant to set a device up, since it removes only one that it has

_STATES = {True: "home", False: "not_home", None: None}
_FIELD = "{{{{ value_json.{} if value else None }}}}"  # a state that is cleared has no JSON
_COMPONENTS: dict[str, dict[str, str | None]] = {
    "presence": {
        "p": "device_tracker",
        "name": None,
        "source_type": "router",  # as `gps`, a person in Home Assistant would want coordinates
        "value_template": _FIELD.format("state"),
    },
    "last_seen": {
        "p": "sensor",
        "name": "Last seen",
        "device_class": "timestamp",
        "value_template": _FIELD.format("last_seen"),
    },
    "where": {
        "p": "sensor",
        "name": "Last seen at",
        "icon": "mdi:map-marker",
        "value_template": _FIELD.format("node"),
        "json_attributes_template": "{{ value or '{}' }}",
    },
}


class Presence(msgspec.Struct, frozen=True):
    """Where someone is. Each field is null while it is not known."""

    state: str | None  # `home` or `not_home`
    since: datetime | None
    last_seen: datetime | None
    node: str | None
    zones: tuple[str, ...]


class Announcer:
    """Belongs to the recorder's thread, and uses its connection."""

    def __init__(self, history: History, config: Config) -> None:
        self._history = history
        self._prefix, self._discovery_prefix = config.mqtt.prefix, config.homeassistant.prefix
        self.birth_topic = homeassistant.birth_topic(self._discovery_prefix)
        self.will = Message(presence_topic(self._prefix, "availability"), OFFLINE, retained=True)
        self._connection: Connection | None = None
        self._revision: int | None = None
        self._born = False  # Home Assistant has started, and has yet to hear of everyone
        self._sent: dict[str, bytes] = {}  # on this connection, by topic
        self._unsent: dict[str, Message] = {}
        # By token: when its device is removed, and whether Home Assistant is known to hear that.
        self._leaving: dict[str, tuple[float, bool]] = {}

    def hear(self, message: Message) -> None:
        self._born |= message.topic == self.birth_topic and message.payload == homeassistant.BIRTH

    def work(self, connection: Connection | None, seen: Collection[str]) -> None:
        """`seen` has the ids of those with a new event."""
        if connection is not self._connection or self._born:
            self._connection, self._revision, self._sent, self._unsent = connection, None, {}, {}
        if connection is None:
            return
        revision = self._history.revision
        if (everyone := revision != self._revision) or seen:
            for each in self._history.whereabouts(None if everyone else seen):
                self._post(self._state(each), self._discovery(each.token, each.person.unique_name))
        if everyone:
            self._withdraw()
            self._post(Message(self.will.topic, ONLINE, retained=True))
        self._revision, self._born = revision, False
        self._remove(connection)
        while self._unsent and connection.unacknowledged < MAX_UNACKNOWLEDGED // 2:
            if connection.publish(message := self._unsent.pop(next(iter(self._unsent)))):
                self._sent[message.topic] = message.payload

    def _post(self, *messages: Message) -> None:
        for message in messages:
            self._unsent.pop(message.topic, None)
            if self._sent.get(message.topic) != message.payload:
                self._unsent[message.topic] = message

    def _withdraw(self) -> None:
        """Once at once, and again when Home Assistant next starts, since it may have been off."""
        query = "SELECT token FROM presence WHERE person IS NULL AND (cleared_s IS NULL OR ?)"
        with self._history.database.reading() as db:
            tokens = [token for (token,) in db.execute(query, [self._born])]
        for token in tokens:
            nameless = self._discovery(token, WITHDRAWN)
            if self._sent.get(nameless.topic) not in (nameless.payload, b""):
                self._post(cleared(presence_topic(self._prefix, token)), nameless)
                self._leaving[token] = time.monotonic() + REMOVAL_DELAY_S, self._born

    def _remove(self, connection: Connection) -> None:
        if self._unsent or connection.unacknowledged:
            return
        for token, (due_s, heard) in list(self._leaving.items()):
            topic = homeassistant.person_topic(self._discovery_prefix, token)
            if self._sent.get(topic) == b"":  # and acknowledged
                with self._history.database.writing() as db:
                    db.execute("UPDATE presence SET cleared_s = ? WHERE token = ?", [time.time(), token])
                    db.execute("DELETE FROM presence WHERE token = ? AND ?", [token, heard])
                del self._leaving[token]
            elif time.monotonic() >= due_s:
                self._post(Message(topic, b""))

    def _state(self, found: Whereabouts) -> Message:
        last = found.last
        state = Presence(
            _STATES[found.home],
            _instant(found.since_s),
            _instant(last.time_s if last else None),
            last.node if last else None,
            last.zones if last else (),
        )
        return Message(presence_topic(self._prefix, found.token), msgspec.json.encode(state), retained=True)

    def _discovery(self, token: str, name: str) -> Message:
        device, topic = f"edgegait_{token}", presence_topic(self._prefix, token)
        components = {key: {**each, "unique_id": f"{device}_{key}"} for key, each in _COMPONENTS.items()}
        components["where"]["json_attributes_topic"] = topic
        payload = {
            "dev": {"ids": [device], "name": name, "mf": "edgegait", "mdl": "Person"},
            "o": {"name": "edgegait", "sw": __version__},
            "availability_topic": self.will.topic,
            "state_topic": topic,
            "qos": 1,
            "cmps": components,
        }
        return Message(
            homeassistant.person_topic(self._discovery_prefix, token), msgspec.json.encode(payload)
        )


def _instant(time_s: float | None) -> datetime | None:
    return None if time_s is None else datetime.fromtimestamp(time_s, timezone.utc)
