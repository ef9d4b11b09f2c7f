"""Readings for the status message. Those that a system does not offer are None."""

import mmap
import time
from pathlib import Path

_STATM = Path("/proc/self/statm")
_THERMAL = Path("/sys/class/thermal/thermal_zone0/temp")  # the CPU's, on a Pi and on a Jetson
_FPS_WINDOW_S = 2.0


class Pace:
    """How the frames are coming. The frame thread counts, the keeper measures, and any thread reads."""

    def __init__(self) -> None:
        self.latest_frame = -1
        self.latest_s = -float("inf")
        self.fps = 0.0
        self._frames = 0
        self._window = time.monotonic(), 0

    def count(self, index: int) -> None:
        self.latest_frame, self.latest_s = index, time.monotonic()
        self._frames += 1

    def measure(self) -> None:
        now_s, frames = time.monotonic(), self._frames
        since_s, before = self._window
        if now_s - since_s >= _FPS_WINDOW_S:
            self.fps = (frames - before) / (now_s - since_s)
            self._window = now_s, frames


def memory_mib() -> float | None:
    """Resident memory."""
    try:
        return round(int(_STATM.read_text().split()[1]) * mmap.PAGESIZE / 2**20, 1)
    except OSError:
        return None


def temperature_c() -> float | None:
    try:
        return round(int(_THERMAL.read_text()) / 1000, 1)
    except OSError:
        return None
