"""Puts back the layers of config that a broker has lost, for nodes that have never had them.

The rules from `fleet init` let no node write a layer's own topic, so that a stolen card cannot push. So a
layer that the operator has signed also goes to a topic for copies, where only the signature counts.
"""

import math
import random
import time
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from edgegait.mqtt.link import Connection, Message
from edgegait.mqtt.protocol import MAX_DESIRED_BYTES, Desired, Layer, is_older
from edgegait.mqtt.signing import is_signed
from edgegait.node.inbox import Inbox
from edgegait.node.rollout import Rollout
from edgegait.payload import MessageError, decode

WAIT_S = 2.0, 5.0  # for the retained messages, and so that the first node to answer spares the rest


class Refill:
    """For the storage thread."""

    def __init__(self, rollout: Rollout, inbox: Inbox) -> None:
        self._rollout = rollout
        self._inbox = inbox
        self._prefix = rollout.config.mqtt.prefix
        self._key = rollout.config.fleet.operator_key
        self._connection: Connection | None = None
        self._copies: dict[Layer, Desired | None] = {}  # on the broker; None for one that is not signed
        self._state: object = None  # of the broker and the node, when the wait began
        self._due_s = math.inf
        self._asked_again = False
        self._sent: set[str] = set()  # and not heard since: some brokers drop a client for a refused message

    def work(self, connection: Connection | None) -> None:
        rollout = self._rollout
        if connection is not self._connection:
            self._connection, self._state, self._asked_again = connection, None, False
            if connection is not None and (rollout.good or rollout.at_broker):
                rollout.at_broker.clear()  # what was heard may be the last broker's
                self._copies.clear()
                self._ask(connection)
        while self._inbox.copies:
            self._hear_copy(*self._inbox.copies.popleft())
        if (state := (dict(rollout.at_broker), dict(self._copies), rollout.good)) != self._state:
            self._state, self._due_s = state, time.monotonic() + random.uniform(*WAIT_S)
        if connection is None or time.monotonic() < self._due_s or rollout.reported.state == "trial":
            return
        if rollout.good.keys() - rollout.at_broker.keys() and not self._asked_again:
            # The shared gallery may have filled the broker's queue just then.
            self._asked_again, self._due_s = True, time.monotonic() + WAIT_S[0] / 2
            self._ask(connection)
            return
        self._due_s = math.inf
        for layer in rollout.layers:
            if (copy := self._copies.get(layer)) and self._is_lost(layer, copy):
                self._inbox.put(self._inbox.signed_copies, (layer.name, copy))
            for message in self._repairs(layer):
                if message.topic not in self._sent:
                    self._sent.add(message.topic)
                    connection.publish(message)

    def _ask(self, connection: Connection) -> None:
        layers = self._rollout.layers
        copies = [each.copy_topic(self._prefix) for each in layers if self._key and each.is_shared]
        connection.subscribe([*(each.topic(self._prefix) for each in layers), *copies])

    def _hear_copy(self, layer: Layer, payload: bytes) -> None:
        self._sent.discard(layer.copy_topic(self._prefix))
        self._state = None
        if not payload:
            self._copies.pop(layer, None)
            return
        self._copies[layer] = None
        with suppress(MessageError):
            if self._is_signed(layer, copy := decode(payload, Desired, MAX_DESIRED_BYTES)):
                self._copies[layer] = copy

    def _repairs(self, layer: Layer) -> Iterator[Message]:
        topic, copy_topic = layer.topic(self._prefix), layer.copy_topic(self._prefix)
        held, copy = self._rollout.good.get(layer.name), self._copies.get(layer)
        if held and self._is_lost(layer, own := held.desired):
            yield Message(topic, payload := msgspec.json.encode(own), retained=True)
            if (copy is None or is_older(copy, own)) and self._is_signed(layer, own):
                yield Message(copy_topic, payload, retained=True)
        elif layer.name in self._rollout.at_broker:
            self._sent.discard(topic)
            if layer in self._copies and not (copy and self._is_lost(layer, copy)):
                yield Message(copy_topic, b"", retained=True)

    def _is_lost(self, layer: Layer, version: Desired) -> bool:
        at_broker = self._rollout.at_broker
        return layer.name not in at_broker or is_older(at_broker[layer.name], version)

    def _is_signed(self, layer: Layer, version: Desired) -> bool:
        key = self._key
        return key is not None and layer.is_shared and is_signed(layer.topic(self._prefix), version, key)
