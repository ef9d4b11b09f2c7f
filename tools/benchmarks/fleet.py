"""A fleet of whole nodes on one Mosquitto, with the TLS, logins and rules that `fleet init` writes.

The nodes are the real daemon, each with its own gallery file, and see a blank frame now and then. They run
as threads of a few child processes, which obey lines on their standard input and end when that closes.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np
from benchmarks.rig import PATIENCE_S, Rig, listed, until
from paho.mqtt.client import Client as Paho
from paho.mqtt.enums import CallbackAPIVersion

from edgegait import native
from edgegait.capture.frame import Frame
from edgegait.clock import Moment
from edgegait.config.load import load_config
from edgegait.events import Report
from edgegait.gallery.store import Gallery
from edgegait.mqtt.broker import broker_from
from edgegait.mqtt.protocol import Desired, Layer
from edgegait.names import new_id
from edgegait.node import daemon
from edgegait.node.daemon import Node

HEADINGS = "", "Measured", "Target"
NODES_A_PROCESS = 100  # paho uses select(), which takes no descriptor above 1023
EVENTS = 10  # from each node, one a second, around the broker's restart
OUTAGE_S = 2.0
ALERT_INTERVAL_S = 0.01
# Hundreds of boards share a few cores here, so they idle more quietly than one would. A message still
# wakes a node at once; an enrolment by another process waits for the tick, which counts against us.
FRAME_INTERVAL_S = 1.5
CROWDED_TICK_S = 2.0
CROWDED_SWITCH_S = 1.0  # each thread that waits for the interpreter's lock wakes this often
LEAN = "vision.refiner=none"


def run(inputs):
    count, alerts = (20, 200) if inputs.quick else (500, 1000)
    with _Rig([f"n{number}" for number in range(count)]) as rig:
        yield from _scale(rig, inputs.samples[0])
    with _Rig(["gate"]) as rig, rig.fleet() as fleet:
        inputs.gallery(rig.gallery("gate"), inputs.people[0])
        worker = rig.worker(["gate"])
        until(fleet, ["gate"], lambda _: listed(fleet) == inputs.people[0])
        with rig.subscriber("alert") as heard:
            _tell(worker, "alert", alerts, ALERT_INTERVAL_S)
            heard.wait_for(alerts)
    late_ms = 1000 * np.percentile([at_s - float(event["source"]) for at_s, event in heard.values()], 99)
    yield f"Decision to subscriber, 99th percentile of {len(heard):,} alerts", f"{late_ms:.1f} ms", "50 ms"


def _scale(rig, samples):
    nodes = rig.nodes
    workers = [rig.worker(nodes[at : at + NODES_A_PROCESS]) for at in range(0, len(nodes), NODES_A_PROCESS)]
    with rig.fleet() as fleet:
        until(fleet, nodes, lambda view: view.status.sharing == "synced")
        desired = Desired(1, {"enroll": {"walks": 3}, "gait": {"min_height": 40}})
        fleet.client.publish(Layer("all").topic(fleet.prefix), msgspec.json.encode(desired), retained=True)
        took_s = until(fleet, nodes, lambda view: view.config.versions == {"all": 1})
        yield f"{len(nodes)} nodes take a pushed config", f"{took_s:.1f} s", "5 s"
        until(fleet, nodes, lambda view: view.config.state == "applied")

        with Gallery(rig.gallery(nodes[0])) as gallery:
            gallery.enrol("Ada", samples)
        took_s = until(fleet, nodes, lambda view: view.status.people == 1)
        yield f"A new person reaches {len(nodes)} nodes", f"{took_s:.1f} s", "10 s"

    with rig.subscriber("event") as heard:
        for worker in workers:
            _tell(worker, "event", EVENTS, 1.0)
        time.sleep(3)
        rig.restart()
        began_s = time.monotonic()
        with rig.fleet() as fleet:
            # What was retained before the restart says online too, so each node must have spoken since.
            took_s = until(
                fleet, nodes, lambda view: view.online and heard.since(view.node, began_s), began_s
            )
        yield f"{len(nodes)} nodes return after a broker restart", f"{took_s:.1f} s", "all"
        heard.wait_for(sent := EVENTS * len(nodes))
        yield "Events missed over that restart", f"{sent - len(heard)} of {sent:,}", "0"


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


class _Rig(Rig):
    def worker(self, nodes):
        return self.start(
            [sys.executable, "-c", _CHILD, Path(__file__).parents[1], *map(self.config, nodes)],
            stdin=subprocess.PIPE,
        )

    def restart(self):
        self.broker.signal(signal.SIGTERM)  # it saves its sessions, and ends
        time.sleep(OUTAGE_S)
        self.broker.stop()
        self.start_broker()

    @contextmanager
    def subscriber(self, leaf):
        """A plain paho client with a persistent session."""
        broker, heard, subscribed = broker_from(self.operator), _Heard(), threading.Event()
        client = Paho(CallbackAPIVersion.VERSION2, f"bench-{leaf}", clean_session=False)
        client.username_pw_set(broker.username, broker.password)
        client.tls_set_context(broker.tls)
        client.on_message, client.on_subscribe = heard.take, lambda *_: subscribed.set()
        client.reconnect_delay_set(1, 1)  # its own back-off would be counted against the nodes
        client.connect(broker.host, broker.port)
        client.subscribe(f"{self.operator.prefix}/node/+/{leaf}", qos=1)
        client.loop_start()
        try:
            subscribed.wait(PATIENCE_S)
            yield heard
        finally:
            client.disconnect()
            client.loop_stop()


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


class _ScriptedNode(Node):
    """A node that can be told to have decided on a walk."""

    def __init__(self, config, source):
        super().__init__(config, source)
        self.started = threading.Event()

    def _run_storage(self, gallery, parts):
        self._publisher, self._names = parts.publisher, lambda: parts.publisher._index.latest.names
        self.started.set()
        super()._run_storage(gallery, parts)

    def decide(self, leaf, number):
        # The monotonic clock is the same in every process, so `source` can carry the moment of the decision.
        report = Report(new_id(), self._local.node.id, Moment.now(), repr(time.monotonic()), 0, number)
        self._publisher.post(leaf, report.naming(next(iter(self._names())), ()))


def _serve(configs):
    native.load(allow_jit=False)
    if len(configs) > 1:
        daemon.TICK_S = CROWDED_TICK_S
        sys.setswitchinterval(CROWDED_SWITCH_S)
    galleries = [Path(each).with_suffix(".db") for each in configs]
    for path in galleries:  # a node in service has its file already
        with Gallery(path) as gallery, gallery.database.writing():
            pass
    nodes = [
        _ScriptedNode(load_config(each, [LEAN, f"gallery.path={path}"]), _Blank())
        for each, path in zip(configs, galleries, strict=True)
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
