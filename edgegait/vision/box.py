"""Rectangles in the working resolution."""

from typing import NamedTuple


class Box(NamedTuple):
    """Columns `left` to `right` and rows `top` to `bottom`, the latter of each excluded."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def area(self) -> int:
        return (self.right - self.left) * (self.bottom - self.top)

    @property
    def pixels(self) -> tuple[slice, slice]:
        """An index for the part of the box that lies within an image."""
        left, top, right, bottom = self
        return slice(max(top, 0), max(bottom, 0)), slice(max(left, 0), max(right, 0))

    def gaps(self, other: "Box") -> tuple[int, int]:
        """The distances across and down to another box; negative by as much as they overlap."""
        return (
            max(self.left, other.left) - min(self.right, other.right),
            max(self.top, other.top) - min(self.bottom, other.bottom),
        )

    def shared(self, other: "Box") -> int:
        """The area that lies in both."""
        across, down = self.gaps(other)
        return across * down if across < 0 and down < 0 else 0

    def around(self, other: "Box") -> "Box":
        """The least box that holds both."""
        return Box(
            min(self.left, other.left),
            min(self.top, other.top),
            max(self.right, other.right),
            max(self.bottom, other.bottom),
        )

    def padded(self, across: int, down: int) -> "Box":
        return Box(self.left - across, self.top - down, self.right + across, self.bottom + down)

    def moved(self, across: int, down: int) -> "Box":
        return Box(self.left + across, self.top + down, self.right + across, self.bottom + down)
