"""Pushed config at a node: checked whole, run on trial, then kept or rolled back."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from edgegait.capture.cameras import KEY_FRAME_S
from edgegait.config.address import is_stream
from edgegait.config.alerts import BY_DIGEST
from edgegait.config.load import Config
from edgegait.config.pushed import ids_by_digest, overlay, people_in, reportable, storable, with_people
from edgegait.errors import ConfigError, EdgegaitError, GalleryError
from edgegait.gait.finder import WalkFinder
from edgegait.gallery.database import Database
from edgegait.gallery.index import GalleryIndex
from edgegait.gallery.notes import Note
from edgegait.match import load_recogniser
from edgegait.mqtt.protocol import MAX_DESIRED_BYTES, Desired, Layer, LayerHistory, Refused, Reported
from edgegait.node import sight
from edgegait.node.frames import CameraChanged, Configure, Feed, FrameLoop
from edgegait.node.inbox import Inbox
from edgegait.node.sight import Picture
from edgegait.payload import MessageError, decode
from edgegait.types import Tables

log = logging.getLogger(__name__)

MAX_ERROR_LENGTH = 1000

Layers = dict[str, LayerHistory]


class Applier:
    """Carries a change of config to the parts that it steers."""

    def __init__(self, index: GalleryIndex, feed: Feed, frames: FrameLoop) -> None:
        self._index = index
        self._feed = feed
        self._frames = frames
        self._learned = frames.state.learned  # at the start; the camera may have been rehung since that

    @property
    def names(self) -> Mapping[str, str]:
        return self._index.latest.names

    @property
    def namesakes(self) -> Set[str]:
        return self._index.latest.namesakes

    @property
    def picture(self) -> Picture | None:
        """None until the camera has given frames."""
        size, state = self._feed.size, self._frames.state
        earlier = self._learned.walks if state.learned.placement == self._learned.placement else 0
        proven = state.learned.walks > earlier and state.fault is None
        return None if size is None else Picture(size, self._feed.interval_s, proven=proven)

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
    trying_ms: dict[str, int] = {}  # when those in `trying` were pushed


@dataclass(slots=True)
class _Trial:
    layers: Layers
    began_s: float
    passes_s: float
    before: Picture | None  # under the last good config
    sight: Iterator[None] | None = None  # the check, once it has begun


class Rollout:
    """Holds the node's `config`, which is the local one under the pushed layers. For the storage thread."""

    def __init__(self, local: Config, database: Database) -> None:
        self._local = local
        self._note = Note(database, "pushed config", _Saved())
        self.layers = Layer.of_node(local.node.id, local.node.groups)
        self.at_broker: dict[str, Desired | None] = {}  # as last heard, without its values
        self._compared: tuple[object, object] = None, None  # the names and layers, for `_replace_digests`
        self._waiting: Layers = {}  # a rejected version waits too: another layer may fix it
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
                self._roll_back(applier, _unprocessed(crash.error))
            inbox.crashes.popleft()
        changed = {name for _ in range(len(inbox.configs)) if (name := self._read(*inbox.configs.popleft()))}
        while inbox.signed_copies:
            changed.update(filter(None, [self._consider(*inbox.signed_copies.popleft())]))
        if changed:
            self._take(applier, changed)
        settled = applier.settle(self.config)
        if self._trial is not None:
            self._check_trial(inbox, applier, self._trial, settled=settled)
        self._replace_digests(applier)
        if changed or before != (self._saved, self._trial):
            self.reported = self._report()
        self._save()

    def check(self, name: str, tables: Tables, applier: Applier) -> Iterator[None]:
        """Raises what would keep these values from being that layer. For `sight.advance`."""
        if name not in (layer.name for layer in self.layers):
            raise ConfigError(f"the node has no layer {name[:MAX_ERROR_LENGTH]!r}")
        old, new = self.config, self._compose(self._running | {name: LayerHistory(0, tables, {})})
        if new.match != old.match:
            load_recogniser(new.match)
        if _changes_sight(old, new):
            was = applier.picture or Picture((old.camera.width, old.camera.height))
            yield from sight.check(old, was, new, was.under(old.camera, new.camera))

    def stop(self) -> None:
        """An orderly stop is no crash: the version is tried again when the broker next sends it."""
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
            saved.trying_ms,
        )

    def _resume(self) -> Config:
        try:
            return self._compose(self.good)
        except ConfigError as error:
            log.warning("the pushed config no longer fits the local one, and is set aside: %s", error)
            for name, layer in self.good.items():
                self._reject(name, layer, str(error))
                self._last_refused = name
            self._saved = replace(self._saved, good={})
            return self._local

    def _read(self, name: str, payload: bytes) -> str | None:
        """The layer's name, if the message is new to the node."""
        try:
            desired = decode(payload, Desired, MAX_DESIRED_BYTES)
        except MessageError as error:
            self.at_broker[name] = None
            self._reject(name, None, f'the message is not {{"version": N, "config": {{...}}}}: {error}')
            return name
        self.at_broker[name] = Desired(desired.version, {}, pushed_ms=desired.pushed_ms)
        return self._consider(name, desired)

    def _consider(self, name: str, desired: Desired) -> str | None:
        if desired.targets is not None and self._local.node.id not in desired.targets:
            return None
        known = (each.get(name) for each in (self._running, self._saved.failed, self._waiting))
        newest = max(((each.pushed_ms, each.version or 0) for each in known if each), default=(0, 0))
        layer = self._as_layer(name, desired, desired.pushed_ms or newest[0])
        if (layer.pushed_ms, layer.version) > newest:
            self._waiting[name] = layer
            return name
        held = self._running.get(name)
        if held is None or (held.pushed_ms, held.version) != (layer.pushed_ms, layer.version):
            return None
        if storable(desired.config) is None or _but_people(held.config) != _but_people(layer.config):
            self._reject(name, layer, f"version {layer.version} has other values already: raise the version")
            return name
        if held.targets != layer.targets:  # a canary's version has gone to all
            previous = held.previous if desired.previous is None else layer.previous
            self._edit(
                lambda at, each: replace(layer, previous=previous) if (at, each) == (name, held) else each
            )
        return None

    def _as_layer(self, name: str, desired: Desired, pushed_ms: int) -> LayerHistory:
        config, good = storable(desired.config), self.good.get(name)
        previous = None if desired.previous is None else storable(desired.previous)
        if previous is None:
            previous = good.config if good else {}
        # Values that are not valid stay as they came, for the error. They are never stored.
        values = desired.config if config is None else config
        return LayerHistory(desired.version, values, previous, pushed_ms, desired.targets, desired.signature)

    @property
    def _running(self) -> Layers:
        return self.good if self._trial is None else self._trial.layers

    def _take(self, applier: Applier, changed: set[str]) -> None:
        layers = dict(self._running)
        taken: set[str] = set()
        # All together first, since a rule in one layer may need a zone in another.
        for names in [list(self._waiting), *([layer.name] for layer in self.layers)]:
            if offered := {name: self._waiting[name] for name in names if name in self._waiting}:
                try:
                    self._compose(layers | offered)
                except ConfigError as error:
                    for name, layer in offered.items():
                        self._reject(name, layer, str(error))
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

    def _try(self, applier: Applier, layers: Layers) -> None:
        config = self._compose(layers)
        if config == self._good:
            self._apply(applier, config)
            self._keep(layers)
            return
        trying = {name: each.version for name, each in layers.items() if each != self.good.get(name)}
        self._saved = replace(
            self._saved, trying=trying, trying_ms={name: layers[name].pushed_ms for name in trying}
        )
        with suppress(GalleryError):  # `work` tries again, and reports it
            self._save()  # before the change, which may be what ends the process
        before = self._trial.before if self._trial else applier.picture
        self._trial = trial = _Trial(layers, time.monotonic(), 0.0, before)
        try:
            old, new = self._good.camera, config.camera
            if (
                before
                and before.proven
                and (old.rotation, old.pixel_aspect) != (new.rotation, new.pixel_aspect)
            ):
                # Judged at once, since another picture costs the node all that it has learned of its camera.
                list(sight.check(self._good, before, config, before.under(old, new)))
            self._apply(applier, config)
        except Exception as error:  # no pushed value may end the node
            cause = error if isinstance(error, EdgegaitError) else type(error).__name__
            self._roll_back(applier, f"it could not be applied: {cause}")
            return
        trial.began_s = time.monotonic()
        trial.passes_s = trial.began_s + self._local.fleet.trial_s

    def _check_trial(self, inbox: Inbox, applier: Applier, trial: _Trial, *, settled: bool) -> None:
        now_s, trial_s = time.monotonic(), self._local.fleet.trial_s
        reopened = self.config.camera != self._good.camera
        # A camera that was away before is not this version's fault, so the trial waits for it.
        expects_frames = applier.frame_s > trial.began_s - trial_s or reopened
        awaits_key_frame = reopened and is_stream(self.config.camera.source) and applier.picture is None
        patience_s = trial_s + KEY_FRAME_S * awaits_key_frame
        if expects_frames and now_s - max(applier.frame_s, trial.began_s) > patience_s:
            self._roll_back(applier, f"no frame came for {patience_s:g} s")
        elif awaits_key_frame or not (settled and expects_frames):
            trial.passes_s = now_s + trial_s
        elif applier.frame_s > trial.passes_s - trial_s / 2 and (picture := applier.picture):
            try:
                sees = sight.advance(self._sight(trial, picture))
            except Exception as error:  # no pushed value may end the node
                self._roll_back(
                    applier, str(error) if isinstance(error, ConfigError) else _unprocessed(error)
                )
                return
            if not sees:
                inbox.wake()
            elif applier.frame_s > trial.passes_s:
                self._keep(trial.layers)

    def _sight(self, trial: _Trial, picture: Picture) -> Iterator[None]:
        if trial.sight is None:
            old, new = self._good, self.config
            was = trial.before or Picture((old.camera.width, old.camera.height))
            now = was.under(old.camera, new.camera, picture)
            trial.sight = sight.check(old, was, new, now) if _changes_sight(old, new) else iter(())
        return trial.sight

    def _replace_digests(self, applier: Applier) -> None:
        """By ids, as soon as those people are enrolled, so that no erasure leaves a digest on the card."""
        names = applier.names
        if self._compared[0] is names and self._compared[1] is self.good:
            return
        held = (tables for each in self.good.values() for tables in (each.config, each.previous))
        if any(person.startswith(BY_DIGEST) for tables in held for person in people_in(tables)):
            shared = {names[each] for each in applier.namesakes if each in names}  # a rule meant only one
            ids = ids_by_digest({id_: name for id_, name in names.items() if name not in shared})
            self._edit(
                lambda _, it: replace(
                    it, config=with_people(it.config, ids), previous=with_people(it.previous, ids)
                )
            )
            # Also in force, or a renaming would silence the rule until the next start.
            self._good = self._compose(self.good)
            self._apply(applier, self._compose(self._running))
        self._compared = names, self.good

    def _edit(self, edit: Callable[[str, LayerHistory], LayerHistory]) -> None:
        """Of the layers that are kept or on trial, in a way that needs no new trial."""
        self._saved = replace(self._saved, good={name: edit(name, each) for name, each in self.good.items()})
        if self._trial is not None:
            self._trial.layers = {name: edit(name, each) for name, each in self._trial.layers.items()}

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
        stamps = self._saved.trying_ms
        failed = {
            name: Refused(at, "rolled_back", cause, stamps.get(name, 0)) for name, at in versions.items()
        }
        self._last_refused = min(failed, default=None)
        self._saved = replace(self._saved, trying={}, failed=self._saved.failed | failed)

    def _reject(self, name: str, layer: LayerHistory | None, error: str) -> None:
        version, pushed_ms = (layer.version, layer.pushed_ms) if layer else (None, 0)
        self._rejected[name] = Refused(version, "rejected", error[:MAX_ERROR_LENGTH], pushed_ms)

    def _compose(self, layers: Layers) -> Config:
        return overlay(self._local, [layers[each.name].config for each in self.layers if each.name in layers])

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
            pushed_ms={name: layer.pushed_ms for name, layer in self._running.items()},
        )


def _changes_sight(old: Config, new: Config) -> bool:
    """These are the tables that stand between the camera and a walk."""
    return (old.camera, old.vision, old.gait) != (new.camera, new.vision, new.gait)


def _unprocessed(error: Exception) -> str:
    return f"a frame could not be processed ({type(error).__name__})"


def _but_people(tables: Tables) -> Tables:
    """One person may be a digest in one copy of a layer, and an id in another."""
    return with_people(tables, dict.fromkeys(people_in(tables), ()))
