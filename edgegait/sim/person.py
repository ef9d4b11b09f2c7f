"""What stays the same about someone from walk to walk, and how much one walk strays from it."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from edgegait.sim.chance import around, pick, stream
from edgegait.sim.outfit import Colour, Outfit, random_colour

Hair = Literal["short", "bob", "long", "ponytail"]

SKIN_TINT = (0.76, 0.93, 1.23)  # BGR over luma

# Mean and spread between people, then spread between one person's walks, of each field of `Gait`.
GAIT_SPREAD = {
    "stride": (0.80, 0.05, 0.010),
    "period_s": (1.08, 0.07, 0.015),
    "reach": (0.443, 0.008, 0.002),
    "step_width": (0.062, 0.016, 0.004),
    "toe_out_deg": (7.0, 4.5, 1.0),
    "strike_deg": (19.0, 3.5, 1.0),
    "push_off": (1.0, 0.06, 0.015),
    "lift": (1.3, 0.45, 0.05),
    "knee_loading_deg": (16.0, 4.5, 1.0),
    "knee_straight_deg": (5.0, 2.0, 0.6),
    "sway": (0.012, 0.003, 0.001),
    "pelvis_turn_deg": (5.0, 1.8, 0.5),
    "pelvis_drop_deg": (3.5, 1.1, 0.3),
    "shoulder_turn_deg": (4.0, 1.6, 0.5),
    "lean_deg": (2.5, 2.6, 0.8),
    "head_pitch_deg": (3.0, 5.0, 4.0),
    "arm_swing_deg": (14.0, 5.0, 1.8),
    "arm_bias_deg": (-7.0, 3.5, 1.0),
    "arm_out_deg": (7.0, 2.0, 0.6),
    "arm_lag": (0.02, 0.025, 0.008),
    "elbow_deg": (26.0, 6.5, 2.0),
    "elbow_swing": (0.85, 0.3, 0.08),
    "step_asymmetry": (0.0, 0.015, 0.004),
    "arm_asymmetry": (0.0, 0.18, 0.05),
}


@dataclass(frozen=True)
class Build:
    """Lengths are fractions of the height; girths are factors on the average adult's."""

    height_m: float
    hip_height: float
    thigh_share: float  # of the length from hip to ankle
    shoulder_height: float
    arm_length: float  # shoulder to wrist
    stoop: float  # how far the head is carried forward
    head: float
    foot: float
    shoulders: float
    chest: float
    belly: float
    seat: float
    hips: float
    limbs: float
    hair: Hair
    hair_depth: float
    hair_colour: Colour
    skin_colour: Colour


@dataclass(frozen=True)
class Gait:
    """The walk at the person's own pace. Lengths are fractions of the height."""

    stride: float
    period_s: float  # of two steps
    reach: float  # how much of a step lies ahead of the hip at heel strike
    step_width: float
    toe_out_deg: float
    strike_deg: float  # of the sole, at heel strike
    push_off: float  # factor on the heel's rise
    lift: float  # factor on the swinging foot's height
    knee_loading_deg: float  # peak flexion just after heel strike
    knee_straight_deg: float  # least flexion
    sway: float
    pelvis_turn_deg: float
    pelvis_drop_deg: float
    shoulder_turn_deg: float
    lean_deg: float
    head_pitch_deg: float  # positive looks down
    arm_swing_deg: float
    arm_bias_deg: float
    arm_out_deg: float
    arm_lag: float  # in cycles
    elbow_deg: float
    elbow_swing: float  # of the shoulder's swing
    step_asymmetry: float  # left steps are longer by this share, right steps shorter
    arm_asymmetry: float

    def varied(self, rng: np.random.Generator, speed: float) -> "Gait":
        """One walk at `speed` times the usual pace. Cadence and stride share the change about equally."""
        gait = Gait(**{name: around(rng, getattr(self, name), s[2]) for name, s in GAIT_SPREAD.items()})
        pace = speed * around(rng, 1.0, 0.025)
        return replace(
            gait,
            stride=gait.stride * pace**0.48,
            period_s=gait.period_s / pace**0.52,
            knee_loading_deg=gait.knee_loading_deg * pace**0.8,
            pelvis_turn_deg=gait.pelvis_turn_deg * pace,
            lean_deg=gait.lean_deg + 4 * (pace - 1),
            arm_swing_deg=gait.arm_swing_deg * pace**1.1,
            elbow_deg=gait.elbow_deg * pace**0.5,
        )


def _random_build(rng: np.random.Generator) -> Build:
    female = rng.random() < 0.45
    weight = around(rng, 0.0, 1.0)
    weight *= 1.4 if weight > 0 else 0.8  # the heavy tail is the longer one
    height_m = around(rng, 1.66 if female else 1.78, 0.065)
    long_styles: tuple[Hair, ...] = ("short", "bob", "long", "ponytail")
    skin_luma = rng.uniform(70, 155)
    return Build(
        height_m=height_m,
        hip_height=around(rng, 0.522, 0.013),
        thigh_share=around(rng, 0.505, 0.011),
        shoulder_height=around(rng, 0.803, 0.007),
        arm_length=around(rng, 0.322, 0.010),
        stoop=around(rng, 0.016, 0.009),
        head=around(rng, (1.72 / height_m) ** 0.7, 0.035),
        foot=around(rng, 0.96 if female else 1.0, 0.04),
        shoulders=around(rng, (0.94 if female else 1.02) + 0.025 * weight, 0.035),
        chest=around(rng, 1 + 0.06 * weight, 0.05),
        belly=around(rng, (0.95 if female else 1.02) + 0.11 * weight, 0.05),
        seat=around(rng, (1.04 if female else 0.98) + 0.055 * weight, 0.05),
        hips=around(rng, (1.06 if female else 0.97) + 0.04 * weight, 0.03),
        limbs=around(rng, 1 + 0.06 * weight, 0.04),
        hair=pick(rng, long_styles) if female or rng.random() < 0.08 else "short",
        hair_depth=rng.uniform(0.001, 0.011),
        hair_colour=random_colour(rng, rng.uniform(15, 85), 5),
        skin_colour=(skin_luma * SKIN_TINT[0], skin_luma * SKIN_TINT[1], skin_luma * SKIN_TINT[2]),
    )


@dataclass(frozen=True)
class Person:
    seed: int
    build: Build
    gait: Gait
    outfit: Outfit  # worn unless a walk names another

    @classmethod
    def from_seed(cls, seed: int) -> "Person":
        rng = stream("person", seed)
        build = _random_build(rng)
        gait = Gait(**{name: around(rng, mean, sigma) for name, (mean, sigma, _) in GAIT_SPREAD.items()})
        # Legs swing like pendulums: longer ones are slower.
        gait = replace(gait, period_s=gait.period_s * (build.height_m / 1.72) ** 0.5)
        return cls(seed, build, gait, Outfit.from_seed(seed))
