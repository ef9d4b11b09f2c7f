"""Splits a walk at its bends, since both papers hold only along a straight line."""

from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np

from edgegait.events import Unfit
from edgegait.gait.normalise import to_walk
from edgegait.gait.outline import Outlines, measure
from edgegait.gait.trajectory import Smoother
from edgegait.gait.view.geometry import View, fit_view, floor_track
from edgegait.gait.walk import Walk

SWAY_S = 0.3
# How far a straight walk may seem to stray from its line: in heights, and as a share of its distance.
STRAY, STRAY_AFAR = 0.05, 0.02
MAX_SLANT_DEG = 68.0  # beyond it one leg hides the other's swing


def straight_segments(walk: Walk) -> list[slice]:
    """The frames between bends, by Douglas and Peucker's simplification of the path over the floor."""
    outlines = Outlines.of([measure(mask) for mask in walk.recording.silhouettes])
    path = Smoother(outlines.time_s, SWAY_S).fit(floor_track(walk, outlines.centre).T).T
    path = np.ascontiguousarray(path, np.float32)
    corners = cv2.approxPolyDP(path, STRAY + STRAY_AFAR * float(path[:, 1].mean()), False)
    frames = sorted({0, len(path) - 1, *np.abs(corners - path).sum(2).argmin(1).tolist()})
    return [slice(first, last + 1) for first, last in pairwise(frames)]


def straightest(walk: Walk, min_steps: float) -> Walk | Unfit:
    """The straight segment with the most steps, as a walk of its own."""
    if walk.rhythm.steps < min_steps:
        return Unfit.TOO_SHORT
    segments = straight_segments(walk)
    if len(segments) == 1:
        return walk
    longest = max(segments, key=lambda frames: np.ptp(walk.rhythm.phases[frames]))
    if np.ptp(walk.rhythm.phases[longest]) < min_steps:
        return Unfit.CURVED
    return to_walk(replace(walk.recording, silhouettes=walk.recording.silhouettes[longest]))


def sideways_segment(walk: Walk, min_steps: float) -> tuple[Walk, View] | Unfit:
    """The same with its view, if the legs' swing shows in it."""
    segment = straightest(walk, min_steps)
    if isinstance(segment, Unfit):
        return segment
    view = fit_view(segment)
    return (
        (segment, view) if np.degrees(np.median(np.abs(view.slants))) <= MAX_SLANT_DEG else Unfit.TOO_FRONTAL
    )
