"""One recording of a known person."""

from dataclasses import dataclass
from pathlib import Path

from edgegait.errors import EdgegaitError

ENROLLED_ENDING, PROBED_ENDING = "-a", "-b"  # of the two halves of one condition


class DatasetError(EdgegaitError):
    """A folder or list of labelled walks cannot be read, or is too small for what was asked of it."""


@dataclass(frozen=True, slots=True)
class Entry:
    """Where a recording is, who walks in it, and under what condition."""

    dataset: str  # people of different data sets never share a gallery, and may share a label
    person: str
    condition: str
    path: Path
    passes: tuple[tuple[int, int], ...] = ()  # first and last frame of each walk; none if it is one walk
    probe: bool = True  # whether it may be probed

    @property
    def who(self) -> str:
        """The person, unlike anyone in another data set."""
        return f"{self.dataset}:{self.person}"
