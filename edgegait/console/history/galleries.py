"""Keeps the history's people the same as the galleries': their names, joins and erasures.

It goes by a gallery's people and tombstones, and not by the commands that changed it. So it makes no
difference where someone was forgotten, or whether the console ran at the time.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from edgegait.admin.client import Client
from edgegait.admin.fleet import Stopped, data_of, one_for_each_gallery
from edgegait.console.context import Console
from edgegait.console.history import changes
from edgegait.console.history.database import SHARED, HistoryError
from edgegait.console.history.recorder import Recorder
from edgegait.console.history.store import History
from edgegait.errors import BrokerError, FleetError
from edgegait.gallery import people
from edgegait.mqtt.link import Message
from edgegait.mqtt.protocol import Roll
from edgegait.mqtt.requests import People
from edgegait.mqtt.sync_format import FleetKey, Listing, SyncFormat
from edgegait.mqtt.sync_index import Index
from edgegait.names import is_confirmation

log = logging.getLogger(__name__)

TICK_S = 0.2
RETRY_S = 1.0
BATCH_S = 1.0  # for which changes are gathered while more keep coming
RECHECK_S = 60.0
ROLL_EVERY_S = 30.0  # a renaming on a node's own command line shows in no message
CATCH_UP_S = 3.0  # for which an erasure waits for the events before it
STOP_S = 2.0
CHANGING_COMMANDS = "forget", "undo", "rename", "join", "confirm"


class _SharedCopy:
    """What one connection has heard of the shared gallery."""

    def __init__(self, sync_format: SyncFormat) -> None:
        self._format = sync_format
        self.index = Index(sync_format)
        self._listings: dict[str, Listing] = {}  # by topic
        self._forgotten: set[str] = set()
        self._lessened: set[str] = set()  # those of whom an enrolment is erased
        self.erased_confirmations: set[str] = set()  # that the history has yet to hear of

    def hear(self, message: Message) -> bool:
        if self._format.is_listing(message.topic):
            self._listings.pop(message.topic, None)
            if listing := self._format.listing(message):
                self._listings[message.topic] = listing
        elif self._format.is_entry(message.topic) and (erasure := self._format.erasure(message)):
            (self._forgotten if erasure.id == erasure.person else self._lessened).add(erasure.person)
            if is_confirmation(erasure.id):
                self.erased_confirmations.add(erasure.id)
        return self.index.hear(message)

    def listed(self) -> dict[str, changes.Listed]:
        enrolments = {each.label.person: each.enrolments for each in self._listings.values()}
        labels = (each.label for each in self._listings.values() if each.label.person not in self._forgotten)
        return {
            label.person: changes.Listed(
                group[0].person,
                people.name_of(group),
                [id_ for each in group for id_ in enrolments[each.person]],
            )
            for group in people.groups(labels)
            for label in group
        }

    def gone(self) -> dict[str, bool]:
        """Someone whose last enrolment is undone has no tombstone, so the index must vouch for it."""
        listed = {each.label.person for each in self._listings.values()}
        emptied = self._lessened - listed if self.index.agrees else ()
        return dict.fromkeys(emptied, False) | dict.fromkeys(self._forgotten, True)


class Galleries:
    """A context manager. One thread reads the shared gallery, and one asks the nodes that keep their own."""

    def __init__(self, console: Console, history: History, recorder: Recorder) -> None:
        self._console = console
        self._history = history
        self._recorder = recorder
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=[work], name=name, daemon=True)
            for name, work in [("shared gallery", self._read_shared), ("own galleries", self._ask_nodes)]
        ]
        self._asked: dict[str, tuple[int, float]] = {}  # by node: how many people it had then, and when
        self._changed: set[str] = set()  # the nodes that have answered a command since
        for command in CHANGING_COMMANDS:
            console.live.listen(f"node/+/response/{command}", self._note_reply)

    def __enter__(self) -> "Galleries":
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join(STOP_S)

    @property
    def lacks_key(self) -> bool:
        """Whether nodes share under a key that the console does not have. It then asks one of them."""
        fleet, statuses = (
            self._console.config.fleet,
            (each.status for each in self._console.live.nodes.values()),
        )
        epoch = fleet.key_epoch if fleet.key else 0
        return any(each and (each.key_epoch or 0) > epoch for each in statuses)

    def _repeat(self, work: Callable[[], None]) -> None:
        while not self._stopping.wait(TICK_S):
            try:
                if self._console.live.problem is None:
                    work()
            except (BrokerError, HistoryError) as error:  # the pages say so, and the log has already
                log.debug("%s", error)
                self._asked.clear()
                self._stopping.wait(RETRY_S)

    def _state(self, node: str) -> str | None:
        view = self._console.live.nodes.get(node)
        return view.status.sharing if view and view.status else None

    def _sharers(self) -> set[str]:
        nodes = self._console.live.nodes
        return {node for node, view in nodes.items() if view.status and view.status.sharing != "off"}

    # The shared gallery.

    def _read_shared(self) -> None:
        """Until the connection ends, the key changes, or a message seems to have been dropped."""
        config = self._console.config
        if config.fleet.key is None:
            return
        sync_format = SyncFormat(config.mqtt.prefix, FleetKey(config.fleet.key_epoch, config.fleet.key))
        copy = _SharedCopy(sync_format)

        def wanted() -> Iterator[str]:
            return iter(()) if self._stopping.is_set() else copy.index.wanted()

        with Client(config.mqtt, [sync_format.root_topic]) as client:
            connection = client.connection
            client.fetch([sync_format.root_topic, sync_format.index], wanted, copy.hear)
            changed_s, checked_s, early = 0.0, time.monotonic(), False
            while not (self._stopping.is_set() or connection.ended.is_set()):
                for message in (messages := client.batch(TICK_S)):
                    copy.hear(message)
                    changed_s = min(changed_s, time.monotonic())
                if changed_s <= time.monotonic() - (BATCH_S if messages else 0):
                    early = not self._follow_shared(copy, again=early)
                    changed_s = 0.0 if early else math.inf
                if self._console.config.fleet != config.fleet:
                    return
                if time.monotonic() - checked_s > RECHECK_S:
                    if copy.index.has_root and not copy.index.agrees:
                        return
                    checked_s = time.monotonic()
                    connection.subscribe([sync_format.root_topic])

    def _follow_shared(self, copy: _SharedCopy, *, again: bool) -> bool:
        """False if older messages were still to come, such as an event that has only a name."""
        caught_up = self._recorder.catch_up(CATCH_UP_S)
        listed, gone, sharers = copy.listed(), copy.gone(), self._sharers()
        with self._history.changing() as db:
            if changes.follow_shared(db, listed, gone, copy.erased_confirmations, time.time()) or (
                again and gone
            ):
                changes.erase_unlisted(db, sharers)
        if caught_up:
            copy.erased_confirmations = set()
        return caught_up

    # The galleries that only their nodes can list.

    def _note_reply(self, message: Message) -> None:
        self._changed.add(message.topic.split("/")[-3])

    def _ask_nodes(self) -> None:
        """When a node comes online, counts other people or has answered a command, and at intervals."""
        nodes, now_s = self._console.live.nodes, time.monotonic()
        states = "off", *(["synced"] if self.lacks_key else [])
        counts = {
            node: view.status.people
            for node, view in nodes.items()
            if view.online and view.status and view.status.sharing in states
        }
        changed = {self._changed.pop() for _ in range(len(self._changed))}
        self._asked = {
            node: (count, asked_s)
            for node, (count, asked_s) in self._asked.copy().items()
            if counts.get(node) == count and now_s - asked_s < ROLL_EVERY_S and node not in changed
        }
        if due := counts.keys() - self._asked.keys():
            with self._console.fleet() as fleet:
                chosen = one_for_each_gallery(fleet, due)
            if self._follow_rolls(chosen):
                self._asked |= {node: (counts[node], now_s) for node in due}

    def _follow_rolls(self, nodes: Sequence[str]) -> bool:
        """False if older events were still to come, which may bring back someone who is erased."""
        # Only whom the history knew before it asked can be found missing.
        caught_up = self._recorder.catch_up(CATCH_UP_S)
        asked_s = time.time()
        with self._console.fleet() as fleet, suppress(Stopped):
            fleet.stop = self._stopping
            for node, response in fleet.ask(nodes, People()):
                with suppress(FleetError):  # it is asked again in its turn
                    roll = data_of(node, response, Roll)
                    erased = None if roll.erased is None else set(roll.erased)
                    listed = {
                        id_: changes.Listed(person.id, person.name, [each.id for each in person.enrolments])
                        for person in roll.people
                        for id_ in person.ids
                    }
                    self._recorder.catch_up(CATCH_UP_S)
                    if self._state(node) not in ("off", "synced"):  # the status was that of an earlier run
                        continue
                    gallery, holders = (
                        (node, {node}) if self._state(node) == "off" else (SHARED, self._sharers())
                    )
                    with self._history.changing() as db:
                        changes.follow_roll(db, gallery, holders, listed, erased, asked_s)
        return caught_up
