"""One frame with the zones and tracks drawn on it, for aiming a camera."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from edgegait.clock import Moment
from edgegait.config.load import Config
from edgegait.config.node import PrivacySettings
from edgegait.mqtt.protocol import Still
from edgegait.types import U8, Point
from edgegait.vision.watcher import Watcher

LONG_SIDE = 640  # pixels, at most
ZONE, IGNORED, TRACK = (0, 255, 0), (0, 0, 255), (0, 255, 255)  # BGR


@dataclass(frozen=True, slots=True)
class Picture:
    """What the frame thread keeps of one frame."""

    image: U8
    tracks: list[tuple[float, float, float, float]]  # left, top, right and bottom, as shares of the picture


def refusal(privacy: PrivacySettings) -> str | None:
    """The minutes count from the system's boot, so that a restart of the daemon does not open them again."""
    if privacy.snapshots == "never":
        return "no picture leaves this node: set privacy.snapshots in its local config"
    if privacy.snapshots == "after_boot" and Moment.now().uptime_s > 60 * privacy.snapshot_minutes:
        return f"snapshots are allowed only for {privacy.snapshot_minutes:g} minutes after boot"
    return None


def shrink(image: U8, watcher: Watcher) -> Picture:
    scale = min(LONG_SIDE / max(image.shape[:2]), 1.0)
    (width, height), boxes = watcher.size, (track.box for track in watcher.tracks)
    return Picture(
        np.asarray(cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)),
        [(left / width, top / height, right / width, bottom / height) for left, top, right, bottom in boxes],
    )


def draw(seen: Picture, config: Config, *, plain: bool = False) -> Still:
    picture = cv2.cvtColor(seen.image, cv2.COLOR_GRAY2BGR) if seen.image.ndim == 2 else seen.image.copy()
    height, width = picture.shape[:2]

    def outline(polygon: Sequence[Point], colour: tuple[int, int, int], label: str = "") -> None:
        if plain:
            return
        points = np.rint(np.multiply(polygon, (width - 1, height - 1))).astype(np.int32)
        cv2.polylines(picture, [points], True, colour, 2)
        left, top = points.min(axis=0).tolist()
        cv2.putText(picture, label, (left + 4, top + 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour)

    for polygon in config.vision.ignore:
        outline(polygon, IGNORED, "ignored")
    for zone in config.alerts.zones:
        outline(zone.polygon, ZONE, zone.name)
    for left, top, right, bottom in seen.tracks:
        outline([(left, top), (right, top), (right, bottom), (left, bottom)], TRACK)
    zones = {zone.name: zone.polygon for zone in config.alerts.zones}
    jpeg = cv2.imencode(".jpg", picture)[1].tobytes()
    return Still(jpeg, width, height, zones, config.vision.ignore, seen.tracks)
