"""Boxes, foot paths and verdicts for whoever aims a camera. No pixel or outline is among them.

None of this runs, and nothing is kept for it, until an `aim` request, or after that request's time.
"""

import math
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from edgegait.capture.frame import Frame
from edgegait.mqtt.protocol import Aimed, Tracked, Verdict
from edgegait.pipeline.reporter import Update
from edgegait.vision.watcher import Watcher

BUSY_INTERVAL_S, EMPTY_INTERVAL_S = 0.1, 1.0  # between replies
PATH_POINTS = 32
DIGITS = 3  # of a share of the picture


class Aiming(NamedTuple):
    """An order to the frame thread."""

    until_s: float  # monotonic


class Viewfinder:
    """Belongs to the frame thread. People are ids here, and get their names from `with_names`."""

    def __init__(self, until_s: float) -> None:
        self.until_s = until_s
        self._sent_s = -math.inf
        self._was_busy = False
        self._named: dict[int, str] = {}  # by track

    def see(self, frame: Frame, watcher: Watcher, updates: Iterable[Update]) -> Aimed | None:
        """What to send after this frame, if anything."""
        (width, height), now_s = watcher.size, time.monotonic()
        if not height:
            return None
        scale, walks = frame.image.shape[0] // height, []
        for update in updates:
            if update.report and update.report.person:
                self._named[update.sighting.track] = update.report.person
            if update.sighting.ended and update.report:
                walks.append(_verdict(update, scale))
        tracks = [each for each in watcher.tracks if each.settled]
        interval_s = BUSY_INTERVAL_S if tracks or self._was_busy else EMPTY_INTERVAL_S
        if not walks and now_s - self._sent_s < interval_s:
            return None
        self._sent_s, self._was_busy = now_s, bool(tracks)
        # After a meeting, the track may be the other person's.
        alone = {each.number for each in watcher.tracks if not each.met}
        self._named = {track: person for track, person in self._named.items() if track in alone}
        found = []
        for track in tracks:
            left, top, right, bottom = track.box
            box = _share(left / width), _share(top / height), _share(right / width), _share(bottom / height)
            height_px, person = int(track.box.height * scale), self._named.get(track.number)
            found.append(Tracked(track.number, box, height_px, track.people, person))
        return Aimed(frame.image.shape[1], frame.image.shape[0], scale, found, walks)


def with_names(aimed: Aimed, names: Mapping[str, str]) -> Aimed:
    """The walk of someone who has been forgotten meanwhile goes altogether, as their event does."""
    tracks = [replace(each, person=names.get(each.person or "")) for each in aimed.tracks]
    walks = [
        replace(each, person=each.person and names[each.person])
        for each in aimed.walks
        if each.person is None or each.person in names
    ]
    return replace(aimed, tracks=tracks, walks=walks)


def _verdict(update: Update, scale: int) -> Verdict:
    seen, report = update.sighting, update.report
    assert report is not None
    points = [*seen.path[: -1 : len(seen.path) // PATH_POINTS + 1], *seen.path[-1:]]
    return Verdict(
        track=seen.track,
        path=[(_share(x), _share(y)) for x, y in points],
        height_px=report.height_px or int(seen.height * scale),
        result=report.result,
        reason=report.reason,
        person=report.person,
        steps=round(seen.walk.rhythm.steps) if seen.walk else None,
        azimuth_deg=report.azimuth_deg,
    )


def _share(value: float) -> float:
    return round(min(max(float(value), 0.0), 1.0), DIGITS)
