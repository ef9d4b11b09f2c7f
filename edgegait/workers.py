"""Spreads a command's work over the cores. It is not for a node, whose threads and memory forbid it."""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from edgegait.errors import EdgegaitError

T = TypeVar("T")
R = TypeVar("R")

_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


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
    """Each worker has its own pipe. The standard pools share one, and hang if a worker ends as it writes."""
    context, pipes = multiprocessing.get_context("fork"), []
    with ExitStack() as stack:
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)  # until a worker has its handlers
        try:
            for _ in range(count):
                ours, theirs = context.Pipe()
                pipes.append(stack.enter_context(ours))
                worker = context.Process(target=_serve, args=(work, items, theirs), daemon=True)
                with theirs:
                    worker.start()
                stack.callback(worker.join)
                stack.callback(worker.kill)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        yield _results(pipes, len(items))


def _results(idle: list[Connection], total: int) -> Iterator[Any]:
    """In the items' order, and so is an item's error."""
    busy: dict[Any, int] = {}  # the item's number, by its worker's pipe
    outcomes: dict[int, tuple[Any, Exception | None]] = {}
    given = 0
    for number in range(total):
        try:
            while True:
                while idle and given < total:
                    (pipe := idle.pop()).send(given)
                    busy[pipe], given = given, given + 1
                if number in outcomes:
                    break
                ready: Any = wait(list(busy))[0]
                outcomes[busy.pop(ready)] = ready.recv()
                idle.append(ready)
        except (EOFError, OSError):
            raise EdgegaitError(
                "a worker was killed, perhaps for memory: try `taskset -c 0 edgegait`"
            ) from None
        result, error = outcomes.pop(number)
        if error is not None:
            raise error
        yield result


def _serve(work: Callable[[T], R], items: Sequence[T], pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends it to all, and it is the parent's
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    while True:
        item = items[pipe.recv()]
        try:
            pipe.send((work(item), None))
        except Exception as error:
            if not isinstance(error, EdgegaitError | OSError):
                traceback.print_exc()  # a bug's traceback does not cross the pipe
            pipe.send((None, error))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)
