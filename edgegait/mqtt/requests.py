"""The commands that a node takes, and the checks that need no gallery."""

from collections import deque
from dataclasses import dataclass
from datetime import date, datetime, timezone
from typing import Annotated

import msgspec
from msgspec import UNSET, Meta, UnsetType

from edgegait.config.node import MAX_TIMEOUT_S, MAX_WALKS
from edgegait.gallery.expiry import Expiry, instant
from edgegait.mqtt.link import Message
from edgegait.mqtt.protocol import MAX_DESIRED_BYTES
from edgegait.payload import MessageError, decode
from edgegait.types import Tables

MAX_REQUEST_BYTES = 16 * 1024
MAX_REQUESTS, RATE_WINDOW_S = 1000, 10
MAX_WAITING_REQUESTS = 100
MAX_COMMAND_LENGTH = 64
MAX_AIM_S = 300

Transaction = Annotated[str, Meta(max_length=256)] | int | None
When = Annotated[str, Meta(description="A date, or RFC 3339 with a zone")] | None | UnsetType


def expiry_of(when: When) -> Expiry:
    if not isinstance(when, str):
        return when
    try:
        kind = date if len(when) == len("2030-12-31") else Annotated[datetime, Meta(tz=True)]
        found: date = msgspec.convert(when, kind)
    except msgspec.ValidationError:
        raise ValueError(
            "`expires` is a date, or a time with its timezone: 2030-12-31, 2030-12-31T17:00:00Z"
        ) from None
    return found


def when_of(expires: Expiry) -> When:
    """In the sender's time zone, which a node may not have."""
    return instant(expires).astimezone(timezone.utc).isoformat() if isinstance(expires, date) else expires


class Request(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    transaction: Transaction = None


class Enroll(Request, frozen=True):
    """Collect walks from the camera. What is not given comes from the `[enroll]` table."""

    person: str
    walks: Annotated[int, Meta(ge=1, le=MAX_WALKS)] | None = None
    timeout_s: Annotated[float, Meta(gt=0, le=MAX_TIMEOUT_S)] | None = None
    tags: tuple[str, ...] | UnsetType = UNSET
    expires: When = UNSET
    anyway: bool | UnsetType = UNSET  # the walks are this person's, whoever they look like

    def __post_init__(self) -> None:
        expiry_of(self.expires)


class Confirm(Request, frozen=True):
    """Say who a recent event's visit was, or that its match was `wrong`, or `undo` the former."""

    event: Annotated[str, Meta(max_length=256)] | None = None
    person: str | None = None
    wrong: bool = False
    undo: bool = False
    anyway: bool = False  # the walks are this person's, whoever they look like
    # In place of `event`: the only visit in so many seconds up to now.
    within_s: Annotated[float, Meta(gt=0, le=MAX_TIMEOUT_S)] | None = None
    by: Annotated[str, Meta(min_length=1, max_length=256)] | None = None  # `undo` needs the same again

    def __post_init__(self) -> None:
        if (self.person is not None) + self.wrong + self.undo != 1:
            raise ValueError("give one of `person`, `wrong` and `undo`")
        if (self.event is None) == (self.within_s is None):
            raise ValueError("give `event` or `within_s`")
        if self.within_s is not None and (self.person is None or self.anyway):
            raise ValueError("`within_s` goes with `person`, and without `anyway`")
        if self.undo and self.by is None:
            raise ValueError("`undo` needs the `by` that the confirmation had")


class Cancel(Request, frozen=True):
    """End the enrolment that is running, drop any walks that are held, and store nothing."""


class Forget(Request, frozen=True):
    """Erase a person."""

    person: str
    missing_ok: bool = False  # a name that is not enrolled is then no error
    all: bool | UnsetType = UNSET  # everyone who has the name


class Undo(Request, frozen=True):
    """Erase one of a person's enrolments, by default the latest."""

    person: str
    enrolment: str | None = None


class Rename(Request, frozen=True):
    """Give a person another name. With an `enrolment`, only whoever had that before they were joined."""

    person: str
    to: str
    enrolment: str | UnsetType = UNSET


class Relabel(Request, frozen=True):
    """Replace a person's tags, their expiry or both. A null expiry is none."""

    person: str
    tags: tuple[str, ...] | UnsetType = UNSET
    expires: When = UNSET

    def __post_init__(self) -> None:
        expiry_of(self.expires)
        if self.tags is UNSET and self.expires is UNSET:
            raise ValueError("give `tags`, `expires` or both")


class Join(Request, frozen=True):
    """Make two people one: the two who have this name, or this one and the other."""

    person: str
    other: str | None = None


class Keep(Request, frozen=True):
    """Let a person who is held be recognised, or all who are."""

    person: str | None = None
    all: bool = False

    def __post_init__(self) -> None:
        if self.all == (self.person is not None):
            raise ValueError("give `person` or `all`")


class Snapshot(Request, frozen=True):
    """Return one frame with the zones and tracks, if the local config allows it."""

    plain: bool = False  # with nothing drawn on it


class Aim(Request, frozen=True):
    """Report tracks and each walk's verdict for a while, with no picture. It replaces one that runs."""

    seconds: Annotated[float, Meta(gt=0, le=MAX_AIM_S)] = 30.0


class Recent(Request, frozen=True):
    """List the visits that can still be confirmed, with whom each is most like."""


class Views(Request, frozen=True):
    """Count a person's stored walks by camera and direction."""

    person: str


class Layers(Request, frozen=True):
    """List the pushed layers that have passed their trial."""


class Check(Request, frozen=True):
    """Say whether the node would take these values as one of its layers, and change nothing."""

    layer: str  # as the node reports it
    config: Tables


class People(Request, frozen=True):
    """List who is enrolled."""


COMMANDS: dict[str, type[Request]] = {
    "enroll": Enroll,
    "confirm": Confirm,
    "cancel": Cancel,
    "forget": Forget,
    "undo": Undo,
    "rename": Rename,
    "label": Relabel,
    "join": Join,
    "keep": Keep,
    "people": People,
    "snapshot": Snapshot,
    "aim": Aim,
    "recent": Recent,
    "views": Views,
    "layers": Layers,
    "check": Check,
}


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why a message is not a request to run."""

    error: str
    transaction: str | int | None


class _Envelope(msgspec.Struct):
    """Read first and on its own, so that a refusal can carry the transaction."""

    transaction: Transaction = None


def parse(message: Message) -> tuple[str, Request | Refusal]:
    """The command that the topic names, and what the payload amounts to."""
    command = message.topic.rpartition("/")[2][:MAX_COMMAND_LENGTH]
    payload = message.payload or b"{}"
    transaction = None
    try:
        limit = MAX_DESIRED_BYTES if command == "check" else MAX_REQUEST_BYTES
        transaction = decode(payload, _Envelope, limit).transaction
        if message.retained:
            error = "a retained request is never run: clear it, and publish it without the retain flag"
        elif command not in COMMANDS:
            error = f"there is no command {command!r}: use one of {', '.join(COMMANDS)}"
        else:
            return command, decode(payload, COMMANDS[command], strict=False)
    except MessageError as cause:
        error = f"the request is not valid: {cause}"
    return command, Refusal(error, transaction)


class RateLimit:
    """Keeps a runaway script from taking the node's time, and from wearing out its card."""

    def __init__(self) -> None:
        self._admitted_s: deque[float] = deque(maxlen=MAX_REQUESTS)

    def admit(self, request: Request, waiting: int, now_s: float) -> Request | Refusal:
        """`waiting` is how many were admitted, and have yet to be run."""
        if waiting >= MAX_WAITING_REQUESTS:
            limit = f"at most {MAX_WAITING_REQUESTS} may wait for their replies"
        elif len(self._admitted_s) == MAX_REQUESTS and now_s - self._admitted_s[0] < RATE_WINDOW_S:
            limit = f"a node takes at most {MAX_REQUESTS} in {RATE_WINDOW_S} s"
        else:
            self._admitted_s.append(now_s)
            return request
        return Refusal(f"too many requests, as {limit}: try again", request.transaction)
