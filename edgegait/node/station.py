"""A node as the broker sees it: availability, status, events, alerts and requests."""

import logging
import time
from collections import deque
from collections.abc import Callable
from functools import partial

import msgspec

from edgegait import __version__
from edgegait.capture.source import Source
from edgegait.fleet.lane import Lane
from edgegait.fleet.link import Connection, Link, Message
from edgegait.fleet.messages import OFFLINE, ONLINE, Response, Status, Topics
from edgegait.fleet.requests import Refusal, parse
from edgegait.gait.walk import Sighting
from edgegait.gallery.clock import Moment
from edgegait.gallery.outbox import Outbox
from edgegait.gallery.report import Report
from edgegait.node import health
from edgegait.node.config import Config
from edgegait.node.desk import Desk, Job
from edgegait.node.health import Pace
from edgegait.node.roster import Roster

log = logging.getLogger(__name__)

MAX_ALERT_AGE_S = 60.0
MAX_STORED_ALERTS = 1000
MAX_WAITING_REQUESTS = 100
MAX_WAITING_WALKS = 8


class Station:
    """`post` and `offer` are for the frame thread, `_on_message` for paho's, and the rest for the keeper."""

    def __init__(
        self, config: Config, roster: Roster, source: Source, pace: Pace, wake: Callable[[], None]
    ) -> None:
        self._settings = config.mqtt
        self._roster = roster
        self._source = source
        self._pace = pace
        self._wake = wake
        self._topics = Topics(config.mqtt.prefix, config.node.id)
        self._link = Link(
            config.mqtt,
            f"{config.mqtt.prefix}-{config.node.id}".replace("/", "-"),
            [self._topics["request/+"]],
            on_message=self._on_message,
            on_change=wake,
            on_problem=log.warning,
            will=Message(self._topics["availability"], OFFLINE, retained=True),
        )
        database = roster.gallery.database
        self._events = Lane(
            Outbox(database, "event", config.gallery.outbox_limit), self._topics["event"], self._event_payload
        )
        # A lane of their own, so that alerts never queue behind a day of events.
        self._alerts = Lane(
            Outbox(database, "alert", MAX_STORED_ALERTS), self._topics["alert"], self._alert_payload
        )
        self._lanes = self._alerts, self._events
        self._desk = Desk(roster, config.enroll, config.node.id, self._respond)
        self._jobs: deque[Job] = deque()
        self._walks: deque[Sighting] = deque(maxlen=MAX_WAITING_WALKS)
        self._lineup = roster.latest
        self._greeted: Connection | None = None
        self._status_state: object = None
        self._status_due_s = 0.0
        # The keeper's work comes in parts, so that a card that fails one does not stop the others.
        self.chores: list[Callable[[], None]] = [
            self._serve,
            self._drop_forgotten,
            self._greet,
            *(partial(self._pump, lane) for lane in self._lanes),
            self._publish_status,
        ]
        self.last_chores: list[Callable[[], None]] = [
            partial(self._desk.abort, "the node is stopping"),
            *(lane.store for lane in self._lanes),
        ]

    def start(self) -> None:
        self._link.start()

    def post(self, report: Report) -> None:
        if report.result == "match":
            self._alerts.post(report)
        elif not self._settings.unknown_candidates:
            report = msgspec.structs.replace(report, candidates=())
        self._events.post(report)
        self._wake()

    def offer(self, sighting: Sighting) -> None:
        if self._desk.enrolling:
            self._walks.append(sighting)
            self._wake()

    @property
    def delivering(self) -> bool:
        """Whether waiting a little would get more to the broker."""
        return self._link.connection is not None and not all(lane.idle for lane in self._lanes)

    def close(self) -> None:
        self._link.close()

    def _serve(self) -> None:
        for _ in range(len(self._jobs)):
            self._desk.handle(self._jobs.popleft())
        while self._walks:
            self._desk.offer(self._walks.popleft())
        self._desk.tick()

    def _drop_forgotten(self) -> None:
        if self._lineup is not self._roster.latest:
            self._lineup = self._roster.latest
            for lane in self._lanes:
                lane.keep_only(self._lineup.names)

    def _pump(self, lane: Lane) -> None:
        lane.pump(self._link.connection)

    def _greet(self) -> None:
        """A broker that restarts may have lost its retained messages, so each connection gets them anew."""
        connection = self._link.connection
        if connection is None or connection is self._greeted:
            return
        if connection.publish(Message(self._topics["availability"], ONLINE, retained=True)):
            self._greeted = connection
            self._status_due_s = 0.0

    def _publish_status(self) -> None:
        """On a change that an operator would want to see at once, and otherwise at intervals."""
        camera, people, enrolling = self._source.state, len(self._roster.latest.names), self._desk.enrolling
        state = camera, people, enrolling, self._events.backlog, self._pace.fps > 0
        now_s = time.monotonic()
        if self._link.connection is None or (state == self._status_state and now_s < self._status_due_s):
            return
        status = Status(
            version=__version__,
            camera=camera,
            fps=round(self._pace.fps, 1),
            memory_mib=health.memory_mib(),
            temperature_c=health.temperature_c(),
            people=people,
            enrolling=enrolling,
            outbox=self._events.depth(),
            dropped=self._events.dropped,
        )
        if self._link.publish(Message(self._topics["status"], msgspec.json.encode(status), retained=True)):
            self._status_state, self._status_due_s = state, now_s + self._settings.status_interval_s

    def _event_payload(self, report: Report) -> bytes | None:
        event = self._roster.latest.event(report)
        return None if event is None else msgspec.json.encode(event)

    def _alert_payload(self, report: Report) -> bytes | None:
        fresh = report.moment.surely_within(MAX_ALERT_AGE_S, Moment.now())
        return self._event_payload(report) if fresh else None

    def _on_message(self, message: Message) -> None:
        command, request = parse(message)
        if not isinstance(request, Refusal) and len(self._jobs) >= MAX_WAITING_REQUESTS:
            request = Refusal("too many requests are waiting: try again", request.transaction)
        if isinstance(request, Refusal):
            self._respond(command, Response("error", error=request.error, transaction=request.transaction))
        else:
            self._jobs.append(Job(command, request, self._pace.latest_frame))
            self._wake()

    def _respond(self, command: str, response: Response) -> None:
        self._link.publish(Message(self._topics[f"response/{command}"], msgspec.json.encode(response)))
