"""A fleet of whole nodes on one Mosquitto, with the TLS, logins and rules that `fleet init` writes.

The nodes are the real daemon, each with its own gallery file, and see a blank frame now and then. They run
as threads of a few child processes, which obey lines on their standard input and end when that closes.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
from benchmarks.timing import peak_mib
from paho.mqtt.client import Client as Paho
from paho.mqtt.enums import CallbackAPIVersion

from edgegait import native
from edgegait.capture.frame import Frame
from edgegait.fleet.access import OPERATOR
from edgegait.fleet.broker import broker_from
from edgegait.fleet.console import Console
from edgegait.fleet.estate import Estate
from edgegait.fleet.messages import Desired, Layer
from edgegait.fleet.settings import MqttSettings
from edgegait.gait.finder import WalkFinder
from edgegait.gallery.store import Gallery
from edgegait.match import load_recogniser
from edgegait.match.judge import Decision
from edgegait.node import daemon
from edgegait.node.config import Config, load_config
from edgegait.node.daemon import Node
from edgegait.node.roster import new_report, sample_of

NODES_A_PROCESS = 100  # paho uses select(), which takes no descriptor above 1023
EVENTS = 10  # from each node, one a second, around the broker's restart
OUTAGE_S = 2.0
ALERT_INTERVAL_S = 0.01
WALKS = 4
# Hundreds of boards share a few cores here, so they idle more quietly than one would. A message still
# wakes a node at once; an enrolment by another process waits for the tick, which counts against us.
FRAME_INTERVAL_S = 1.5
CROWDED_TICK_S = 2.0
CROWDED_SWITCH_S = 1.0  # each thread that waits for the interpreter's lock wakes this often
PATIENCE_S = 120.0  # for any one step
LEAN = "vision.refiner=none"
QUIET = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}


def run(quick, _videos):
    count, alerts, people = (20, 200, 20) if quick else (500, 1000, 100)
    native.load(allow_jit=False)
    with TemporaryDirectory(prefix="edgegait-fleet-") as name:
        folder = Path(name)
        samples = _film(folder / "walk.avi")
        with _Fleet(folder / "many", [f"n{number}" for number in range(count)]) as fleet:
            yield from _scale(fleet, samples)
        with _Fleet(folder / "one", ["gate", "hall", "yard"]) as fleet:
            yield from _one_node(fleet, samples, folder / "walk.avi", alerts, people)


def _scale(fleet, samples):
    nodes = fleet.nodes
    workers = [fleet.worker(nodes[at : at + NODES_A_PROCESS]) for at in range(0, len(nodes), NODES_A_PROCESS)]
    with fleet.console() as console:
        if (took := _until(console, nodes, lambda view: view.status.sharing == "synced")).startswith("only"):
            yield f"{len(nodes)} nodes start", took, "all"
            return
        desired = Desired(1, {"enroll": {"walks": 3}, "gait": {"min_height": 40}})
        console.client.publish(
            Layer("all").topic(console.prefix), msgspec.json.encode(desired), retained=True
        )
        took = _until(console, nodes, lambda view: view.config.versions == {"all": 1})
        yield f"{len(nodes)} nodes take a pushed config", took, "5 s"
        _until(console, nodes, lambda view: view.config.state == "applied")

        fleet.enrol(nodes[0], ["Ada"], samples)
        took = _until(console, nodes, lambda view: view.status.people == 1)
        yield f"A new person reaches {len(nodes)} nodes", took, "10 s"

    with fleet.subscriber("event") as heard:
        for worker in workers:
            _tell(worker, "event", EVENTS, 1.0)
        time.sleep(3)
        fleet.restart()
        began_s = time.monotonic()
        with fleet.console() as console:
            # What was retained before the restart says online too, so each node must have spoken since.
            took = _until(
                console, nodes, lambda view: view.online and heard.since(view.node, began_s), began_s
            )
        yield f"{len(nodes)} nodes return after a broker restart", took, "all"
        heard.wait_for(EVENTS * len(nodes))
        yield (
            "Events missed over that restart",
            f"{EVENTS * len(nodes) - len(heard)} of {EVENTS * len(nodes)}",
            "0",
        )


def _one_node(fleet, samples, video, alerts, people):
    names = [f"Person {number}" for number in range(people)]
    fleet.enrol("gate", names, samples)
    worker = fleet.worker(["gate"])
    with fleet.console() as console:
        _until(console, ["gate"], lambda view: view.status.sharing == "synced")
        with fleet.subscriber("alert") as heard:
            _tell(worker, "alert", alerts, ALERT_INTERVAL_S)
            heard.wait_for(alerts)
        late_ms = 1000 * np.percentile([at_s - float(event["source"]) for at_s, event in heard.values()], 99)
        yield f"Decision to subscriber, 99th percentile of {len(heard)} alerts", f"{late_ms:.1f} ms", "50 ms"

        for name, refiner, target in ("hall", "none", "84 MiB"), ("yard", "builtin", "112 MiB"):
            words = [f"--set=vision.refiner={refiner}", f"--set=gallery.path={fleet.gallery(name)}"]
            command = [sys.executable, "-m", "edgegait", "--config", fleet.config(name), *words]
            node = fleet.start([*command, "run", "--loop", "--source", video])
            _until(console, [name], lambda view: view.status.people == people)
            with fleet.subscriber("event") as heard:
                heard.wait_for(2)
            what = f"Peak memory of `run` with TLS, {people} shared people, refiner {refiner}"
            yield what, f"{peak_mib(node.pid):.1f} MiB", target
            node.terminate()


def _film(video):
    """Write a rendered walk as a video, and return it as an enrolment's samples."""
    from edgegait.sim import Person, crossing, write_video  # the children have no use for the renderer

    scene, config = crossing(Person.from_seed(1)), load_config(None, [LEAN])
    write_video(video, scene.frames())
    finder = WalkFinder(config.vision, config.gait)
    sightings = [each for frame in scene.frames() for each in finder.feed(frame)] + finder.finish()
    walk = next(each.walk for each in sightings if each.ended and each.walk)
    return [sample_of(walk, load_recogniser(Config().match), "bench")] * WALKS


def _until(console, nodes, condition, began_s=None):
    """How long it took until the condition held for every node, or for how many it did."""
    began_s, waiting = began_s or time.monotonic(), set(nodes)
    while waiting and time.monotonic() - began_s < PATIENCE_S:
        console.listen()
        views = (console.nodes.get(node) for node in waiting)
        waiting -= {view.node for view in views if view and view.status and view.config and condition(view)}
    return f"only {len(nodes) - len(waiting)}" if waiting else f"{time.monotonic() - began_s:.1f} s"


def _tell(worker, *order):
    worker.stdin.write(json.dumps(order).encode() + b"\n")
    worker.stdin.flush()


class _Heard(dict):
    """(time of arrival, event) by id."""

    def __init__(self):
        super().__init__()
        self._latest_s = {}

    def take(self, _client, _data, message):
        event, now_s = json.loads(message.payload), time.monotonic()
        self.setdefault(event["id"], (now_s, event))
        self._latest_s[event["node"]] = now_s if event["last_frame"] == EVENTS - 1 else 0

    def since(self, node, then_s):
        return self._latest_s.get(node, 0) > then_s

    def wait_for(self, count):
        deadline_s = time.monotonic() + PATIENCE_S
        while len(self) < count and time.monotonic() < deadline_s:
            time.sleep(0.1)


class _Fleet(ExitStack):
    """A broker on the loopback interface, and the processes that use it."""

    def __init__(self, folder, nodes):
        super().__init__()
        self.folder, self.nodes = folder, nodes
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._address = probe.getsockname()
        estate = Estate.found("new", MqttSettings("mqtts://{}:{}".format(*self._address)), "homeassistant")
        estate.add(nodes)
        estate.save(folder)
        self._operator = estate.login(OPERATOR)
        self._start_broker()

    def config(self, node):
        return self.folder / "nodes" / f"{node}.toml"

    def gallery(self, node):
        return _gallery_of(self.config(node))

    def console(self):
        return Console(self._operator)

    def enrol(self, node, names, samples):
        with Gallery(self.gallery(node)) as gallery, gallery.database.writing():
            for name in names:
                gallery.enrol(name, samples)

    def start(self, command, **more):
        process = self.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL, env=QUIET, **more))
        self.callback(process.kill)
        return process

    def worker(self, nodes):
        return self.start(
            [sys.executable, "-c", _CHILD, Path(__file__).parents[1], *map(self.config, nodes)],
            stdin=subprocess.PIPE,
        )

    def restart(self):
        self._broker.terminate()
        self._broker.wait()
        time.sleep(OUTAGE_S)
        self._start_broker()

    @contextmanager
    def subscriber(self, leaf):
        """A plain paho client with a persistent session."""
        broker, heard, subscribed = broker_from(self._operator), _Heard(), threading.Event()
        client = Paho(CallbackAPIVersion.VERSION2, f"bench-{leaf}", clean_session=False)
        client.username_pw_set(broker.username, broker.password)
        client.tls_set_context(broker.tls)
        client.on_message, client.on_subscribe = heard.take, lambda *_: subscribed.set()
        client.reconnect_delay_set(1, 1)  # its own back-off would be counted against the nodes
        client.connect(broker.host, broker.port)
        client.subscribe(f"{self._operator.prefix}/node/+/{leaf}", qos=1)
        client.loop_start()
        try:
            subscribed.wait(PATIENCE_S)
            yield heard
        finally:
            client.disconnect()
            client.loop_stop()

    def _start_broker(self):
        program = shutil.which("mosquitto", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")
        self._broker = self.start([program or "mosquitto", "-c", self.folder / "broker" / "mosquitto.conf"])
        while self._broker.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(self._address) == 0:
                    return
            time.sleep(0.02)
        raise RuntimeError("Mosquitto did not start")


def _gallery_of(config):
    return config.with_suffix(".db")


# The rest runs in the child processes.

_CHILD = "import sys; sys.path[0] = sys.argv[1]; from benchmarks.fleet import _serve; _serve(sys.argv[2:])"


class _Blank:
    name, state = "blank", "streaming"

    def frames(self):
        image, index = np.zeros((16, 16), np.uint8), 0
        while self.state == "streaming":
            yield Frame(index, float(index), image)
            index += 1
            time.sleep(FRAME_INTERVAL_S)

    def close(self):
        self.state = "ended"


class _Puppet(Node):
    """A node that can be told to have decided on a walk."""

    def __init__(self, config, source):
        super().__init__(config, source)
        self.started = threading.Event()

    def _watch(self, lookout, rollout):
        self._lookout = lookout
        self.started.set()
        super()._watch(lookout, rollout)

    def decide(self, leaf, number):
        lookout = self._lookout
        decision = Decision("match", next(iter(lookout.roster.latest.names)), 1.0, (), None, 0, number)
        # The monotonic clock is the same in every process, so `source` can carry the moment of the decision.
        report = new_report(decision, node=lookout.config.node.id, source=repr(time.monotonic()))
        (lookout.on_alert if leaf == "alert" else lookout.on_event)(report)


def _serve(configs):
    native.load(allow_jit=False)
    if len(configs) > 1:
        daemon.TICK_S = CROWDED_TICK_S
        sys.setswitchinterval(CROWDED_SWITCH_S)
    for each in configs:  # a node in service has its file already
        with Gallery(_gallery_of(Path(each))) as gallery, gallery.database.writing():
            pass
    nodes = [
        _Puppet(load_config(each, [LEAN, f"gallery.path={_gallery_of(Path(each))}"]), _Blank())
        for each in configs
    ]
    for node in nodes:
        threading.Thread(target=node.run, daemon=True).start()
        node.started.wait(PATIENCE_S)
    for leaf, count, interval_s in map(json.loads, sys.stdin):
        for number in range(count):
            for node in nodes:
                node.decide(leaf, number)
            time.sleep(interval_s)
    os._exit(0)  # the nodes' threads would keep the process alive
