"""When something happened, in a form that outlives a restart and a jump of the wall clock."""

import ctypes
import time
from collections.abc import Callable
from datetime import datetime, timezone
from functools import cache
from pathlib import Path

import msgspec

from edgegait.names import new_id

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_SYNCHRONISED = Path("/run/systemd/timesync/synchronized")
_VOUCHED_FOR_S = 32_000  # by each answer of a time server; the kernel allows the same
_TIME_ERROR = 5  # the answer of adjtimex(2) while nothing disciplines the clock
_TIMEX_BYTES = 512  # more than its structure takes on any system
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # the first also runs during a suspend


class Moment(msgspec.Struct, frozen=True):
    """A reading of both clocks."""

    wall_s: float
    boot: str  # readings of `uptime_s` compare only within one boot
    uptime_s: float
    clock_set: bool = False  # a time server has vouched for `wall_s`

    @classmethod
    def now(cls) -> "Moment":
        boot, origin_s = _boot()
        return cls(time.time(), boot, time.clock_gettime(_CLOCK) - origin_s, clock_is_set())

    def again(self) -> "Moment":
        """As `now`, for a loop. Whether the clock is set is asked once a second, and after any jump."""
        wall_s, uptime_s = time.time(), time.clock_gettime(_CLOCK) - _boot()[1]
        steady = uptime_s // 1 == self.uptime_s // 1 and abs(wall_s - self.wall_s) < 1
        return Moment(wall_s, self.boot, uptime_s, self.clock_set) if steady else Moment.now()

    @property
    def text(self) -> str:
        """RFC 3339, in UTC, to the millisecond."""
        moment = datetime.fromtimestamp(self.wall_s, timezone.utc)
        return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    @property
    def time_of_day(self) -> tuple[int, int]:
        """Hour and minute, in this machine's time zone."""
        local = time.localtime(self.wall_s)
        return local.tm_hour, local.tm_min

    def age_s(self, now: "Moment") -> float:
        """Exact within one boot. Across boots it is the wall clock's word, and at least the uptime."""
        if self.boot == now.boot:
            return now.uptime_s - self.uptime_s
        return max(now.wall_s - self.wall_s, now.uptime_s)

    def surely_within(self, limit_s: float, now: "Moment") -> bool:
        """Never across boots: a board with no battery clock cannot tell how long it was off."""
        return self.boot == now.boot and self.age_s(now) <= limit_s


def clock_is_set() -> bool:
    """The kernel knows for any time service. systemd's own leaves a file too, which a sandbox may read.

    The file outlasts a jump of the clock, but it bears the time of the latest answer, which gives that away.
    """
    ask = _adjtimex()
    if ask is not None and 0 <= ask(ctypes.create_string_buffer(_TIMEX_BYTES)) < _TIME_ERROR:
        return True
    try:
        return -1 < time.time() - _SYNCHRONISED.stat().st_mtime < _VOUCHED_FOR_S
    except OSError:
        return False


@cache
def _adjtimex() -> Callable[[object], int] | None:
    return getattr(ctypes.CDLL(None), "adjtimex", None)


@cache
def _boot() -> tuple[str, float]:
    """The boot's id and start. Where the system does not name its boots, each process counts as one."""
    try:
        return _BOOT_ID.read_text().strip(), 0.0
    except OSError:
        return new_id(), time.clock_gettime(_CLOCK)
