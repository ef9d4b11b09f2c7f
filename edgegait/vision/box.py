"""Rectangles in the working resolution."""

from collections.abc import Iterator

import msgspec


class Box(msgspec.Struct, frozen=True, gc=False):
    """Columns `left` to `right` and rows `top` to `bottom`, the latter of each excluded."""

    left: int
    top: int
    right: int
    bottom: int

    def __iter__(self) -> Iterator[int]:
        return iter(msgspec.structs.astuple(self))

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def area(self) -> int:
        return (self.right - self.left) * (self.bottom - self.top)

    # The tracker calls these many times a frame, and a conditional is thrice as quick as `min` or `max`.

    @property
    def pixels(self) -> tuple[slice, slice]:
        """An index for the part of the box that lies within an image."""
        left, top, right, bottom = self.left, self.top, self.right, self.bottom
        return (
            slice(top if top > 0 else 0, bottom if bottom > 0 else 0),
            slice(left if left > 0 else 0, right if right > 0 else 0),
        )

    def gaps(self, other: "Box") -> tuple[int, int]:
        """The distances across and down to another box; negative by as much as they overlap."""
        return (
            (self.left if self.left > other.left else other.left)
            - (self.right if self.right < other.right else other.right),
            (self.top if self.top > other.top else other.top)
            - (self.bottom if self.bottom < other.bottom else other.bottom),
        )

    def shared(self, other: "Box") -> int:
        """The area that lies in both."""
        if other.top >= self.bottom or other.bottom <= self.top:
            return 0
        across, down = self.gaps(other)
        return across * down if across < 0 else 0

    def around(self, other: "Box") -> "Box":
        """The least box that holds both."""
        return Box(
            self.left if self.left < other.left else other.left,
            self.top if self.top < other.top else other.top,
            self.right if self.right > other.right else other.right,
            self.bottom if self.bottom > other.bottom else other.bottom,
        )

    def padded(self, across: int, down: int) -> "Box":
        return Box(self.left - across, self.top - down, self.right + across, self.bottom + down)

    def moved(self, across: int, down: int) -> "Box":
        return Box(self.left + across, self.top + down, self.right + across, self.bottom + down)
