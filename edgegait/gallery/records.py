"""The records that galleries exchange. They give the same gallery in whatever order they arrive."""

from typing import Annotated

import msgspec
from msgspec import Meta

from edgegait.names import MAX_TAGS

MAX_ENROLMENT_BYTES = 8 * 2**20  # some hundreds of walks, which are in memory at once
MAX_PEOPLE = 10_000
MAX_CONFIRMED_WALKS = 48  # of one person: a dozen outfits, both ways, at two doors
LAST_EXPIRY_S = 253_370_764_800  # the start of the year 9999
MAX_COUNTER = 2**53

Id = Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]


class Sample(msgspec.Struct, frozen=True):
    """A walk that is ready to be stored. It is a small fraction of a `Walk` in size."""

    camera: str
    recording: bytes  # from `codec.encode`
    key: str  # of the recogniser that made the template
    template: bytes


class Label(msgspec.Struct, frozen=True):
    """All that can be changed about a person.

    An operator's change raises `counter`. A node that joins or holds someone by itself leaves that, and
    so yields to whatever an operator has decided elsewhere meanwhile.
    """

    person: Id
    counter: Annotated[int, Meta(ge=1, le=MAX_COUNTER)]
    name: str
    tags: Annotated[tuple[str, ...], Meta(max_length=MAX_TAGS)] = ()
    expires_s: Annotated[int, Meta(ge=0, le=LAST_EXPIRY_S)] | None = None
    distinct: bool = False  # enrolled as someone else than those whose names differ only in case or spacing
    held: bool = False  # not to be named until an operator keeps them
    joined: tuple[Id, ...] = ()  # other ids of this person

    @property
    def rank(self) -> tuple[object, ...]:
        """The higher wins, on every node alike. At one counter, holding or joining someone raises it."""
        chosen = self.name, self.tags, self.expires_s is not None, self.expires_s, self.distinct
        return self.counter, *chosen, self.held, len(self.joined), self.joined


class Bundle(msgspec.Struct, frozen=True):
    """One enrolment with its walks. It never changes."""

    id: Id
    person: Id
    time: str
    samples: Annotated[tuple[Sample, ...], Meta(min_length=1)]


class Erasure(msgspec.Struct, frozen=True):
    """A tombstone: this enrolment, or this person if the two ids are the same, is gone for good."""

    id: Id
    person: Id
    # That of their label, if an operator forgot them and left nobody of that name. Otherwise 0.
    counter: Annotated[int, Meta(ge=0, le=MAX_COUNTER)] = 0
