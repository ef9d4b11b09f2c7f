"""Joins one person's short stretches into one walk's worth of frames, and cuts a walk where two people met.

Only frames are pooled, and never scores: one day's walks share their errors, so more of them make a
stranger look as much surer as they do a resident.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from edgegait.config.stages import GaitSettings
from edgegait.events import Reason
from edgegait.gait.outline import Outlines, measure
from edgegait.gait.quality import MIN_SPAN_S, assess
from edgegait.gait.rectify import slope
from edgegait.gait.walk import Recording, Sighting, Walk
from edgegait.robust import median
from edgegait.vision.silhouette import Silhouette

FULL_STEPS = 3.0  # as in the shortest whole passes that the scores were fitted on
STRIDE_STEPS = 2.0
MIN_FRAMES = 3  # of a stretch, once its ends are trimmed
MAX_SPAN_S = 6.0  # of the frames that are joined, which bounds memory and time
MAX_HIDDEN_S = 2.0  # for which the beat of the steps can be followed
MIN_CROSSING = 0.25  # heights a second across the picture
HEIGHT_ERROR, PLACE_ERROR, EDGE_ERROR = 0.08, 0.25, 0.02  # in heights
PAUSES_S = (0.05, 0.15, 0.25, 0.35, 0.45, 0.55)  # across one step


def is_short(sighting: Sighting) -> bool:
    return sighting.walk is None or sighting.walk.rhythm.steps < FULL_STEPS


def is_partial(sighting: Sighting) -> bool:
    """Whether a name needs more than the usual score: the walk goes on, is joined or is under a stride."""
    brief = sighting.walk is not None and sighting.walk.rhythm.steps < STRIDE_STEPS
    return brief or sighting.joined or not sighting.ended


def joined(earlier: Sighting, later: Sighting, settings: GaitSettings) -> Sighting | None:
    """The later one with the frames of both, if together they are a usable walk."""
    if not (earlier.stretch and later.stretch):
        return None
    for recordings in _splices(earlier.stretch, later.stretch):
        found = (assess(each, list(map(measure, each.silhouettes)), settings) for each in recordings)
        if walks := [each for each in found if isinstance(each, Walk)]:
            break
    else:
        return None
    walk = max(walks, key=lambda each: each.rhythm.regularity)
    first_frame, alone = earlier.first_frame, earlier.alone and later.alone
    return replace(
        later,
        first_frame=first_frame,
        walk=walk,
        reason=None,
        alone=alone,
        stretch=walk.recording,
        joined=True,
    )


def one_side(sighting: Sighting, met: tuple[int, int], settings: GaitSettings) -> Sighting | None:
    """With only the frames after a meeting, or else those before it: they may be two people's.

    None if neither is a usable walk, while the walk goes on.
    """
    if sighting.walk is None or sighting.alone:
        return sighting
    whole, (width, height) = sighting.walk.recording, sighting.walk.recording.frame_size
    after = tuple(each for each in whole.silhouettes if each.frame > met[1])
    before = tuple(each for each in whole.silhouettes if each.frame < met[0])
    for masks in (after, before) if sighting.ended else (after,):
        if isinstance(
            walk := assess(replace(whole, silhouettes=masks), list(map(measure, masks)), settings), Walk
        ):
            path = tuple(
                ((each.left + each.width / 2) / width, (each.top + each.height) / height) for each in masks
            )
            return replace(
                sighting, first_frame=masks[0].frame, last_frame=masks[-1].frame, walk=walk, path=path
            )
    return replace(sighting, walk=None, reason=Reason.SEVERAL_PEOPLE) if sighting.ended else None


def _splices(earlier: Recording, later: Recording) -> Iterator[list[Recording]]:
    """The ways in which the later stretch could follow the earlier in one steady walk across the picture.

    First as they were seen, if the walker kept their pace in between, and then moved up to each other.
    """
    first, second = _trimmed(earlier.silhouettes, at_end=True), _trimmed(later.silhouettes, at_end=False)
    if min(len(first), len(second)) < MIN_FRAMES:
        return
    if not MIN_SPAN_S <= _span_s(first) + _span_s(second) <= MAX_SPAN_S:  # a gap is no evidence
        return
    pace, new_pace = _pace(first), _pace(second)
    height, new_height = (median([each.height for each in some]) for some in (first, second))
    if min(abs(pace), abs(new_pace)) < MIN_CROSSING * height or abs(new_height / height - 1) > HEIGHT_ERROR:
        return
    optics, turned = later.optics, pace * new_pace < 0
    if turned:  # the mirror image stands where nobody stood, and leans the other way
        second, optics = _mirrored(second), replace(optics, hang=None, placement=0)
    pace = math.copysign(abs(pace) + abs(new_pace), pace) / 2
    gap_s = second[0].time_s - first[-1].time_s
    ahead = _centre(second[0]) - _centre(first[-1])
    if not turned and gap_s < MAX_HIDDEN_S and abs(ahead - pace * gap_s) < PLACE_ERROR * height:
        yield [Recording(later.frame_size, (*first, *second), optics)]
    down = round(_floor(first) - _floor(second))
    moved = (_moved(second, pause_s - gap_s, round(pace * pause_s - ahead), down) for pause_s in PAUSES_S)
    yield [Recording(later.frame_size, (*first, *each), optics) for each in moved]


def _trimmed(masks: Sequence[Silhouette], *, at_end: bool) -> Sequence[Silhouette]:
    """Without the masks at this end whose outer edge stays put: against a post, or at a halt."""
    rightmost = (masks[-1].left > masks[0].left) == at_end
    edges = [each.left + each.width if rightmost else -each.left for each in masks]
    limit = max(edges) - max(EDGE_ERROR * max(each.height for each in masks), 1)
    return [each for each, edge in zip(masks, edges, strict=True) if edge < limit]


def _pace(masks: Sequence[Silhouette]) -> float:
    """Pixels a second, to the right."""
    outlines = Outlines.of(list(map(measure, masks)))
    return slope(outlines.time_s, outlines.centre)


def _centre(mask: Silhouette) -> float:
    return float(Outlines.of([measure(mask)]).centre[0])


def _floor(masks: Sequence[Silhouette]) -> float:
    return float(median([each.top + each.height for each in masks]))


def _span_s(masks: Sequence[Silhouette]) -> float:
    return masks[-1].time_s - masks[0].time_s


def _mirrored(masks: Sequence[Silhouette]) -> list[Silhouette]:
    return [
        Silhouette(each.frame, each.time_s, -each.left - each.width, each.top, each.mask[:, ::-1])
        for each in masks
    ]


def _moved(masks: Sequence[Silhouette], later_s: float, across: int, down: int) -> list[Silhouette]:
    return [
        Silhouette(each.frame, each.time_s + later_s, each.left + across, each.top + down, each.mask)
        for each in masks
    ]
