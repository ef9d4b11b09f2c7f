"""A node under test, with a camera and an operator that the test controls."""

import json
import queue
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

from edgegait.capture.frame import Frame
from edgegait.fleet.client import Client
from edgegait.fleet.settings import MqttSettings
from edgegait.gait.finder import WalkFinder
from edgegait.gallery.outbox import Outbox
from edgegait.gallery.store import Gallery
from edgegait.match import load_recogniser
from edgegait.node.config import Config, load_config
from edgegait.node.daemon import Node
from edgegait.node.roster import Roster
from edgegait.sim import Conditions, Person, crossing

ADA, BOB = 1, 2  # seeds
NAME = "Dr. Ada O'Neil/+#"
FPS = 25.0
PATIENCE_S = 30
GREY = Conditions(grey=True)


@cache
def pictures(seed, take=0):
    scene = crossing(Person.from_seed(seed), take=take, conditions=GREY)
    return [frame.image.copy() for frame in scene.frames()]


@cache
def walk(seed, take):
    finder = WalkFinder(Config().vision, Config().gait)
    frames = (Frame(index, index / FPS, image) for index, image in enumerate(pictures(seed, take)))
    sightings = [each for frame in frames for each in finder.feed(frame)] + finder.finish()
    return next(each.walk for each in sightings if each.ended and each.walk)


class Stage:
    """A source that shows what the test gives it, as fast as the node takes it."""

    name = "stage"

    def __init__(self):
        self.state = "streaming"
        self._acts = queue.SimpleQueue()
        self._done = queue.SimpleQueue()

    def show(self, images):
        self._acts.put(images)
        self._done.get(timeout=PATIENCE_S)

    def frames(self):
        index = 0
        for images in iter(self._acts.get, None):
            for image in images:
                yield Frame(index, index / FPS, image)
                index += 1
            self._done.put(None)

    def close(self):
        self._acts.put(None)


class Operator:
    """Hears all that the node publishes, and reads each topic in order."""

    def __init__(self, client):
        self._client = client
        self.unread = []

    def next(self, leaf, wanted=lambda _: True):
        arrivals = self._client.messages(PATIENCE_S)
        while True:
            for message in [each for each in self.unread if each.topic == f"edgegait/node/gate/{leaf}"]:
                self.unread.remove(message)
                value = message.payload.decode() if leaf == "availability" else json.loads(message.payload)
                if wanted(value):
                    return value
            self.unread.append(next(arrivals))

    def online(self):
        self.next("availability", lambda value: value == "online")

    def send(self, command, payload):
        self._client.publish(f"edgegait/node/gate/request/{command}", payload)

    def ask(self, command, **request):
        self.send(command, json.dumps(request).encode())
        return self.next(f"response/{command}")

    def has(self, leaf):
        return any(message.topic.endswith(f"/{leaf}") for message in self.unread)


class Site:
    """A gallery and a broker, with the means to put a node and an operator there."""

    def __init__(self, path, broker):
        self.path = path
        self.broker = broker

    def config(self, *words):
        broker = [] if self.broker is None else [f"mqtt.broker={self.broker.url}"]
        return load_config(None, ["node.id=gate", f"gallery.path={self.path}", *broker, *words])

    def enrol(self, name, seed, takes=(1, 2)):
        with Gallery(self.path) as gallery:
            roster = Roster(gallery, load_recogniser(Config().match))
            return gallery.enrol(name, [roster.sample(walk(seed, take), camera="gate") for take in takes])

    def people(self):
        with Gallery(self.path) as gallery:
            return {person.name: person.walks for person in gallery.people()}

    def outbox(self, lane="event"):
        with Gallery(self.path) as gallery:
            return [report for _, report in Outbox(gallery.database, lane, 100).after(0, 100)]

    def on_disk(self):
        return b"".join(file.read_bytes() for file in self.path.parent.iterdir())

    @contextmanager
    def node(self, *words, on_event=None):
        stage = Stage()
        node = Node(self.config(*words), stage, on_event)
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(node.run)
            try:
                yield stage
            finally:
                node.stop()
                running.result(PATIENCE_S)

    @contextmanager
    def operator(self):
        with Client(MqttSettings(self.broker.url), ["edgegait/node/gate/#"]) as client:
            yield Operator(client)

    @contextmanager
    def online(self, *words):
        with self.operator() as operator, self.node(*words) as stage:
            operator.online()
            yield stage, operator
