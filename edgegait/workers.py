"""Spreads a command's work over the cores. It is not for a node, whose threads and memory forbid it."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, contextmanager, nullcontext
from multiprocessing.connection import wait
from typing import Any, TypeVar

from edgegait.errors import EdgegaitError

T = TypeVar("T")
R = TypeVar("R")

_job: tuple[Callable[[Any], Any], Sequence[Any]]  # in a worker


def usable_cores() -> int:
    """As `taskset` or a container leaves them. One where a process cannot safely fork."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1


def spread(work: Callable[[T], R], items: Sequence[T], cores: int) -> AbstractContextManager[Iterator[R]]:
    """`map(work, items)`, in so many forked processes. Enter it before any thread starts.

    Only the results and errors are pickled. What `work` changes is lost, and it must use no open database.
    """
    count = min(cores, len(items))
    return _forked(work, items, count) if count > 1 else nullcontext(map(work, items))


@contextmanager
def _forked(work: Callable[[T], R], items: Sequence[T], count: int) -> Iterator[Iterator[R]]:
    context = multiprocessing.get_context("fork")
    unwanted, give_up = context.Pipe(duplex=False)
    with unwanted, give_up, ProcessPoolExecutor(count, context, _begin, (work, items, unwanted)) as pool:
        try:
            yield pool.map(_do, range(len(items)))
        except BrokenProcessPool:
            raise EdgegaitError(
                "a worker was killed, perhaps for memory: try `taskset -c 0 edgegait`"
            ) from None
        finally:
            give_up.send(None)  # or Ctrl-C would wait for the items that have begun


def _begin(work: Callable[[T], R], items: Sequence[T], unwanted: Any) -> None:
    global _job
    _job = work, items
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends it to all, and it is the parent's
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    parent = multiprocessing.parent_process()

    def end_with_parent() -> None:
        wait([unwanted, *([parent.sentinel] if parent else [])])
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _do(number: int) -> Any:
    work, items = _job
    return work(items[number])
