"""Decides whether a run of silhouettes is one person walking, and which of its frames to trust."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from edgegait.gait.company import shows_two
from edgegait.gait.course import Course, fit_course, median
from edgegait.gait.normalise import normalise
from edgegait.gait.outline import Outlines
from edgegait.gait.settings import GaitSettings
from edgegait.gait.steps import Rhythm, rhythm_of
from edgegait.gait.walk import Reason, Recording, Walk

MIN_FRAMES = 7
MIN_SPAN_S = 0.6
STEP_SLACK = 0.4  # the ends of a walk count though they stop short of a trough

# A frame is dropped when it is this far from the rest of its walk.
HEIGHT_ERROR = 0.08
AREA_RATIO = 1.5
MIN_KEPT = 0.5
MAX_FLICKER = 0.1  # mean change of log height between frames, where only that height shows any travel

# In heights.
MAX_HEAD_WIDTH = 0.2
TRUNK_WIDTH = (0.06, 0.42)
MAX_PAIR_WIDTH = 0.9
MIN_LEGS_WIDTH = 0.1  # thinner is a post that flickers
MAX_CLOSED_LEGS = 0.3
MIN_SPEED = 0.15  # a second

MIN_SWING, CLEAR_SWING = 0.018, 0.1
FAINT_STEPS = 3
MIN_REGULARITY = 0.25
CHANCE_REGULARITY = 0.5  # over the number of steps: a few of them fit a beat by chance


def screen(
    recording: Recording, measures: Sequence[tuple[float, ...]], settings: GaitSettings
) -> Walk | Reason:
    """The walk in a recording whose silhouettes have these measures, or why there is none."""
    if _too_few(measures):
        return Reason.TOO_SHORT
    outlines = Outlines.of(measures)
    course = fit_course(outlines, recording.frame_size)
    large = course.height >= settings.min_height
    if _too_few(list(compress(measures, large))):
        return Reason.TOO_SMALL
    bulk = outlines.area / course.height**2
    kept = (
        large
        & (np.abs(outlines.height / course.height - 1) < HEIGHT_ERROR)
        & (np.abs(np.log(bulk / median(bulk[large]))) < math.log(AREA_RATIO))
    )
    if kept.sum() < MIN_KEPT * large.sum() or _flickers_in_place(outlines, course):
        return Reason.NOT_A_WALKER
    if not kept.all():
        measures = list(compress(measures, kept))
        if _too_few(measures):
            return Reason.TOO_SHORT
        recording = replace(recording, silhouettes=tuple(compress(recording.silhouettes, kept)))
        outlines = Outlines.of(measures)
        course = fit_course(outlines, recording.frame_size)

    rhythm = rhythm_of(outlines, course)
    fault = _fault(outlines, course, rhythm, settings)
    if not fault and rhythm.steps < settings.min_steps - STEP_SLACK:
        fault = Reason.TOO_SHORT
    if fault:
        return fault
    walk = normalise(recording, outlines, course, rhythm)
    return Reason.SEVERAL_PEOPLE if shows_two(walk.silhouettes) else walk


def _too_few(measures: Sequence[tuple[float, ...]]) -> bool:
    return len(measures) < MIN_FRAMES or measures[-1][0] - measures[0][0] < MIN_SPAN_S


def _flickers_in_place(outlines: Outlines, course: Course) -> bool:
    """Someone who has joined the background and sways comes and goes in part, as if approaching."""
    flicker = np.abs(np.diff(np.log(outlines.height))).mean()
    return bool(abs(course.sideways) < MIN_SPEED and flicker > MAX_FLICKER)


def _fault(outlines: Outlines, course: Course, rhythm: Rhythm, settings: GaitSettings) -> Reason | None:
    widths = np.array([outlines.head_width, outlines.trunk_width, outlines.legs_width])
    head, trunk, legs = map(median, widths / course.height)
    if (
        (course.speed < MIN_SPEED and not settings.treadmill)
        or not rhythm.swing > MIN_SWING  # so that no width at all, which gives NaN, fails too
        or rhythm.regularity < MIN_REGULARITY + CHANCE_REGULARITY / max(rhythm.steps, 2)
        or not TRUNK_WIDTH[0] < trunk < MAX_PAIR_WIDTH
        or legs < MIN_LEGS_WIDTH
    ):
        return Reason.NOT_A_WALKER
    # From the front the legs hardly swing, so the shape and the number of steps must make up for it.
    if rhythm.swing < CLEAR_SWING and legs > MAX_CLOSED_LEGS:
        return Reason.NOT_A_WALKER
    if rhythm.swing < CLEAR_SWING and rhythm.steps < FAINT_STEPS:
        return Reason.TOO_SHORT
    return Reason.SEVERAL_PEOPLE if head > MAX_HEAD_WIDTH or trunk > TRUNK_WIDTH[1] else None
