"""Decides what work a node that cannot keep up leaves undone."""

from typing import Literal, get_args

# Least useful first: the outlines of all but the tallest person, names before a walk's end, and a third of
# the frames. Past that the camera's oldest frames are dropped.
Work = Literal["further_outlines", "early_names", "frames"]
ORDER: tuple[Work, ...] = get_args(Work)

WINDOW_S = 2.0
OVERLOADED, RELIEVED = 0.8, 0.35  # shares of the time that frames take
RELIEF_S = 20.0  # of that before a piece of work is taken up again
RETRY_S = 300.0  # with no overload, likewise; or a node whose usual load lies between would shed for good


class Load:
    """Sheds one more piece of work for each window in which the frames took nearly all the time."""

    def __init__(self) -> None:
        self.shed: tuple[Work, ...] = ()
        self._since_s = float("inf")  # when this window began
        self._relieved_s = self._coped_s = 0.0  # since when it has been relieved, and not overloaded
        self._spent_s = 0.0

    def add(self, time_s: float, spent_s: float) -> None:
        """A frame's own time, and how long the work on it took by the clock."""
        if time_s < self._since_s:
            self._since_s = self._relieved_s = self._coped_s = time_s
            self._spent_s = 0.0
        if (lasted_s := time_s - self._since_s) >= WINDOW_S:
            share, count = self._spent_s / lasted_s, len(self.shed)
            if share > RELIEVED:
                self._relieved_s = time_s
            if share > OVERLOADED:
                count, self._coped_s = count + 1, time_s
            elif time_s - self._relieved_s >= RELIEF_S or time_s - self._coped_s >= RETRY_S:
                count, self._relieved_s, self._coped_s = max(count - 1, 0), time_s, time_s
            self.shed, self._since_s, self._spent_s = ORDER[:count], time_s, 0.0
        self._spent_s += min(spent_s, WINDOW_S / 2)  # one stall is no overload
