"""A new version of one config layer, from the operator's side: canaries first, and back on a failure."""

import time
from collections.abc import Callable, Mapping, Sequence

import msgspec

from edgegait.admin.fleet import Console, NodeView, decoded
from edgegait.errors import FleetError
from edgegait.mqtt.protocol import MAX_DESIRED_BYTES, Desired, Layer, LayerHistory
from edgegait.mqtt.requests import Layers
from edgegait.types import Tables

SLACK_S = 60.0  # beyond two trials: to wait for a walk to end, or to restart after a crash
NAMED_NODES = 20


class Push:
    """The console must be subscribed to the layer's topic."""

    def __init__(self, console: Console, layer: Layer, say: Callable[[str], None]) -> None:
        self._console = console
        self._layer = layer
        self._say = say
        self._topic = layer.topic(console.prefix)
        self.members = [
            node
            for node, view in sorted(console.nodes.items())
            if view.config and layer.reaches(node, view.config.groups)
        ]
        message = console.others.get(self._topic)
        self._retained = decoded(message, Desired) if message else None
        seen = [self._newest_at(console.nodes[node]) for node in self.members]
        self._version = max([self._retained.version if self._retained else 0, *seen])
        self.current, self.previous = self._history()

    def run(self, tables: Tables, canaries: int = 0, timeout_s: float | None = None) -> None:
        """Return once every member runs the new values. Otherwise raise, naming those that do not."""
        online = [node for node in self.members if self._console.nodes[node].online]
        trial = sorted(online, key=self._is_blind)[:canaries]
        if canaries and not trial:
            raise FleetError("no node of this layer is online to be a canary, so nothing was pushed")
        self._version += 1
        if (
            len(msgspec.json.encode(Desired(self._version, tables, tuple(trial), self.current)))
            > MAX_DESIRED_BYTES
        ):
            raise FleetError(
                f"a layer with its earlier values has at most {MAX_DESIRED_BYTES} bytes: nothing was pushed"
            )
        if trial:
            self._say(f"Trying version {self._version} on {listed(trial)}.")
            try:
                self._publish(Desired(self._version, tables, tuple(trial), self.current))
                failed, undecided = self._await(trial, timeout_s)
                if failed or undecided:
                    raise self._reverted({**undecided, **failed})
            except BaseException as error:
                if not isinstance(error, FleetError):  # Ctrl-C must not leave the canaries apart
                    self._revert()
                raise
        self._say(f"Sending version {self._version} to {self._topic}.")
        self._publish(Desired(self._version, tables, None, self.current))
        failed, undecided = self._await(online, timeout_s)
        if failed:
            raise self._reverted(failed)
        absent = {node: "offline" for node in self.members if node not in online}
        if behind := absent | undecided:
            raise FleetError(f"version {self._version} stands, but was not taken by {explained(behind)}")
        if not self.members:
            raise FleetError(f"version {self._version} stands, but no known node has this layer")
        self._say(f"Version {self._version} is applied on {listed(online)}.")

    def _history(self) -> tuple[Tables, Tables | None]:
        """The layer's values, and those before them. Nodes know what the broker has lost or was not told."""
        retained = self._retained
        views = [self._console.nodes[node] for node in self.members]
        holders = [view for view in views if view.online and self._running_at(view)]
        if retained and retained.previous is not None:
            return (
                (retained.config, retained.previous)
                if retained.targets is None
                else (retained.previous, None)
            )
        if not holders:
            stands = retained and retained.targets is None and not any(map(self._refusal_at, views))
            return retained.config if retained and stands else {}, None
        best = max(holders, key=self._running_at)
        history = self._console.result(best.node, Layers(), dict[str, LayerHistory])[self._layer.name]
        return history.config, history.previous

    def _await(self, nodes: Sequence[str], timeout_s: float | None) -> tuple[dict[str, str], dict[str, str]]:
        """Why each node failed, and why each other has not passed. The first failure ends the wait."""
        views = [self._console.nodes[node] for node in nodes]
        if timeout_s is None:
            timeout_s = SLACK_S + 2 * max((view.config.trial_s for view in views if view.config), default=0)
        deadline_s = time.monotonic() + timeout_s
        while True:
            failed = {view.node: cause for view in views if (cause := self._refusal_at(view, self._version))}
            waiting = [view for view in views if not self._has_passed(view)]
            if failed or not waiting:
                return failed, {}
            if time.monotonic() > deadline_s:
                gone = {view.node: "went offline" for view in waiting if not view.online}
                return gone, {view.node: f"not applied within {timeout_s:g} s" for view in waiting}
            self._console.listen()

    def _reverted(self, causes: Mapping[str, str]) -> FleetError:
        failed = self._version
        self._revert()
        return FleetError(
            f"version {failed} was not taken by {explained(causes)}; the old values are back as version "
            f"{self._version}"
        )

    def _revert(self) -> None:
        self._version += 1
        self._publish(Desired(self._version, self.current, None, self.previous))

    def _publish(self, desired: Desired) -> None:
        self._console.client.publish(self._topic, msgspec.json.encode(desired), retained=True)
        self._console.client.flush()

    def _is_blind(self, node: str) -> bool:
        status = self._console.nodes[node].status
        return status is None or status.camera != "streaming"

    def _has_passed(self, view: NodeView) -> bool:
        return bool(view.config and view.config.state != "trial" and self._running_at(view) == self._version)

    def _running_at(self, view: NodeView) -> int:
        return view.config.versions.get(self._layer.name, 0) if view.config else 0

    def _newest_at(self, view: NodeView) -> int:
        refusal = view.config.refused.get(self._layer.name) if view.config else None
        return max(self._running_at(view), refusal.version or 0 if refusal else 0)

    def _refusal_at(self, view: NodeView, version: int | None = None) -> str | None:
        refusal = view.config.refused.get(self._layer.name) if view.config else None
        if refusal is None or version not in (None, refusal.version):
            return None
        return f"{refusal.state.replace('_', ' ')}: {refusal.error}"


def listed(nodes: Sequence[str]) -> str:
    return ", ".join(nodes) if len(nodes) <= NAMED_NODES else f"{len(nodes)} nodes"


def explained(causes: Mapping[str, str]) -> str:
    """Every node by name, with each cause once."""
    nodes: dict[str, list[str]] = {}
    for node, cause in sorted(causes.items()):
        nodes.setdefault(cause, []).append(node)
    return "; ".join(f"{', '.join(names)} ({cause})" for cause, names in nodes.items())
