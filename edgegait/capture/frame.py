"""What every source yields."""

from dataclasses import dataclass

from edgegait.types import U8


@dataclass(frozen=True, slots=True)
class Frame:
    """One picture, at the size that its source delivers.

    A source may reuse the image's memory for the next frame, so a reader copies what it keeps.
    """

    index: int  # from 0; dropped frames leave gaps
    time_s: float  # when it was taken; rises strictly, from any origin
    image: U8  # (height, width) grey or (height, width, 3) BGR
