"""The node: a source, the pipeline, the gallery and the broker, on their threads.

| Thread | Owns | Waits for |
|---|---|---|
| frame (the caller of `run`) | the source, the finder, the judge | the next frame, and nothing else |
| keeper | the gallery, requests, enrolment, config, sharing, status | the card |
| link, and paho's under it | the socket | the network |
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING

from edgegait import native
from edgegait.capture.source import Source, open_source
from edgegait.config.load import Config
from edgegait.errors import GalleryError
from edgegait.events import Event, Report
from edgegait.gallery.index import GalleryIndex
from edgegait.gallery.store import Gallery
from edgegait.match import load_recogniser
from edgegait.node.feed import Feed
from edgegait.node.rollout import Rollout
from edgegait.node.status import Pace
from edgegait.node.systemd import Systemd
from edgegait.pipeline.alerts import Cooldowns
from edgegait.pipeline.pipeline import Lookout

if TYPE_CHECKING:
    from edgegait.node.station import Station

log = logging.getLogger(__name__)

TICK_S = 0.2  # how soon the keeper notices a change by another process, or a lost camera
FAREWELL_S = 3.0  # for the last deliveries; what is left waits in the outbox
MAX_UNREAD_EVENTS = 10_000
EXPIRY_INTERVAL_S = 600.0  # between looks for someone to erase; a suspension does not wait for this
COMPLAIN_EVERY_S = 3600.0
DAY_S = 86_400


class Node:
    """Recognises the walks in one source. With no broker in the config, events go to `on_event`.

    `on_event` is called on the keeper's thread. What it raises ends the node, and `run` raises it.
    """

    def __init__(
        self, config: Config, source: Source | None = None, on_event: Callable[[Event], None] | None = None
    ) -> None:
        self._config = config
        self._supervisor = Systemd()
        opener = partial(open_source, on_waiting=self._supervisor.alive)
        self._source = Feed(config.camera, opener if source is None else lambda _: source)
        self._on_event = on_event
        self._pace = Pace()
        self._unread: deque[Report] = deque(maxlen=MAX_UNREAD_EVENTS)  # for `on_event`
        self._wake = threading.Event()
        self._frames_ended = threading.Event()
        self._failure: BaseException | None = None  # the keeper's
        self._complaints = Cooldowns()
        self._expiry_due_s = self._rests_until_s = 0.0

    def stop(self) -> None:
        """Make `run` return. Safe from any thread, from a signal handler, and before `run`."""
        self._source.close()

    def run(self) -> None:
        """Block until `stop` or the end of a file, then deliver what can be delivered. Call once."""
        with Gallery(self._config.gallery.path, daemon=True) as gallery:
            native.load(allow_jit=False)
            rollout, lookout, station = gallery.with_repair(partial(self._assemble, gallery))
            keeper = threading.Thread(target=self._keep, args=(lookout, station), name="keeper")
            keeper.start()
            try:
                self._supervisor.ready()
                self._watch(lookout, rollout)
            finally:
                self._frames_ended.set()
                self._wake.set()
                keeper.join()
            if self._failure is not None:
                raise self._failure
            self._do([rollout.stop])

    def _assemble(self, gallery: Gallery) -> tuple[Rollout, Lookout, "Station | None"]:
        rollout = Rollout(self._config, gallery.database)
        self._source.change(rollout.config.camera)
        roster = GalleryIndex(gallery, load_recogniser(rollout.config.match))
        roster.lineup()
        lookout = Lookout(rollout.config, roster, self._source, self._pace)
        if self._config.mqtt.broker is None:
            lookout.on_event = self._queue
            return rollout, lookout, None
        from edgegait.node.station import Station  # paho and TLS cost 3 MiB

        return rollout, lookout, Station(lookout, rollout, self._wake.set)

    def _watch(self, lookout: Lookout, rollout: Rollout) -> None:
        with closing(self._source):
            for frame in self._source.frames():
                self._supervisor.alive()
                self._pace.count(frame.index)
                if self._pace.latest_s > self._rests_until_s:
                    self._wake.set()  # Python 3.10 times a wait by the wall clock, which may have jumped back
                on_trial = rollout.on_trial
                try:
                    lookout.see(frame)
                except Exception as error:  # a pushed config may be the cause, and the rollback the cure
                    if not on_trial:
                        raise
                    rollout.crashed(error)
        lookout.finish()

    def _queue(self, report: Report) -> None:
        self._unread.append(report)
        self._wake.set()

    # The keeper's thread, from here on.

    def _keep(self, lookout: Lookout, station: "Station | None") -> None:
        roster = lookout.roster
        upkeep: list[Callable[[], None]] = [partial(self._expire, roster, station), roster.gallery.maintain]
        try:
            if station is None:
                self._rounds(lookout, [partial(self._hand_over, roster), *upkeep])
                return
            with ExitStack() as ending:
                ending.callback(station.close)
                ending.callback(self._do, station.last_chores)
                station.start()
                self._rounds(lookout, [*station.chores, *upkeep])
                deadline_s = time.monotonic() + FAREWELL_S
                while station.delivering and time.monotonic() < deadline_s:
                    self._rest()
                    self._do(station.chores)
        except BaseException as error:  # a node that cannot report must not seem to run
            self._failure = error
            self.stop()

    def _rounds(self, lookout: Lookout, chores: Sequence[Callable[[], object]]) -> None:
        roster = lookout.roster
        self._do([roster.gallery.scrub])
        while True:
            last = self._frames_ended.is_set()  # read first, so that the last round sees every report
            self._pace.measure()
            lookout.mind_camera()
            self._do([roster.follow, *chores])
            if last:
                return
            self._rest()

    def _hand_over(self, roster: GalleryIndex) -> None:
        while self._unread:
            event = roster.latest.event(self._unread.popleft())
            if event is not None and self._on_event is not None:
                self._on_event(event)

    def _expire(self, roster: GalleryIndex, station: "Station | None") -> None:
        # An erasure spreads, so a node that may have missed a later expiry must not start one.
        if time.monotonic() >= self._expiry_due_s and (station is None or station.is_current):
            self._expiry_due_s = time.monotonic() + EXPIRY_INTERVAL_S
            roster.gallery.expire(self._config.gallery.expiry_grace_days * DAY_S)

    def _rest(self) -> None:
        self._rests_until_s = time.monotonic() + 2 * TICK_S
        self._wake.wait(TICK_S)
        self._wake.clear()

    def _do(self, chores: Sequence[Callable[[], object]]) -> None:
        """A card that fails is logged now and then, and recognition goes on from memory."""
        for chore in chores:
            try:
                chore()
            except GalleryError as error:
                if self._complaints.admit(str(error), COMPLAIN_EVERY_S, time.monotonic()):
                    log.error("%s", error)
