"""Fixtures that several test files share. With EDGEGAIT_NO_SKIP=1, a skip is a failure."""

import os

# Set before numpy loads, as the commands do. The workers would otherwise fight over the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import local_broker
import pytest
from hypothesis import settings

from edgegait import native

pytest_plugins = ["console_rig"]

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


@pytest.fixture(scope="session", autouse=True)
def _kernels():
    """A first build would use up the patience of whichever test met it."""
    native.load(allow_jit=True)


@pytest.fixture(scope="session")
def eventually():
    """`eventually(condition)` waits until it returns something true, and returns that."""
    return local_broker.eventually


@pytest.fixture(scope="session")
def program():
    """`program(name)` is the path of an installed program. Where it is missing, the test is skipped."""
    return lambda name: local_broker.find_program(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture
def stopped_mosquitto(program, tmp_path_factory):
    """A broker that has its port, and has not been started."""
    program("mosquitto")
    with local_broker.Mosquitto(tmp_path_factory.mktemp("mosquitto")) as broker:
        yield broker


@pytest.fixture
def mosquitto(stopped_mosquitto):
    """A running broker that lets anyone in. `url` and `port` say where; `stop` and `start` restart it."""
    return stopped_mosquitto.start()
