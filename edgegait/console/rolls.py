"""Who is enrolled, and which visits can still be answered, as the nodes last told it."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from edgegait.admin.fleet import decoded, one_for_each_gallery, out_of_reach
from edgegait.console.context import Console
from edgegait.console.replies import (
    CHANGE_WAIT_S,
    PAGE_WAIT_S,
    Gathered,
    Replies,
    later,
    listen_to_replies,
    node_of,
)
from edgegait.gallery.people import Person
from edgegait.mqtt import requests
from edgegait.mqtt.link import Message
from edgegait.mqtt.protocol import PEOPLE, KnownView, RecentVisits, Response, Roll

CHANGES = "enroll", "confirm", "forget", "undo", "rename", "label", "join", "keep"
SETTLE_S = 2.0  # from a change of the shared gallery until the nodes have it
# A command on a node's own board, or an expiry, may change a person and send nothing.
MAX_AGE_S = 60.0


class Listed(NamedTuple):
    person: Person
    node: str  # that told of them


@dataclass
class Everyone:
    """The people of all galleries, by name."""

    people: list[Listed]
    galleries: int
    missing: dict[str, str]  # the nodes whose people are not among them, with the causes
    waiting: list[str]

    def find(self, id_: str) -> Listed | None:
        return next((each for each in self.people if id_ in each.person.ids), None)


class _Census(msgspec.Struct):
    """The part of a status that tells of a change in the gallery."""

    people: int = 0
    conflicts: int = 0
    held: int = 0
    sharing: str = "off"


class Rolls:
    """Sends the channels `people` and `review` when what they show may have changed."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._people = Replies(console, requests.People, Roll, "people")
        self._views = Replies(console, requests.Views, list[KnownView], "people")
        self._recent = Replies(console, requests.Recent, RecentVisits, "review")
        self._census: dict[str, _Census | None] = {}
        self._renewed_s = time.monotonic()
        self._settling = False
        listen = console.live.listen
        listen_to_replies(console, CHANGES, self._on_reply)
        listen("node/+/status", self._on_status)
        listen("node/+/availability", lambda message: self.outdate(node_of(message, 1)))
        listen("node/+/event", lambda message: self._recent.outdate(node_of(message, 1)))
        listen(f"gallery/{PEOPLE}/+/root", self._on_shared_change)

    def everyone(self, among: Collection[str] | None = None, wait_s: float = PAGE_WAIT_S) -> Everyone:
        """With `among`, only the galleries of those nodes."""
        with self._console.fleet() as fleet:
            nodes, missing = one_for_each_gallery(fleet, among), out_of_reach(fleet)
        found = self._gather_people(nodes, wait_s)
        by_id = {
            person.id: Listed(person, node)
            for node, reply in reversed(found.replies.items())  # a backup may bring an id to several
            for person in reply.data.people
        }
        people = sorted(by_id.values(), key=lambda each: (each.person.name.casefold(), each.person.id))
        return Everyone(people, len(nodes), missing | found.errors, found.waiting)

    def rolls(self, nodes: Collection[str]) -> dict[str, Roll]:
        """As `rule_people.LookUp`."""
        found = self._gather_people(nodes, CHANGE_WAIT_S)
        return {node: reply.data for node, reply in found.replies.items()}

    def views(self, listed: Listed) -> Gathered[list[KnownView]]:
        return self._views.gather([listed.node], requests.Views(listed.person.id))

    def recent(self, nodes: Collection[str], wait_s: float = PAGE_WAIT_S) -> Gathered[RecentVisits]:
        return self._recent.gather(nodes, requests.Recent(), wait_s)

    def outdate(self, node: str | None = None) -> None:
        for replies in (self._people, self._views, self._recent):
            replies.outdate(node)

    def _gather_people(self, nodes: Collection[str], wait_s: float) -> Gathered[Roll]:
        if time.monotonic() - self._renewed_s > MAX_AGE_S:
            self._renewed_s = time.monotonic()
            self._people.outdate()
        return self._people.gather(nodes, requests.People(), wait_s)

    def _on_reply(self, message: Message) -> None:
        if (response := decoded(message, Response)) and response.status == "ok":
            self.outdate(node_of(message))

    def _on_status(self, message: Message) -> None:
        node, census = node_of(message, 1), decoded(message, _Census)
        if census != self._census.get(node):
            self._census[node] = census
            self.outdate(node)

    def _on_shared_change(self, _: Message) -> None:
        """The broker tells the console and the nodes at once, so a node that is asked now may lack it."""

        def settled() -> None:
            self._settling = False
            self._people.outdate()
            self._views.outdate()

        if not self._settling:
            self._settling = True
            later(SETTLE_S, settled)
