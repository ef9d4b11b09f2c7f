"""Pushed config at a node: checked whole, run on trial, then kept or rolled back."""

import logging
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import msgspec
from msgspec.structs import replace

from edgegait.config.load import Config
from edgegait.config.pushed import overlay, reportable, storable
from edgegait.errors import ConfigError, EdgegaitError, GalleryError
from edgegait.gallery.database import Database
from edgegait.gallery.notes import Note
from edgegait.mqtt.protocol import MAX_DESIRED_BYTES, Desired, Layer, LayerHistory, Refused, Reported
from edgegait.payload import MessageError, decode

log = logging.getLogger(__name__)

MAX_UNREAD = 64
MAX_ERROR_LENGTH = 1000

Layers = dict[str, LayerHistory]


class Pipeline(Protocol):
    """What a config steers."""

    @property
    def changing(self) -> bool:
        """Whether some of the config still waits for the walk in view to end."""

    @property
    def frame_s(self) -> float:
        """When the latest frame came, by the monotonic clock."""

    def apply(self, config: Config) -> None:
        """Change to it, or raise and change nothing."""


class _Saved(msgspec.Struct, frozen=True):
    good: Layers = {}
    trying: dict[str, int] = {}  # versions that are found here at a start were on trial at a crash
    failed: dict[str, Refused] = {}


@dataclass(slots=True)
class _Trial:
    layers: Layers
    began_s: float
    passes_s: float


class Rollout:
    """Belongs to the gallery's thread. Any thread may call `hear` and `crashed`, and read `on_trial`."""

    def __init__(self, local: Config, database: Database) -> None:
        self._local = local
        self._note = Note(database, "pushed config", _Saved())
        self.layers = Layer.of_node(local.node.id, local.node.groups)
        self._unread: deque[tuple[str, bytes]] = deque(maxlen=MAX_UNREAD)
        self._waiting: dict[str, Desired] = {}  # a rejected version waits too: another layer may mend it
        self._rejected: dict[str, Refused] = {}
        self._trial: _Trial | None = None
        self._crash: str | None = None
        self._saved = self._load()
        self._blamed = next(iter(self._saved.failed), None)  # the layer that the latest change failed in
        if self._saved.trying:
            self._fail(self._saved.trying, "the node crashed or lost power during the trial")
        self._good = self.config = self._resume()
        self.reported = self._report()

    @property
    def on_trial(self) -> bool:
        return self._trial is not None

    @property
    def good(self) -> Layers:
        return self._saved.good

    def hear(self, layer: Layer, payload: bytes) -> None:
        if payload:  # clearing a retained message changes nothing
            self._unread.append((layer.name, payload[: MAX_DESIRED_BYTES + 1]))

    def crashed(self, error: Exception) -> None:
        self._crash = f"a frame could not be processed ({type(error).__name__})"

    def work(self, pipeline: Pipeline) -> None:
        before = self._saved, self._trial
        news = {name for _ in range(len(self._unread)) if (name := self._read(*self._unread.popleft()))}
        if news:
            self._take(pipeline, news)
        if self._trial is not None:
            self._judge(pipeline, self._trial)
        if news or before != (self._saved, self._trial):
            self.reported = self._report()
        self._save()

    def stop(self) -> None:
        """An orderly stop is no crash: the version is tried again when the broker next sends it."""
        if self._crash is None:
            self._saved = replace(self._saved, trying={})
        self._save()

    def _load(self) -> _Saved:
        if not self._local.mqtt.broker:
            return _Saved()
        saved = self._note.read()
        names = {layer.name for layer in self.layers}  # the node may have left a group
        return _Saved(
            {name: each for name, each in saved.good.items() if name in names},
            {name: each for name, each in saved.trying.items() if name in names},
            {name: each for name, each in saved.failed.items() if name in names},
        )

    def _resume(self) -> Config:
        try:
            return self._compose(self.good)
        except ConfigError as error:
            log.warning("the pushed config no longer fits the local one, and is set aside: %s", error)
            for name, layer in self.good.items():
                self._reject(name, layer.version, str(error))
                self._blamed = name
            self._saved = replace(self._saved, good={})
            return self._local

    def _read(self, name: str, payload: bytes) -> str | None:
        """The layer's name, if the message is news."""
        try:
            desired = decode(payload, Desired, MAX_DESIRED_BYTES)
        except MessageError as error:
            self._reject(name, None, f'the message is not {{"version": N, "config": {{...}}}}: {error}')
            return name
        known = (each.get(name) for each in (self._running, self._saved.failed, self._waiting))
        if desired.version <= max((each.version or 0 for each in known if each), default=0):
            return None
        if desired.targets is not None and self._local.node.id not in desired.targets:
            return None
        self._waiting[name] = replace(desired, config=storable(desired.config))
        return name

    @property
    def _running(self) -> Layers:
        return self.good if self._trial is None else self._trial.layers

    def _take(self, pipeline: Pipeline, news: set[str]) -> None:
        layers = dict(self._running)
        taken: set[str] = set()
        # All together first, since a rule in one layer may need a zone in another.
        for names in [list(self._waiting), *([layer.name] for layer in self.layers)]:
            if offered := {name: self._offered(name) for name in names if name in self._waiting}:
                try:
                    self._compose(layers | offered)
                except ConfigError as error:
                    for name, layer in offered.items():
                        self._reject(name, layer.version, str(error))
                    continue
                layers |= offered
                taken.update(offered)
                for name in offered:
                    del self._waiting[name]
                    self._rejected.pop(name, None)
        self._blamed = min(news & self._rejected.keys(), default=None)
        if taken:
            failed = {name: each for name, each in self._saved.failed.items() if name not in taken}
            self._saved = replace(self._saved, failed=failed)
            self._try(pipeline, layers)

    def _offered(self, name: str) -> LayerHistory:
        desired, good = self._waiting[name], self.good.get(name)
        return LayerHistory(desired.version, desired.config, good.config if good else {})

    def _try(self, pipeline: Pipeline, layers: Layers) -> None:
        config = self._compose(layers)
        if config == self._good:
            pipeline.apply(config)
            self._keep(layers, config)
            return
        trying = {name: each.version for name, each in layers.items() if each != self.good.get(name)}
        self._saved = replace(self._saved, trying=trying)
        with suppress(GalleryError):  # `work` tries again, and reports it
            self._save()  # before the change, which may be what ends the process
        self._crash = None
        self._trial = trial = _Trial(layers, time.monotonic(), 0.0)
        try:
            pipeline.apply(config)
        except Exception as error:  # whatever a pushed value sets off, the node must outlive it
            cause = error if isinstance(error, EdgegaitError) else type(error).__name__
            self._roll_back(pipeline, f"it could not be applied: {cause}")
            return
        self.config = config
        trial.began_s = time.monotonic()
        trial.passes_s = trial.began_s + self._local.fleet.trial_s

    def _judge(self, pipeline: Pipeline, trial: _Trial) -> None:
        now_s, trial_s = time.monotonic(), self._local.fleet.trial_s
        # A camera that was away before is not this version's fault, so the trial waits for it.
        answerable = pipeline.frame_s > trial.began_s - trial_s or self.config.camera != self._good.camera
        if self._crash is not None:
            self._roll_back(pipeline, self._crash)
        elif answerable and now_s - max(pipeline.frame_s, trial.began_s) > trial_s:
            self._roll_back(pipeline, f"no frame came for {trial_s:g} s")
        elif pipeline.changing or not answerable:
            trial.passes_s = now_s + trial_s
        elif pipeline.frame_s > trial.passes_s:
            self._keep(trial.layers, self.config)

    def _keep(self, layers: Layers, config: Config) -> None:
        self._saved = replace(self._saved, good=layers, trying={})
        self._good = self.config = config
        self._trial = None

    def _roll_back(self, pipeline: Pipeline, cause: str) -> None:
        pipeline.apply(self._good)
        self._fail(self._saved.trying, cause)
        self.config, self._trial, self._crash = self._good, None, None

    def _fail(self, versions: Mapping[str, int], cause: str) -> None:
        log.warning("a pushed config was rolled back: %s", cause)
        failed = {name: Refused(version, "rolled_back", cause) for name, version in versions.items()}
        self._blamed = min(failed, default=None)
        self._saved = replace(self._saved, trying={}, failed=self._saved.failed | failed)

    def _reject(self, name: str, version: int | None, error: str) -> None:
        self._rejected[name] = Refused(version, "rejected", error[:MAX_ERROR_LENGTH])

    def _compose(self, layers: Layers) -> Config:
        return overlay(self._local, [layers[each.name].config for each in self.layers if each.name in layers])

    def _save(self) -> None:
        self._note.keep(self._saved)

    def _report(self) -> Reported:
        refused = self._saved.failed | self._rejected
        blamed = refused.get(self._blamed or "")
        return Reported(
            state="trial" if self.on_trial else blamed.state if blamed else "applied",
            versions={name: layer.version for name, layer in self._running.items()},
            config=reportable(self.config),
            error=blamed.error if blamed else None,
            refused=refused,
            groups=self._local.node.groups,
            trial_s=self._local.fleet.trial_s,
        )
