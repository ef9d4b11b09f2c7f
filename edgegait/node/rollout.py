"""Pushed config at a node: checked whole, run on trial, then kept or rolled back."""

import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from edgegait.config.load import Config
from edgegait.config.pushed import overlay, reportable, storable
from edgegait.errors import ConfigError, EdgegaitError, GalleryError
from edgegait.gait.finder import WalkFinder
from edgegait.gallery.database import Database
from edgegait.gallery.index import GalleryIndex
from edgegait.gallery.notes import Note
from edgegait.match import load_recogniser
from edgegait.mqtt.protocol import MAX_DESIRED_BYTES, Desired, Layer, LayerHistory, Refused, Reported
from edgegait.node.frames import CameraChanged, Configure, Feed, FrameLoop
from edgegait.node.inbox import Inbox
from edgegait.payload import MessageError, decode

log = logging.getLogger(__name__)

MAX_ERROR_LENGTH = 1000

Layers = dict[str, LayerHistory]


class Applier:
    """Carries a change of config to the parts that it steers."""

    def __init__(self, index: GalleryIndex, feed: Feed, frames: FrameLoop) -> None:
        self._index = index
        self._feed = feed
        self._frames = frames

    @property
    def frame_s(self) -> float:
        """When the latest frame came, by the monotonic clock."""
        return self._feed.latest_s

    def apply(self, old: Config, new: Config) -> None:
        """Begin the change, or raise and change nothing. Models are loaded here, off the frame thread."""
        same = (new.vision, new.gait) == (old.vision, old.gait)
        finder = None if same else WalkFinder(new.vision, new.gait)
        if new.match != old.match:
            self._index.use(load_recogniser(new.match))
        self._frames.send(Configure(new, finder))

    def settle(self, config: Config) -> bool:
        """Open the camera anew if need be, once the view is empty. True when all of the config is in use."""
        state = self._frames.state
        if state.config != config or state.waiting:
            return False
        if config.camera != self._feed.settings:
            self._feed.change(config.camera)
            self._frames.send(CameraChanged())
        return not self._index.changing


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
    """Holds the node's `config`, which is the local one under the pushed layers. For the storage thread."""

    def __init__(self, local: Config, database: Database) -> None:
        self._local = local
        self._note = Note(database, "pushed config", _Saved())
        self._layers = Layer.of_node(local.node.id, local.node.groups)
        self._waiting: dict[str, Desired] = {}  # a rejected version waits too: another layer may fix it
        self._rejected: dict[str, Refused] = {}
        self._trial: _Trial | None = None
        self._saved = self._load()
        self._last_refused = next(iter(self._saved.failed), None)  # the layer of the latest failure
        if self._saved.trying:
            self._fail(self._saved.trying, "the node crashed or lost power during the trial")
        self._good = self.config = self._resume()
        self.reported = self._report()

    @property
    def good(self) -> Layers:
        return self._saved.good

    def work(self, inbox: Inbox, applier: Applier) -> None:
        before = self._saved, self._trial
        if inbox.crashes:
            crash = inbox.crashes[0]  # it stays there if a failing card stops the rollback
            if crash.config == self.config:  # otherwise it says nothing of the config now in force
                if self._trial is None:
                    raise crash.error
                self._roll_back(applier, f"a frame could not be processed ({type(crash.error).__name__})")
            inbox.crashes.popleft()
        changed = {name for _ in range(len(inbox.configs)) if (name := self._read(*inbox.configs.popleft()))}
        if changed:
            self._take(applier, changed)
        settled = applier.settle(self.config)
        if self._trial is not None:
            self._check_trial(applier, self._trial, settled=settled)
        if changed or before != (self._saved, self._trial):
            self.reported = self._report()
        self._save()

    def stop(self) -> None:
        """An orderly stop is no crash: the version is tried again when the broker next sends it."""
        self._saved = replace(self._saved, trying={})
        self._save()

    def _load(self) -> _Saved:
        if not self._local.mqtt.broker:
            return _Saved()
        saved = self._note.read()
        names = {layer.name for layer in self._layers}  # the node may have left a group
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
                self._last_refused = name
            self._saved = replace(self._saved, good={})
            return self._local

    def _read(self, name: str, payload: bytes) -> str | None:
        """The layer's name, if the message is new to the node."""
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

    def _take(self, applier: Applier, changed: set[str]) -> None:
        layers = dict(self._running)
        taken: set[str] = set()
        # All together first, since a rule in one layer may need a zone in another.
        for names in [list(self._waiting), *([layer.name] for layer in self._layers)]:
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
        self._last_refused = min(changed & self._rejected.keys(), default=None)
        if taken:
            failed = {name: each for name, each in self._saved.failed.items() if name not in taken}
            self._saved = replace(self._saved, failed=failed)
            self._try(applier, layers)

    def _offered(self, name: str) -> LayerHistory:
        desired, good = self._waiting[name], self.good.get(name)
        return LayerHistory(desired.version, desired.config, good.config if good else {})

    def _try(self, applier: Applier, layers: Layers) -> None:
        config = self._compose(layers)
        if config == self._good:
            self._apply(applier, config)
            self._keep(layers)
            return
        trying = {name: each.version for name, each in layers.items() if each != self.good.get(name)}
        self._saved = replace(self._saved, trying=trying)
        with suppress(GalleryError):  # `work` tries again, and reports it
            self._save()  # before the change, which may be what ends the process
        self._trial = trial = _Trial(layers, time.monotonic(), 0.0)
        try:
            self._apply(applier, config)
        except Exception as error:  # no pushed value may end the node
            cause = error if isinstance(error, EdgegaitError) else type(error).__name__
            self._roll_back(applier, f"it could not be applied: {cause}")
            return
        trial.began_s = time.monotonic()
        trial.passes_s = trial.began_s + self._local.fleet.trial_s

    def _check_trial(self, applier: Applier, trial: _Trial, *, settled: bool) -> None:
        now_s, trial_s = time.monotonic(), self._local.fleet.trial_s
        # A camera that was away before is not this version's fault, so the trial waits for it.
        expects_frames = applier.frame_s > trial.began_s - trial_s or self.config.camera != self._good.camera
        if expects_frames and now_s - max(applier.frame_s, trial.began_s) > trial_s:
            self._roll_back(applier, f"no frame came for {trial_s:g} s")
        elif not (settled and expects_frames):
            trial.passes_s = now_s + trial_s
        elif applier.frame_s > trial.passes_s:
            self._keep(trial.layers)

    def _apply(self, applier: Applier, config: Config) -> None:
        applier.apply(self.config, config)
        self.config = config

    def _keep(self, layers: Layers) -> None:
        self._saved = replace(self._saved, good=layers, trying={})
        self._good, self._trial = self.config, None

    def _roll_back(self, applier: Applier, cause: str) -> None:
        self._apply(applier, self._good)
        self._fail(self._saved.trying, cause)
        self._trial = None

    def _fail(self, versions: Mapping[str, int], cause: str) -> None:
        log.warning("a pushed config was rolled back: %s", cause)
        failed = {name: Refused(version, "rolled_back", cause) for name, version in versions.items()}
        self._last_refused = min(failed, default=None)
        self._saved = replace(self._saved, trying={}, failed=self._saved.failed | failed)

    def _reject(self, name: str, version: int | None, error: str) -> None:
        self._rejected[name] = Refused(version, "rejected", error[:MAX_ERROR_LENGTH])

    def _compose(self, layers: Layers) -> Config:
        return overlay(
            self._local, [layers[each.name].config for each in self._layers if each.name in layers]
        )

    def _save(self) -> None:
        self._note.keep(self._saved)

    def _report(self) -> Reported:
        refused = self._saved.failed | self._rejected
        blamed = refused.get(self._last_refused or "")
        return Reported(
            state="trial" if self._trial else blamed.state if blamed else "applied",
            versions={name: layer.version for name, layer in self._running.items()},
            config=reportable(self.config),
            error=blamed.error if blamed else None,
            refused=refused,
            groups=self._local.node.groups,
            trial_s=self._local.fleet.trial_s,
        )
