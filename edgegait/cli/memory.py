"""What `edgegait run` does to its own process to stay small."""

import ctypes
import mmap
import sys
from pathlib import Path

M_ARENA_MAX = -8  # from glibc's malloc.h


def share_one_heap() -> None:
    """glibc gives each thread a heap of its own, and its spare room costs 2 MiB with sharing on."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_ARENA_MAX, 1)


def release_startup_code() -> None:
    """Most code that the libraries ran as they loaded never runs again. What does is mapped back in."""
    if sys.platform != "linux":
        return
    advise = ctypes.CDLL(None).madvise
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, rights, *_, file = line.split()
        if rights == b"r-xp" and b".so" in file:
            start, end = (int(address, 16) for address in span.split(b"-"))
            advise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
