"""The README's journeys, typed into a shell line by line. A video stands in for the camera."""

import os
import re
import signal
import subprocess
import sysconfig
from contextlib import ExitStack
from pathlib import Path

import pytest
from node_rig import ADA, pictures

from edgegait.capture.frame import Frame
from edgegait.sim import write_video

ROOT = Path(__file__).parent.parent
ONE_NODE, FLASH, OPERATE = (
    block.splitlines()
    for block in re.findall(
        r"^```sh\n(.*?)^```", (ROOT / "README.md").read_text(encoding="utf-8"), re.M | re.S
    )
)
ENROLMENT_S = 200  # four walks take 20 s at a camera's pace


class Terminals:
    """A newcomer's shell, in an empty home folder. `swaps` say how this machine differs from theirs."""

    def __init__(self, home, stack):
        self.home, self.swaps, self._stack, self._exports = home, {}, stack, []
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"], "/usr/sbin"])
        cache = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
        self._env = os.environ | {"HOME": str(home), "PATH": path, "XDG_CACHE_HOME": cache}

    def start(self, line):
        """Returns a function that gives what it has printed so far."""
        return self._open(line)[1]

    def run(self, line):
        if line.startswith("export "):
            self._exports.append(line)
        process, printed = self._open(line)
        assert process.wait(ENROLMENT_S) == 0, printed()
        return printed()

    def _open(self, line):
        for theirs, ours in self.swaps.items():
            line = line.replace(theirs, ours)
        log = self.home / f"{len(list(self.home.glob('*.log')))}.log"
        with log.open("w") as out:
            words = ["bash", "-c", "\n".join([*self._exports, line])]
            options = {"stdout": out, "stderr": out, "cwd": self.home, "env": self._env}
            process = self._stack.enter_context(subprocess.Popen(words, start_new_session=True, **options))
        self._stack.callback(lambda: process.poll() is None and os.killpg(process.pid, signal.SIGKILL))
        return process, log.read_text


@pytest.fixture
def shell(tmp_path, program):
    program("mosquitto_pub")
    write_video(tmp_path / "camera.avi", (Frame(0, 0, image) for image in pictures(ADA)[8:-8]))
    with ExitStack() as stack:
        yield Terminals(tmp_path, stack)


def test_a_node_on_this_machine(shell, mosquitto, eventually):
    run, subscribe, enrol, push = ONE_NODE
    shell.swaps = {
        "--source 0": "--source camera.avi --loop",
        "mqtt://localhost": mosquitto.url,
        "mosquitto_sub": f"mosquitto_sub -h 127.0.0.1 -p {mosquitto.port}",
        "mosquitto_pub": f"mosquitto_pub -h 127.0.0.1 -p {mosquitto.port}",
    }
    shell.start(run)
    heard = shell.start(subscribe)
    eventually(lambda: "gate/config" in heard(), ENROLMENT_S)
    shell.run(enrol)
    shell.run(push)
    eventually(lambda: re.search(r'gate/config .*"applied".*"all":1.*"name":"anyone"', heard()), ENROLMENT_S)
    eventually(lambda: re.search(r'gate/alert .*"person":"Ada Lovelace"', heard()), ENROLMENT_S)


def test_a_fleet_of_boards(shell, stopped_mosquitto, eventually):
    init, broker, _build_image, provision = FLASH  # tools/qemu/prove builds an image and boots it
    export, status, enrol, write, push, watch = OPERATE
    shell.swaps = {"broker.local": f"127.0.0.1:{stopped_mosquitto.port}", "/media/$USER/": ""}
    shell.run(init)
    logged = shell.start(broker)
    eventually(lambda: "running" in logged())
    shell.run("mkdir bootfs etc")
    shell.run(provision)

    # What the two services do at boot.
    shell.run(f"edgegait prepare config bootfs etc '{ROOT}/firmware_config/profiles'")
    shell.start(
        "edgegait --config etc/edgegait.toml --set fleet.trial_s=2 run --db g.db --source camera.avi --loop"
    )

    shell.run(export)
    eventually(lambda: re.search("gate.*online.*streaming", shell.run(status)), ENROLMENT_S)
    assert "Ada Lovelace" in shell.run(enrol)
    shell.run(write)
    assert "alerts.rules" in shell.run(push)
    seen = shell.start(watch)
    eventually(lambda: re.search("gate +match +Ada Lovelace", seen()), ENROLMENT_S)
