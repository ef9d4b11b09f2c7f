"""A new version of one config layer: planned, checked, sent to canaries first, and reverted on a failure."""

import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from edgegait.admin.fleet import Fleet, NodeView
from edgegait.admin.layers import Action, Entry, LayerState, overriding
from edgegait.admin.rule_people import Directory, LookUp
from edgegait.config.alerts import digest_of
from edgegait.config.load import Config, as_tables, check_tables, flatten
from edgegait.config.pushed import overlay, people_in, pushed_values, with_people
from edgegait.errors import ConfigError, FleetError
from edgegait.mqtt.protocol import MAX_DESIRED_BYTES, Desired, Layer
from edgegait.mqtt.requests import Check
from edgegait.mqtt.signing import SIGNATURE_BYTES
from edgegait.types import Tables

SLACK_S = 60.0  # beyond two trials: to wait for a walk to end, or to restart after a crash
NAMED_NODES = 20


class Change(NamedTuple):
    """One setting's values, with names in its rules. A side on which the layer does not set it is UNSET."""

    key: str
    old: object
    new: object


@dataclass(frozen=True, slots=True)
class Plan:
    """A version that is yet to be sent, and what the operator should know of it first."""

    action: Action
    config: Tables  # as it goes to the broker
    log: list[Entry]  # before this version
    changes: list[Change]
    removed: list[tuple[Literal["rule", "zone"], str]]
    unenrolled: list[str]  # names that no gallery has, and so go as digests
    lacking: dict[str, list[str]]  # by name, the nodes whose galleries lack someone whom others have
    stale: list[str]  # the rules that list someone who is gone


class Step(NamedTuple):
    """How far a push has got."""

    stage: Literal["trying", "sending", "applied"]
    version: int
    nodes: Sequence[str]


class Push:
    """One change to one layer. The fleet must have `layers.topics`."""

    def __init__(self, fleet: Fleet, layer: Layer, look_up: LookUp | None = None) -> None:
        self._fleet = fleet
        self._layer = layer
        self.state = LayerState(fleet, layer)
        self.members = list(self.state.reports)
        self.directory = Directory(fleet, self.members, look_up)
        self._online = [node for node in self.members if fleet.nodes[node].online]

    def pull(self) -> dict[str, object]:
        """The layer's values under their dotted keys, with names in its rules."""
        self.state.require_known()
        return dict(flatten(self.directory.with_names(self.state.config)))

    def history(self) -> list[tuple[Entry, list[Change]]]:
        """The log, oldest first, with what each version changed in the one that was in force."""
        lines, before = [], self.state.log[0].config if self.state.log[0].version == 0 else {}
        for entry in self.state.log:
            named = replace(entry, config=self.directory.with_names(entry.config))
            lines.append((named, self._changes(before, entry.config)))
            before = before if entry.state == "failed" else entry.config
        return lines

    def plan(self, tables: Tables) -> Plan:
        """To make these the whole of the layer."""
        return self._plan("push", tables, self.state.log)

    def plan_set(self, values: Mapping[str, object], unset: Iterable[str] = ()) -> Plan:
        """To change some dotted keys, and keep the rest."""
        self.state.require_known()
        if not self.members and self.state.retained is None:  # as just after a restart that lost all
            raise FleetError(
                f"the broker knows neither the layer {self._layer.path} nor a node of it, so its other "
                "values cannot be kept: start a node, or push a whole file"
            )
        kept = dict(flatten(self.state.config))
        for key in unset:
            if key not in kept:
                raise ConfigError(f"the layer {self._layer.path} does not set {key}")
            del kept[key]
        return self._plan(
            "set", as_tables(kept | msgspec.json.decode(msgspec.json.encode(values))), self.state.log
        )

    def plan_rollback(self, version: int | None = None) -> Plan:
        """To return to a logged version: by default, the latest that has not been undone and differs."""
        log, named = self.state.log, self.directory.with_names
        same = [named(each.config) == named(self.state.config) for each in log]
        if version is None:
            self.state.require_known()
            places = [at for at, each in enumerate(log) if each.state == "ok" and not same[at]]
            if not places:
                raise FleetError("neither the broker nor an online node knows earlier values of this layer")
        elif not (places := [at for at, each in enumerate(log) if each.version == version]):
            raise FleetError(f"the log of {self._layer.path} has no version {version}: see `fleet log`")
        target = places[-1]
        undone = [
            replace(each, state="undone")
            if each.state == "ok" and at != target and (at > target or same[at])
            else each
            for at, each in enumerate(log)
        ]
        return self._plan("rollback", log[target].config, undone)

    def warnings(self, plan: Plan, *, sending: bool = True) -> Iterator[str]:
        """What the operator should read beside the difference."""
        if plan.removed:
            yield f"this removes {', '.join(f'the {noun} {name!r}' for noun, name in plan.removed)}"
        stronger = overriding(self._fleet, self._layer)
        for key in (each.key for each in plan.changes if each.key in stronger):
            yield f"`{key}` {overridden(stronger[key])}"
        if unread := self.state.unread:
            yield f"this replaces values that the broker has lost, and that only {listed(unread)} still hold"
        if unsigned := self._unsigned_from(plan):
            yield f"the layer's values are taken from {unsigned}, and are not signed: `fleet pull` shows them"
        for name, nodes in plan.lacking.items():
            yield f"{name!r} is not enrolled at {listed(nodes)}: if you enrol them there, push this again"
        for rule in plan.stale:
            yield stale_warning(self._layer, rule)
        if plan.unenrolled and sending:
            yield (
                f"a rule lists {quoted(plan.unenrolled)}, whom no online node has enrolled: the broker will "
                "hold a digest of the name until you push again after the enrolment, or run `fleet forget`"
            )

    def needs_consent(self, plan: Plan) -> bool:
        return bool(plan.removed or plan.unenrolled or self.state.unread or self._unsigned_from(plan))

    def check(self, plan: Plan, canaries: int = 0) -> dict[str, str]:
        """Raises what `run` would, as far as can be told with no change. Returns the nodes left unasked.

        Each online node tries the values with its own local config, its other layers and its camera.
        """
        self._canaries(plan, canaries)
        asked = [node for node in self._online if self.state.reports[node].pushed_ms is not None]
        replies = dict(self._fleet.ask(asked, Check(self._layer.name, plan.config)))
        if failed := {node: str(reply.error) for node, reply in replies.items() if reply.status != "ok"}:
            raise FleetError(f"it would not be taken by {with_causes(failed)}")
        if not asked:
            from edgegait.gait.camera.lens import homography_of  # OpenCV would cost a console 25 MiB

            weaker = LayerState(self._fleet, Layer("all")).config if self._layer.path != "all" else {}
            try:
                homography_of(overlay(Config(), [weaker, plan.config]).gait.homography)
            except ConfigError as error:
                raise FleetError(
                    f"no node can be asked, and with no local config it would fail: {error}"
                ) from None
        if plan.unenrolled:
            raise FleetError(f"a rule lists {quoted(plan.unenrolled)}, whom no online node has enrolled")
        return {
            node: "an older release" if node in self._online else "offline"
            for node in self.members
            if node not in asked
        }

    def run(
        self, plan: Plan, canaries: int = 0, timeout_s: float | None = None
    ) -> Generator[Step, None, None]:
        """Ends once every member runs the new values. Otherwise it raises, naming those that do not."""
        state, trial = self.state, self._canaries(plan, canaries)
        earlier = (each.config for each in reversed(plan.log) if each.state == "ok")
        previous = next((each for each in earlier if each != plan.config), plan.config)
        desired = state.next_desired(plan.config, previous)
        entry = Entry(desired.version, plan.action, plan.config, state.pushed_ms)
        if trial:
            yield Step("trying", desired.version, trial)
            try:
                state.publish(replace(desired, targets=tuple(trial), previous=self._stored(state.config)))
                failed, undecided = self._await(trial, timeout_s)
                if failed or undecided:
                    raise self._reverted(entry, {**undecided, **failed})
                yield Step("sending", desired.version, self.members)
            except BaseException as error:
                if not isinstance(error, FleetError):  # Ctrl-C must not leave the canaries on the new values
                    self._revert(entry)
                raise
        else:
            yield Step("sending", desired.version, self.members)
        state.publish(desired, [*plan.log, entry])
        failed, undecided = self._await(self._online, timeout_s)
        if failed:
            raise self._reverted(entry, failed)
        absent = {node: "offline" for node in self.members if node not in self._online}
        if behind := absent | undecided:
            raise FleetError(f"version {entry.version} stands, but was not taken by {with_causes(behind)}")
        if not self.members:
            raise FleetError(f"version {entry.version} stands, but no known node has this layer")
        yield Step("applied", entry.version, self._online)

    def _unsigned_from(self, plan: Plan) -> str | None:
        return None if plan.action == "push" else self.state.unsigned_from

    def _plan(self, action: Action, tables: Tables, log: list[Entry]) -> Plan:
        typed = people_in(as_tables(msgspec.to_builtins(check_tables(tables))))
        names = [each for each in typed if digest_of(each) != each]
        for name in names:
            self.directory.require_one(name)
        config = self._stored(as_tables(pushed_values(tables)))
        removed = [
            (noun, each["name"])
            for noun, key in _LISTS
            for each in self.state.config.get("alerts", {}).get(key, ())
            if all(each["name"] != other["name"] for other in config.get("alerts", {}).get(key, ()))
        ]
        unenrolled = [name for name in names if not self.directory.knows(name)]
        lacking = {
            name: at for name in names if name not in unenrolled and (at := self.directory.lacking(name))
        }
        shown = with_people(config, {digest_of(name): [name] for name in unenrolled})
        changes = self._changes(self.state.config, shown) if config != self.state.config else []
        stale = self.directory.stale_rules(config)
        return Plan(action, config, self._stored_log(log), changes, removed, unenrolled, lacking, stale)

    def _stored(self, tables: Tables) -> Tables:
        """0.1.0 knows a person by digest alone."""
        if self.state.has_old_nodes:
            return as_tables(pushed_values(self.directory.with_names(tables)))
        return self.directory.with_ids(tables)

    def _stored_log(self, log: list[Entry]) -> list[Entry]:
        return [replace(each, config=self._stored(each.config)) for each in log]

    def _changes(self, before: Tables, after: Tables) -> list[Change]:
        old, new = (dict(flatten(self.directory.with_names(each))) for each in (before, after))
        pairs = ((key, old.get(key, msgspec.UNSET), new.get(key, msgspec.UNSET)) for key in sorted(old | new))
        return [Change(*each) for each in pairs if each[1] != each[2]]

    def _canaries(self, plan: Plan, count: int) -> list[str]:
        """Raises if the push cannot begin."""
        trial = sorted(self._online, key=self._has_no_frames)[:count]
        if count and not trial:
            raise FleetError("no node of this layer is online to be a canary, so nothing was pushed")
        largest = Desired(2**53, plan.config, tuple(trial), self.state.config, 2**47, bytes(SIGNATURE_BYTES))
        if len(msgspec.json.encode(largest)) > MAX_DESIRED_BYTES:
            raise FleetError(
                f"a layer with its earlier values has at most {MAX_DESIRED_BYTES} bytes: nothing was pushed"
            )
        return trial

    def _await(self, nodes: Sequence[str], timeout_s: float | None) -> tuple[dict[str, str], dict[str, str]]:
        """Returns the causes by node, for those that failed and the undecided. A failure ends the wait."""
        views = [self._fleet.nodes[node] for node in nodes]
        if timeout_s is None:
            timeout_s = SLACK_S + 2 * max((view.config.trial_s for view in views if view.config), default=0)
        deadline_s = time.monotonic() + timeout_s
        while True:
            failed = {view.node: cause for view in views if (cause := self._refusal(view))}
            waiting = [view for view in views if not self._has_passed(view)]
            if failed or not waiting:
                return failed, {}
            if time.monotonic() > deadline_s:
                gone = {view.node: "went offline" for view in waiting if not view.online}
                return gone, {view.node: f"not applied within {timeout_s:g} s" for view in waiting}
            self._fleet.poll()

    def _reverted(self, failed: Entry, causes: Mapping[str, str]) -> FleetError:
        self._revert(failed)
        return FleetError(
            f"version {failed.version} was not taken by {with_causes(causes)}; the old values are back as "
            f"version {self.state.version}"
        )

    def _revert(self, failed: Entry) -> None:
        state = self.state
        desired = state.next_desired(self._stored(state.config), self._stored(state.previous))
        back = Entry(desired.version, "revert", desired.config, state.pushed_ms)
        state.publish(desired, [*self._stored_log(state.log), replace(failed, state="failed"), back])

    def _has_no_frames(self, node: str) -> bool:
        status = self._fleet.nodes[node].status
        return status is None or status.camera != "streaming"

    def _has_passed(self, view: NodeView) -> bool:
        told = view.config
        return bool(
            told and told.state != "trial" and told.versions.get(self._layer.name) == self.state.version
        )

    def _refusal(self, view: NodeView) -> str | None:
        refusal = view.config.refused.get(self._layer.name) if view.config else None
        if refusal is None or refusal.version != self.state.version:
            return None
        return f"{refusal.state.replace('_', ' ')}: {refusal.error}"


_LISTS: tuple[tuple[Literal["rule", "zone"], str], ...] = ("rule", "rules"), ("zone", "zones")


def stale_warning(layer: Layer, rule: str) -> str:
    return (
        f"the rule {rule!r} in {layer.path} lists someone who is erased, and will not match a new enrolment "
        "of theirs: take them out, or push it with their name once they are enrolled"
    )


def overridden(paths: Sequence[str]) -> str:
    """Follows a setting's name."""
    return f"is also set in {listed(paths, 'layers')}, which wins for the nodes there"


def listed(nodes: Sequence[str], noun: str = "nodes") -> str:
    return ", ".join(nodes) if len(nodes) <= NAMED_NODES else f"{len(nodes)} {noun}"


def quoted(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


def with_causes(causes: Mapping[str, str]) -> str:
    """Every node by name, with each cause once."""
    nodes: dict[str, list[str]] = {}
    for node, cause in sorted(causes.items()):
        nodes.setdefault(cause, []).append(node)
    return "; ".join(f"{', '.join(names)} ({cause})" for cause, names in nodes.items())
