"""Fixtures that several test files share. With EDGEGAIT_NO_SKIP=1, a skip is a failure."""

import getpass
import os
import shutil
import socket
import subprocess
import time

import pytest
from hypothesis import settings

PATIENCE_S = 30.0  # reached only by a test that is failing

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def _forbid_skip(report):
    if os.environ.get("EDGEGAIT_NO_SKIP") == "1" and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"EDGEGAIT_NO_SKIP=1 allows no skip. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))


def _eventually(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


@pytest.fixture(scope="session")
def eventually():
    """`eventually(condition)` waits until it returns something true, and returns that."""
    return _eventually


@pytest.fixture(scope="session")
def program():
    """`program(name)` is the path of an installed program. Where it is missing, the test is skipped."""

    def find(name):
        # Distributions and Homebrew put the broker in sbin, which a user's PATH may lack.
        folders = [os.environ.get("PATH", ""), "/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin"]
        return shutil.which(name, path=os.pathsep.join(folders)) or pytest.skip(f"{name} is not installed")

    return find


class Mosquitto:
    """A broker on a free loopback port. It keeps nothing across a restart unless it is told to."""

    def __init__(self, executable, folder):
        self._executable = executable
        self._folder = folder
        self._process = None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"mqtt://127.0.0.1:{self.port}"

    def start(self, *lines):
        """`lines` are added to the broker's config, after its listener."""
        config = self._folder / "mosquitto.conf"
        base = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1", "allow_anonymous true"]
        config.write_text("\n".join([*base, "set_tcp_nodelay true", *lines, ""]))
        return self.start_from(config)

    def start_from(self, config):
        """`config` is a whole file, which listens on this broker's port."""
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen([self._executable, "-c", config], stdout=log, stderr=log)
        _eventually(self._listening)
        return self

    def signal(self, number):
        self._process.send_signal(number)

    def stop(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def _listening(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture
def stopped_mosquitto(program, tmp_path_factory):
    """A broker that has its port, and has not been started."""
    broker = Mosquitto(program("mosquitto"), tmp_path_factory.mktemp("mosquitto"))
    yield broker
    broker.stop()


@pytest.fixture
def mosquitto(stopped_mosquitto):
    """A running broker that lets anyone in. `url` and `port` say where; `stop` and `start` restart it."""
    return stopped_mosquitto.start()
