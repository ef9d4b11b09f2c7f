"""Frames in, walks out. Cameras, files and evaluations all go through here."""

from edgegait.capture.frame import Frame
from edgegait.gait.settings import GaitSettings
from edgegait.gait.stretch import Stretch
from edgegait.gait.view.lens import Lens
from edgegait.gait.walk import Sighting
from edgegait.vision.settings import VisionSettings
from edgegait.vision.silhouette import Silhouette
from edgegait.vision.track import Track
from edgegait.vision.watcher import Watcher

MIN_INTERVAL_S = 1 / 42  # closer frames add cost and no evidence, so 50 or 60 a second are halved
COMPANY_HEIGHT = 0.5  # of the walker's; anyone smaller is too far off to be taken for them


class WalkFinder:
    """Reports each walk at every half-cycle, and once more when it ends."""

    def __init__(self, vision: VisionSettings, gait: GaitSettings, *, masks: bool = False) -> None:
        self.watcher = Watcher(vision, masks)
        self.lens = Lens(gait)
        self._settings = gait
        self._stretches: dict[Track, Stretch] = {}
        self._time_s = -float("inf")

    def feed(self, frame: Frame) -> list[Sighting]:
        if 0 <= frame.time_s - self._time_s < MIN_INTERVAL_S:
            return []
        self._time_s, self.lens.reported_deg = frame.time_s, frame.fov_deg
        tracks = self.watcher.feed(frame)
        news = [self._end(track) for track in list(self._stretches) if track not in tracks]
        for track in tracks:
            news.append(self._extend(track))
        if len(self._stretches) > 1:
            self._note_company()
        return [sighting for sighting in news if sighting]

    def finish(self) -> list[Sighting]:
        """End every walk and forget the scene. The next frame starts a new one."""
        self.watcher.reset()
        self._time_s = -float("inf")
        return [sighting for sighting in map(self._end, list(self._stretches)) if sighting]

    def _extend(self, track: Track) -> Sighting | None:
        if not track.silhouette:
            return None
        if not (stretch := self._stretches.get(track)):
            self._stretches[track] = self._begin(track.silhouette)
            return None
        stretch.add(track.silhouette)
        if after := stretch.cut():
            ending = self._end(track)
            self._stretches[track] = self._begin(after[0])
            for silhouette in after[1:]:
                self._stretches[track].add(silhouette)
            return ending
        return None if track.several else stretch.progress()

    def _begin(self, first: Silhouette) -> Stretch:
        return Stretch(first, self.watcher.size, self._settings, self.lens.optics)

    def _end(self, track: Track) -> Sighting | None:
        sighting = self._stretches.pop(track).end(track.several, track.merged)
        if sighting and sighting.walk:
            self.lens.learn(sighting.walk)
        return sighting

    def _note_company(self) -> None:
        people = [stretch for stretch in self._stretches.values() if stretch.like_a_person]
        for stretch in self._stretches.values():
            if any(p is not stretch and p.last.height > COMPANY_HEIGHT * stretch.last.height for p in people):
                stretch.alone = False
