"""Drives a demo's node as any program would: only through the broker."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from edgegait.admin.client import Client
from edgegait.config.load import Config
from edgegait.demo.camera import RenderedCamera
from edgegait.errors import EdgegaitError
from edgegait.mqtt.protocol import Response, Topics
from edgegait.node.daemon import Node

MAX_TAKES = 8  # walks offered to one enrolment
PATIENCE_S = 60.0  # for one walk to be rendered and reported, on a small and busy board
POLL_S = 0.2

T = TypeVar("T")


@contextmanager
def running_node(config: Config, camera: RenderedCamera) -> Iterator[Future[None]]:
    """On a thread of this process. The future ends if the node does."""
    node = Node(config, camera)
    with ThreadPoolExecutor(1, "node") as pool:
        try:
            yield pool.submit(node.run)
        finally:
            node.stop()


@dataclass(frozen=True)
class Operator:
    """The `client` must hear the node's topics."""

    client: Client
    topics: Topics
    running: Future[None]

    def enrol(self, name: str, walks: int, walk: Callable[[int], object], tags: tuple[str, ...] = ()) -> None:
        """`walk` sends the person past the camera, and is told how often they have gone before."""
        request = {"person": name, "walks": walks, "timeout_s": MAX_TAKES * PATIENCE_S, "tags": tags}
        self.client.publish(self.topics["request/enroll"], msgspec.json.encode(request))
        responses = self.receive("response/enroll", Response)
        response, takes = next(responses), 0
        while response.status == "progress" and takes < MAX_TAKES:
            walk(takes)
            response, takes = next(responses), takes + 1
        if response.status != "ok":
            raise EdgegaitError(f"{name} was not enrolled: {response.error or response.data['advice']}")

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
