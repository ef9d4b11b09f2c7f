"""Splits a walk at its bends, since both papers hold only along a straight line."""

from dataclasses import replace
from enum import Enum
from itertools import pairwise

import cv2
import numpy as np

from edgegait.gait.course import Smoother
from edgegait.gait.normalise import to_walk
from edgegait.gait.outline import Outlines, measure
from edgegait.gait.view.geometry import View, fit_view, floor_track
from edgegait.gait.walk import Walk

SWAY_S = 0.3
# How far a straight walk may seem to stray from its line: in heights, and as a share of its distance.
STRAY, STRAY_AFAR = 0.05, 0.02
MAX_SLANT_DEG = 68.0  # beyond it one leg hides the other's swing


class Unfit(str, Enum):
    """Why a method could not use a walk that the default one can."""

    TOO_FRONTAL = "too_frontal"
    CURVED = "curved"
    TOO_SHORT = "too_short"
    LEGS_UNCLEAR = "legs_unclear"
    NO_TEMPLATE = "no_template"  # of the person who came first: none of their enrolled walks suits it

    @property
    def explanation(self) -> str:
        return _EXPLANATIONS[self]


_EXPLANATIONS = {
    Unfit.TOO_FRONTAL: "the walk is too frontal",
    Unfit.CURVED: "the walk has no straight stretch that is long enough",
    Unfit.TOO_SHORT: "the walk is shorter than a whole cycle",
    Unfit.LEGS_UNCLEAR: "the legs do not show clearly",
    Unfit.NO_TEMPLATE: "the likeliest person has no enrolled walk that suits the method",
}


def straight_stretches(walk: Walk) -> list[slice]:
    """The frames between bends, by Douglas and Peucker's simplification of the path over the floor."""
    outlines = Outlines.of([measure(mask) for mask in walk.recording.silhouettes])
    path = Smoother(outlines.time_s, SWAY_S).fit(floor_track(walk, outlines.centre).T).T
    path = np.ascontiguousarray(path, np.float32)
    corners = cv2.approxPolyDP(path, STRAY + STRAY_AFAR * float(path[:, 1].mean()), False)
    frames = sorted({0, len(path) - 1, *np.abs(corners - path).sum(2).argmin(1).tolist()})
    return [slice(first, last + 1) for first, last in pairwise(frames)]


def straightest(walk: Walk, min_steps: float) -> Walk | Unfit:
    """The straight stretch with the most steps, as a walk of its own."""
    if walk.rhythm.steps < min_steps:
        return Unfit.TOO_SHORT
    stretches = straight_stretches(walk)
    if len(stretches) == 1:
        return walk
    longest = max(stretches, key=lambda frames: np.ptp(walk.rhythm.phases[frames]))
    if np.ptp(walk.rhythm.phases[longest]) < min_steps:
        return Unfit.CURVED
    return to_walk(replace(walk.recording, silhouettes=walk.recording.silhouettes[longest]))


def sideways_stretch(walk: Walk, min_steps: float) -> tuple[Walk, View] | Unfit:
    """The same with its view, if the legs' swing shows in it."""
    stretch = straightest(walk, min_steps)
    if isinstance(stretch, Unfit):
        return stretch
    view = fit_view(stretch)
    return (
        (stretch, view) if np.degrees(np.median(np.abs(view.slants))) <= MAX_SLANT_DEG else Unfit.TOO_FRONTAL
    )
