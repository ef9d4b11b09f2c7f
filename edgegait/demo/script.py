"""The demo: enrols and recognises rendered walkers, and talks to the node only through MQTT."""

import queue
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import msgspec

from edgegait import native
from edgegait.admin.client import Client
from edgegait.capture.frame import Frame, State
from edgegait.config.load import Config
from edgegait.config.node import MqttSettings, NodeSettings
from edgegait.config.stages import GallerySettings
from edgegait.demo.broker import embedded_broker
from edgegait.errors import EdgegaitError
from edgegait.events import Event, Reason
from edgegait.mqtt.protocol import Response, Status, Topics
from edgegait.node.daemon import Node
from edgegait.sim import Person, Scene, crossing

PEOPLE = {"Ada Lovelace": 1, "Grace Hopper": 2, "Alan Turing": 3}  # the seed of each one's build and gait
STRANGER = 6
WALKS = 3
MAX_TAKES = 8  # walks offered to one enrolment; recognition uses the next, which was never enrolled
PATIENCE_S = 60.0  # for one walk to be rendered and reported, on a small and busy board
POLL_S = 0.2

T = TypeVar("T")


def run_demo(base: Config, say: Callable[[str], None]) -> None:
    """Report each step through `say`. Raises if the node gets anyone wrong."""
    native.load(allow_jit=True)  # ahead of the node, which would refuse a desktop that has no linker
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory(prefix="edgegait-demo-"))
        config = Config(
            node=NodeSettings(id="demo"),
            vision=base.vision,
            gait=base.gait,
            match=base.match,
            gallery=GallerySettings(path=str(Path(folder, "gallery.db"))),
            mqtt=MqttSettings(broker=stack.enter_context(embedded_broker())),
        )
        topics = Topics(config.mqtt.prefix, config.node.id)
        client = stack.enter_context(Client(config.mqtt, [topics["#"]]))
        camera = _RenderedCamera()
        node = Node(config, camera)
        pool = stack.enter_context(ThreadPoolExecutor(1, "node"))
        stack.callback(node.stop)
        operator = _Operator(client, topics, camera, pool.submit(node.run), say)

        next(operator.receive("status", Status))
        say(f"A node is online at {config.mqtt.broker}, watching rendered walkers.")
        say(f"\nEnrolling by MQTT, on {topics['request/enroll']}")
        for name, seed in PEOPLE.items():
            operator.enrol(name, seed)
        say(f"\nEach walks past again, and then a stranger. From {topics['event']}")
        wrong = [
            name or "the stranger"
            for name, seed in [*PEOPLE.items(), (None, STRANGER)]
            if not operator.recognise(name, seed)
        ]
    if wrong:
        raise EdgegaitError(f"the node was wrong about {', '.join(wrong)}")
    say("\nEveryone enrolled was recognised, and the stranger was not.")


def _walk(seed: int, take: int) -> Scene:
    return crossing(Person.from_seed(seed), take=take, direction=-1 if take % 2 else 1)


class _RenderedCamera:
    """A source whose clock runs only while a scene plays, and then as fast as the node reads."""

    name = "rendered walkers"

    def __init__(self) -> None:
        self.state: State = "streaming"
        self._scenes: queue.SimpleQueue[Scene | None] = queue.SimpleQueue()
        self._queued_frames = 0

    def play(self, scene: Scene) -> range:
        """Queue a scene. Returns the numbers that its frames will have."""
        first, self._queued_frames = self._queued_frames, self._queued_frames + len(scene)
        self._scenes.put(scene)
        return range(first, self._queued_frames)

    def frames(self) -> Iterator[Frame]:
        index, time_s = 0, 0.0
        while (scene := self._scenes.get()) is not None:
            for frame in scene.frames():
                if self.state == "ended":
                    return
                yield Frame(index, time_s, frame.image)
                index, time_s = index + 1, time_s + 1 / scene.fps

    def close(self) -> None:
        self.state = "ended"
        self._scenes.put(None)


@dataclass(frozen=True)
class _Operator:
    """Sends people past the camera, and talks to the node through the broker."""

    client: Client
    topics: Topics
    camera: _RenderedCamera
    running: Future[None]
    say: Callable[[str], None]

    def enrol(self, name: str, seed: int) -> None:
        request = msgspec.json.encode({"person": name, "walks": WALKS, "timeout_s": MAX_TAKES * PATIENCE_S})
        self.client.publish(self.topics["request/enroll"], request)
        responses = self.receive("response/enroll", Response)
        response, takes = next(responses), 0
        while response.status == "progress" and takes < MAX_TAKES:
            self.camera.play(_walk(seed, takes))
            response, takes = next(responses), takes + 1
        if response.status != "ok":
            raise EdgegaitError(f"{name} was not enrolled: {response.error or response.data['advice']}")
        self.say(f"  {name:<14}ok        {WALKS} walks")

    def recognise(self, name: str | None, seed: int) -> bool:
        """Whether the node gives this walker the right name, or none if they have none."""
        frames = self.camera.play(_walk(seed, MAX_TAKES))
        events = (each for each in self.receive("event", Event) if each.reason is not Reason.UNDECIDED)
        event = next(each for each in events if each.first_frame in frames)
        detail = f"{event.person} ({event.score:.2f})" if event.person else ""
        self.say(f"  {name or 'A stranger':<14}{event.result:<10}{detail}".rstrip())
        return (event.result, event.person) == ("match" if name else "unknown", name)

    def receive(self, leaf: str, kind: type[T]) -> Iterator[T]:
        """What the node publishes on one topic. Whatever else comes meanwhile is passed over."""
        deadline_s = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline_s:
            if self.running.done():
                self.running.result()  # raises what ended the node
            for message in self.client.messages(POLL_S):
                if message.topic == self.topics[leaf]:
                    yield msgspec.json.decode(message.payload, type=kind)
                    deadline_s = time.monotonic() + PATIENCE_S
        raise EdgegaitError(f"the node published nothing on {self.topics[leaf]} for {PATIENCE_S:.0f} s")
