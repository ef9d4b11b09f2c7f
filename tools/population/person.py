"""What lasts of a person: body, hair, posture and manner of walking."""

from functools import cache

import numpy as np

from edgegait.sim.chance import around, stream
from edgegait.types import F64, I32
from population import rig
from population.rig import (
    ARM,
    BONES,
    CHEST,
    FOOT,
    FOREARM,
    HEAD,
    LUMBAR,
    NECK,
    PELVIS,
    PITCH,
    RIGHT,
    ROLL,
    SHIN,
    THIGH,
    YAW,
    model,
)

DEG = np.pi / 180
TRUNK, ARMS, LEGS = slice(0, ARM), slice(ARM, THIGH), slice(THIGH, None)
HAIR = {  # how common among men and among women
    "shaved": (0.10, 0.0),
    "short": (0.55, 0.10),
    "full": (0.24, 0.12),
    "curly": (0.05, 0.06),
    "bob": (0.03, 0.25),
    "long": (0.03, 0.47),
}


def choose(rng: np.random.Generator, odds: dict[str, float]) -> str:
    shares = np.cumsum(list(odds.values()))
    return list(odds)[int(np.searchsorted(shares, rng.random() * shares[-1]))]


def factor(rng: np.random.Generator, sigma: float) -> float:
    return float(np.exp(around(rng, 0, sigma)))


def mix(rng: np.random.Generator, name: str) -> F64:
    """A draw from one of the model's covariances, for trunk, arms and legs apart.

    The subjects are few, and show only some of the ways to differ, so each term also varies alone.
    """
    basis = model()[name]
    weights = rng.standard_normal((3, len(basis))).clip(-2.3, 2.3)
    draws = (weights @ basis.reshape(len(basis), -1)).reshape(3, *basis.shape[1:])
    together = np.concatenate([draws[0][:, TRUNK], draws[1][:, ARMS], draws[2][:, LEGS]], 1)
    alone = np.linalg.norm(basis, axis=0) * rng.standard_normal(together.shape)
    return np.asarray(0.94 * together + 0.35 * alone)


@cache
def edges_on(*bones: int) -> I32:
    edges = rig.edges_of(model()["faces"])[0]
    return np.asarray(edges[np.isin(model()["bones"][edges, 0], bones).any(1)])


@cache
def vertices_on(*bones: int) -> I32:
    return np.flatnonzero(np.isin(model()["bones"][:, 0], bones)).astype(np.int32)


class Person:
    def __init__(self, seed: int) -> None:
        rng = stream("population person", seed)
        self.seed = seed
        self.female = bool(rng.random() < 0.42)
        self._draw_body(rng)
        self._draw_gait(rng)
        self.hair = choose(rng, {style: odds[self.female] for style, odds in HAIR.items()})
        volume = {"shaved": 0.002, "short": 0.012, "curly": 0.032}.get(self.hair, 0.02) * factor(rng, 0.3)
        self.hair_m = volume * np.exp(rng.normal(0, 0.35, 4))  # on top, in front, behind and at the sides
        self.hair_length_m = {"bob": rng.uniform(0.2, 0.27), "long": rng.uniform(0.3, 0.48)}.get(
            self.hair, 0.18
        )
        self.looseness = factor(rng, 0.3)  # of the clothes that they buy
        self.pockets = float(rng.beta(0.4, 4))  # the share of their days

    def reach(self, heights: F64, *bones: int) -> F64:
        """`rig.sections` of these parts, which every height is brought within."""
        z = self.vertices[vertices_on(*bones), 2]
        return np.asarray(
            rig.sections(self.vertices, edges_on(*bones), heights.clip(z.min(), z.max() - 0.003))
        )

    def _draw_body(self, rng: np.random.Generator) -> None:
        sex = int(self.female)
        basis, (mean, rest, *slopes) = model()["shape_basis"][sex], model()["log_stature"][sex]
        scores = rng.standard_normal(len(basis)).clip(-2.5, 2.5)
        self.stature_m = float(np.exp(mean + 1.1 * (scores @ slopes + around(rng, 0, rest))))
        shape = (model()["shape_mean"][sex] + scores.astype(np.float32) @ basis).reshape(-1, 3).astype(float)
        vertices, joints = shape[:-BONES], shape[-BONES:]
        z, bones = vertices[:, 2].copy(), model()["bones"]

        def share(*of: int) -> F64:
            return np.asarray((sum(bones == bone for bone in of) * model()["weights"]).sum(1))

        def band(centre: float, width: float) -> F64:
            return np.asarray(np.exp(-(((z - centre) / width) ** 2)))

        # Civilians are both leaner and fatter than soldiers, and their backs are rounder.
        fat = 0.045 * (np.exp(around(rng, 0, 0.8)) - 2.2)
        trunk, front = share(PELVIS, LUMBAR, CHEST), (vertices[:, 0] / 0.06).clip(-1, 1)
        vertices[:, 0] *= 1 + fat * (trunk + share(THIGH, THIGH + RIGHT))
        vertices[:, 1] *= 1 + 0.4 * fat * trunk
        vertices[:, 0] += trunk * front.clip(0) * band(0.6, 0.06) * (0.1 * fat + around(rng, 0, 0.003))
        vertices[:, 0] += (
            trunk * front.clip(None, 0) * band(around(rng, 0.79, 0.02), 0.06) * around(rng, 0, 0.004)
        )
        # The shoulders slope, and are held forward or back.
        outer = (np.abs(vertices[:, 1]) / joints[ARM, 1]).clip(0, 1) ** 2 * band(joints[ARM, 2], 0.06) * trunk
        arms = [ARM, FOREARM, ARM + RIGHT, FOREARM + RIGHT]
        shift = np.array([around(rng, -0.004, 0.007), 0, around(rng, -0.002, 0.005)])
        vertices += (outer + share(*arms))[:, None] * shift
        joints[arms] += shift
        self.vertices: F64 = vertices * self.stature_m
        self.joints: F64 = joints * self.stature_m

    def _draw_gait(self, rng: np.random.Generator) -> None:
        own = mix(rng, "gait_between")  # (terms, bones, 3)
        # Much of the subjects' spread is the pace that they were asked for. A person's is drawn below.
        faster = model()["gait_by_speed"][:, LEGS]
        own[:, LEGS] -= 0.6 * faster * np.vdot(own[:, LEGS], faster) / np.vdot(faster, faster)
        own[:, LEGS] *= 0.9
        gait = model()["gait_mean"] + own
        gait[1:, TRUNK] *= np.exp(rng.normal(0, 0.3, 3))
        gait[1:, ARMS] *= 0.95 * factor(rng, 0.25)
        gait[1:, THIGH:FOOT] *= 1.04 * factor(rng, 0.02)
        gait[1:, FOOT] *= 0.95 * factor(rng, 0.07)
        gait[1:, SHIN, PITCH] += 0.08 * (
            gait[1:, SHIN, PITCH] - gait[1:, THIGH, PITCH]
        )  # see the knee, below
        gait[1:, LEGS, ROLL] *= 0.6  # or the body would sway twice as far as people's do
        mean = gait[0]
        # CMU's skeletons bend the standing knee about 10 degrees more than gait clinics find.
        mean[[THIGH, SHIN], PITCH] += np.array([0.5, -7]) * DEG
        mean[[THIGH, SHIN], PITCH] += np.array([-1, 1]) * around(rng, 0, 1.2) * DEG
        lean, hunch, hollow = around(rng, 1, 2.3), around(rng, 1, 3), around(rng, 0, 3)
        mean[PELVIS, PITCH] = (0.5 * lean + hollow) * DEG
        mean[LUMBAR, PITCH] = (lean - 0.5 * hollow - 0.5 * hunch) * DEG
        mean[CHEST, PITCH] = (lean + hunch) * DEG
        mean[NECK, PITCH] = (lean + 1.5 * hunch + around(rng, 3, 6)) * DEG
        mean[HEAD, PITCH] = (0.5 * hunch + around(rng, 3, 5)) * DEG
        mean[[CHEST, HEAD], ROLL] = rng.normal(0, [1, 2]) * DEG
        mean[FOREARM, PITCH] += around(rng, 6, 3) * DEG
        hips = self.reach(self.joints[:1, 2], PELVIS, THIGH)[0, rig.LEFTMOST]
        clear = (hips + 0.045 - self.joints[ARM, 1]) / (self.joints[ARM, 2] - self.joints[0, 2])
        mean[ARM, ROLL] = max(clear, 0.05) + around(rng, 4, 2) * DEG
        mean[FOREARM, ROLL] = mean[ARM, ROLL] + around(rng, -5, 3.5) * DEG
        inward = (around(rng, 0.065, 0.016) - self.joints[THIGH, 1]) / self.joints[THIGH, 2]
        mean[[THIGH, SHIN], ROLL] = inward + np.array([1, -1]) * around(rng, 0, 1.3) * DEG
        mean[FOOT:, YAW] = around(rng, 3, 5) * DEG
        lopsided = 0.8 * mix(rng, "gait_lopsided")
        lopsided[1:, ARMS] += around(rng, 0, 0.12) * gait[1:, ARMS]
        self.gait: F64 = np.stack([gait + lopsided, gait - lopsided])  # left, right
        self.pace = around(rng, 0.01, 0.06)  # log of their usual speed over the captured subjects'
        self.cadence_hz = 1.82 * (0.88 / self.joints[THIGH, 2]) ** 0.5 * factor(rng, 0.045)  # at a pace of 0
        self.bounce_m = around(rng, 0.008, 0.003)
        self.foot_lift_m = 0.012 * factor(rng, 0.4)
