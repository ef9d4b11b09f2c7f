"""The interface of a recogniser. People are opaque ids here."""

from collections.abc import Iterable
from typing import Protocol

from edgegait.events import Candidate
from edgegait.gait.camera.model import CameraModel
from edgegait.gait.walk import Walk


class Index(Protocol):
    """Enrolled templates, ready to search. It never changes: a changed gallery gets a new one."""

    def rank(self, template: bytes, camera: CameraModel | None = None) -> list[Candidate]:
        """The `CANDIDATES` likeliest people for a walk's template, best first.

        The `camera` is the one that saw the walk. It has not learned from that walk yet.
        """


class Recogniser(Protocol):
    """One way to compare walks."""

    @property
    def key(self) -> str:
        """Changes whenever stored templates must be derived again."""

    @property
    def threshold(self) -> float:
        """The least score that names a person."""

    def template(self, walk: Walk) -> bytes:
        """All that this recogniser needs of a walk."""

    def index(self, templates: Iterable[tuple[str, bytes]]) -> Index:
        """Prepare (person, template) pairs for search. A person may have many."""
