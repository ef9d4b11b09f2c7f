"""A node under test, with a camera and an operator that the test controls."""

import queue
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np
from click.testing import CliRunner
from local_operator import Operator
from walking import scan

from edgegait.admin.client import Client
from edgegait.capture.frame import Frame
from edgegait.cli import edgegait
from edgegait.config.load import Config, load_config
from edgegait.config.node import MqttSettings
from edgegait.gallery.index import sample_of
from edgegait.gallery.outbox import Outbox
from edgegait.gallery.store import Gallery
from edgegait.match import load_recogniser
from edgegait.node.daemon import Node
from edgegait.sim import Conditions, Person, crossing

ADA, BOB = 1, 2  # seeds
UNLIKE_ADA = 6  # Bob is like enough to be `undecided` first, which is one more event
NAME = "Dr. Ada O'Neil/+#"
FPS = 25.0
PATIENCE_S = 30
GREY = Conditions(grey=True)
BLANK = np.zeros((48, 64), np.uint8)
KEY = f"fleet.key={'k' * 32}"


def cli(*words, code=0):
    """What a command prints, to both streams."""
    result = CliRunner().invoke(edgegait, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def decided(events):
    """Without those that only say that a walker is in view."""
    return [each for each in events if each.reason != "undecided"]


def retained(settings, topic="edgegait/gallery/#"):
    with Client(settings, [topic]) as client:
        return {each.topic: each.payload for each in client.catch_up() if each.retained}


def shared_people(settings):
    """The retained listings and walks, without the tombstones, the index and the keyring."""
    found = retained(settings, "edgegait/gallery/@people/#")
    return {topic: payload for topic, payload in found.items() if "/@people/@" not in topic}


@cache
def pictures(seed, take=0):
    scene = crossing(Person.from_seed(seed), take=take, conditions=GREY)
    return [frame.image.copy() for frame in scene.frames()]


@cache
def walk(seed, take):
    frames = (Frame(index, index / FPS, image) for index, image in enumerate(pictures(seed, take)))
    sightings = scan(frames, Config().vision, Config().gait)
    return next(each.walk for each in sightings if each.ended and each.walk)


class FakeCamera:
    """A source that shows what the test gives it, as fast as the node takes it, and `idle` in between."""

    name = "camera"

    def __init__(self, idle=None):
        self.state = "streaming"
        self.idle = idle
        self.fps = FPS  # that its frames' times say
        self._acts = queue.SimpleQueue()
        self._done = queue.SimpleQueue()

    def play(self, images):
        self._acts.put(images)

    def show(self, images):
        self.play(images)
        self._done.get(timeout=PATIENCE_S)

    def frames(self):
        for index, image in enumerate(self._images()):
            yield Frame(index, index / self.fps, image)

    def _images(self):
        while True:
            try:
                images = self._acts.get(timeout=1 / FPS)
            except queue.Empty:
                if (idle := self.idle) is not None:
                    yield idle
                continue
            if images is None:
                return
            yield from images
            self._done.put(None)

    def close(self):
        self._acts.put(None)


class Site:
    """A gallery and a broker, with the means to put a node and an operator there."""

    def __init__(self, path, broker, *words, node="gate"):
        self.path = path
        self.id = node
        self._words = words
        self.broker = broker

    def config(self, *words):
        broker = [] if self.broker is None else [f"mqtt.broker={self.broker.url}"]
        return load_config(
            None, [f"node.id={self.id}", f"gallery.path={self.path}", *broker, *self._words, *words]
        )

    def enrol(self, name, seed, takes=(1, 2), **label):
        with Gallery(self.path) as gallery:
            recogniser = load_recogniser(Config().match)
            return gallery.enrol(
                name, [sample_of(walk(seed, take), recogniser, "gate") for take in takes], **label
            )

    def people(self):
        with Gallery(self.path) as gallery:
            return {person.name: person.walks for person in gallery.people()}

    def outbox(self, kind="event"):
        with Gallery(self.path) as gallery:
            return [report for _, report in Outbox(gallery.database, kind, 100).after(0, 100)]

    def on_disk(self):
        return b"".join(file.read_bytes() for file in self.path.parent.iterdir())

    @contextmanager
    def node(self, *words, on_event=None, idle=None):
        camera = FakeCamera(idle)
        node = Node(self.config(*words), camera, on_event)
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(node.run)
            try:
                yield camera
            finally:
                node.stop()
                running.result(PATIENCE_S)

    @contextmanager
    def operator(self):
        with Client(MqttSettings(self.broker.url), [f"edgegait/node/{self.id}/#"]) as client:
            yield Operator(client, self.id)

    @contextmanager
    def online(self, *words, idle=None):
        with self.operator() as operator, self.node(*words, idle=idle) as camera:
            operator.online()
            yield camera, operator
