"""What every source yields."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, Protocol

from edgegait.types import U8

State = Literal["opening", "streaming", "lost", "ended"]
# Whether the reader has a use for a frame of this time. If not, a source may spare itself making the picture.
Wanted = Callable[[float], bool]


def always(time_s: float) -> bool:
    return True


@dataclass(frozen=True, slots=True)
class Frame:
    """One picture, at the size that its source delivers.

    A source may reuse the image's memory for the next frame, so a reader copies what it keeps.
    """

    index: int  # from 0; dropped frames leave gaps
    time_s: float  # when it was taken; rises strictly, from any origin
    image: U8  # (height, width) grey or (height, width, 3) BGR
    chroma: U8 | None = None  # (2, height / 2, width / 2) U and V, where `image` is a camera's Y plane
    fov_deg: float | None = None  # along the longer side, where the camera's model tells it
    pixel_aspect: float = 1.0  # a pixel's width over its height; 1 once the frame has left `capture`
    passed: int = 0  # from a `Source`: how many frames just before it were left out as not `Wanted`


class Clip(Protocol):
    """A recording, read whole and at the reader's own speed. It holds nothing open between readings."""

    @property
    def name(self) -> str:
        """The path as it was given."""

    @property
    def length_hint(self) -> int | None:
        """About how many frames there are. Containers get this wrong: use it for progress only."""

    @property
    def interval_s(self) -> float:
        """The usual time between two frames."""

    def frames(self, wanted: Wanted = always) -> Iterator[Frame]:
        """Every frame that is wanted, from the start on each call."""
