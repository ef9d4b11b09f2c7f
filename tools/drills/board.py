"""A node's card and the real processes that run on it, for the drills of the card and the broker."""

import atexit
import logging
import os
import pickle
import resource
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack
from functools import cache
from multiprocessing import Pipe
from pathlib import Path

import cv2
import numpy as np
from drills import forkserver
from local_broker import PATIENCE_S, Mosquitto
from local_operator import Operator

from edgegait import sim
from edgegait.admin.client import Client
from edgegait.config.load import Config, load_config
from edgegait.config.node import MqttSettings
from edgegait.gallery.index import sample_of
from edgegait.gallery.store import Gallery
from edgegait.match import load_recogniser
from edgegait.pipeline.pipeline import Pipeline

KEY = f"fleet.key={'k' * 32}"
UNLIMITED = resource.RLIM_INFINITY
WALKS = 2  # in each enrolment
SEARCH_PATH = os.pathsep.join([str(Path(__file__).parents[1]), *filter(None, sys.path)])

logging.getLogger("edgegait").addHandler(logging.NullHandler())  # what a drill itself meets is no news


@cache
def sighting():
    """The end of one rendered walk. Everyone in these drills walks like this."""
    masks = sim.crossing(sim.Person.from_seed(1)).masks()
    return next(each for each in Pipeline(Config(), masks=True).scan(masks) if each.ended)


@cache
def sample():
    return sample_of(sighting().walk, load_recogniser(Config().match), "drill")


def enrol(path, name, samples=None, **label):
    with Gallery(path) as gallery:
        gallery.enrol(name, samples or [sample()] * WALKS, **label)


@cache
def _forkserver():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    program = "import socket; from drills import forkserver; forkserver.serve(socket.socket(fileno=0))"
    with theirs:
        environment = os.environ | {"PYTHONPATH": SEARCH_PATH, "OPENBLAS_NUM_THREADS": "1"}
        parent = subprocess.Popen([sys.executable, "-c", program], stdin=theirs, env=environment)
    atexit.register(lambda: (ours.close(), parent.wait()))
    return ours


def _order(order, *descriptors):
    socket.send_fds(_forkserver(), [pickle.dumps(order)], descriptors)
    return pickle.loads(_forkserver().recv(1024))


class Process:
    """A child of the forkserver. `output` has both of its streams."""

    def __init__(self, function, *args, file_limit=UNLIMITED):
        self._channel, theirs = Pipe()
        reading, writing = os.pipe()
        self.pid = _order((function, args, file_limit), theirs.fileno(), writing)
        theirs.close()
        os.close(writing)
        self.output, self._status = "", None
        self._reader = threading.Thread(target=self._read, args=[reading], daemon=True)
        self._reader.start()

    def call(self, function, *args):
        self._channel.send((function, args))
        assert self._channel.poll(PATIENCE_S), self.output
        return self._channel.recv()

    def walk(self, times=1):
        """The ids of the events."""
        return self.call(forkserver.walk, sighting(), times)

    def signal(self, number):
        if self._status is None:  # until it has been waited for, the id cannot pass to another process
            os.kill(self.pid, number)

    def wait(self):
        if self._status is None:
            self._reader.join(PATIENCE_S)
            assert not self._reader.is_alive(), f"it does not end: {self.output}"
            self._status = _order(self.pid)
            self._channel.close()
        return self._status

    def kill(self):
        self.signal(signal.SIGKILL)
        return self.wait()

    def _read(self, descriptor):
        with os.fdopen(descriptor, errors="replace") as lines:
            for line in lines:
                self.output += line


class Board:
    """One node. `node` is its latest daemon, and `operator` hears it."""

    def __init__(self, testbed, name, *settings):
        self._testbed, self.name = testbed, name
        self.path = testbed.folder / name / "gallery.db"
        self.path.parent.mkdir(exist_ok=True)
        self.file_limit = UNLIMITED
        self.settings = [
            *(f"node.id={name}", f"gallery.path={self.path}", f"mqtt.broker={testbed.broker.url}"),
            *(
                f"camera.source={testbed.scene}",
                "camera.loop=true",
                "vision.refiner=none",
                "fleet.trial_s=0.1",
            ),
            *("alerts.camera=false", *settings),
        ]
        self.node = self.operator = None

    @property
    def config(self):
        return load_config(None, self.settings)

    def spawn(self, function, *args):
        child = Process(function, *args, file_limit=self.file_limit)
        self._testbed.children.append(child)
        return child

    def command(self, *words):
        return self.spawn(forkserver.command, *(f"--set={each}" for each in self.settings), *words)

    def run(self, *words, status=0):
        """What a command prints."""
        child = self.command(*words)
        assert child.wait() == status, child.output
        return child.output

    def start(self):
        self.node = self.command("run")
        return self.node

    def listen(self):
        if self.operator is None:
            topics = [f"edgegait/node/{self.name}/#"]
            client = self._testbed.enter_context(Client(MqttSettings(self._testbed.broker.url), topics))
            self.operator = Operator(client, self.name)
        return self

    def boot(self):
        """Start the node, and wait until it takes requests."""
        self.listen().operator.unread.clear()
        self.start()
        self.operator.online()
        return self

    def stop(self):
        self.node.signal(signal.SIGTERM)
        assert self.node.wait() == 0, self.node.output
        self.await_offline()

    def await_offline(self):
        self.operator.next("availability", lambda value: value == "offline")

    def status(self, **wanted):
        return self.operator.next("status", lambda status: wanted.items() <= status.items())

    def people(self):
        """As the running node lists them."""
        reply = self.operator.ask("people")
        return reply["status"] == "ok" and {each["name"]: each["walks"] for each in reply["data"]["people"]}

    def on_card(self):
        return b"".join(_bytes_of(file) for file in sorted(self.path.parent.iterdir()))


class Testbed(ExitStack):
    """A broker, and boards whose processes all end with the block."""

    def __init__(self, folder, *broker_lines):
        super().__init__()
        self.folder, self.scene = folder, folder / "scene"
        self.scene.mkdir()
        for number in range(25):
            cv2.imwrite(str(self.scene / f"{number}.png"), np.zeros((48, 64), np.uint8))
        self.broker = self.enter_context(Mosquitto(folder))
        self._broker_lines = "max_queued_messages 1000000", *broker_lines
        self.start_broker()
        self.children = []

    def __exit__(self, kind, *rest):
        for child in self.children:
            child.kill()
        if kind is not None:
            print("The last processes said:", *(each.output for each in self.children[-4:]), file=sys.stderr)
        return super().__exit__(kind, *rest)

    def start_broker(self):
        self.broker.start(*self._broker_lines)

    def shut_down_broker(self):
        """In good order, so that it saves what it has acknowledged."""
        self.broker.signal(signal.SIGTERM)
        self.broker.wait()

    def board(self, name, *settings):
        return Board(self, name, *settings)


def _bytes_of(file):
    try:
        return file.read_bytes()
    except FileNotFoundError:  # a journal comes and goes
        return b""
