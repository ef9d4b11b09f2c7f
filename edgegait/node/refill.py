"""Puts back the layers of config that a broker has lost, for nodes that have never had them.

The rules from `fleet init` refuse this, so that a stolen card cannot push. There `admin/layers.py` does it.
"""

import random
import time

import msgspec

from edgegait.mqtt.link import Connection, Message
from edgegait.node.rollout import Rollout

WAIT_S = 2.0, 5.0  # for the retained messages, and so that the first node to answer spares the rest


class Refill:
    """For the storage thread."""

    def __init__(self, rollout: Rollout) -> None:
        self._rollout = rollout
        self._topics = {layer.name: layer.topic(rollout.config.mqtt.prefix) for layer in rollout.layers}
        self._connection: Connection | None = None
        self._due_s = 0.0
        self._sent: set[str] = set()  # and not heard since: some brokers drop a client for a refused message

    def work(self, connection: Connection | None) -> None:
        rollout = self._rollout
        if connection is not self._connection:
            self._connection, self._due_s = connection, time.monotonic() + random.uniform(*WAIT_S)
            if connection is not None and rollout.good:
                rollout.at_broker.clear()
                connection.subscribe(list(self._topics.values()))  # what was heard may be the last broker's
        if connection is None or time.monotonic() < self._due_s or rollout.reported.state == "trial":
            return
        for name, layer in rollout.good.items():
            if name in rollout.at_broker and not layer.supersedes(rollout.at_broker[name]):
                self._sent.discard(name)
            elif name not in self._sent:
                self._sent.add(name)
                connection.publish(Message(self._topics[name], msgspec.json.encode(layer.desired), True))
