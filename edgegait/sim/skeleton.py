"""The bones' names and lengths. In a bone's frame x is forward, y is left and z is up, when standing."""

from enum import IntEnum

from edgegait.sim.person import Build


class Bone(IntEnum):
    """A limb's name is its left side; the right side is the next number. A bone starts at its upper joint."""

    PELVIS = 0
    CHEST = 1
    HEAD = 2
    THIGH = 3
    SHANK = 5
    FOOT = 7
    TOES = 9
    UPPER_ARM = 11
    FOREARM = 13
    HAND = 15


BONES = 17
SIDES = ((0, 1.0), (1, -1.0))  # offset from the left bone, and the sign of y

ANKLE_HEIGHT = 0.046
WAIST_ABOVE_HIP = 0.085
HEAD_HEIGHT = 0.118  # from the top of the neck to the crown


class Skeleton:
    """Lengths as fractions of the person's height."""

    def __init__(self, build: Build) -> None:
        leg = build.hip_height - ANKLE_HEIGHT
        waist = build.hip_height + WAIST_ABOVE_HIP
        self.thigh = leg * build.thigh_share
        self.shank = leg - self.thigh
        self.heel = 0.034 * build.foot  # behind the ankle
        self.ball = 0.080 * build.foot  # ahead of the ankle
        self.toes = 0.042 * build.foot  # ahead of the ball
        self.hip_y = 0.049 * build.hips
        self.shoulder = (-0.008 + 0.4 * build.stoop, 0.100 * build.shoulders, build.shoulder_height - waist)
        self.neck = (build.stoop, 0.0, 1 - HEAD_HEIGHT * build.head - waist)
        self.upper_arm = 0.54 * build.arm_length
        self.forearm = 0.46 * build.arm_length
