"""The other files beside a gallery that hold its people: damaged ones that were set aside, and spares.

None of them can be edited with certainty, so an erasure deletes them all.
"""

import fcntl
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

log = logging.getLogger(__name__)

JOURNAL = "-journal"


def damaged(gallery: Path) -> list[Path]:
    """Those that were set aside."""
    return _matching(gallery, r"damaged-\d+")


def every(gallery: Path) -> list[Path]:
    return _matching(gallery, rf"(damaged-\d+|spare-[a-z]+)({JOURNAL})?")


def next_damaged(gallery: Path) -> Path:
    numbers = (int(each.name.rpartition("-")[2]) for each in damaged(gallery))
    return gallery.with_name(f"{gallery.name}.damaged-{max(numbers, default=0) + 1}")


@contextmanager
def spare(gallery: Path, purpose: str) -> Iterator[Path]:
    """A private, empty file for the length of the block. Hold the folder's lock."""
    path = gallery.with_name(f"{gallery.name}.spare-{purpose}")
    try:
        _remove(path)  # a power cut may have left it
        path.touch(0o600)
        yield path
    finally:
        _remove(path)


def delete(gallery: Path) -> list[Path]:
    """Returns those that were there."""
    if found := every(gallery):
        with locked_folder(gallery):
            for each in found:
                each.unlink(missing_ok=True)
                log.warning("%s is deleted, since it may hold someone who is to be erased", each)
    return found


@contextmanager
def locked_folder(gallery: Path) -> Iterator[None]:
    """One process at a time makes or deletes copies, and its changes are on the card when it is done."""
    folder = os.open(gallery.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
        os.fsync(folder)
    finally:
        os.close(folder)


def journal_of(path: Path) -> Path:
    return path.with_name(path.name + JOURNAL)


def _remove(path: Path) -> None:
    journal_of(path).unlink(missing_ok=True)
    path.unlink(missing_ok=True)


def _matching(gallery: Path, ending: str) -> list[Path]:
    pattern = re.compile(rf"{re.escape(gallery.name)}\.{ending}")
    try:
        return sorted(each for each in gallery.parent.iterdir() if pattern.fullmatch(each.name))
    except FileNotFoundError:
        return []
