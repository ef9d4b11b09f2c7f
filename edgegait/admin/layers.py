"""What a layer of config holds now and what it held before, from the broker and from the nodes."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Literal

import msgspec
from msgspec.structs import replace

from edgegait.admin.fleet import Fleet, NodeView, data_of, decoded
from edgegait.config.load import flatten
from edgegait.config.pushed import storable
from edgegait.errors import FleetError
from edgegait.mqtt.protocol import MAX_DESIRED_BYTES, Desired, Layer, LayerHistory, Refused, Stamp, is_older
from edgegait.mqtt.requests import Layers
from edgegait.mqtt.signing import is_signed
from edgegait.types import Tables

MAX_ENTRIES = 100
ASK_S = 5.0

# `found` is a version that was published by other means, or before the log began.
Action = Literal["push", "set", "rollback", "revert", "found"]


class Entry(msgspec.Struct, frozen=True):
    """One version in a layer's log. Version 0 is what the layer held before the log began."""

    version: int
    action: Action
    config: Tables
    pushed_ms: Stamp = 0  # 0 if it is not known
    state: Literal["ok", "undone", "failed"] = "ok"  # a plain rollback passes over all but `ok`


def topics(prefix: str) -> list[str]:
    """The `extra_topics` of a `Fleet` for this module."""
    return [f"{prefix}/config/#", f"{prefix}/log/#"]


class LayerState:
    """One layer. Its `config` and `log` are valid and in one spelling."""

    def __init__(self, fleet: Fleet, layer: Layer) -> None:
        self.fleet, self.layer = fleet, layer
        self.topic, self.log_topic = layer.topic(fleet.prefix), layer.log_topic(fleet.prefix)
        self.reports = {
            node: view.config
            for node, view in sorted(fleet.nodes.items())
            if view.config and layer.reaches(node, view.config.groups)
        }
        self.retained = _desired(fleet, layer)
        message = fleet.extra_messages.get(self.log_topic)
        logged = (decoded(message, list[Entry]) if message else None) or []
        self.log = [replace(each, config=it) for each in logged if (it := storable(each.config)) is not None]
        self.unsigned_from: str | None = None  # the node that gave `config`, if nothing vouches for that
        held = self._held()
        self.config, self.previous = (held.config, held.previous) if held else ({}, {})
        self.settled = bool(
            held and self.retained and self.retained.targets is None
        )  # on the broker, for all
        self.log = self._completed(held)
        self.version, self.pushed_ms = self._newest()
        # Offline nodes that run newer values than any that can be read now.
        known = self._known(held)
        self.unread = [node for node in self.reports if self._runs(node) > known]
        self.has_old_nodes = any(each.pushed_ms is None for each in self.reports.values())

    def next_desired(self, config: Tables, previous: Tables, *, same_version: bool = False) -> Desired:
        """Later than all before it, even if this machine's clock is behind."""
        self.version += self.has_old_nodes or not same_version
        self.pushed_ms = max(time.time_ns() // 10**6, self.pushed_ms + 1)
        return Desired(self.version, config, None, previous, None if self.has_old_nodes else self.pushed_ms)

    def publish(self, desired: Desired | None, log: list[Entry] | None = None) -> None:
        if desired is not None:
            if self.fleet.signer and not self.has_old_nodes:
                desired = self.fleet.signer.signed(self.topic, desired)
            self.fleet.retain(self.topic, msgspec.json.encode(desired))
        if log is not None:
            log = log[-MAX_ENTRIES:]
            while len(payload := msgspec.json.encode(log)) > MAX_DESIRED_BYTES and len(log) > 1:
                log = log[1:]
            self.fleet.retain(self.log_topic, payload)

    def require_known(self) -> None:
        if self.unread:
            raise FleetError(
                f"the broker has lost the newest values of {self.layer.path}, and those who hold them are "
                f"offline: start {self.unread[0]}, or push a whole file"
            )

    def _held(self) -> LayerHistory | None:
        """From the broker, unless a node knows better."""
        retained, found = self.retained, None
        if retained and (config := storable(retained.config)) is not None:
            previous = storable(retained.previous) if retained.previous is not None else None
            if retained.targets is not None:  # a trial on canaries that was cut short
                found = None if previous is None else LayerHistory(0, previous, previous)
            elif not any(self._refuses(node, retained.version) for node in self.reports):
                previous = config if previous is None else previous
                found = LayerHistory(retained.version, config, previous, retained.pushed_ms or 0)
        online = [node for node in self.reports if self.fleet.nodes[node].online]
        best = max(online, key=self._runs, default=None)
        whole = found and retained and retained.previous is not None
        if best and self._runs(best) > (self._known(found) if whole else (0, 0)):
            own = self.fleet.result(best, Layers(), dict[str, LayerHistory]).get(self.layer.name)
            if own and not _is_vouched_for(self.fleet, self.layer, own):
                self.unsigned_from = None if found and found.config == own.config else best
            if own and own.targets is not None:
                return found or LayerHistory(0, own.previous, own.previous)
            if own and (found is None or (own.pushed_ms, own.version) >= self._known(found)):
                return own
        return found

    def _known(self, held: LayerHistory | None) -> tuple[int, int]:
        """How new the values at hand are. A version with no time has that of the one before it."""
        if held is None:
            return 0, 0
        latest_ms = max((self._runs(node)[0] for node in self.reports), default=0)
        return held.pushed_ms or latest_ms, held.version or (self.retained.version if self.retained else 0)

    def _completed(self, held: LayerHistory | None) -> list[Entry]:
        log = self.log or [Entry(0, "found", self.previous)]
        if held and held.version not in (0, log[-1].version):
            stamp = self.retained.pushed_ms if self.retained and self.retained.version == held.version else 0
            return [*log, Entry(held.version, "found", held.config, stamp or 0)]
        return log

    def _newest(self) -> tuple[int, int]:
        """The highest version and the latest time that anyone has heard of."""
        refusals = [it for each in self.reports.values() if (it := each.refused.get(self.layer.name))]
        told: list[Entry | Refused | Desired] = [*self.log, *refusals, *filter(None, [self.retained])]
        pairs = [*map(self._runs, self.reports), *((it.pushed_ms or 0, it.version or 0) for it in told)]
        return max(version for _, version in pairs), max(stamp for stamp, _ in pairs)

    def _runs(self, node: str) -> tuple[int, int]:
        return _runs(self.fleet.nodes[node], self.layer)

    def _refuses(self, node: str, version: int) -> bool:
        """While no node runs it."""
        refusal = self.reports[node].refused.get(self.layer.name)
        taken = any(self._runs(each)[1] == version for each in self.reports) if refusal else True
        return not taken and refusal is not None and refusal.version == version


def on_broker(fleet: Fleet) -> list[Layer]:
    """The layers that have a message or a log there."""
    split = (topic.removeprefix(f"{fleet.prefix}/").partition("/") for topic in fleet.extra_messages)
    paths = {path for kind, _, path in split if kind in ("config", "log")}
    return [Layer(path) for path in sorted(paths)]


def restore(fleet: Fleet) -> tuple[list[Layer], list[Layer]]:
    """Publish again each layer that the broker has lost and an online node holds.

    Returns those, and the ones that were left for want of the operator's signature.
    """
    holders: dict[Layer, str] = {}
    for view, layer in _memberships(fleet):
        pushed_ms, version = runs = _runs(view, layer)
        best = _runs(fleet.nodes[holders[layer]], layer) if layer in holders else (0, 0)
        if view.online and runs > best and _is_lost(fleet, layer, Desired(version, {}, pushed_ms=pushed_ms)):
            holders[layer] = view.node
    fleet.insist([layer.topic(fleet.prefix) for layer in holders])
    replies = dict(fleet.ask(set(holders.values()), Layers(), ASK_S))
    restored, unsigned = [], []
    for layer, node in holders.items():
        with suppress(FleetError, KeyError):  # the node has gone, or the layer is still on trial there
            own = data_of(node, replies[node], dict[str, LayerHistory])[layer.name]
            if not _is_lost(fleet, layer, own.desired):
                continue
            if _is_vouched_for(fleet, layer, own):
                fleet.retain(layer.topic(fleet.prefix), msgspec.json.encode(own.desired))
                restored.append(layer)
            else:
                unsigned.append(layer)
    return restored, unsigned


def _is_vouched_for(fleet: Fleet, layer: Layer, held: LayerHistory) -> bool:
    """Or a stolen card could push through the operator. A login that cannot sign takes a node's word."""
    return fleet.signer is None or is_signed(layer.topic(fleet.prefix), held.desired, fleet.signer.public_key)


def behind(fleet: Fleet) -> dict[str, dict[str, int]]:
    """By node and layer, the version on the broker that the node neither runs nor has refused."""
    lacking: dict[str, dict[str, int]] = {}
    desired_of = cache(partial(_desired, fleet))  # or each of hundreds of nodes would decode `all` anew
    for view, layer in _memberships(fleet):
        desired, (pushed_ms, version) = desired_of(layer), _runs(view, layer)
        if desired is None or (desired.targets is not None and view.node not in desired.targets):
            continue
        refusal = view.config.refused.get(layer.name) if view.config else None
        runs = version == desired.version and desired.pushed_ms in (None, pushed_ms)
        if not runs and not (refusal and refusal.version == desired.version):
            lacking.setdefault(view.node, {})[layer.name] = desired.version
    return lacking


def overriding(fleet: Fleet, layer: Layer) -> dict[str, list[str]]:
    """By key, the paths of the stronger layers that set it for any node of this one."""
    stronger: set[Layer] = set()
    for node, view in fleet.nodes.items():
        if view.config and layer in (own := Layer.of_node(node, view.config.groups)):
            stronger.update(own[own.index(layer) + 1 :])
    paths: dict[str, list[str]] = {}
    for each in sorted(stronger, key=lambda each: each.path):
        desired = _desired(fleet, each)
        for key, _ in flatten(storable(desired.config) or {}) if desired else ():
            paths.setdefault(key, []).append(each.path)
    return paths


def _memberships(fleet: Fleet) -> Iterator[tuple[NodeView, Layer]]:
    for node, view in sorted(fleet.nodes.items()):
        for layer in Layer.of_node(node, view.config.groups) if view.config else ():
            yield view, layer


def _runs(view: NodeView, layer: Layer) -> tuple[int, int]:
    """When the version that a node runs was pushed, and its number."""
    if view.config is None:
        return 0, 0
    return (view.config.pushed_ms or {}).get(layer.name, 0), view.config.versions.get(layer.name, 0)


def _is_lost(fleet: Fleet, layer: Layer, version: Desired) -> bool:
    message = fleet.extra_messages.get(layer.topic(fleet.prefix))
    return not (message and message.payload) or is_older(_desired(fleet, layer), version)


def _desired(fleet: Fleet, layer: Layer) -> Desired | None:
    message = fleet.extra_messages.get(layer.topic(fleet.prefix))
    return decoded(message, Desired) if message else None
