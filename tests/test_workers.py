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
