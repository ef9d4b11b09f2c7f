"""One walk along the x axis: where each bone and each loose thing is, in each frame."""

import math

import numpy as np
from numba import njit

from edgegait.sim.chance import around, stream
from edgegait.types import F64
from population.outfit import Outfit
from population.person import ARMS, DEG, LEGS, factor, mix
from population.rig import (
    ARM,
    BAG,
    BONES,
    FOOT,
    FOREARM,
    HEAD,
    LUMBAR,
    NECK,
    PARENTS,
    PITCH,
    RIGHT,
    ROLL,
    SHADOW,
    SHIN,
    SKIRT,
    THIGH,
    TOES,
    TRANSFORMS,
    YAW,
    fourier,
    model,
)

FINE_HZ = 25  # the feet are followed at least this often, whatever the camera's rate
MIRROR = np.array([1, -1, -1])
POCKET = np.array([[12, 14], [-28, -14]]) * DEG  # pitch and roll of the arm and the forearm
HOLDING = np.array([[2, 8], [-92, -25]]) * DEG


class Manner:
    """How a person walks on one day and in one pass."""

    def __init__(self, outfit: Outfit, rng: np.random.Generator) -> None:
        person = outfit.person
        day = stream("population day", person.seed, outfit.day)
        self.outfit = outfit
        pace = person.pace + around(day, 0, 0.045) + around(rng, 0, 0.028)
        pace += rng.uniform(-0.3, 0.22) if rng.random() < 0.1 else 0  # strolling, or late
        self.cadence_hz = float(
            person.cadence_hz
            * np.exp(model()["cadence_by_speed"] * pace)
            * factor(day, 0.012)
            * factor(rng, 0.008)
        )
        self.gait = person.gait + pace * model()["gait_by_speed"]
        self.gait += 0.5 * mix(day, "gait_within") + 0.35 * mix(rng, "gait_within")
        for source, size in ((day, 1.0), (rng, 0.6)):
            lean, hunch, neck, head = source.normal(0, [0.8 * size, 0.9 * size, 1.8 * size, 3]) * DEG
            self.gait[:, 0, LUMBAR:ARM, PITCH] += [lean, lean + hunch, lean + neck + 0.4 * head, head]
            self.gait[:, 1:, ARMS] *= np.exp(
                source.normal(0, 0.09 * size) + source.normal(0, 0.06, (2, 1, 1, 1))
            )
        self.gait[:, 0, LUMBAR:HEAD, PITCH] += (5 * pace + 2.5 * (outfit.bag == "backpack")) * DEG
        self.hands = "pockets" if outfit.pockets and rng.random() < 0.85 else "free"
        if self.hands == "pockets":
            self._hold(
                slice(0, 2),
                POCKET + day.normal(0, 4 * DEG, (2, 2)) - [[0, 0], [day.uniform(0, 0.4), 0]],
                0.15,
            )
        elif rng.random() < 0.04:
            self.hands, side = "holding", int(rng.integers(2))
            self._hold(slice(side, side + 1), HOLDING + rng.normal(0, 6 * DEG, (2, 2)), 0.12)
            self.gait[:, 0, NECK:ARM, PITCH] += rng.uniform(0, 16) * DEG
        carrying = slice(outfit.bag_side, outfit.bag_side + 1)
        if outfit.bag == "hand":
            self._hold(carrying, np.array([[2, 10], [-6, 10]]) * DEG, 0.45)
        elif outfit.bag == "shoulder":
            self.gait[carrying, 1:, ARMS] *= 0.6

    def _hold(self, sides: slice, angles: F64, swing: float) -> None:
        self.gait[sides, 1:, ARMS] *= swing
        self.gait[sides, 1:, FOREARM] = self.gait[sides, 1:, ARM]
        self.gait[sides, 0, ARMS, :YAW] = angles

    def angles(self, times_s: F64, rng: np.random.Generator) -> tuple[F64, F64]:
        """The phase at each time, in cycles from a left heel strike, and (times, BONES, 3) angles."""
        rates, starts = rng.uniform(0.8, 4.5, (3, 9)), rng.uniform(0, 2 * np.pi, (3, 9))
        drift = np.sin(times_s[:, None, None] * rates + starts).sum(1).T * math.sqrt(
            2 / 3
        )  # of unit variance
        phase = rng.random() + times_s * self.cadence_hz / 2 + 0.006 * drift[0]
        sides = []
        for side, gait in enumerate(self.gait):
            swing = (fourier(phase + side / 2)[:, 1:] @ gait[1:].reshape(len(gait) - 1, -1)).reshape(
                len(phase), -1, 3
            )
            swing[:, ARMS] *= 1 + 0.1 * drift[1 + side, :, None, None]
            swing[:, LEGS] *= 1 + 0.016 * drift[3 + side, :, None, None]
            sides.append(swing + gait[0])
        left, right = sides[0], sides[1] * MIRROR
        angles = np.concatenate([left, right[:, ARM:]], 1)
        angles[:, :ARM] = (left[:, :ARM] + right[:, :ARM]) / 2
        angles[:, :ARM, ROLL] += self.gait[0, 0, :ARM, ROLL]  # a lasting tilt, which mirroring took out
        angles[:, LUMBAR:ARM, PITCH] += 0.5 * DEG * drift[5, :, None]
        angles[:, NECK:ARM, PITCH] += np.array([1.4, 2.6]) * DEG * drift[6, :, None]
        angles[:, HEAD, YAW] += 5 * DEG * factor(rng, 0.8) * (drift[7] + rng.normal())
        for upper, lower, sign in ((THIGH, SHIN, 1), (ARM, FOREARM, -1)):  # neither joint bends backwards
            for side in (0, RIGHT):
                bend = sign * (angles[:, lower + side, PITCH] - angles[:, upper + side, PITCH])
                excess = sign * np.minimum(bend, 0) / 2
                angles[:, lower + side, PITCH] -= excess
                angles[:, upper + side, PITCH] += excess
        return phase, angles

    def transforms(self, frames: int, fps: float, rng: np.random.Generator) -> F64:
        """(frames, TRANSFORMS, 3, 4), from rest. The walk's middle is at the origin. Shadows have no size."""
        outfit, person = self.outfit, self.outfit.person
        every = math.ceil(FINE_HZ / fps)
        phase, angles = self.angles(np.arange((frames - 1) * every + 1) / (fps * every), rng)
        turns, joints = articulate(angles, person.joints)
        plant(turns, joints, phase, person.joints, outfit.sole, person.bounce_m, person.foot_lift_m)
        phase, turns, joints = phase[::every], turns[::every], joints[::every]
        moves = np.zeros((frames, TRANSFORMS, 3, 4))
        moves[:, :BONES, :, :3] = turns
        moves[:, :BONES, :, 3] = joints - np.einsum("tbij,bj->tbi", turns, person.joints)
        moves[:, SKIRT:SHADOW, :, :3] = np.eye(3)
        moves[:, SHADOW:, :, 3] = joints[:, [FOOT, FOOT + RIGHT]]
        if outfit.skirt is not None:
            drape(moves[:, SKIRT:BAG], outfit.skirt, joints, person.joints, phase)
        side = RIGHT * outfit.bag_side
        moves[:, BAG, :, 3] = joints[:, ARM + side]
        if outfit.bag == "hand":
            moves[:, BAG, :, 3] = (
                joints[:, FOREARM + side] - 0.19 * person.stature_m * turns[:, FOREARM + side, :, 2]
            )
        moves[:, BAG, 0, 2] = 0.08 * np.sin(2 * np.pi * phase + 1)
        return moves


@njit(cache=True)
def articulate(angles: F64, rest: F64) -> tuple[F64, F64]:
    """Each bone's rotation, and its joint's place from the pelvis."""
    turns, joints = np.empty((len(angles), BONES, 3, 3)), np.zeros((len(angles), BONES, 3))
    for t in range(len(angles)):
        for bone in range(BONES):
            pitch, roll, yaw = angles[t, bone, PITCH], angles[t, bone, ROLL], angles[t, bone, YAW]
            if bone in (TOES, TOES + RIGHT):  # they stay on the floor as the heel rises, until they give way
                pitch = angles[t, bone - 1, PITCH]
                pitch -= max(0.0, min(pitch, 0.6, 2.2 - 1.8 * pitch))
            cp, sp, cr, sr, cy, sy = (
                np.cos(pitch),
                np.sin(pitch),
                np.cos(roll),
                np.sin(roll),
                np.cos(yaw),
                np.sin(yaw),
            )
            turn, parent = turns[t, bone], PARENTS[bone]
            turn[0, 0], turn[0, 1], turn[0, 2] = cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr
            turn[1, 0], turn[1, 1], turn[1, 2] = sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr
            turn[2, 0], turn[2, 1], turn[2, 2] = -sp, cp * sr, cp * cr
            for i in range(3):
                joints[t, bone, i] = joints[t, parent, i]
                for j in range(3):
                    joints[t, bone, i] += turns[t, parent, i, j] * (rest[bone, j] - rest[parent, j])
    return turns, joints


@njit(cache=True)
def plant(turns: F64, joints: F64, phase: F64, rest: F64, sole: F64, bounce_m: float, lift_m: float) -> None:
    """Carry the body so that the foot which bears it stays put. A leg takes up what is left by stretching."""
    count = len(phase)
    points = np.empty((count, 2, 2, 3))  # each foot's heel and ball
    low, load, root = np.empty((count, 2)), np.empty((count, 2)), np.zeros((count, 3))
    for t in range(count):
        if t:
            root[t, 0], root[t, 1] = root[t - 1, 0], root[t - 1, 1]
        for side in range(2):
            foot, cycle = FOOT + RIGHT * side, (phase[t] + side / 2) % 1
            for end in range(2):
                for i in range(3):
                    points[t, side, end, i] = (
                        joints[t, foot, i]
                        + turns[t, foot, i, 0] * (sole[end] - rest[foot, 0])
                        + turns[t, foot, i, 2] * (sole[2] - rest[foot, 2])
                    )
            end = int(points[t, side, 1, 2] < points[t, side, 0, 2])
            low[t, side] = points[t, side, end, 2]
            load[t, side] = max(0.0, min(1.0, (cycle - 0.02) / 0.1, (0.62 - cycle) / 0.1))
            root[t, 2] -= load[t, side] * low[t, side]
            for i in range(2 if t else 0):
                root[t, i] -= load[t, side] * (points[t, side, end, i] - points[t - 1, side, end, i])
    for t in range(count):
        height = (root[max(t - 1, 0), 2] + root[t, 2] + root[min(t + 1, count - 1), 2]) / 3
        height -= bounce_m * np.cos(4 * np.pi * (phase[t] - 0.05))
        for bone in range(BONES):
            joints[t, bone, 0] += root[t, 0] - root[-1, 0] / 2
            joints[t, bone, 1] += root[t, 1] - root[-1, 1] * t / (count - 1)
            joints[t, bone, 2] += height
        for side in range(2):
            above, cycle = low[t, side] + height, (phase[t] + side / 2) % 1
            least = lift_m * max(0.0, np.sin(np.pi * (cycle - 0.62) / 0.4)) * (cycle > 0.62)
            kept = above * (1 - 0.35 * max(0.0, min(1.0, (cycle - 0.7) / 0.15)))  # a foot comes in low
            shift = max(kept * (1 - min(1.0, 2 * load[t, side])), least) - above
            joints[t, SHIN + RIGHT * side, 2] += shift / 2
            joints[t, FOOT + RIGHT * side, 2] += shift
            joints[t, TOES + RIGHT * side, 2] += shift


def drape(moves: F64, skirt: F64, joints: F64, rest: F64, phase: F64) -> None:
    """Stretch each ring of a skirt over the legs. It hangs from the furthest point above, and lags."""
    heights, back, front = skirt[:, :3].T
    chain = [FOOT, SHIN, THIGH]
    shares = np.array([np.interp(heights, rest[chain, 2], row) for row in np.eye(3)])
    legs = np.stack([joints[:, chain, 0], joints[:, np.add(chain, RIGHT), 0]]) @ shares - joints[:, :1, 0]
    radius = np.interp(heights, rest[chain, 2], [0.06, 0.075, 0.09])
    ahead = np.maximum.accumulate(np.maximum(legs.max(0) + radius, front), 1)
    behind = np.minimum.accumulate(np.minimum(legs.min(0) - radius, back), 1)
    swing = (heights[0] - heights) * (0.04 + 0.03 * np.sin(4 * np.pi * phase[:, None] - 1.5))
    ahead, behind = (
        np.maximum(ahead, (2 * ahead + ahead.mean(0)) / 3),
        np.minimum(behind, (2 * behind + behind.mean(0)) / 3) - swing,
    )
    moves[..., 0, 0] = (ahead - behind) / (front - back)
    moves[..., 3] = (joints[:, 0] - rest[0])[:, None]
    moves[..., 0, 3] += behind - moves[..., 0, 0] * back
    # Cloth that is pushed out rides up, and more so in front, where the knee carries it.
    lifts = 0.3 * (ahead - front), 0.2 * (back - behind)
    moves[..., 2, 0] = (lifts[0] - lifts[1]) / (front - back)
    moves[..., 2, 3] += lifts[1] - moves[..., 2, 0] * back
