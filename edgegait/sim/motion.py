"""A walk as bone poses over time.

Footprints come first. Each foot rolls over its print from heel to ball and swings to the next one, the
pelvis rides as high as both legs allow, and the knees follow by inverse kinematics. So a planted foot can
neither slide nor sink, whatever the build, the pace or the jitter between steps.

Until `Walker.poses` places it in the world, everything is in fractions of the height, with x along the path.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgegait.sim.chance import stream, wander
from edgegait.sim.outfit import Outfit
from edgegait.sim.person import Gait, Person
from edgegait.sim.skeleton import ANKLE_HEIGHT, BONES, SIDES, WAIST_ABOVE_HIP, Bone, Skeleton
from edgegait.types import F64

_JOINT_BONES = {
    "hip": Bone.THIGH,
    "knee": Bone.SHANK,
    "ankle": Bone.FOOT,
    "ball": Bone.TOES,
    "shoulder": Bone.UPPER_ARM,
    "elbow": Bone.FOREARM,
    "wrist": Bone.HAND,
}
# One joint for each bone, in the bones' order.
JOINTS = (
    "pelvis",
    "waist",
    "neck",
    *(f"{side}_{name}" for name in _JOINT_BONES for side in ("left", "right")),
)
ANGLES = ("hip", "knee", "ankle")

CURVE_SAMPLES = 400
CURVE_SMOOTHING = 0.022  # cycles
TOE_OFF = 0.61  # cycles after heel strike
USUAL_STRIDE = 0.8  # longer strides roll the foot further
LEVEL_LIFT, LEVEL_DEG = 0.009, 7.0
SPARE_STEPS = 4  # at either end of the path, so that the walk is in full swing at both
STEP_LENGTH_JITTER = 0.018
STEP_TIME_JITTER = 0.015
STEP_WIDTH_JITTER = 0.005
PELVIS_SOFTNESS = 0.002  # rounds the hand-over of the pelvis from one leg to the other
POCKET_SHOULDER_DEG, POCKET_ELBOW_DEG = -17.0, 52.0
CARRYING_SWING = 0.35  # what a hand bag leaves of that arm's swing

_PHASES = np.arange(CURVE_SAMPLES + 1) / CURVE_SAMPLES


def _curve(*knots: tuple[float, float]) -> F64:
    """A smooth periodic table through (phase, value) knots."""
    phases, values = zip(*knots, strict=True)
    offsets = np.linspace(-2.5, 2.5, 21)
    weights = np.exp(-(offsets**2) / 2)
    samples = np.interp(_PHASES[:, None] + offsets * CURVE_SMOOTHING, phases, values, period=1)
    return np.asarray(samples @ weights / weights.sum())


def _at(curve: F64, phase: F64) -> F64:
    return np.asarray(np.interp(phase % 1, _PHASES, curve))


# Shapes over one leg's cycle, from its heel strike, tuned to give the usual hip, knee and ankle curves.
TOES_UP = _curve((0.0, 1.1), (0.05, 0.3), (0.1, 0), (0.87, 0), (0.96, 1.0))
HEEL_UP_DEG = _curve(
    (0.3, 0), (0.42, 8), (0.5, 19), (0.56, 41), (0.62, 71), (0.68, 63), (0.75, 38), (0.87, 0)
)
TOES_FOLLOW = _curve((0.2, 1), (0.25, 0), (0.53, 0), (0.62, 0.6), (0.72, 1))
LIFT = _curve((0.62, 0), (0.7, 0.005), (0.9, 0.004), (0.975, 0))
IN_THE_AIR = _curve((0.62, 0), (0.7, 1), (0.92, 1), (0.96, 0))
KNEE_LOADING = _curve((0.0, 0), (0.11, 1), (0.17, 1), (0.38, 0))
_SWUNG = np.clip((_PHASES - TOE_OFF) / (1 - TOE_OFF), 0, 1)
_SWING_SPEED = _SWUNG**0.5 * (1 - _SWUNG) ** 0.66
SWING_PROGRESS = np.cumsum(_SWING_SPEED) / _SWING_SPEED.sum()


def rotation(axis: int, degrees: F64) -> F64:
    """(frames, 3, 3) right-handed turns. About y, a positive turn tips the top forward."""
    i, j = (axis + 1) % 3, (axis + 2) % 3
    radians = np.radians(degrees)
    matrices = np.zeros((len(degrees), 3, 3))
    matrices[:, axis, axis] = 1
    matrices[:, i, i] = matrices[:, j, j] = np.cos(radians)
    matrices[:, j, i] = np.sin(radians)
    matrices[:, i, j] = -np.sin(radians)
    return matrices


def _unit(vectors: F64) -> F64:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


@dataclass(frozen=True)
class Poses:
    joints_m: F64  # (frames, BONES, 3): each bone's origin in the world
    axes_m: F64  # (frames, BONES, 3, 3): each bone's rotation, times the person's height
    angles_deg: F64  # (frames, 2, 3): left and right, by ANGLES
    phase: F64  # (frames,) cycles; whole at a left heel strike


@dataclass(frozen=True)
class _Steps:
    """One entry for each heel strike; the even ones are the left foot's."""

    prints: F64  # (steps, 2): where the ankle is once the foot lies flat
    pelvis_x: F64
    vigour: F64  # 1 when walking, 0 when the feet stand side by side
    clock_s: F64  # knots that map time to...
    clock_steps: F64  # ...the number of steps taken


@dataclass(frozen=True)
class Walker:
    """One person on one straight path over the floor. They are in the scene from its start to its end."""

    person: Person
    start_m: tuple[float, float]
    end_m: tuple[float, float]
    start_s: float = 0.0
    take: int = 0  # seeds what differs between one person's walks
    speed: float = 1.0  # times the person's own pace
    outfit: Outfit | None = None
    pockets: bool = False  # hands in pockets
    pauses: Sequence[tuple[float, float]] = ()  # (share of the path, seconds of standing still)

    def __post_init__(self) -> None:
        if not 0.3 <= self.speed <= 1.6:
            raise ValueError(f"speed {self.speed} is not a walk: use 0.3 to 1.6 times the usual pace")
        if self.start_m == self.end_m:
            raise ValueError("the path has no length: to stand still, add a pause to a path")

    @property
    def worn(self) -> Outfit:
        return self.outfit or self.person.outfit

    @cached_property
    def gait(self) -> Gait:
        """The person's gait as it is on this walk."""
        return self.person.gait.varied(self._stream("gait"), self.speed)

    @property
    def heading_deg(self) -> float:
        """Anticlockwise from the world's x axis."""
        dx, dy = np.subtract(self.end_m, self.start_m)
        return float(np.degrees(np.arctan2(dy, dx)))

    @cached_property
    def end_s(self) -> float:
        return self.start_s + self._clock_at(self._length) - self._clock_at(0.0)

    def poses(self, time_s: F64) -> Poses:
        steps = self._steps
        walked_s = time_s - self.start_s
        taken = np.interp(walked_s + self._clock_at(0.0), steps.clock_s, steps.clock_steps)
        numbers = np.arange(len(steps.prints))
        figure = _Figure(self, taken / 2, np.interp(taken, numbers, steps.vigour))
        figure.place_feet(steps.prints)
        figure.place_pelvis(np.interp(taken, numbers, steps.pelvis_x))
        angles_deg = figure.place_legs()
        figure.place_upper_body(self._stream("fidget"), walked_s)
        to_world = rotation(2, np.array([self.heading_deg]))[0] * self.person.build.height_m
        joints_m = figure.origins @ to_world.T + (*self.start_m, 0.0)
        return Poses(joints_m, to_world @ figure.axes, angles_deg, figure.phase)

    def _stream(self, purpose: str) -> np.random.Generator:
        return stream(purpose, self.person.seed, self.take)

    @property
    def _length(self) -> float:
        return float(np.linalg.norm(np.subtract(self.end_m, self.start_m))) / self.person.build.height_m

    def _clock_at(self, x: float) -> float:
        steps = self._steps
        taken = np.interp(x, steps.pelvis_x, np.arange(len(steps.prints)))
        return float(np.interp(taken, steps.clock_steps, steps.clock_s))

    @cached_property
    def _steps(self) -> _Steps:
        gait, rng = self.gait, self._stream("steps")
        step = gait.stride / 2
        first_x = -step * (SPARE_STEPS + rng.uniform(0, 2))
        count = int(1.1 * (self._length - first_x) / step) + SPARE_STEPS + len(self.pauses)
        length_jitter, time_jitter, width_jitter = rng.standard_normal((count, 3)).T
        sides = np.where(np.arange(count) % 2, -1.0, 1.0)
        lengths = step * (1 + gait.step_asymmetry * sides + STEP_LENGTH_JITTER * length_jitter)
        lasts_s = gait.period_s / 2 * (1 + gait.step_asymmetry * sides / 2 + STEP_TIME_JITTER * time_jitter)
        rests_s = np.zeros(count)
        for share, seconds in sorted(self.pauses):
            # A step of no length brings the feet together.
            closing = np.abs(first_x + np.cumsum(lengths) - share * self._length).argmin() + 1
            lengths[closing] = 0
            rests_s[closing] += seconds
        x = first_x + np.cumsum(lengths)
        y = sides * gait.step_width / 2 + STEP_WIDTH_JITTER * width_jitter
        return _Steps(
            prints=np.column_stack([x, y]),
            pelvis_x=x - gait.reach * lengths,
            vigour=lengths / step,
            clock_s=np.cumsum(np.column_stack([lasts_s, rests_s])),
            clock_steps=np.repeat(np.arange(count, dtype=np.float64), 2),
        )


class _Figure:
    """The bones of one walker at many instants, filled in from the floor upwards."""

    def __init__(self, walker: Walker, phase: F64, vigour: F64) -> None:
        self.walker, self.gait, self.phase, self.vigour = walker, walker.gait, phase, vigour
        self.skeleton = Skeleton(walker.person.build)
        self.origins = np.zeros((len(phase), BONES, 3))
        self.axes = np.zeros((len(phase), BONES, 3, 3))

    def _wave(self, peak: float, harmonic: int = 1) -> F64:
        """A cosine that peaks `peak` cycles after the left heel strike and dies away at a standstill."""
        return np.asarray(self.vigour * np.cos(2 * np.pi * harmonic * (self.phase - peak)))

    def _attach(self, bone: int, parent: int, offset: tuple[float, float, float]) -> None:
        self.origins[:, bone] = self.origins[:, parent] + self.axes[:, parent] @ offset

    def place_feet(self, prints: F64) -> None:
        gait, skeleton = self.gait, self.skeleton
        for side, sign in SIDES:
            phase = self.phase - side / 2
            last = (2 * np.floor(phase).astype(int) + side).clip(0, len(prints) - 3)
            progress = _at(SWING_PROGRESS, phase)[:, None]
            spot = prints[last] * (1 - progress) + prints[last + 2] * progress
            pitch = gait.push_off * _at(HEEL_UP_DEG, phase) - gait.strike_deg * _at(TOES_UP, phase)
            pitch *= self.vigour * np.sqrt(gait.stride / USUAL_STRIDE)
            turned = rotation(2, np.full(len(phase), sign * gait.toe_out_deg))
            foot = turned @ rotation(1, pitch)
            pivot = np.zeros((len(phase), 3, 1))  # from the ankle: the ball or the heel
            pivot[:, 0, 0] = np.where(pitch > 0, skeleton.ball, -skeleton.heel)
            pivot[:, 2, 0] = -ANKLE_HEIGHT
            toes = turned @ rotation(1, pitch * _at(TOES_FOLLOW, phase))
            # Late in the push the foot rolls on from the ball to the tips of the toes.
            tiptoe = skeleton.toes * (turned - toes)[..., 0] * (pitch > 0)[:, None]
            # In the air the pivot jumps from toes to heel as the sole passes level; this rounds that corner.
            rounding = LEVEL_LIFT * np.exp(-np.abs(pitch) / LEVEL_DEG) * _at(IN_THE_AIR, phase)
            lift = self.vigour * (gait.lift * _at(LIFT, phase) + rounding)
            flat = np.column_stack([spot, ANKLE_HEIGHT + lift])
            self.origins[:, Bone.FOOT + side] = flat + tiptoe + ((turned - foot) @ pivot)[..., 0]
            self.axes[:, Bone.FOOT + side], self.axes[:, Bone.TOES + side] = foot, toes
            self._attach(Bone.TOES + side, Bone.FOOT + side, (skeleton.ball, 0, -ANKLE_HEIGHT))

    def place_pelvis(self, x: F64) -> None:
        gait, skeleton = self.gait, self.skeleton
        turn = rotation(2, -gait.pelvis_turn_deg * self._wave(0.0))
        self.axes[:, Bone.PELVIS] = turn @ rotation(0, gait.pelvis_drop_deg * self._wave(0.16))
        self.origins[:, Bone.PELVIS, 0] = x
        self.origins[:, Bone.PELVIS, 1] = gait.sway * self._wave(0.3)
        ceilings = []
        for side, sign in SIDES:
            self._attach(Bone.THIGH + side, Bone.PELVIS, (0, sign * skeleton.hip_y, 0))
            loading = (gait.knee_loading_deg - gait.knee_straight_deg) * self.vigour
            knee = np.radians(gait.knee_straight_deg + loading * _at(KNEE_LOADING, self.phase - side / 2))
            span_sq = (
                skeleton.thigh**2 + skeleton.shank**2 + 2 * skeleton.thigh * skeleton.shank * np.cos(knee)
            )
            dx, dy, dz = (self.origins[:, Bone.FOOT + side] - self.origins[:, Bone.THIGH + side]).T
            ceilings.append(dz + np.sqrt(np.maximum(span_sq - dx**2 - dy**2, 0)))
        height = -PELVIS_SOFTNESS * np.logaddexp(*(-np.array(ceilings) / PELVIS_SOFTNESS))
        self.origins[:, [Bone.PELVIS, Bone.THIGH, Bone.THIGH + 1], 2] += height[:, None]

    def place_legs(self) -> F64:
        """Returns the joint angles, which are measured in the vertical plane of the path."""
        thigh, shank = self.skeleton.thigh, self.skeleton.shank
        angles = np.zeros((len(self.phase), 2, len(ANGLES)))
        for side, sign in SIDES:
            hip, ankle = self.origins[:, Bone.THIGH + side], self.origins[:, Bone.FOOT + side]
            span = np.linalg.norm(hip - ankle, axis=1, keepdims=True)
            up = (hip - ankle) / span
            knee_out = np.radians(sign * self.gait.toe_out_deg / 3)
            left = _unit(np.cross(up, (np.cos(knee_out), np.sin(knee_out), 0)))
            along = (thigh**2 - shank**2 + span**2) / (2 * span)
            knee = hip - up * along + np.cross(left, up) * np.sqrt((thigh**2 - along**2).clip(0))
            self.origins[:, Bone.SHANK + side] = knee
            swings = []
            for bone, z in ((Bone.THIGH, _unit(hip - knee)), (Bone.SHANK, _unit(knee - ankle))):
                self.axes[:, bone + side] = np.stack([np.cross(left, z), left, z], axis=-1)
                swings.append(np.arctan2(-z[:, 0], z[:, 2]))
            sole = self.axes[:, Bone.FOOT + side, :, 0]
            angles[:, side] = np.column_stack(
                [swings[0], swings[0] - swings[1], np.arctan2(sole[:, 2], sole[:, 0]) - swings[1]]
            )
        return np.degrees(angles)

    def place_upper_body(self, rng: np.random.Generator, time_s: F64) -> None:
        gait, skeleton, outfit = self.gait, self.skeleton, self.walker.worn
        lean = gait.lean_deg + 0.8 * self._wave(0.05, harmonic=2) + 0.5 * wander(rng, time_s, 4.0)
        turn = rotation(2, gait.shoulder_turn_deg * self._wave(gait.arm_lag))
        self.origins[:, Bone.CHEST] = (
            self.origins[:, Bone.PELVIS] + rotation(1, lean)[..., 2] * WAIST_ABOVE_HIP
        )
        self.axes[:, Bone.CHEST] = turn @ rotation(1, lean) @ rotation(0, -1.2 * self._wave(0.2))
        self._attach(Bone.HEAD, Bone.CHEST, skeleton.neck)
        nod = rotation(1, gait.head_pitch_deg + 2.5 * wander(rng, time_s, 3.0))
        self.axes[:, Bone.HEAD] = rotation(2, 7 * wander(rng, time_s, 5.0)) @ nod
        x, y, z = skeleton.shoulder
        for side, sign in SIDES:
            swing = gait.arm_swing_deg * (1 + sign * gait.arm_asymmetry + 0.09 * wander(rng, time_s, 3.0))
            bias, bend, inward = gait.arm_bias_deg, gait.elbow_deg, 12.0
            if outfit.bag == "hand" and outfit.bag_side == side:
                swing, bias, bend = swing * CARRYING_SWING, 0.0, 8.0
            elif self.walker.pockets:
                swing, bias, bend, inward = swing * 0.12, POCKET_SHOULDER_DEG, POCKET_ELBOW_DEG, 28.0
            peak = gait.arm_lag + (1 - side) / 2  # an arm comes forward with the other side's leg
            elbow = np.maximum(bend + gait.elbow_swing * swing * self._wave(peak + 0.04), 3.0)
            out = rotation(0, np.full(len(time_s), sign * gait.arm_out_deg))
            twist = rotation(2, np.full(len(time_s), -sign * inward))
            upper = turn @ rotation(1, -bias - swing * self._wave(peak)) @ out @ twist
            self._attach(Bone.UPPER_ARM + side, Bone.CHEST, (x, sign * y, z))
            self.axes[:, Bone.UPPER_ARM + side] = upper
            self._attach(Bone.FOREARM + side, Bone.UPPER_ARM + side, (0, 0, -skeleton.upper_arm))
            self.axes[:, Bone.FOREARM + side] = upper @ rotation(1, -elbow)
            self._attach(Bone.HAND + side, Bone.FOREARM + side, (0, 0, -skeleton.forearm))
            # What the hand carries hangs almost straight down.
            self.axes[:, Bone.HAND + side] = rotation(1, -0.5 * swing * self._wave(peak + 0.1))
