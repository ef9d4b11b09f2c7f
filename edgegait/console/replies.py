"""What nodes last replied to a look-up, so that no page waits for a slow board or asks 500 of them again."""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec
from msgspec.structs import replace

from edgegait.admin.fleet import decoded
from edgegait.console.context import Console
from edgegait.errors import BrokerError
from edgegait.mqtt.link import Message
from edgegait.mqtt.requests import COMMANDS, Request
from edgegait.names import new_id

PAGE_WAIT_S = 0.08  # after which a page goes out with what there is, and is patched later
CHANGE_WAIT_S = 5.0  # for the replies that show a change which was just made
TIMEOUT_S = 10.0
NOTIFY_S = 0.1  # at least, from one update of the pages to the next

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Reply(Generic[T]):
    data: T
    heard_s: float  # by the wall clock


@dataclass
class Gathered(Generic[T]):
    """Each node that was asked is in one of these."""

    replies: dict[str, Reply[T]]
    errors: dict[str, str]
    waiting: list[str]


@dataclass(slots=True)
class _Slot(Generic[T]):
    reply: Reply[T] | None = None
    error: str | None = None
    fresh: bool = False  # nothing has changed since it was asked for
    transaction: str | None = None  # while its reply is awaited
    asked_s: float = -math.inf


class _Envelope(msgspec.Struct):
    data: msgspec.Raw = msgspec.Raw(b"null")
    error: str | None = None
    transaction: str | int | None = None


class Replies(Generic[T]):
    """The replies to one command. Any thread may use it. Nodes are asked only when a page wants them."""

    def __init__(self, console: Console, command: type[Request], kind: type[T], channel: str) -> None:
        self._console = console
        self._command = next(name for name, each in COMMANDS.items() if each is command)
        self._decoder = msgspec.json.Decoder(kind)
        self._channel = channel
        self._slots: dict[str, dict[Request, _Slot[T]]] = {}  # by node
        self._changed = threading.Condition()
        self._notifying, self._notified_s = False, -math.inf
        listen_to_replies(console, [self._command], self._hear)

    def gather(self, nodes: Collection[str], request: Request, wait_s: float = PAGE_WAIT_S) -> Gathered[T]:
        """Ask again where something has changed. A node that is slow is shown as it last replied."""
        now_s, transaction = time.monotonic(), new_id()
        with self._changed:
            slots = {node: self._slots.setdefault(node, {}).setdefault(request, _Slot()) for node in nodes}
            due = [node for node, slot in slots.items() if _is_due(slot, now_s)]
            for slot in (slots[node] for node in due):
                slot.fresh, slot.transaction, slot.asked_s = True, transaction, now_s
        payload = msgspec.json.encode(replace(request, transaction=transaction))
        if due:
            later(0, lambda: self._ask(due, payload))  # asking hundreds would use up the page's time
            later(TIMEOUT_S + NOTIFY_S, lambda: self._notify_if_awaited(slots.values()))
        gathered: Gathered[T] = Gathered({}, {}, [])
        with self._changed:
            left_s = now_s + wait_s - time.monotonic()
            self._changed.wait_for(lambda: not any(it.transaction for it in slots.values()), left_s)
            for node, slot in slots.items():
                if slot.error:
                    gathered.errors[node] = slot.error
                elif slot.reply:
                    gathered.replies[node] = slot.reply
                else:
                    gathered.waiting.append(node)
        return gathered

    def outdate(self, node: str | None = None) -> None:
        """That node's replies, or all. They may hold an erased name, so they go unless a page shows them."""
        watched = self._console.updates.watched(self._channel)
        with self._changed:
            for slots in self._slots.values() if node is None else [self._slots.get(node, {})]:
                for request, slot in list(slots.items()):
                    if not (slot.transaction or (watched and slot.fresh)):
                        del slots[request]
                    slot.fresh = False
        self._notify()  # also for a page that is still loading, and learns of it when its stream opens

    def _ask(self, nodes: Iterable[str], payload: bytes) -> None:
        with suppress(BrokerError):  # the pages say that it is away, and ask again after `TIMEOUT_S`
            for node in nodes:
                self._console.live.publish(f"node/{node}/request/{self._command}", payload)

    def _hear(self, message: Message) -> None:
        if (envelope := decoded(message, _Envelope)) is None or envelope.transaction is None:
            return
        with self._changed:
            slots = self._slots.get(node_of(message), {}).values()
            if (slot := next((it for it in slots if it.transaction == envelope.transaction), None)) is None:
                return
            slot.reply, slot.error, slot.transaction = None, envelope.error, None
            if envelope.error is None:
                try:
                    slot.reply = Reply(self._decoder.decode(envelope.data), time.time())
                except msgspec.DecodeError as error:
                    slot.error = f"its reply is not understood: {error}"
            self._changed.notify_all()
        self._notify()

    def _notify_if_awaited(self, slots: Iterable[_Slot[T]]) -> None:
        if any(slot.transaction for slot in slots):
            self._notify()

    def _notify(self) -> None:
        def send() -> None:
            self._notifying, self._notified_s = False, time.monotonic()
            self._console.updates.send(self._channel)

        if not self._notifying:
            self._notifying = True
            later(max(self._notified_s + NOTIFY_S - time.monotonic(), 0), send)


def _is_due(slot: _Slot[T], now_s: float) -> bool:
    if now_s - slot.asked_s < TIMEOUT_S:
        return slot.transaction is None and not slot.fresh
    if slot.transaction is not None:
        slot.error = f"no answer within {TIMEOUT_S:g} s"
    return slot.error is not None or not slot.fresh


def listen_to_replies(console: Console, commands: Collection[str], hear: Callable[[Message], None]) -> None:
    """By the filter that the console has already: a broker may send a message once for each that it meets."""

    def sift(message: Message) -> None:
        if message.topic.rpartition("/")[2] in commands:
            hear(message)

    console.live.listen("node/+/response/+", sift)


def later(delay_s: float, action: Callable[[], object]) -> None:
    timer = threading.Timer(delay_s, action)
    timer.daemon = True
    timer.start()


def node_of(message: Message, leaf_levels: int = 2) -> str:
    """The node whose topic this is. `response/enroll` has two levels, and `event` one."""
    return message.topic.split("/")[-1 - leaf_levels]


def plain_cause(error: str) -> str:
    """A node's refusal, for someone who did not write the request."""
    return "its release of edgegait is too old for this" if error.startswith("there is no command") else error
