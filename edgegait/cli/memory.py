"""What `edgegait run` does to its own process to stay small."""

import ctypes
import mmap
import sys
from itertools import pairwise
from pathlib import Path

M_ARENA_MAX = -8  # from glibc's malloc.h


def share_one_heap() -> None:
    """glibc gives each thread a heap of its own, and its spare room costs 2 MiB with sharing on."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_ARENA_MAX, 1)


def release_startup_code() -> None:
    """Most code and tables that the libraries used as they loaded are not needed again. The rest returns."""
    if sys.platform != "linux":
        return
    advise = ctypes.CDLL(None).madvise
    lines = [line.split() for line in Path("/proc/self/maps").read_bytes().splitlines()]
    for (span, rights, *_, file), (_, next_rights, *_, next_file) in pairwise(lines):
        # A library's last read-only part holds its relocations, which are not in the file, so it stays.
        tables = rights == b"r--p" and next_file == file and next_rights in (b"r--p", b"r-xp")
        if b".so" in file and (rights == b"r-xp" or tables):
            start, end = (int(address, 16) for address in span.split(b"-"))
            advise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
