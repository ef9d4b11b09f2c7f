"""A real node and broker behind a camera that a drill controls, and a network camera to put there."""

import json
import logging
import socket
import sys
import threading
from contextlib import contextmanager, suppress
from itertools import groupby

from drills.footage import ENROLLED, FPS, site
from local_broker import Mosquitto, eventually

from edgegait.admin.client import Client
from edgegait.capture.live import LiveSource, Shot
from edgegait.errors import SourceError
from edgegait.node.daemon import Node

logging.getLogger("edgegait.capture.live").addHandler(logging.NullHandler())  # two lines a reconnection


class Watch:
    """The node's source, and what a subscriber hears. The camera waits for the node, so no frame is lost."""

    name = "drill"

    def __init__(self, folder):
        self.events = []  # each as one word, the name or why there is none, so as not to load the gauge
        self.faults = []
        self._folder = folder
        self._taken = threading.Event()
        self._online = False

    def run(self, connect):
        """Until `close`. `connect` opens the camera, and does so again after a millisecond."""
        self._live = LiveSource(self.name, lambda: _InStep(connect(), self._taken), retry_s=(0.001, 0.001))
        with Mosquitto(self._folder) as broker:
            config = self.config = site(self._folder, f"mqtt.broker={broker.start().url}")
            with Client(config.mqtt, ["edgegait/node/gate/+"]) as self._client:
                Node(config, self).run()
                self._hear(self._client.catch_up(whole=True))
        return self

    def play(self, script):
        """`script` yields pictures, and between them seconds by which the camera's clock is to move on."""
        camera = _Scripted(iter(script), self.close)
        return self.run(lambda: camera)

    @property
    def names(self):
        """Who was named, in order. A walk that a fault cuts in two counts once."""
        return [name for name, _ in groupby(event for event in self.events if event in ENROLLED)]

    def alerted(self):
        self._hear(self._client.messages(0))
        return self.faults

    @property
    def state(self):
        return self._live.state

    def frames(self):
        eventually(lambda: self.alerted() or self._online)
        for frame in self._live.frames():
            yield frame
            self._taken.set()

    def close(self):
        self._live.close()
        self._taken.set()

    def _hear(self, messages):
        for message in messages:
            self._online = True
            if message.topic.endswith("/event"):
                event = json.loads(message.payload)
                if event["reason"] != "undecided":
                    self.events.append(sys.intern(event["person"] or event["reason"] or event["result"]))
            elif message.topic.endswith("/alert") and (fault := json.loads(message.payload).get("camera")):
                self.faults.append(fault)


class _InStep:
    def __init__(self, camera, taken):
        self._camera, self._taken = camera, taken
        self.close = camera.close
        taken.set()

    def read(self, buffer):
        self._taken.wait()
        self._taken.clear()
        return self._camera.read(buffer)


class _Scripted:
    def __init__(self, script, on_end):
        self._script, self._on_end = script, on_end
        self._stamp_s = 0.0

    def read(self, _):
        for item in self._script:
            if isinstance(item, int | float):
                self._stamp_s += item
            else:
                self._stamp_s += 1 / FPS
                return Shot(item, self._stamp_s)
        self._on_end()
        raise SourceError("the script is over")

    def close(self):
        pass


@contextmanager
def network_camera(answers):
    """Its address. Each request gets the next of `answers`: (content type, body, whether to hang then)."""

    def asked():
        """After a failure the node connects without a request, to learn whether the camera is in reach."""
        while not (connection := server.accept()[0]).recv(4096):
            connection.close()
        return connection

    def serve():
        for kind, body, hang in answers:
            with suppress(OSError), asked() as connection:
                connection.sendall(f"HTTP/1.0 200 OK\r\nContent-Type: {kind}\r\n\r\n".encode() + body)
                if hang:
                    connection.recv(1)  # until the node gives up

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{server.getsockname()[1]}/video"
