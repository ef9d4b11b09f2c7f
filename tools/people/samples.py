"""Training crops: the tracks that the vision stage itself finds in rendered footage, flaws and all."""

from dataclasses import replace

import numpy as np

from edgegait.config.stages import VisionSettings
from edgegait.sim.chance import stream
from edgegait.vision.classifier import COLUMNS, MOST_PEOPLE, ROWS, crop_of
from edgegait.vision.watcher import Watcher
from people.footage import KINDS, Footage

CLIPS = {"person": 2450, "crowd": 1000, "animal": 1150, "vehicle": 750, "traffic": 400, "shadow": 500}
CLIPS |= {"thing": 350, "insects": 350, "rain": 300, "lights": 350, "leaves": 350}
KEPT = 0.8  # of the crops with people, and half as many of the rest
MOST_TRACKS = 4  # of a frame, largest first
# A mask with this much of what is seen of a person holds them; with less than FRAGMENT it does not.
HELD, FRAGMENT = 0.5, 0.2
LEAST_SEEN = 0.15  # of a person, or they count for nothing
LEAST_SHARE = 0.2  # of the mask, that people must make up


def count_in(silhouette, shot, people):
    """How many people a mask holds, or None where that is a matter of opinion."""
    window = shot.owners[silhouette.top :, silhouette.left :][: silhouette.height, : silhouette.width]
    under = window[silhouette.mask > 0]
    held, seen = (
        np.bincount(each.ravel(), minlength=max(people, default=0) + 2)[1:] for each in (under, shot.owners)
    )
    whole = [n for n, area in shot.areas.items() if seen[n] > LEAST_SEEN * area and held[n] > HELD * seen[n]]
    if whole:
        return min(len(whole), MOST_PEOPLE) if held[whole].sum() > LEAST_SHARE * under.size else None
    return None if any(held[n] > FRAGMENT * seen[n] for n in people) else 0


def samples_of(kind, seed):
    """Crops, and for each its count, the index of its kind of footage, and the seed."""
    footage, crops, rows = Footage(kind, seed), [], []
    rng = stream(f"samples of {kind}", seed)
    people = [n for n, actor in enumerate(footage.actors) if actor.person]
    watchers = [
        Watcher(VisionSettings()),
        Watcher(VisionSettings(refiner="none")),
        Watcher(VisionSettings(), True),
    ]
    for shot in footage:
        frames = shot.frame, shot.frame, replace(shot.frame, image=(shot.owners > 0) * np.uint8(255))
        for watcher, frame in zip(watchers, frames, strict=True):
            tracks = sorted(
                (each for each in watcher.feed(frame) if each.silhouette), key=lambda each: -each.area
            )
            for track in tracks[:MOST_TRACKS]:
                count = count_in(track.silhouette, shot, people)
                if count is not None and rng.random() < (KEPT if count else KEPT / 2):
                    crops.append(crop_of(track.silhouette, watcher.size, watcher.pictures))
                    rows.append((count, KINDS.index(kind), seed))
    return np.array(crops, np.uint8).reshape(-1, ROWS, COLUMNS, 3), np.array(rows, np.int32).reshape(-1, 3)
