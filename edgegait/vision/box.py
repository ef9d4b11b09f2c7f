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

    # The tracker calls these many times a frame, and a conditional is thrice as quick as `min` or `max`.

    def gaps(self, other: "Box") -> tuple[int, int]:
        """The distances across and down to another box; negative by as much as they overlap."""
        (l1, t1, r1, b1), (l2, t2, r2, b2) = self, other
        return (l1 if l1 > l2 else l2) - (r1 if r1 < r2 else r2), (t1 if t1 > t2 else t2) - (
            b1 if b1 < b2 else b2
        )

    def shared(self, other: "Box") -> int:
        """The area that lies in both."""
        across, down = self.gaps(other)
        return across * down if across < 0 and down < 0 else 0

    def around(self, other: "Box") -> "Box":
        """The least box that holds both."""
        (l1, t1, r1, b1), (l2, t2, r2, b2) = self, other
        return Box(l1 if l1 < l2 else l2, t1 if t1 < t2 else t2, r1 if r1 > r2 else r2, b1 if b1 > b2 else b2)

    def padded(self, across: int, down: int) -> "Box":
        return Box(self.left - across, self.top - down, self.right + across, self.bottom + down)

    def moved(self, across: int, down: int) -> "Box":
        return Box(self.left + across, self.top + down, self.right + across, self.bottom + down)
