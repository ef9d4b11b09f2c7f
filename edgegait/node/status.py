"""A node's retained messages: its availability, config, status and Home Assistant's discovery."""

import mmap
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from edgegait import __version__
from edgegait.clock import clock_is_set
from edgegait.gallery.index import GalleryIndex
from edgegait.gallery.store import Gallery
from edgegait.mqtt import homeassistant
from edgegait.mqtt.link import Connection, Link, Message
from edgegait.mqtt.protocol import ONLINE, Status, Topics
from edgegait.node.feed import Feed
from edgegait.node.frames import FrameLoop
from edgegait.node.inbox import Inbox
from edgegait.node.publisher import Publisher
from edgegait.node.rollout import Rollout

if TYPE_CHECKING:
    from edgegait.mqtt.sync import GallerySync

_STATM = Path("/proc/self/statm")
_THERMAL = Path("/sys/class/thermal/thermal_zone0/temp")  # the CPU's, on a Pi and on a Jetson
_FPS_WINDOW_S = 2.0


class Health:
    """Reads the `Status` off the node's parts, on the storage thread."""

    def __init__(
        self,
        feed: Feed,
        frames: FrameLoop,
        index: GalleryIndex,
        gallery: Gallery,
        publisher: Publisher,
        sync: "GallerySync | None",
    ) -> None:
        self._feed = feed
        self._frames = frames
        self._index = index
        self._gallery = gallery
        self._database = gallery.database
        self._publisher = publisher
        self._sync = sync
        self._fps = 0.0
        self._window = time.monotonic(), 0  # its start, and the frames before it

    def measure_fps(self) -> None:
        now_s, count = time.monotonic(), self._feed.count
        since_s, before = self._window
        if now_s - since_s >= _FPS_WINDOW_S:
            self._fps, self._window = (count - before) / (now_s - since_s), (now_s, count)

    def summary(self) -> object:
        """Cheap to ask for. It differs after any change that an operator would want to see at once."""
        state = self._frames.state
        return (
            (self._feed.state, state.view, self._fps > 0),
            (len(self._index.latest.names), state.enrolling, self._publisher.backlog),
            self._sync and (self._sync.state, self._sync.epoch),
            (self._database.failing, self._database.losses, self._gallery.damaged_copies),
        )

    def status(self) -> Status:
        state, (waiting, dropped) = self._frames.state, self._publisher.count_events()
        return Status(
            version=__version__,
            camera=self._feed.state,
            fps=round(self._fps, 1),
            memory_mib=memory_mib(),
            temperature_c=temperature_c(),
            people=len(set(self._index.latest.names.values())),
            enrolling=state.enrolling,
            outbox=waiting,
            dropped=dropped,
            view=state.view,
            clock_set=clock_is_set(),
            sharing=self._sync.state if self._sync else "off",
            key_epoch=self._sync.epoch if self._sync else None,
            gallery="failing" if self._database.failing else "ok",
            damaged_copies=self._gallery.damaged_copies,
            gallery_losses=self._database.losses,
        )


class Retained:
    """Publishes each on a change, and on each connection: a broker that restarts may have lost them."""

    def __init__(self, link: Link, topics: Topics, rollout: Rollout, health: Health, inbox: Inbox) -> None:
        self._link = link
        self._topics = topics
        self._rollout = rollout
        self._health = health
        self._inbox = inbox
        self._connection: Connection | None = None
        self._sent: dict[str, object] = {}  # what this connection's messages were made from
        self._status_s = 0.0

    def announce(self) -> None:
        """All but the status. `online` comes last, so whoever sees it finds the config there."""
        if not self._connected():
            return
        reported, discovery = self._rollout.reported, self._rollout.config.homeassistant.discovery
        if self._inbox.births:
            self._inbox.births.clear()
            self._sent.pop("discovery", None)
        self._send("config", reported, lambda: self._message("config", msgspec.json.encode(reported)))
        if discovery or self._sent.get("discovery"):
            self._send("discovery", discovery, self._discovery)
        self._send("availability", ONLINE, lambda: self._message("availability", ONLINE))

    def publish_status(self) -> None:
        """On a change, and otherwise at intervals."""
        if self._link.connection is None or self._link.connection is not self._connection:
            return
        if time.monotonic() - self._status_s >= self._rollout.config.mqtt.status_interval_s:
            self._sent.pop("status", None)
        self._send("status", self._health.summary(), self._status)

    def _connected(self) -> bool:
        if (connection := self._link.connection) is not self._connection:
            self._connection, self._sent = connection, {}
        return connection is not None

    def _send(self, what: str, state: object, message: Callable[[], Message]) -> None:
        if self._sent.get(what) != state and self._link.publish(message()):
            self._sent[what] = state

    def _status(self) -> Message:
        self._status_s = time.monotonic()
        return self._message("status", msgspec.json.encode(self._health.status()))

    def _discovery(self) -> Message:
        settings = self._rollout.config.homeassistant
        message = homeassistant.discovery(settings.prefix, self._topics)
        return message if settings.discovery else Message(message.topic, b"", retained=True)

    def _message(self, leaf: str, payload: bytes) -> Message:
        return Message(self._topics[leaf], payload, retained=True)


def memory_mib() -> float | None:
    """Resident memory, where the system gives it."""
    try:
        return round(int(_STATM.read_text().split()[1]) * mmap.PAGESIZE / 2**20, 1)
    except OSError:
        return None


def temperature_c() -> float | None:
    try:
        return round(int(_THERMAL.read_text()) / 1000, 1)
    except OSError:
        return None
