"""Real brokers on the loopback interface, for the tests, the benchmarks and the fault drills."""

import getpass
import os
import shutil
import socket
import subprocess
import time

PATIENCE_S = 30.0  # reached only by something that is failing


def eventually(condition, patience_s=PATIENCE_S):
    """Wait until `condition()` returns something true, and return that."""
    deadline = time.monotonic() + patience_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


def find_program(name):
    """Its path, or None."""
    # Distributions and Homebrew put the broker in sbin, which a user's PATH may lack.
    folders = [os.environ.get("PATH", ""), "/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin"]
    return shutil.which(name, path=os.pathsep.join(folders))


class Mosquitto:
    """A broker on a free loopback port. It keeps nothing across a restart unless it is told to."""

    PROGRAM = "mosquitto"

    def __init__(self, folder):
        self._executable = find_program(self.PROGRAM) or self.PROGRAM
        self._folder = folder
        self._process = None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"mqtt://127.0.0.1:{self.port}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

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
        eventually(self._listening)
        return self

    def signal(self, number):
        self._process.send_signal(number)

    def wait(self):
        self._process.wait(PATIENCE_S)

    def stop(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def _listening(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Nats(Mosquitto):
    """The MQTT listener of a NATS server, with its stock limits. It shares no code with Mosquitto."""

    PROGRAM = "nats-server"

    def start(self):
        config = self._folder / "nats.conf"
        config.write_text(
            f'server_name: test\nlisten: "127.0.0.1:-1"\njetstream {{ store_dir: "{self._folder}" }}\n'
            f'mqtt {{ listen: "127.0.0.1:{self.port}" }}\n'
        )
        return self.start_from(config)
