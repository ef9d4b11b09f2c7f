"""Turns joints in the picture into joints in a side view, with no calibration (Goffredo, III-B).

The cycles of a straight walk are like views of one cycle by a camera that has moved a stride each time. So
they have an epipole, and can be triangulated. That gives each leg's plane up to an affine map, which the
limbs' constant lengths remove.
"""

from dataclasses import dataclass

import numpy as np

from edgegait.types import F64

LEG = slice(0, 3)  # the points that the geometry is found from: hip, knee and ankle
PERIODS = np.linspace(0.88, 1.12, 25)  # that are tried, as shares of the rough one
MIN_PAIRS = 3  # of frames that are a period apart


@dataclass(frozen=True, slots=True)
class Rectified:
    points: F64  # (frames, 2, points, 2): forward and up in each leg's plane, in lengths of that leg
    period_s: float
    epipole: F64  # (3,) homogeneous pixels


def rectify(times_s: F64, points: F64, rough_period_s: float) -> Rectified | None:
    """`points` are pixels (frames, 2 legs, points, 2). None if they fit no straight, periodic walk."""
    periods_s = [
        period for period in rough_period_s * PERIODS if (times_s + period <= times_s[-1]).sum() >= MIN_PAIRS
    ]
    if not periods_s:
        return None
    # Any camera matrix would do. This one conditions the sums, and looks at the walk from about where it was
    # seen.
    middle, scale = points.mean((0, 1, 2)), 2 * np.ptp(points, axis=(0, 1, 2)).max()
    lens = np.array([[scale, 0, middle[0]], [0, -scale, middle[1]], [0, 0, 1]])
    rays = np.insert(points, 2, 1, axis=-1) @ np.linalg.inv(lens).T
    legs = rays[:, :, LEG]
    period_s = min(periods_s, key=lambda period: abs(period - rough_period_s))
    stereo = _facing(legs, _epipole(*_a_period_apart(times_s, legs, period_s)))
    period_s = _period(times_s, stereo, periods_s)
    epipole = _epipole(*_a_period_apart(times_s, legs, period_s))
    stereo = _facing(rays, epipole)
    planes = _onto_planes(stereo, *_a_period_apart(times_s, stereo[:, :, LEG], period_s))
    metric = [_metric(planes[:, leg]) for leg in range(2)]
    if not np.isfinite(metric).all():
        return None
    return Rectified(np.stack(metric, axis=1), period_s, lens @ epipole)


def _a_period_apart(times_s: F64, values: F64, period_s: float) -> tuple[F64, F64]:
    """Values, and the same a period later, taking the movement between two frames as linear."""
    early = times_s + period_s <= times_s[-1]
    places = np.interp(times_s[early] + period_s, times_s, np.arange(len(times_s)))
    before = places.astype(int).clip(0, len(times_s) - 2)
    shares = (places - before)[:, None, None, None]
    return values[early], values[before] * (1 - shares) + values[before + 1] * shares


def _epipole(early: F64, late: F64) -> F64:
    """Where the lines through corresponding points meet, signed to point the way of the walk."""
    lines = np.cross(early, late).reshape(-1, 3)
    epipole = np.linalg.eigh(lines.T @ lines)[1][:, 0]
    return np.asarray(epipole * np.sign(np.sum(np.cross(early, epipole).reshape(-1, 3) * lines)))


def _facing(rays: F64, epipole: F64) -> F64:
    """The stereopsis transform: the picture of a camera that is turned until the epipole is (1, 0, 0)."""
    up = np.cross((0, 0, 1), epipole)
    up /= np.linalg.norm(up)
    turned = rays @ np.array([epipole, up * np.sign(up[1]), np.cross(epipole, up)]).T
    return np.asarray(turned[..., :2] / turned[..., 2:])


def _period(times_s: F64, stereo: F64, periods_s: list[float]) -> float:
    """The shift at which limbs point most nearly the same way again."""
    limbs = np.diff(stereo, axis=2)
    limbs /= np.linalg.norm(limbs, axis=-1, keepdims=True)
    costs = [np.mean(np.subtract(*_a_period_apart(times_s, limbs, period)) ** 2) for period in periods_s]
    best = int(np.argmin(costs))
    if not 0 < best < len(costs) - 1:
        return periods_s[best]
    curve, slope, _ = np.polyfit(periods_s[best - 1 : best + 2], costs[best - 1 : best + 2], 2)
    return float(-slope / (2 * curve))


def _onto_planes(stereo: F64, early: F64, late: F64) -> F64:
    """Triangulate (13 and 14), fit two parallel planes through the epipole, and put each ray onto its own.

    A camera that moves one unit along x sees a disparity of 1 / depth, which on such a plane is linear in y.
    The disparity holds the errors, so the planes are fitted to it.
    """
    disparities, heights = late[..., 0] - early[..., 0], (late[..., 1] + early[..., 1]) / 2
    level = heights.mean((0, 2), keepdims=True)
    nearness = disparities.mean((0, 2), keepdims=True)
    # What a longer step adds to every point of a frame says nothing of the tilt.
    rises = heights - heights.mean(2, keepdims=True)
    tilt = np.sum(rises * disparities / nearness) / np.sum(rises**2)
    return np.asarray(stereo / (nearness * (1 + tilt * (stereo[..., 1] - level)))[..., None])


def _metric(points: F64) -> F64:
    """One leg's points (frames, points, 2), with true angles and a leg of length 1; NaN if there are none.

    A limb (dx, dy) has the squared length m1 dx^2 + 2 m2 dx dy + m3 dy^2, the same in every frame. The
    paper's 27 squares the middle term's factors and loses a sign.
    """
    dx, dy = np.diff(points[:, LEG], axis=1).transpose(2, 0, 1)
    terms = np.stack([dx**2, 2 * dx * dy, dy**2], axis=-1)
    terms = (terms - terms.mean(0)).reshape(-1, 3)
    m1, m2 = np.linalg.lstsq(terms[:, :2], -terms[:, 2], rcond=None)[0]
    if m1 <= m2**2:
        return np.full_like(points, np.nan)
    # The triangular root keeps the path along x, which spares the paper's last rotation.
    metric = points @ np.linalg.cholesky([[m1, m2], [m2, 1]])
    return np.asarray(metric / np.linalg.norm(np.diff(metric[:, LEG], axis=1), axis=-1).mean(0).sum())


def limb_angles(points: F64) -> F64:
    """(frames, 2, 2) degrees: the thigh ahead of the vertical, and the knee's flexion."""
    forward, up = np.diff(points[:, :, LEG], axis=2).transpose(3, 0, 1, 2)
    thigh, shin = np.degrees(np.arctan2(forward, -up)).transpose(2, 0, 1)
    return np.stack([thigh, thigh - shin], axis=-1)
