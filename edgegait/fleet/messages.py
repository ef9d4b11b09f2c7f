"""What a node publishes, and under which topics."""

from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from edgegait.gait.walk import Reason
from edgegait.gallery.report import Result

ONLINE = b"online"
OFFLINE = b"offline"


@dataclass(frozen=True, slots=True)
class Topics:
    """The topics of one node. With `+` for the node, they are filters for all nodes."""

    prefix: str
    node: str

    def __getitem__(self, leaf: str) -> str:
        return f"{self.prefix}/node/{self.node}/{leaf}"


class NamedCandidate(msgspec.Struct, frozen=True):
    person: str
    score: float


class Event(msgspec.Struct, frozen=True):
    """One walk, the same on the command line and on MQTT."""

    id: str
    node: str
    time: str
    source: str
    first_frame: int
    last_frame: int
    result: Result
    person: str | None
    score: float | None
    candidates: tuple[NamedCandidate, ...]
    reason: Reason | None
    age_s: float


class Status(msgspec.Struct, frozen=True):
    """A node's health."""

    version: str
    camera: str
    fps: float
    memory_mib: float | None
    temperature_c: float | None
    people: int
    enrolling: bool
    outbox: int  # events that the broker has not acknowledged
    dropped: int  # events that a full outbox has cost since the node started


class Progress(msgspec.Struct, frozen=True):
    """The data of an enrolment's `progress` replies."""

    person: str
    walks: int  # those that count so far
    wanted: int
    remaining_s: float
    problem: str | None  # why the latest walk did not count
    advice: str | None


class Enrolled(msgspec.Struct, frozen=True):
    """The data of an enrolment's `ok`."""

    person: str
    enrolment: str  # what `undo` takes
    walks: int
    total_walks: int


class Erased(msgspec.Struct, frozen=True):
    """The data of the `ok` to `forget` and `undo`. It has no name, because replies are remembered."""

    walks: int


class Response(msgspec.Struct, frozen=True, omit_defaults=True):
    """A reply to a request: any number of `progress`, then one `ok` or `error`."""

    status: Literal["progress", "ok", "error"]
    data: Any = None
    error: str | None = None
    transaction: str | int | None = None
    repeat: bool = False  # the transaction was seen before, and nothing was run this time
