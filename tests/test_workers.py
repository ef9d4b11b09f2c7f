"""Work that is spread over forked processes."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

# In a process of its own, since pytest's may have threads.
START = """
import os, signal, sys, time
from edgegait.errors import EdgegaitError, SourceError
from edgegait.workers import spread
"""


def run(script):
    """It ends only when every worker has let go of the pipe."""
    done = subprocess.run([sys.executable, "-c", START + script], capture_output=True, text=True, timeout=120)
    return done.stdout.split() or done.stderr


def test_results_come_in_order_from_other_processes():
    script = """
with spread(lambda n: (time.sleep(0.05 * (n == 0)), n, os.getpid())[1:], range(9), 3) as results:
    numbers, pids = zip(*results)
print(*numbers, os.getpid() in pids)
"""
    assert run(script) == [*"012345678", "False"]


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("raise SourceError('unreadable')", "unreadable"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "killed,"),
        ("print('orphaned', flush=True); os.kill(os.getppid(), signal.SIGKILL); time.sleep(600)", "orphaned"),
    ],
)
def test_no_worker_outlives_a_failure(fault, said):
    script = f"""
def work(number):
    if number == 0:
        {fault}
    time.sleep(600)
try:
    with spread(work, range(9), 2) as results:
        list(results)
except EdgegaitError as error:
    print(error)
"""
    assert said in run(script)


@pytest.mark.parametrize(
    ("fault", "said"),
    [("raise SourceError('unreadable')", "unreadable"), ("os.kill(os.getpid(), signal.SIGKILL)", "killed,")],
)
def test_a_failure_while_large_results_are_on_their_way_does_not_hang(fault, said):
    script = f"""
def work(number):
    if number == 2:
        {fault}
    return bytes(5_000_000)
for _ in range(5):
    try:
        with spread(work, range(40), 3) as results:
            sum(map(len, results))
    except EdgegaitError as error:
        print(error)
"""
    assert run(script).count(said) == 5


def test_the_results_before_an_error_still_come():
    script = """
def work(number):
    time.sleep(0.2 * (number == 0))
    if number == 2:
        raise SourceError('unreadable')
    return number
try:
    with spread(work, range(9), 3) as results:
        for each in results:
            print(each)
except SourceError as error:
    print(error)
"""
    assert run(script) == ["0", "1", "unreadable"]


def test_ctrl_c_ends_the_workers_without_a_word():
    script = """
os.setpgrp()
os.dup2(1, 2)
try:
    with spread(lambda n: (n or os.killpg(0, signal.SIGINT), time.sleep(600)), range(9), 3) as results:
        list(results)
except KeyboardInterrupt:
    print("stopped")
"""
    assert run("signal.signal(signal.SIGINT, signal.default_int_handler)" + script) == ["stopped"]
