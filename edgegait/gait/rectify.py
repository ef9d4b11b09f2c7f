"""Stands a walker upright and levels their floor, from what one walk shows of the camera.

A rolled camera leans everyone, one that looks down leans them outwards at the picture's sides, and on a
diagonal the nearer foot is lower. Angles are small, so they are tangents here. They are those of the walker
as mirrored to face right: a positive one leans them forwards, and sends their path downhill.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from edgegait.gait.normalise import LEFTWARDS, MARGIN
from edgegait.gait.walk import COLUMNS, ROWS, Walk
from edgegait.native import kernels
from edgegait.types import F32, F64

# Rows of a normalised silhouette.
UPPER_BODY, HEAD, LEGS = slice(2, 28), slice(5, 12), slice(38, 60)
UPPER_TO_LEGS, CHEST = 31, 17
TOP, BOTTOM = MARGIN - 0.5, ROWS - MARGIN - 0.5
SLACK = 4  # rows above and below in which the crown and the soles are sought
CROWN, SOLES = (4, 1.2), (8, 1.3)  # so many cells of the mean silhouette lie within so many rows of its end
LEAST_ROWS = 40

USUAL_LEAN, LEAN_SPREAD = 0.015, 0.035  # of people, seen from the side
LEVEL_ERROR = 0.008  # of a path's slope
HORIZON, HORIZON_SPREAD = 0.2, 0.25  # above the picture's middle, in its longer sides
FRONTAL_STEP = 0.03  # in heights; a path that goes no further across than this shows no slope
ROLLS = np.array([(0.8, 0.02), (0.2, 0.12)])  # (share, spread): most cameras hang level, and a few far off

_ACROSS = np.arange(COLUMNS, dtype=np.float32) - (COLUMNS - 1) / 2
_FROM_CHEST = np.array([[1, 0, (COLUMNS - 1) / 2], [0, 1, CHEST], [0, 0, 1]])


@dataclass(frozen=True, slots=True)
class Slant:
    """How the picture tilts one walk."""

    across: F64  # (frames,) the walker's place from the walk's middle, in heights
    roll: float  # of the vertical, in the walk's middle
    keystone: float  # what that gains for each height across
    floor: float  # the slope of the feet's path, less the roll


def slope(x: F64, y: F64, least_spread: float = 0.0) -> float:
    """By least squares, and near 0 where `x` spreads less than `least_spread`."""
    x = x - x.mean()
    return float(x @ y / (x @ x + len(x) * least_spread**2 + 1e-12))


def slant_of(walk: Walk) -> Slant:
    """The roll shows in the body's lean, and in the slope that the path has at the horizon."""
    trajectory, angles = walk.trajectory, 2 * np.pi * walk.rhythm.phases
    (width, rows), height = walk.recording.frame_size, trajectory.height.mean()
    places = (-1 if trajectory.sideways < LEFTWARDS else 1) * (trajectory.centre - width / 2) / height
    across = places - places.mean()

    upper, legs = (_middle(walk.silhouettes[:, part].sum(1, np.float32)) for part in (UPPER_BODY, LEGS))
    terms = np.column_stack([np.ones_like(across), across, np.cos(angles), np.sin(angles)])
    ridge = len(terms) * np.diag([0, 0.03, 0.01, 0.01])
    lean, keystone = np.linalg.solve(terms.T @ terms + ridge, terms.T @ (upper - legs) / UPPER_TO_LEGS)[:2]
    off_centre = keystone * places.mean()

    least = FRONTAL_STEP * max(walk.rhythm.steps, 1)
    sideways = across.var() / (across.var() + least**2)
    head = slope(across, trajectory.top / height, least)
    growth = slope(across, np.log(trajectory.height), least)
    side = max(width, rows)
    level = head + growth * (rows / 2 - HORIZON * side - trajectory.top.mean()) / height

    rolls = np.array([lean - off_centre - USUAL_LEAN * sideways, level])
    variances = np.array(
        [
            LEAN_SPREAD**2 + (off_centre / 2) ** 2,
            LEVEL_ERROR**2 + (growth * HORIZON_SPREAD * side / height) ** 2 + 0.3 * (1 - sideways) ** 2,
        ]
    )
    variance = 1 / (1 / variances).sum()
    roll = _likeliest_roll(float(variance * (rolls / variances).sum()), variance) + off_centre
    return Slant(across, float(roll), float(keystone), float(head + growth - roll))


def rectify(walk: Walk, slant: Slant) -> Walk:
    """The walk as a level camera would show it, with its crown, soles and middle in their usual cells."""
    cosine = (1 + slant.roll**2) ** -0.5
    sine, perspective = cosine * slant.roll, slant.floor / (BOTTOM - CHEST)
    tilt = np.array([[cosine, -sine, 0], [sine, cosine, 0], [-perspective, 0, 1]])
    roomy = _placed(0, TOP - SLACK, BOTTOM + SLACK)
    mean = _warped(walk.silhouettes.mean(0, np.float32) / 255, _FROM_CHEST @ tilt @ roomy)

    leans = np.tile(np.eye(3), (len(slant.across), 1, 1))
    leans[:, 0, 1] = -slant.keystone * slant.across
    frames = np.empty_like(walk.silhouettes)
    for number, warp in enumerate(_FROM_CHEST @ leans @ tilt @ _placed(*_extent(mean))):
        frames[number] = _warped(walk.silhouettes[number], warp)
    widths = np.empty_like(walk.widths)
    kernels.trace_widths(frames, widths)
    return replace(walk, silhouettes=frames, widths=widths)


def _likeliest_roll(seen: float, variance: float) -> float:
    shares, spreads = ROLLS.T
    totals = spreads**2 + variance
    logs = np.log(shares) - (seen**2 / totals + np.log(totals)) / 2
    return float(seen * np.average(spreads**2 / totals, weights=np.exp(logs - logs.max())))


def _extent(roomy: F32) -> tuple[float, float, float]:
    """The middle, top and bottom of a mean silhouette that was drawn with `SLACK`."""
    size = (BOTTOM - TOP + 2 * SLACK) / (BOTTOM - TOP)
    above = np.append(0, roomy.sum(1).cumsum())
    rows = np.interp([CROWN[0], above[-1] - SOLES[0]], above, np.arange(ROWS + 1) - 0.5)
    top, bottom = TOP - SLACK + (rows - TOP) * size + [-CROWN[1], SOLES[1]]
    middle = size * float(_middle(roomy[HEAD].sum(0)) + _middle(roomy[LEGS][2:-2].sum(0))) / 2
    return (middle, top, bottom) if bottom - top >= LEAST_ROWS else (middle, TOP, BOTTOM)


def _placed(middle: float, top: float, bottom: float) -> F64:
    """From cells to positions about the chest, for a body of that extent."""
    size = (bottom - top) / (BOTTOM - TOP)
    return np.array([[size, 0, middle + size * _ACROSS[0]], [0, size, top - TOP * size - CHEST], [0, 0, 1]])


def _middle(columns: F32) -> F32:
    return np.asarray(columns @ _ACROSS / (columns.sum(-1) + 1e-3))


def _warped(image: cv2.typing.MatLike, to_source: F64) -> F32:
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpPerspective(image, to_source, (COLUMNS, ROWS), flags=flags))
