"""What a node sends to the broker: events and alerts through their queues, and replies at once."""

import hmac
import logging
import time
from collections import deque

import msgspec

from edgegait.clock import Moment
from edgegait.config.load import Config
from edgegait.events import CameraAlert, Report
from edgegait.gallery.database import Database
from edgegait.gallery.index import GalleryIndex
from edgegait.gallery.outbox import Kind, Outbox
from edgegait.mqtt.link import MAX_UNACKNOWLEDGED, Connection, Link, Message
from edgegait.mqtt.protocol import MAX_ALERT_AGE_S, OFFLINE, Response, Topics
from edgegait.mqtt.publish_queue import PublishQueue
from edgegait.mqtt.requests import Refusal
from edgegait.mqtt.sync import GallerySync
from edgegait.node.inbox import Inbox, Router

log = logging.getLogger(__name__)

MAX_STORED_ALERTS = 1000
DROPS, DROPS_WITHIN_S = 3, 120.0  # so many lost connections are no restart of the broker
KINDS: tuple[Kind, ...] = "alert", "event", "fused"  # a queue each, so no alert waits behind a backlog


def client_id(config: Config) -> str:
    """The same at each connection, so that it replaces one that is half dead, and secret if it can be.

    A broker's rules do not cover client ids, so any login that knew this one could push the node off.
    """
    name = f"{config.mqtt.prefix}-{config.node.id}".replace("/", "-")
    if config.fleet.node_key is None:
        return name
    return f"{name}-{hmac.digest(config.fleet.node_key.encode(), b'edgegait client id', 'sha256').hex()[:24]}"


class Publisher:
    """Connected within a `with`. `post` is for the frame thread, and the rest for the storage thread."""

    def __init__(
        self,
        config: Config,
        router: Router,
        database: Database,
        index: GalleryIndex,
        inbox: Inbox,
        sync: GallerySync | None,
    ) -> None:
        self._index = index
        self._inbox = inbox
        self._sync = sync
        self._unknown_candidates = config.mqtt.unknown_candidates
        self._topics = Topics(config.mqtt.prefix, config.node.id)
        self._link = Link(
            config.mqtt,
            client_id(config),
            router.topics,
            on_message=router.route,
            on_change=inbox.wake,
            on_problem=self._on_problem,
            will=Message(self._topics["availability"], OFFLINE, retained=True),
        )
        self._dropped_s: deque[float] = deque(maxlen=DROPS)  # for the link's thread
        self._names = index.latest.names
        self._latest: Connection | None = None
        self._had_backlog = False  # when that connection began
        self._may_name = False  # in an alert on that connection; the frame thread reads it
        self._queues = {
            kind: PublishQueue(
                Outbox(database, kind, MAX_STORED_ALERTS if kind == "alert" else config.gallery.outbox_limit),
                self._topics[kind],
                self._alert_payload if kind == "alert" else self._event_payload,
                short_lived=kind == "alert",
                may_leave=self._may_alert if kind == "alert" else lambda _: True,
            )
            for kind in KINDS
        }

    def __enter__(self) -> None:
        self._link.start()

    def __exit__(self, *_: object) -> None:
        self._link.close()

    @property
    def connection(self) -> Connection | None:
        return self._link.connection

    @property
    def delivering(self) -> bool:
        """Whether waiting a little would get more to the broker."""
        return self.connection is not None and not all(each.idle for each in self._queues.values())

    @property
    def backlog(self) -> bool:
        """Whether events wait on the card."""
        return self._queues["event"].backlog

    def count_events(self) -> tuple[int, int]:
        """How many wait for the broker, and how many a full queue has cost."""
        queues = self._queues["event"], self._queues["fused"]
        return sum(each.depth() for each in queues), sum(each.dropped for each in queues)

    def post(self, kind: Kind, report: Report) -> None:
        """Does no I/O. With nothing ahead of it, the report is with paho when this returns."""
        if report.result != "match" and not self._unknown_candidates:
            report = msgspec.structs.replace(report, candidates=())
        with self._index.naming:
            self._queues[kind].post(report)
        self._inbox.wake()

    def pump(self, kind: Kind) -> None:
        """Send what can be sent, and store what cannot."""
        if (names := self._index.latest.names) is not self._names:
            self._names = names
            for queue in self._queues.values():
                queue.keep_only(names)
        caught_up = self._caught_up(urgent=kind == "alert")
        if kind == "alert":
            self._may_name |= caught_up is not None
        self._queues[kind].pump(self._latest if kind == "alert" else caught_up)

    def store(self, kind: Kind) -> None:
        self._queues[kind].store()

    def send(self, message: Message) -> None:
        """Now or never. It may hold names."""
        if connection := self._caught_up(urgent=True):
            connection.publish(message)

    def reply(self, command: str, response: Response) -> None:
        self._link.publish(Message(self._topics[f"response/{command}"], msgspec.json.encode(response)))

    def refuse(self, command: str, refusal: Refusal) -> None:
        """The refusals of a flood must leave room on the link for alerts, and for replies to what was run."""
        self.reply_if_room(command, Response("error", error=refusal.error, transaction=refusal.transaction))

    def reply_if_room(self, command: str, response: Response) -> None:
        if (connection := self.connection) is None or connection.unacknowledged < MAX_UNACKNOWLEDGED // 2:
            self.reply(command, response)

    def _on_problem(self, problem: str) -> None:
        """MQTT 3.1.1 does not tell a client that another has taken its id. It is just dropped each time."""
        log.warning("%s", problem)
        if problem.endswith("the connection was closed"):
            self._dropped_s.append(time.monotonic())
        if len(self._dropped_s) == DROPS and self._dropped_s[-1] - self._dropped_s[0] < DROPS_WITHIN_S:
            self._dropped_s.clear()
            log.warning(
                "the broker drops this node again and again, as it does if two nodes have the id %r, such as "
                "two boards with one host name: give each its own node.id",
                self._topics.node,
            )

    def _caught_up(self, *, urgent: bool) -> Connection | None:
        """The connection, once it is known whom the fleet has erased while the node was away."""
        if (connection := self.connection) is not self._latest:
            self._latest, self._had_backlog, self._may_name = connection, self.backlog, False
        surely = self._had_backlog and not urgent  # what is late already can wait a little longer
        return (
            connection if self._sync is None or self._sync.has_caught_up(connection, surely=surely) else None
        )

    def _may_alert(self, report: Report) -> bool:
        """Only a name can be one that was erased, so no other alert waits for the shared gallery."""
        return self._may_name or not (report.person or report.candidates)

    def _event_payload(self, report: Report) -> bytes | None:
        event = self._index.latest.event(report)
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
