"""Pushes of config that go on in the background, while pages watch."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Literal

from edgegait.admin import layers
from edgegait.admin.fleet import Fleet, Stopped
from edgegait.admin.push import Change, Plan, Push, Step
from edgegait.config.node import MqttSettings
from edgegait.console.updates import Updates
from edgegait.errors import ConsoleError, EdgegaitError
from edgegait.mqtt.protocol import Layer

log = logging.getLogger(__name__)


@dataclass
class Run:
    """One push, as far as it has got. Only its own thread changes it."""

    layer: Layer
    canaries: int
    state: Literal["running", "applied", "failed", "stopped"] = "running"
    steps: list[Step] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)  # only while it runs, since they may hold names
    problem: str | None = None
    stop: threading.Event = field(default_factory=threading.Event)


class Pushes:
    """A context manager, which sends the channel `pushes`. Each layer has one push at a time.

    A push has a connection of its own, which outlasts a restart of the broker as that of `fleet push` does.
    """

    def __init__(self, settings: MqttSettings, updates: Updates) -> None:
        self._settings = settings
        self._updates = updates
        self._lock = threading.Lock()  # one is planned at a time
        self._runs: dict[Layer, tuple[Run, threading.Thread]] = {}

    def __enter__(self) -> "Pushes":
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            for run, thread in self._runs.values():
                run.stop.set()
                thread.join()

    def latest(self, layer: Layer) -> Run | None:
        return found[0] if (found := self._runs.get(layer)) else None

    def dismiss(self, layer: Layer) -> None:
        """Stop it if it runs, and otherwise forget it."""
        with self._lock:
            if (run := self.latest(layer)) and run.state == "running":
                run.stop.set()
            else:
                self._runs.pop(layer, None)

    def start(self, layer: Layer, planner: Callable[[Push], Plan], canaries: int = 0) -> Run:
        """Raises whatever is wrong with the plan."""
        with self._lock, ExitStack() as connected:
            if (before := self.latest(layer)) and before.state == "running":
                raise ConsoleError(f"a push to {layer.path} is still under way: wait for it, or stop it")
            run = Run(layer, canaries)
            fleet = connected.enter_context(Fleet(self._settings, layers.topics(self._settings.prefix)))
            fleet.stop = run.stop
            layers.restore(fleet)
            plan = planner(push := Push(fleet, layer))
            run.changes = plan.changes
            thread = threading.Thread(
                target=self._run, args=(run, push, plan, connected.pop_all()), name="push"
            )
            self._runs[layer] = run, thread
            thread.start()
        return run

    def _run(self, run: Run, push: Push, plan: Plan, connected: ExitStack) -> None:
        try:
            with connected, closing(push.run(plan, run.canaries)) as steps:
                for step in steps:
                    run.steps.append(step)
                    self._updates.send("pushes")
            run.state = "applied"
        except Stopped:  # the canaries have gone back to the old values
            run.state = "stopped"
        except EdgegaitError as error:
            run.problem, run.state = str(error), "failed"
        except Exception:
            log.exception("a push to %s failed", run.layer.path)
            run.problem, run.state = "the console failed at this, and its log says where", "failed"
        run.changes = []
        self._updates.send("pushes")
