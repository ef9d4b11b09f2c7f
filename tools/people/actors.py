"""Solid things that move over the floor: people, animals, vehicles and objects.

Each maker takes a `Route`, and gives the thing's pose in every frame. Sizes are in metres, and in a
thing's own frame x is forward, y left and z up.
"""

from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np
from refiner.pools import log_uniform

from edgegait.sim import Cloth, Outfit, Person, Walker
from edgegait.sim.body import BEHIND, TRUNK, Body, Piece, Solid
from edgegait.sim.chance import pick, wander
from edgegait.sim.motion import rotation
from edgegait.sim.outfit import random_colour
from edgegait.sim.skeleton import Bone
from edgegait.types import F64

FRONT = (0.1, 0.0, 0.02)
POSTURES = (
    "walks",
    "stands",
    "runs",
    "bends",
    "reaches",
    "carries",
    "umbrella",
    "pushes",
    "crouches",
    "rides",
)
POSTURE_SHARES = (0.4, 0.15, 0.1, 0.06, 0.07, 0.06, 0.03, 0.04, 0.03, 0.06)


@dataclass(frozen=True)
class Route:
    """A straight line through a point, which is passed half way through the footage."""

    times_s: F64
    point_m: F64
    heading: float  # radians from the world's x axis

    @property
    def direction(self) -> F64:
        return np.array([np.cos(self.heading), np.sin(self.heading)])

    def places(self, speed_m_s: float) -> F64:
        along_m = speed_m_s * (self.times_s - self.times_s.mean())
        return np.column_stack([self.point_m + along_m[:, None] * self.direction, 0 * along_m])


@dataclass(frozen=True)
class Actor:
    solid: Solid
    joints_m: F64  # (frames, bones, 3)
    axes_m: F64  # (frames, bones, 3, 3)
    person: bool = False
    seen: bool = True  # or only its shadow is


def _cloth(rng, darkest=12, saturation=10, patterned=0.0):
    colour = random_colour(rng, log_uniform(rng, darkest, 245), saturation)
    pattern = pick(rng, ("print", "band", "stripes")) if rng.random() < patterned else "plain"
    return Cloth(colour, pattern, rng.uniform(-60, 120), rng.uniform(0.1, 0.5), rng.uniform(0.02, 0.2))


def _ball(bone, x, y, z, radius):
    return bone, (x, y, z), (radius, radius, radius)


def _box(bone, xs, half_width, zs, radius):
    return tuple(_ball(bone, x, y, z, radius) for x, y, z in product(xs, (-half_width, half_width), zs))


def _bend(actor, bones, degrees, axis=1):
    """Turn some bones about the joint of the first, and about one of the pelvis's axes."""
    pelvis = actor.axes_m[:, Bone.PELVIS] / np.linalg.norm(actor.axes_m[0, Bone.PELVIS, 0])
    turn = (pelvis @ rotation(axis, degrees + np.zeros(len(pelvis))) @ pelvis.transpose(0, 2, 1))[:, None]
    pivot = actor.joints_m[:, bones[:1]]
    actor.joints_m[:, bones] = pivot + (turn @ (actor.joints_m[:, bones] - pivot)[..., None])[..., 0]
    actor.axes_m[:, bones] = turn @ actor.axes_m[:, bones]


def _limb(first, side):
    last = Bone.HAND if first >= Bone.UPPER_ARM else Bone.TOES
    return list(range(first + side, last + side + 1, 2))


def _extras(rng, posture, outfit):
    """What the simulator's wardrobe lacks, in fractions of the height."""
    pieces = []
    if rng.random() < 0.25:  # a mane, a hood or a scarf, which hides the neck
        crown = (Bone.HEAD, (-0.005, 0, 0.07), (0.058, rng.uniform(0.048, 0.06), 0.055))
        ends = (Bone.CHEST, (-0.035, 0, rng.uniform(0.1, 0.22)), (0.045, rng.uniform(0.055, 0.1), 0.03))
        pieces.append(Piece(_cloth(rng), (-0.02, 0, 0.05), (crown, ends)))
    if rng.random() < 0.15:  # a padded coat or a robe
        depth, width = rng.uniform(0.08, 0.11), rng.uniform(0.12, 0.16)
        hem = (Bone.PELVIS, (0, 0, -log_uniform(rng, 0.04, 0.46)), (depth, width, 0.02))
        pieces.append(
            Piece(outfit.top, (0, 0, 0.01), ((Bone.CHEST, (0, 0, 0.14), (depth, width, 0.08)), hem))
        )
    if posture == "carries":
        box = _box(
            Bone.CHEST,
            (0.09, rng.uniform(0.15, 0.3)),
            rng.uniform(0.05, 0.15),
            (0, rng.uniform(0.05, 0.2)),
            0.01,
        )
        pieces.append(Piece(_cloth(rng), FRONT, box))
    elif posture == "umbrella":
        z, radius = rng.uniform(0.36, 0.45), rng.uniform(0.22, 0.3)
        canopy = (
            (Bone.CHEST, (0.05, 0, z), (radius, radius, 0.01)),
            (Bone.CHEST, (0.05, 0, z + 0.06), (0.18, 0.18, 0.06)),
        )
        pieces.append(Piece(_cloth(rng), (0, 0, 0.2), canopy))
    elif posture == "pushes":  # a pram, a bin or a suitcase
        way = pick(rng, (-1, 1, 1))
        xs, zs = (
            (0.25 * way, rng.uniform(0.35, 0.65) * way),
            (rng.uniform(-0.48, -0.3), rng.uniform(-0.15, 0.05)),
        )
        pieces.append(Piece(_cloth(rng), FRONT if way > 0 else BEHIND, _box(Bone.PELVIS, xs, 0.1, zs, 0.04)))
    elif posture == "rides":
        turn, metal, thick = np.linspace(0, 2 * np.pi, 9), _cloth(rng), rng.uniform(0.008, 0.025)
        lines = [zip(x + 0.19 * np.cos(turn), 0.19 * np.sin(turn) - 0.33, strict=True) for x in (-0.15, 0.45)]
        lines.append(((0.45, -0.33), (0.34, 0.05), (0.1, -0.35), (-0.15, -0.33), (0, -0.05), (0.36, -0.05)))
        for line in lines:
            ends = [_ball(Bone.PELVIS, x, 0, z, thick) for x, z in line]
            pieces += [Piece(metal, (0, 0, -0.06), pair) for pair in pairwise(ends)]
    return pieces


def person(rng, route, posture=None):
    posture = posture or rng.choice(POSTURES, p=POSTURE_SHARES)
    seed = int(rng.integers(1 << 20, 1 << 30))
    who, outfit = Person.from_seed(seed), Outfit.anything(seed, dark=rng.random() < 0.25)
    build = replace(who.build, hair_colour=random_colour(rng, log_uniform(rng, 15, 190), 8))
    if rng.random() < 0.1:  # a child
        build = replace(build, height_m=rng.uniform(1.0, 1.45), head=build.head * rng.uniform(1.15, 1.4))
    still = posture in ("stands", "crouches", "rides") or (
        posture in ("bends", "reaches") and rng.random() < 0.7
    )
    half_s = np.ptp(route.times_s) / 2
    hurry = rng.uniform(1.3, 1.7) if posture == "runs" else 1
    reach = route.direction * (3 + 2.5 * hurry * half_s)
    walker = Walker(
        replace(who, build=build),
        tuple(route.point_m - reach),
        tuple(route.point_m + reach),
        speed=1.6 if posture == "runs" else rng.uniform(0.5, 1.3),
        outfit=outfit,
        pockets=posture in ("walks", "stands") and rng.random() < 0.2,
        pauses=[(0.5, 1.5 * half_s)] * still,
    )
    poses = walker.poses(walker.end_s / 2 + hurry * (route.times_s - route.times_s.mean()))
    solid = Solid(Body(build, outfit, walker.pockets).pieces + _extras(rng, posture, outfit))
    actor = Actor(solid, poses.joints_m, poses.axes_m, person=True)

    def slowly(low, high):
        return (low + high) / 2 + (high - low) / 2 * np.tanh(wander(rng, route.times_s, 3.0))

    for side, sign in enumerate((1, -1)):
        if posture in ("runs", "carries", "umbrella", "pushes") or (still and rng.random() < 0.5):
            _bend(actor, _limb(Bone.FOREARM, side), -slowly(40, 110))
        if posture == "reaches" and rng.random() < 0.75:
            _bend(actor, _limb(Bone.UPPER_ARM, side), -slowly(0, 140))
        if posture == "reaches" or still:
            _bend(actor, _limb(Bone.UPPER_ARM, side), sign * slowly(0, 70 if posture == "reaches" else 20), 0)
        if posture == "runs":
            swing = np.maximum(np.cos(2 * np.pi * (poses.phase - side / 2 - 0.72)), 0)
            _bend(actor, _limb(Bone.THIGH, side), -15 * swing)
            _bend(actor, _limb(Bone.SHANK, side), 55 * swing)
        if posture == "rides":
            pedal = 2 * np.pi * (route.times_s * walker.speed + side / 2)
            _bend(actor, _limb(Bone.UPPER_ARM, side), -slowly(50, 70))
            _bend(actor, _limb(Bone.THIGH, side), -48 - 22 * np.sin(pedal))
            _bend(actor, _limb(Bone.SHANK, side), 70 + 35 * np.sin(pedal + 0.6))
        if posture == "crouches":
            _bend(actor, _limb(Bone.THIGH, side), -slowly(50, 80))
            _bend(actor, _limb(Bone.SHANK, side), slowly(80, 110))
    lean = {"runs": (5, 18), "bends": (15, 75), "crouches": (5, 35), "rides": (10, 50)}.get(posture, (-3, 7))
    _bend(actor, [Bone.CHEST, Bone.HEAD, *range(Bone.UPPER_ARM, Bone.HAND + 2)], slowly(*lean))
    if posture == "crouches":
        actor.joints_m[..., 2] -= actor.joints_m[..., 2].min(1, keepdims=True)
    if posture == "rides":
        actor.joints_m[:] += (route.places(rng.uniform(1, 3.5)) - (*route.point_m, 0))[:, None]
    return actor


def _rigid(route, pieces, speed_m_s, scale=1.0):
    axes = rotation(2, np.full(len(route.times_s), np.degrees(route.heading))) * scale
    return Actor(Solid(pieces), route.places(speed_m_s)[:, None], axes[:, None])


def animal(rng, route):
    """From a cat to a deer, in lengths of its trunk. It trots, sniffs, wags and may sit."""
    length_m, leg, girth = log_uniform(rng, 0.3, 0.95), rng.uniform(0.35, 0.95), rng.uniform(0.15, 0.28)
    sits, fur = rng.random() < 0.12, _cloth(rng, patterned=0.35)
    neck, skull, tail = rng.uniform(0.15, 0.45), rng.uniform(0.12, 0.18), rng.uniform(0.1, 0.8)
    thick, ear = rng.uniform(0.04, 0.07), rng.uniform(0.02, 0.16)
    pieces = [
        Piece(fur, TRUNK, (_ball(0, -0.35, 0, 0, 0.9 * girth), _ball(0, 0.35, 0, 0, girth))),
        Piece(fur, FRONT, (_ball(1, 0, 0, 0, 0.8 * girth), _ball(1, neck, 0, 0, 0.8 * skull))),
        Piece(fur, FRONT, (_ball(2, 0, 0, 0, skull), _ball(2, rng.uniform(0.08, 0.28), 0, -0.04, 0.06))),
        Piece(fur, BEHIND, (_ball(3, 0, 0, 0, 0.04), _ball(3, -tail, 0, 0, rng.uniform(0.02, 0.08)))),
        *(
            Piece(fur, FRONT, (_ball(2, -0.04, y, 0.08, 0.05), _ball(2, -0.04, 1.3 * y, skull + ear, 0.015)))
            for y in (-0.08, 0.08)
        ),
    ]
    times_s, speed_m_s = route.times_s, 0.1 if sits else rng.uniform(0.3, 2.0)
    level = rotation(2, np.degrees(route.heading) + 18 * wander(rng, times_s, 3.0)) * length_m

    def tipped(degrees):
        return level @ rotation(1, degrees + 0 * times_s)

    trunk = tipped(-55 if sits else 3 * wander(rng, times_s, 1.0))
    middle = route.places(speed_m_s) + np.array([0, 0, length_m * (0.7 * leg if sits else leg)])
    bones = [(middle, trunk)]

    def attach(parent, offset, axes):
        bones.append((bones[parent][0] + bones[parent][1] @ offset, axes))

    attach(
        0, (0.42, 0, 0.04), tipped((-70 if sits else rng.uniform(-65, 20)) + 15 * wander(rng, times_s, 2.0))
    )
    attach(1, (neck, 0, 0), tipped(15) @ rotation(2, 25 * wander(rng, times_s, 2.0)))
    attach(0, (-0.45, 0, 0.08), tipped(rng.uniform(-60, 85)) @ rotation(2, 20 * wander(rng, times_s, 0.6)))
    for x, side in product((-0.38, 0.36), (-1, 1)):
        phase = 2 * np.pi * (times_s * speed_m_s / (1.8 * leg * length_m) + (x * side > 0) / 2)
        swing = -70 * (x < 0) if sits else 27 * np.sin(phase)
        attach(0, (x, 0.6 * side * girth, 0), tipped(swing))
        attach(
            len(bones) - 1, (0, 0, -leg / 2), tipped(swing + 35 * np.maximum(-np.cos(phase), 0) * (not sits))
        )
        for bone, radius in ((len(bones) - 2, 0.55 * girth), (len(bones) - 1, thick)):
            pieces.append(
                Piece(
                    fur,
                    (x / 5, side / 20, -0.02),
                    (_ball(bone, 0, 0, 0, radius), _ball(bone, 0, 0, -leg / 2, thick)),
                )
            )
    joints, axes = zip(*bones, strict=True)
    return Actor(Solid(pieces), np.stack(joints, 1), np.stack(axes, 1))


def vehicle(rng, route, speed_m_s=None):
    """A car, a van or a lorry."""
    paint, glass, black = (
        replace(_cloth(rng, 20, 20), creases=0.03),
        Cloth(random_colour(rng, rng.uniform(15, 120), 5)),
        Cloth((20, 20, 20)),
    )
    van = rng.random() < 0.35
    half, side = (rng.uniform(2.2, 3.4), rng.uniform(0.8, 1.05)) if van else (rng.uniform(1.7, 2.3), 0.72)
    waist, roof = (1.1, rng.uniform(1.9, 3.0)) if van else (rng.uniform(0.7, 0.95), rng.uniform(1.3, 1.65))
    back, front = -half * (1 if van else rng.uniform(0.5, 1)), half * rng.uniform(0.4, 0.8 if van else 0.5)
    top = _box(0, (back + 0.5 * (not van), front - 0.6), 0.85 * side, (roof,), 0.08)
    pieces = [
        Piece(paint, TRUNK, _box(0, (-half, half), side, (0.4, waist), 0.16)),
        Piece(
            paint if van else glass, (0, 0, 0.02), _box(0, (back, front), side, (waist + 0.1,), 0.08) + top
        ),
        Piece(paint, (0, 0, 0.2), top),
        Piece(
            glass,
            (0.05, 0, 0.01),
            _box(0, (front,), 0.9 * side, (waist + 0.2,), 0.06)
            + _box(0, (front - 0.5,), 0.8 * side, (roof - 0.15,), 0.06),
        ),
        Piece(black, (0, 0, -0.3), _box(0, (-half, half), side, (0.05,), 0.04)),
    ]
    lamp = Cloth((250, 250, 250)) if rng.random() < 0.5 else _cloth(rng)
    for x, y in product((-1, 1), (-1, 1)):
        wheel = (0, (0.62 * x * half, y * (side + 0.05), 0.32), (0.33, 0.11, 0.33))
        pieces.append(Piece(black, (0, 0.05 * y, -0.02), (wheel,)))
        light = (0, (x * (half + 0.12), 0.8 * y * side, 0.7), (0.05, 0.17, 0.09))
        pieces.append(Piece(lamp, (0.05 * x, 0, -0.01), (light,)))
    return _rigid(route, pieces, speed_m_s or log_uniform(rng, 0.8, 7))


def thing(rng, route):
    """A ball, a bag in the wind, a balloon, a bin, a door or a robot mower."""
    width, height, lift = log_uniform(rng, 0.1, 0.5), log_uniform(rng, 0.2, 2.0), rng.exponential(0.2)
    shape = pick(
        rng,
        (
            ((0, (0, 0, lift + height / 2), (width, width, height / 2)),),
            _box(0, (-width, width), log_uniform(rng, 0.02, 0.4), (0, height), log_uniform(rng, 0.01, 0.1)),
            tuple(
                _ball(0, *rng.normal((0, 0, lift + height / 2), (width, width, height / 3)), 0.05)
                for _ in range(6)
            ),
        ),
    )
    return _rigid(route, [Piece(_cloth(rng, patterned=0.3), TRUNK, shape)], log_uniform(rng, 0.3, 2))
