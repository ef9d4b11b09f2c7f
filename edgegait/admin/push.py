"""Pushes a new version of one config layer: to canaries first, and back to the old values on a failure."""

import time
from collections.abc import Callable, Mapping, Sequence

import msgspec

from edgegait.admin.fleet import Fleet, NodeView, decoded
from edgegait.errors import FleetError
from edgegait.mqtt.protocol import MAX_DESIRED_BYTES, Desired, Layer, LayerHistory
from edgegait.mqtt.requests import Layers
from edgegait.types import Tables

SLACK_S = 60.0  # beyond two trials: to wait for a walk to end, or to restart after a crash
NAMED_NODES = 20


class Push:
    """One push to one layer. The layer's topic must be among the fleet's `extra_topics`."""

    def __init__(self, fleet: Fleet, layer: Layer, report: Callable[[str], None]) -> None:
        self._fleet = fleet
        self._layer = layer
        self._report = report
        self._topic = layer.topic(fleet.prefix)
        self.members = [
            node
            for node, view in sorted(fleet.nodes.items())
            if view.config and layer.reaches(node, view.config.groups)
        ]
        message = fleet.extra_messages.get(self._topic)
        self._retained = decoded(message, Desired) if message else None
        seen = [self._newest_version(fleet.nodes[node]) for node in self.members]
        self._version = max([self._retained.version if self._retained else 0, *seen])
        self.current, self.previous = self._history()

    def run(self, tables: Tables, canaries: int = 0, timeout_s: float | None = None) -> None:
        """Return once every member runs the new values. Otherwise raise, naming those that do not."""
        online = [node for node in self.members if self._fleet.nodes[node].online]
        trial = sorted(online, key=self._has_no_frames)[:canaries]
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
            self._report(f"Trying version {self._version} on {listed(trial)}.")
            try:
                self._publish(Desired(self._version, tables, tuple(trial), self.current))
                failed, undecided = self._await(trial, timeout_s)
                if failed or undecided:
                    raise self._reverted({**undecided, **failed})
            except BaseException as error:
                if not isinstance(error, FleetError):  # Ctrl-C must not leave the canaries on the new values
                    self._revert()
                raise
        self._report(f"Sending version {self._version} to {self._topic}.")
        self._publish(Desired(self._version, tables, None, self.current))
        failed, undecided = self._await(online, timeout_s)
        if failed:
            raise self._reverted(failed)
        absent = {node: "offline" for node in self.members if node not in online}
        if behind := absent | undecided:
            raise FleetError(f"version {self._version} stands, but was not taken by {with_causes(behind)}")
        if not self.members:
            raise FleetError(f"version {self._version} stands, but no known node has this layer")
        self._report(f"Version {self._version} is applied on {listed(online)}.")

    def _history(self) -> tuple[Tables, Tables | None]:
        """The layer's current and previous values: from the broker if it has both, or else from a node."""
        retained = self._retained
        views = [self._fleet.nodes[node] for node in self.members]
        holders = [view for view in views if view.online and self._running_version(view)]
        if retained and retained.previous is not None:
            return (
                (retained.config, retained.previous)
                if retained.targets is None
                else (retained.previous, None)
            )
        if not holders:
            in_force = retained and retained.targets is None and not any(map(self._refusal, views))
            return retained.config if retained and in_force else {}, None
        best = max(holders, key=self._running_version)
        history = self._fleet.result(best.node, Layers(), dict[str, LayerHistory])[self._layer.name]
        return history.config, history.previous

    def _await(self, nodes: Sequence[str], timeout_s: float | None) -> tuple[dict[str, str], dict[str, str]]:
        """Returns the causes by node, for those that failed and the undecided. A failure ends the wait."""
        views = [self._fleet.nodes[node] for node in nodes]
        if timeout_s is None:
            timeout_s = SLACK_S + 2 * max((view.config.trial_s for view in views if view.config), default=0)
        deadline_s = time.monotonic() + timeout_s
        while True:
            failed = {view.node: cause for view in views if (cause := self._refusal(view, self._version))}
            waiting = [view for view in views if not self._has_passed(view)]
            if failed or not waiting:
                return failed, {}
            if time.monotonic() > deadline_s:
                gone = {view.node: "went offline" for view in waiting if not view.online}
                return gone, {view.node: f"not applied within {timeout_s:g} s" for view in waiting}
            self._fleet.poll()

    def _reverted(self, causes: Mapping[str, str]) -> FleetError:
        failed = self._version
        self._revert()
        return FleetError(
            f"version {failed} was not taken by {with_causes(causes)}; the old values are back as version "
            f"{self._version}"
        )

    def _revert(self) -> None:
        self._version += 1
        self._publish(Desired(self._version, self.current, None, self.previous))

    def _publish(self, desired: Desired) -> None:
        self._fleet.client.publish(self._topic, msgspec.json.encode(desired), retained=True)
        self._fleet.client.flush()

    def _has_no_frames(self, node: str) -> bool:
        status = self._fleet.nodes[node].status
        return status is None or status.camera != "streaming"

    def _has_passed(self, view: NodeView) -> bool:
        return bool(
            view.config and view.config.state != "trial" and self._running_version(view) == self._version
        )

    def _running_version(self, view: NodeView) -> int:
        return view.config.versions.get(self._layer.name, 0) if view.config else 0

    def _newest_version(self, view: NodeView) -> int:
        refusal = view.config.refused.get(self._layer.name) if view.config else None
        return max(self._running_version(view), refusal.version or 0 if refusal else 0)

    def _refusal(self, view: NodeView, version: int | None = None) -> str | None:
        refusal = view.config.refused.get(self._layer.name) if view.config else None
        if refusal is None or version not in (None, refusal.version):
            return None
        return f"{refusal.state.replace('_', ' ')}: {refusal.error}"


def listed(nodes: Sequence[str]) -> str:
    return ", ".join(nodes) if len(nodes) <= NAMED_NODES else f"{len(nodes)} nodes"


def with_causes(causes: Mapping[str, str]) -> str:
    """Every node by name, with each cause once."""
    nodes: dict[str, list[str]] = {}
    for node, cause in sorted(causes.items()):
        nodes.setdefault(cause, []).append(node)
    return "; ".join(f"{', '.join(names)} ({cause})" for cause, names in nodes.items())
