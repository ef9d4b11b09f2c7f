"""A node as the broker sees it: availability, status, events, alerts, requests, config and sharing."""

import hmac
import logging
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from edgegait import __version__
from edgegait.clock import Moment, clock_is_set
from edgegait.config.load import Config
from edgegait.events import CameraAlert, Report
from edgegait.gait.walk import Sighting
from edgegait.gallery.outbox import Outbox
from edgegait.mqtt import homeassistant
from edgegait.mqtt.link import MAX_UNACKNOWLEDGED, Connection, Link, Message
from edgegait.mqtt.protocol import MAX_ALERT_AGE_S, OFFLINE, ONLINE, Response, Status, Topics
from edgegait.mqtt.publish_queue import PublishQueue
from edgegait.mqtt.requests import Gate, Refusal, parse
from edgegait.node import status as health
from edgegait.node.commands import Commands, Job
from edgegait.node.rollout import Rollout
from edgegait.pipeline.pipeline import Lookout

if TYPE_CHECKING:
    from edgegait.fusion.service import FusionService
    from edgegait.mqtt.sync import Sharing

log = logging.getLogger(__name__)

MAX_STORED_ALERTS = 1000
MAX_WAITING_WALKS = 8


def client_id(config: Config) -> str:
    """The same at each connection, so that it replaces one that is half dead, and secret if it can be.

    A broker's rules do not cover client ids, so any login that knew this one could push the node off.
    """
    name = f"{config.mqtt.prefix}-{config.node.id}".replace("/", "-")
    if config.fleet.node_key is None:
        return name
    return f"{name}-{hmac.digest(config.fleet.node_key.encode(), b'edgegait client id', 'sha256').hex()[:24]}"


class Station:
    """`_post` and `_offer` are for the frame thread, `_on_message` for paho's, the rest for the keeper."""

    def __init__(self, lookout: Lookout, rollout: Rollout, wake: Callable[[], None]) -> None:
        config = lookout.config
        self._lookout = lookout
        self._rollout = rollout
        self._roster = lookout.roster
        self._wake = wake
        self._topics = Topics(config.mqtt.prefix, config.node.id)
        self._layers = {layer.topic(config.mqtt.prefix): layer for layer in rollout.layers}
        self._birth_topic = homeassistant.birth_topic(config.homeassistant.prefix)
        self._fuser: FusionService | None = None
        if config.fusion.peer is not None or config.fusion.faces != "off":
            from edgegait.fusion import service as fuser

            self._fuser = fuser.FusionService(config, self._tell, self._post_fused, lookout.alert)
            lookout.on_sighting = self._fuser.see
        fused = self._fuser.topics if self._fuser else []
        self._link = Link(
            config.mqtt,
            client_id(config),
            [self._topics["request/+"], *self._layers, self._birth_topic, *fused],
            on_message=self._on_message,
            on_change=wake,
            on_problem=log.warning,
            will=Message(self._topics["availability"], OFFLINE, retained=True),
        )
        self._sharing: Sharing | None = None
        if config.fleet.key is not None:
            from edgegait.mqtt import sync as sharing

            self._sharing = sharing.Sharing(self._roster.gallery, config.fleet, self._topics)
        database = self._roster.gallery.database
        limit = config.gallery.outbox_limit
        self._events = PublishQueue(
            Outbox(database, "event", limit), self._topics["event"], self._event_payload
        )
        self._fused = PublishQueue(
            Outbox(database, "fused", limit), self._topics["fused"], self._event_payload
        )
        # A lane of their own, so that alerts never queue behind a day of events.
        self._alerts = PublishQueue(
            Outbox(database, "alert", MAX_STORED_ALERTS),
            self._topics["alert"],
            self._alert_payload,
            fleeting=True,
        )
        self._lanes = self._alerts, self._events, self._fused
        self._gate = Gate()
        self._desk = Commands(lookout, rollout, self._respond)
        self._jobs: deque[Job] = deque()
        self._walks: deque[Sighting] = deque(maxlen=MAX_WAITING_WALKS)
        self._greeted: Connection | None = None
        self._said: dict[str, object] = {}  # what the retained messages of this connection were made from
        self._status_s = 0.0
        lookout.on_event = partial(self._post, self._events)
        lookout.on_alert = partial(self._post, self._alerts)
        lookout.on_ended = self._offer
        self._roster.on_names = self._drop_forgotten
        # The keeper's work comes in parts, so that a card that fails one does not stop the others.
        self.chores: list[Callable[[], None]] = [
            self._share,
            self._serve,
            partial(rollout.work, lookout),
            self._greet,
            *(partial(self._pump, lane) for lane in self._lanes),
            self._fuse,
            self._publish_status,
        ]
        self.last_chores: list[Callable[[], None]] = [
            partial(self._desk.abort, "the node is stopping"),
            *(lane.store for lane in self._lanes),
        ]

    def start(self) -> None:
        self._link.start()

    @property
    def is_current(self) -> bool:
        """Whether the node has heard of all that the fleet has done to its people."""
        return self._sharing is None or self._sharing.state in ("synced", "full")

    @property
    def delivering(self) -> bool:
        """Whether waiting a little would get more to the broker."""
        return self._link.connection is not None and not all(lane.idle for lane in self._lanes)

    def close(self) -> None:
        self._link.close()

    def _post(self, lane: PublishQueue, report: Report) -> None:
        if report.result != "match" and not self._lookout.config.mqtt.unknown_candidates:
            report = msgspec.structs.replace(report, candidates=())
        lane.post(report)
        self._wake()

    def _post_fused(self, report: Report) -> None:
        self._post(self._fused, report)

    def _offer(self, sighting: Sighting) -> None:
        if self._desk.enrolling:
            self._walks.append(sighting)
            self._wake()

    def _share(self) -> None:
        if self._sharing is not None:
            try:
                self._sharing.work(self._link.connection)
            finally:
                self._roster.follow()  # before any event leaves

    def _fuse(self) -> None:
        if self._fuser is not None:
            self._fuser.work(self._lookout.config, self._roster.latest)

    def _serve(self) -> None:
        for _ in range(len(self._jobs)):
            self._desk.handle(self._jobs.popleft())
        while self._walks:
            self._desk.offer(self._walks.popleft())
        self._desk.tick()

    def _drop_forgotten(self, names: Mapping[str, str]) -> None:
        for lane in self._lanes:  # takes each lane's lock, so no payload with the name is still being sent
            lane.keep_only(names)

    def _pump(self, lane: PublishQueue) -> None:
        lane.pump(self._informed())

    def _tell(self, message: Message) -> None:
        if connection := self._informed():
            connection.publish(message)

    def _informed(self) -> Connection | None:
        """The connection, once it is known whom the fleet has erased while the node was away."""
        connection = self._link.connection
        return connection if self._sharing is None or self._sharing.has_caught_up(connection) else None

    def _greet(self) -> None:
        """A broker that restarts may have lost its retained messages, so each connection gets them anew."""
        connection = self._link.connection
        if connection is None:
            return
        if connection is not self._greeted:
            self._greeted, self._said = connection, {}
        reported, discovery = self._rollout.reported, self._lookout.config.homeassistant.discovery
        self._say("config", reported, lambda: self._retained("config", msgspec.json.encode(reported)))
        if discovery or self._said.get("discovery"):
            self._say("discovery", discovery, self._discovery)
        self._say("availability", ONLINE, lambda: self._retained("availability", ONLINE))

    def _discovery(self) -> Message:
        settings = self._lookout.config.homeassistant
        message = homeassistant.discovery(settings.prefix, self._topics)
        return message if settings.discovery else Message(message.topic, b"", retained=True)

    def _publish_status(self) -> None:
        """On a change that an operator would want to see at once, and otherwise at intervals."""
        if self._link.connection is None:
            return
        lookout, now_s = self._lookout, time.monotonic()
        if now_s - self._status_s >= lookout.config.mqtt.status_interval_s:
            self._said.pop("status", None)
        sharing = self._sharing and (self._sharing.state, self._sharing.epoch)
        sight = lookout.feed.state, lookout.view, lookout.pace.fps > 0
        work = len(self._roster.latest.names), self._desk.enrolling, self._events.backlog
        database = self._roster.gallery.database
        card = database.failing, database.losses, self._roster.gallery.damaged_copies
        self._say("status", (sight, work, sharing, card), self._status)

    def _status(self) -> Message:
        self._status_s = time.monotonic()
        status = Status(
            version=__version__,
            camera=self._lookout.feed.state,
            fps=round(self._lookout.pace.fps, 1),
            memory_mib=health.memory_mib(),
            temperature_c=health.temperature_c(),
            people=len(set(self._roster.latest.names.values())),
            enrolling=self._desk.enrolling,
            outbox=self._events.depth() + self._fused.depth(),
            dropped=self._events.dropped + self._fused.dropped,
            view=self._lookout.view,
            clock_set=clock_is_set(),
            sharing=self._sharing.state if self._sharing else "off",
            key_epoch=self._sharing.epoch if self._sharing else None,
            gallery="failing" if self._roster.gallery.database.failing else "ok",
            damaged_copies=self._roster.gallery.damaged_copies,
            gallery_losses=self._roster.gallery.database.losses,
        )
        return self._retained("status", msgspec.json.encode(status))

    def _say(self, what: str, state: object, message: Callable[[], Message]) -> None:
        """Publish, unless this connection has been told of this state."""
        if self._said.get(what) != state and self._link.publish(message()):
            self._said[what] = state

    def _retained(self, leaf: str, payload: bytes) -> Message:
        return Message(self._topics[leaf], payload, retained=True)

    def _event_payload(self, report: Report) -> bytes | None:
        event = self._roster.latest.event(report)
        return None if event is None else msgspec.json.encode(event)

    def _alert_payload(self, report: Report) -> bytes | None:
        moment, now = report.moment, Moment.now()
        if not moment.surely_within(MAX_ALERT_AGE_S, now):
            return None
        if report.fault is None:
            return self._event_payload(report)
        age_s = round(moment.age_s(now), 3)
        return msgspec.json.encode(
            CameraAlert(report.id, report.node, moment.text, report.fault, age_s, moment.clock_set)
        )

    def _on_message(self, message: Message) -> None:
        if message.topic in self._layers:
            self._rollout.hear(self._layers[message.topic], message.payload)
        elif self._fuser is not None and message.topic in self._fuser.topics:
            self._fuser.hear(message)
        elif message.topic == self._birth_topic:
            if message.payload == homeassistant.BIRTH and not message.retained:
                self._said.pop("discovery", None)
        elif message.topic.startswith(self._topics["request/"]):
            self._on_request(message)
        elif self._sharing is not None:
            self._sharing.hear(message)
        self._wake()

    def _on_request(self, message: Message) -> None:
        command, request = parse(message)
        if not isinstance(request, Refusal):
            request = self._gate.admit(request, len(self._jobs), time.monotonic())
        if not isinstance(request, Refusal):
            self._jobs.append(Job(command, request, self._lookout.pace.latest_frame))
        # Refusals of a flood must leave room on the link for alerts, and for replies to what was run.
        elif (link := self._link.connection) is None or link.unacknowledged < MAX_UNACKNOWLEDGED // 2:
            self._respond(command, Response("error", error=request.error, transaction=request.transaction))

    def _respond(self, command: str, response: Response) -> None:
        self._link.publish(Message(self._topics[f"response/{command}"], msgspec.json.encode(response)))
