"""What each stage made of one recording, kept for a person to look at."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from edgegait.capture.frame import Frame
from edgegait.clock import Moment
from edgegait.events import Report
from edgegait.gait.normalise import to_walk
from edgegait.gait.walk import Sighting, Walk
from edgegait.gallery import codec, replica
from edgegait.gallery.index import Snapshot
from edgegait.gallery.store import Gallery
from edgegait.match import dtw
from edgegait.match.recogniser import Recogniser
from edgegait.match.score import BAND, from_either_foot
from edgegait.match.template import TEMPLATE
from edgegait.pipeline.pipeline import Pipeline
from edgegait.pipeline.reporter import Output
from edgegait.types import I32
from edgegait.vision.tracker import Track
from edgegait.vision.watcher import Watcher

MAX_WALKS = 30  # that keep their pictures; a page of more would be too large to open
SCENE_STILLS, WALK_STILLS = 8, 4
STILL_INTERVAL_S = 0.2
RECENT_STILLS = 150
STILL_WIDTH = 400  # pixels
MASK_BGR, TRACK_BGR = (60, 60, 255), (0, 230, 255)


@dataclass(frozen=True, slots=True)
class Still:
    """A frame with its foreground and its tracks drawn in."""

    frame: int
    jpeg: bytes


@dataclass(frozen=True, slots=True)
class Seen:
    """One walk, usable or not."""

    sighting: Sighting  # the last
    decision: Report
    stills: list[Still]


@dataclass(slots=True)
class Inspection:
    frames: int = 0
    tracks: int = 0
    stills: list[Still] = field(default_factory=list)
    walks: list[Seen] = field(default_factory=list)
    further: list[Report] = field(default_factory=list)  # beyond `MAX_WALKS`


@dataclass(frozen=True, slots=True)
class Warp:
    """How a walk's cycle was laid onto an enrolled one."""

    distances: I32  # (probe phases, enrolled phases)
    path: list[int]


def inspect(frames: Iterable[Frame], pipeline: Pipeline, snapshot: Snapshot) -> Inspection:
    """Memory stays bounded, however long the recording is."""
    found, painter, recent = Inspection(), _Painter(), deque[Still](maxlen=RECENT_STILLS)
    now = Moment.now()

    def keep(output: Output) -> None:
        for update in output.updates:
            if not (update.sighting.ended and update.report):
                continue
            if len(found.walks) >= MAX_WALKS:
                found.further.append(update.report)
            else:
                first, last = update.sighting.first_frame, update.sighting.last_frame
                during = [still for still in recent if first <= still.frame <= last]
                found.walks.append(Seen(update.sighting, update.report, _spread(during, WALK_STILLS)))

    due_s, painted, stride = -np.inf, 0, 1
    for frame in frames:
        found.frames += 1
        if not pipeline.wants(frame):
            continue
        keep(pipeline.feed(frame, snapshot, now))
        painter.follow(pipeline.watcher.tracks)
        if frame.time_s >= due_s:
            due_s = frame.time_s + STILL_INTERVAL_S
            recent.append(painter.paint(frame, pipeline.watcher))
            if not pipeline.watcher.tracks:
                continue
            if painted % stride == 0:
                found.stills.append(recent[-1])
            if len(found.stills) > RECENT_STILLS:
                found.stills, stride = found.stills[::2], 2 * stride
            painted += 1
    keep(pipeline.finish(snapshot, now))
    found.stills, found.tracks = _spread(found.stills or recent, SCENE_STILLS), painter.tracks
    return found


def warping(
    gallery: Gallery, default: Recogniser, names: Mapping[str, str]
) -> Callable[[Walk, str], Warp | None]:
    """Lays a walk onto a person's nearest; None if they have been erased meanwhile.

    Only their walks are read, and nothing is cached in the gallery: a node there may use another method.
    """

    @cache
    def enrolled(id_: str) -> list[bytes]:
        enrolments = (each.id for person in gallery.people(id_) for each in person.enrolments)
        bundles = filter(None, (replica.bundle(gallery, each) for each in enrolments))
        return [
            each.template
            if each.key == default.key
            else default.template(to_walk(codec.decode(each.recording)))
            for bundle in bundles
            for each in bundle.samples
        ]

    def warp(walk: Walk, person: str) -> Warp | None:
        templates = enrolled(person) if person in names else []
        return nearest_warp(default.template(walk), templates) if templates else None

    return warp


def nearest_warp(template: bytes, enrolled: Sequence[bytes]) -> Warp:
    """The cheapest, from either foot, of a default template onto any of one person's."""
    probes = from_either_foot(np.frombuffer(template, TEMPLATE)[0]["cycle"])
    cycles = np.frombuffer(b"".join(enrolled), TEMPLATE)["cycle"]
    costs = np.array([dtw.distances(probe, cycles, BAND) for probe in probes])
    foot, nearest = np.unravel_index(costs.argmin(), costs.shape)
    probe, cycle = probes[foot], cycles[nearest]
    return Warp(np.abs(probe[:, None].astype(np.int32) - cycle).sum(2), dtw.path(probe, cycle, BAND))


def _spread(stills: Sequence[Still], count: int) -> list[Still]:
    """The middle one of each of `count` equal parts."""
    count = min(count, len(stills))
    return [stills[int((part + 0.5) * len(stills) / count)] for part in range(count)]


class _Painter:
    """Numbers the tracks, and remembers where their feet have been."""

    def __init__(self) -> None:
        self.tracks = 0
        self._trails: WeakKeyDictionary[Track, tuple[int, deque[tuple[float, int]]]] = WeakKeyDictionary()

    def follow(self, tracks: Iterable[Track]) -> None:
        for track in tracks:
            if track not in self._trails:
                self.tracks += 1
                self._trails[track] = self.tracks, deque(maxlen=RECENT_STILLS)
            self._trails[track][1].append(((track.box.left + track.box.right) / 2, track.box.bottom))

    def paint(self, frame: Frame, watcher: Watcher) -> Still:
        height, width = frame.image.shape[:2]
        shrink = STILL_WIDTH / max(width, height)
        size = max(round(width * shrink), 1), max(round(height * shrink), 1)
        picture = cv2.resize(frame.image, size, interpolation=cv2.INTER_AREA)
        if picture.ndim == 2:
            picture = cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR)
        mask = cv2.resize(watcher.foreground(), size) > 127
        picture[mask] = (picture[mask] + np.array(MASK_BGR)) // 2
        scale = size[0] / max(watcher.size[0], 1)
        for track in watcher.tracks:
            number, trail = self._trails[track]
            left, top, right, bottom = (round(edge * scale) for edge in track.box)
            cv2.rectangle(picture, (left, top), (right, bottom), TRACK_BGR)
            cv2.polylines(
                picture, [(np.array(trail) * scale).astype(np.int32)], False, TRACK_BGR, 1, cv2.LINE_AA
            )
            corner = max(left, 0), max(top - 4, 14)
            cv2.putText(
                picture, str(number), corner, cv2.FONT_HERSHEY_SIMPLEX, 0.55, TRACK_BGR, 1, cv2.LINE_AA
            )
        return Still(frame.index, cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes())
