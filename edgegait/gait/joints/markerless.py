"""Finds the joints in every frame of a walk, with no markers (Goffredo, III-A).

The paper fits lines to the shins where the legs are apart, interpolates through each overlap and swaps the
labels after it. Here the limbs of all frames are fitted to the masks' edges at once, around one Fourier
series. That series carries each leg through an overlap, during which the outer edges still count.
"""

import math
from dataclasses import dataclass

import numpy as np

from edgegait.gait.joints import anatomy, fourier
from edgegait.gait.joints.anatomy import ANGLES, FEET_APART, FORWARD, GIRTHS, HIP_APART, STRETCH, UP, VALUES
from edgegait.gait.joints.edges import Edges, as_complex
from edgegait.gait.trajectory import Smoother
from edgegait.gait.view.geometry import View, project, unproject
from edgegait.gait.view.synthesis import Plane
from edgegait.gait.walk import Walk
from edgegait.types import C128, F32, F64

# For each round of the fit, in heights: how far off an edge has half its weight. It narrows as the legs
# settle.
TOLERANCES = (0.04, 0.025, 0.015, 0.01, 0.008, 0.006, 0.006)
SIDES_KNOWN = 2  # the round after which it shows which leg is the nearer
LEAST_ERROR, ERROR_GAIN = 0.003, 2.5  # neighbouring edges err together, so each counts for less
# How far one frame may stray from the series: six angles, the pelvis forward and up, and the phase in cycles.
STRAYING = np.array([*np.radians([1.2, 1.5, 4.0] * 2), 0.008, 0.003, 0.04])
PHASE_S, CHEST_S = 0.05, 0.25  # over which each is smoothed
HIDDEN = (0.007, 0.002)  # an edge this deep inside another limb does not show, and this shallow it does
PROBE = 0.006  # outwards and inwards of an edge, to tell which way the mask's own edge faces
KNEE_HEIGHT = 0.26
SERIES_TERMS = anatomy.USUAL_SERIES.size
SIDES = np.array([1, -1])  # the front edge and the back edge


@dataclass(frozen=True, slots=True)
class Pose:
    """Two legs, left then right, as the picture shows them."""

    times_s: F64
    cycles: F64  # (frames,) whole as the left leg swings past the right
    joints: F64  # (frames, 2, 4, 2): hip, knee, ankle and toes, in pixels
    misfit: float  # the median distance from a limb's edge to the mask's, in heights

    @property
    def heel_strikes(self) -> F64:
        """(strikes, 2): where an ankle is when it is furthest ahead of the other, in each whole step."""
        ankles, steps = self.joints[:, :, 2], np.floor(2 * self.cycles).astype(int)
        travel = ankles[-1].mean(0) - ankles[0].mean(0)
        lead = (ankles[:, 0] - ankles[:, 1]) @ travel * np.where(steps % 2, -1, 1)
        frames = [np.where(steps == step, lead, -np.inf).argmax() for step in np.unique(steps)]
        strikes = [ankles[frame, steps[frame] % 2] for frame in frames if 0 < frame < len(steps) - 1]
        return np.array(strikes).reshape(-1, 2)

    @property
    def direction_deg(self) -> float | None:
        """The slope in the picture of the line through the heel strikes (the paper's mu), downwards."""
        strikes = self.heel_strikes
        if len(strikes) < 2:
            return None
        x, y = np.linalg.svd(strikes - strikes.mean(0))[2][0]
        return math.degrees(math.atan2(y * np.sign(x), abs(x)))


def find_pose(walk: Walk, view: View) -> Pose:
    fit = _Fit(walk, view)
    for round_, tolerance in enumerate(TOLERANCES):
        fit.improve(tolerance)
        if round_ == SIDES_KNOWN:
            fit.tell_sides()
    return fit.pose()


class _Fit:
    """Gauss-Newton on what all frames share; a Schur complement eliminates each one's straying."""

    def __init__(self, walk: Walk, view: View) -> None:
        self._camera, self._heights = view.camera, walk.trajectory.height[:, None, None, None]
        self._times_s = np.array([mask.time_s for mask in walk.recording.silhouettes])
        self._cycles = walk.rhythm.phases / 2
        self._phase_smoother = Smoother(self._times_s, PHASE_S)
        knees = np.column_stack([view.along, np.full((len(view.along), 2), (0, KNEE_HEIGHT))])
        middles = project(view.camera, knees)
        self._edges = Edges(walk, middles)
        # (frames, 3): how a point near the knees moves in the picture, in heights, as it moves along each
        # axis.
        moves = (project(view.camera, knees[:, None] + 0.01 * np.eye(3)) - middles[:, None]) / 0.01
        self._moves = as_complex(moves) / walk.trajectory.height[:, None]
        self._facing = view.facing
        self._bulges = np.cos(view.slants)[:, None, None, None] * anatomy.BULGES[:, None] * SIDES
        self._pelvis = self._follow_trunk(Plane.of(walk, view), view)

        self._usual = np.append(anatomy.USUAL_SERIES, anatomy.BUILD[:, 0])
        self._spread = np.append(anatomy.SERIES_SPREAD, anatomy.BUILD[:, 1])
        self._spread[_shared(STRETCH)] = math.hypot(self._spread[_shared(STRETCH)], view.step_doubt)
        self._sides = [_shared(HIP_APART), _shared(FEET_APART)]
        self._usual[self._sides], self._spread[self._sides] = 0, 0.04
        self._shared = self._usual.copy()
        self._strayed = np.zeros((len(knees), UP + 1))
        self._misfit = 0.0

    def _follow_trunk(self, plane: Plane, view: View) -> C128:
        """The pelvis rises and falls with the head, and surges with the chest."""
        forward, up = plane.centres, unproject(plane.to_picture, view.crowns)[:, 1]
        return np.asarray(Smoother(self._times_s, CHEST_S).fit(forward) + 1j * (up - 1))

    def _design(self) -> F64:
        """(frames, VALUES, shared): makes each frame's values of what they share."""
        design = np.zeros((len(self._cycles), VALUES, len(self._shared)))
        design[:, FORWARD:, SERIES_TERMS:] = np.eye(VALUES - FORWARD)
        waves = fourier.waves(fourier.of_legs(self._cycles))
        for limb in range(3):
            design[:, [limb, 3 + limb], limb * fourier.TERMS : (limb + 1) * fourier.TERMS] = waves
        return design

    def _values(self, design: F64) -> F64:
        values: F64 = design @ self._shared
        values[:, : UP + 1] += self._strayed
        return values

    def improve(self, tolerance: float) -> None:
        design = self._design()
        gaps, slopes, weights = self._compare(self._values(design), tolerance)
        # Both the change in what is shared and the whole of each frame's straying are solved for.
        gaps -= (slopes[..., : UP + 1] @ self._strayed[..., None])[..., 0]
        weighted = (slopes * weights[..., None]).transpose(0, 2, 1)
        normal, pull = weighted @ slopes, -weighted @ gaps[..., None]
        own = np.zeros((len(design), VALUES, len(STRAYING)))
        own[:, : UP + 1, : UP + 1] = np.eye(UP + 1)
        series = self._shared[:SERIES_TERMS].reshape(3, -1)
        own[:, ANGLES, -1] = (fourier.slopes(fourier.of_legs(self._cycles)) @ series.T).reshape(-1, 6)
        coupled = normal @ own
        inverse = np.linalg.inv(own.transpose(0, 2, 1) @ coupled + np.diag(STRAYING**-2.0))
        gain = inverse @ own.transpose(0, 2, 1)
        flat = design.reshape(-1, len(self._shared))
        reduced = ((normal - coupled @ gain @ normal) @ design).reshape(flat.shape)
        change = np.linalg.solve(
            flat.T @ reduced + np.diag(self._spread**-2.0),
            flat.T @ (pull - coupled @ gain @ pull).ravel() + (self._usual - self._shared) / self._spread**2,
        )
        strayed = (gain @ (pull - normal @ (design @ change)[..., None]))[..., 0]
        self._shared += change
        self._strayed = strayed[:, :-1]
        self._cycles = self._cycles + self._phase_smoother.fit(strayed[:, -1])

    def _compare(self, values: F64, tolerance: float) -> tuple[F64, F64, F64]:
        """For each edge of each station: its gap to the mask's, the gap's slopes by `VALUES`, its weight."""
        reaches, turns = anatomy.lay_out(values, anatomy.STATIONS)
        points = anatomy.in_space(values, reaches, self._pelvis)
        centres = as_complex(project(self._camera, points))[..., None]
        forward, aside, up = self._moves.T[..., None, None]
        forward = forward * (1 + values[0, STRETCH])
        axes = anatomy.AXES * turns[:, :, 0, anatomy.LIMBS]
        fronts = (forward * axes.real + up * axes.imag) * (-1j * self._facing)
        fronts /= np.abs(fronts)
        radii = anatomy.GIRTH_SHARES @ values[0, GIRTHS]
        outwards = fronts[..., None] * SIDES * self._heights
        edges = centres + outwards * (radii[:, None] + self._bulges)
        gaps, outer, inner = (
            self._edges.at((edges + outwards * step).reshape(len(values), -1)) for step in (0, PROBE, -PROBE)
        )
        weights = _shown(edges / self._heights, centres / self._heights, radii)
        self._misfit = float(np.median(np.abs(gaps[weights > 0.5])))
        weights = weights * ((outer - inner) / (2 * PROBE)).clip(0, 1) / (1 + (gaps / tolerance) ** 2)

        # A station that moves by `d` in its plane moves its front edge outwards by Re(d * push).
        push = (forward * fronts.conj()).real - 1j * (up * fronts.conj()).real
        apart = (aside * fronts.conj()).real * SIDES[:, None]
        slopes = np.zeros((*push.shape, VALUES))
        for leg in range(2):
            slopes[:, leg, :, 3 * leg : 3 * leg + 3] = -(reaches[:, leg] * push[:, leg, :, None]).imag
        slopes[..., FORWARD], slopes[..., UP] = push.real, -push.imag
        slopes[..., UP + 1 : STRETCH] = (reaches[..., :2] * push[..., None]).real / values[
            0, UP + 1 : STRETCH
        ]
        slopes[..., STRETCH] = reaches.sum(-1).real * push.real
        slopes[..., HIP_APART] = apart * points[..., 2] / anatomy.HIP_HEIGHT
        slopes[..., FEET_APART] = apart - slopes[..., HIP_APART]
        slopes = slopes[..., None, :] * SIDES[:, None]
        slopes[..., GIRTHS] = anatomy.GIRTH_SHARES[:, None]
        error = math.hypot(LEAST_ERROR, ERROR_GAIN * self._misfit)
        return gaps.astype(np.float64), slopes.reshape(len(values), -1, VALUES), weights / error**2

    def tell_sides(self) -> None:
        """Perspective has pushed the legs to opposite sides of the path. The one on the left comes first."""
        if self._shared[self._sides].sum() < 0:
            self._cycles = self._cycles + 0.5
            self._strayed[:, ANGLES] = np.roll(self._strayed[:, ANGLES], 3, axis=1)
            self._shared[self._sides] *= -1
        self._usual[self._sides], self._spread[self._sides] = anatomy.BUILD[
            np.subtract(self._sides, SERIES_TERMS)
        ].T

    def pose(self) -> Pose:
        values = self._values(self._design())
        joints = anatomy.in_space(values, anatomy.lay_out(values, anatomy.JOINTS)[0], self._pelvis)
        return Pose(self._times_s, self._cycles, project(self._camera, joints), self._misfit)


def _shared(value: int) -> int:
    """The place among what frames share of one of `VALUES` that is no angle."""
    return SERIES_TERMS + value - FORWARD


def _shown(edges: C128, centres: C128, radii: F64) -> F32:
    """(frames, edges): 1 where an edge is on the outline of the legs, and 0 where another limb covers it."""
    origin = centres[:, :1, :1]
    edges_, centres_ = (
        (each - origin).reshape(len(origin), -1).astype(np.complex64) for each in (edges, centres)
    )
    # Every squared distance as one product, which is quicker than a complex `abs` of every difference.
    ours = np.stack([edges_.real, edges_.imag, np.abs(edges_) ** 2, np.ones_like(edges_.real)], 1)
    theirs = np.stack(
        [-2 * centres_.real, -2 * centres_.imag, np.ones_like(centres_.real), np.abs(centres_) ** 2], 2
    )
    apart = theirs @ ours
    np.sqrt(np.abs(apart, out=apart), out=apart)
    apart -= np.tile(radii, 2).astype(np.float32)[:, None]
    depths = -apart.min(1)
    return np.asarray(((HIDDEN[0] - depths) / (HIDDEN[0] - HIDDEN[1])).clip(0, 1), np.float32)
