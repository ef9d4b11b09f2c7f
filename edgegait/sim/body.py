"""A dressed body as convex pieces, each the hull of a few ellipsoids that ride on the bones.

Ellipsoids project to ellipses, so any view and any shadow takes one small matrix product and a polygon
for each piece. A piece may span bones, which is how a skirt stretches between the thighs.
Sizes are fractions of the person's height.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from edgegait.sim.outfit import Cloth, Outfit
from edgegait.sim.person import Build
from edgegait.sim.skeleton import ANKLE_HEIGHT, HEAD_HEIGHT, SIDES, WAIST_ABOVE_HIP, Bone, Skeleton

Vector = tuple[float, float, float]
Ellipsoid = tuple[int, Vector, Vector]  # bone, centre, radii
# Pieces are painted far to near by a point beside the trunk (forward, left), less a head start.
Order = tuple[float, float, float]

TRUNK: Order = (0.0, 0.0, 0.0)
BEHIND: Order = (-0.08, 0.0, 0.01)
FLAT = 0.004  # the half height of a hem or a cuff
SKIN_CREASES = 0.04
HAIR_CREASES = 0.15


@dataclass(frozen=True)
class Piece:
    cloth: Cloth
    order: Order
    ellipsoids: tuple[Ellipsoid, ...]


def _ball(bone: int, z: float, radius: float, x: float = 0.0) -> Ellipsoid:
    return bone, (x, 0.0, z), (radius, radius, radius)


def _ring(bone: int, z: float, depth: float, width: float, x: float = 0.0) -> Ellipsoid:
    return bone, (x, 0.0, z), (depth, width, FLAT)


class Solid:
    """The pieces, and their ellipsoids again as flat arrays in the pieces' order."""

    def __init__(self, pieces: list[Piece]) -> None:
        self.pieces = pieces
        bones, centres, radii = zip(*(e for piece in self.pieces for e in piece.ellipsoids), strict=True)
        self.bones, self.centres, self.radii = np.array(bones), np.array(centres), np.array(radii)
        self.starts = np.cumsum([0] + [len(piece.ellipsoids) for piece in self.pieces])
        self.orders = np.array([piece.order for piece in self.pieces])


class Body(Solid):
    """The pieces of a person."""

    def __init__(self, build: Build, outfit: Outfit, pockets: bool = False) -> None:
        self._build, self._outfit, self._skeleton = build, outfit, Skeleton(build)
        self._skin = Cloth(build.skin_colour, creases=SKIN_CREASES)
        self._padding = 0.002 + 0.009 * outfit.top_slack + (0.0 if outfit.coat == "none" else 0.009)
        self.pieces = []
        for side, sign in SIDES:
            self._add_leg(side, sign)
            self._add_arm(side, sign, pockets and (outfit.bag, outfit.bag_side) != ("hand", side))
        self._add_trunk()
        self._add_head()
        self._add_hat()
        self._add_bag()
        super().__init__(self.pieces)

    def _add(self, cloth: Cloth, order: Order, *ellipsoids: Ellipsoid) -> None:
        """A chain: one piece for each neighbouring pair, so that the outline can curve inwards."""
        self.pieces += [Piece(cloth, order, pair) for pair in pairwise(ellipsoids)]

    def _add_hull(self, cloth: Cloth, order: Order, *ellipsoids: Ellipsoid) -> None:
        self.pieces.append(Piece(cloth, order, ellipsoids))

    def _add_leg(self, side: int, sign: float) -> None:
        outfit, skeleton, girth = self._outfit, self._skeleton, self._build.limbs
        thigh, shank, foot, toes = (bone + side for bone in (Bone.THIGH, Bone.SHANK, Bone.FOOT, Bone.TOES))
        order = (0.0, sign * 0.04, -0.05)
        sole = -ANKLE_HEIGHT
        ball = (foot, (skeleton.ball - 0.004, 0, sole + 0.015), (0.022, 0.029, 0.015))
        heel = (foot, (0.018 - skeleton.heel, 0, sole + 0.009), (0.022, 0.022, 0.009))
        self._add_hull(outfit.shoes, order, heel, _ball(foot, -0.004, 0.025, x=-0.003), ball)
        self._add(outfit.shoes, order, ball, (toes, (skeleton.toes - 0.02, 0, 0.011), (0.02, 0.022, 0.011)))
        slack = outfit.leg_slack if outfit.legwear != "skirt" else 0.0
        top = _ball(thigh, -0.03, 0.052 * girth + 0.005 * slack)
        middle = _ball(thigh, -0.5 * skeleton.thigh, 0.043 * girth + 0.008 * slack, x=0.002)
        if outfit.legwear == "trousers":
            knee = _ball(shank, 0, 0.032 * girth + 0.011 * slack)
            calf = _ball(shank, -0.35 * skeleton.shank, 0.031 * girth + 0.012 * slack, x=-0.005)
            cuff = _ring(shank, 0.004 - skeleton.shank, 0.022 + 0.018 * slack, 0.021 + 0.012 * slack, -0.002)
            self._add(outfit.bottom, order, cuff, calf, knee, middle, top)
            return
        calf = _ball(shank, -0.3 * skeleton.shank, 0.032 * girth, x=-0.007)
        ankle = _ball(shank, 0.02 - skeleton.shank, 0.019)
        self._add(
            self._skin, order, ankle, calf, _ball(shank, 0, 0.03 * girth), _ball(thigh, -0.06, 0.047 * girth)
        )
        if outfit.legwear == "shorts":
            radius = 0.042 * girth + 0.008 * slack
            hem = _ring(thigh, -(0.55 + 0.35 * outfit.hem) * skeleton.thigh, radius, radius)
            self._add(outfit.bottom, order, hem, top)

    def _add_arm(self, side: int, sign: float, pocketed: bool) -> None:
        outfit, skeleton, girth = self._outfit, self._skeleton, self._build.limbs
        upper, fore = Bone.UPPER_ARM + side, Bone.FOREARM + side
        order, padding = (0.0, sign * 0.11, 0.005), 0.7 * self._padding
        wrist = _ball(fore, -skeleton.forearm, 0.014)
        if not pocketed:
            palm = (fore, (0.002, 0, -skeleton.forearm - 0.035), (0.021, 0.014, 0.025))
            self._add_hull(
                self._skin, order, wrist, palm, _ball(fore, -skeleton.forearm - 0.068, 0.011, 0.006)
            )
        shoulder = _ball(upper, -0.016, 0.028 * girth + padding)
        if outfit.long_sleeves:
            cuff = _ring(fore, -skeleton.forearm, 0.017 + padding, 0.016 + padding)
            self._add(outfit.sleeves, order, cuff, _ball(fore, 0, 0.025 * girth + padding), shoulder)
            return
        self._add(
            self._skin, order, wrist, _ball(fore, -0.01, 0.023 * girth), _ball(upper, -0.03, 0.027 * girth)
        )
        radius = 0.028 * girth + padding
        self._add(outfit.sleeves, order, _ring(upper, -0.55 * skeleton.upper_arm, radius, radius), shoulder)

    def _drape(self, cloth: Cloth, top: Ellipsoid, drop: float, flare: float) -> None:
        """Cloth that hangs from `top` to `drop` below the hips, pushed about by the thighs."""
        radius = 0.05 * self._build.limbs + flare
        hems = [_ring(Bone.THIGH + side, -drop, radius, radius) for side, _ in SIDES]
        plumb = _ring(Bone.PELVIS, -drop, 0.06 * self._build.seat + flare, 0.09 + flare, x=-0.012)
        self._add_hull(cloth, TRUNK, top, plumb, *hems)

    def _add_trunk(self) -> None:
        build, outfit, pad = self._build, self._outfit, self._padding
        shoulder_x, shoulder_y, shoulder_z = self._skeleton.shoulder
        seat_depth, seat_width, seat_x = 0.064 * build.seat, 0.098 * build.hips, 0.05 - 0.06 * build.seat
        seat = (Bone.PELVIS, (seat_x, 0, 0.0), (seat_depth, seat_width, 0.058))
        waist_depth, waist_width = 0.057 * build.belly, 0.083 * build.belly**0.6
        waist_x = 0.003 + 0.035 * (build.belly - 1)
        self._add(outfit.bottom, TRUNK, seat, _ring(Bone.CHEST, 0, waist_depth, waist_width, waist_x))
        if outfit.legwear == "skirt":
            self._drape(outfit.bottom, seat, 0.15 + 0.17 * outfit.hem, 0.014 * outfit.leg_slack)
        neck_x, _, neck_z = self._skeleton.neck
        neck_base = _ball(Bone.CHEST, shoulder_z + 0.02, 0.032 * build.limbs**0.5, x=0.5 * neck_x - 0.01)
        self._add(self._skin, TRUNK, neck_base, _ball(Bone.HEAD, 0.015, 0.029, x=-0.004))
        hem_z = 0.05 - 0.065 * outfit.hem if outfit.coat == "none" else 0.0
        fill = min(1.0, 1.05 - 2.5 * hem_z)
        hem = _ring(Bone.PELVIS, hem_z, seat_depth * fill + pad, seat_width * fill + pad, 0.7 * seat_x)
        if outfit.coat == "long":
            self._drape(outfit.top, hem, 0.14 + 0.15 * outfit.hem, pad)
        elif outfit.coat != "none":
            self._drape(outfit.top, hem, 0.01 + 0.08 * outfit.hem, pad)
        loose = 1.5 * pad  # cloth bridges the hollow of the waist
        waist = _ring(Bone.CHEST, 0.005, waist_depth + loose, waist_width + loose, waist_x)
        chest_radii = (0.064 * build.chest + pad, 0.088 * build.shoulders + pad, 0.06)
        chest = (Bone.CHEST, (0.002, 0, shoulder_z - 0.07), chest_radii)
        shoulders = (
            Bone.CHEST,
            (shoulder_x - 0.004, 0, shoulder_z),
            (0.044 + pad, shoulder_y + 0.012, 0.024),
        )
        collar_z = neck_z - 0.034 + 1.3 * pad
        collar = _ring(Bone.CHEST, collar_z, 0.031 + pad, 0.033 + pad, x=0.6 * neck_x - 0.012)
        self._add(outfit.top, TRUNK, hem, waist, chest, shoulders, collar)
        if outfit.coat == "hooded":
            hood = (Bone.CHEST, (shoulder_x - 0.055, 0, shoulder_z + 0.02), (0.036, 0.058, 0.04))
            self._add(outfit.top, BEHIND, collar, hood)

    def _on_head(self, centre: Vector, radii: Vector, extra: float = 0.0) -> Ellipsoid:
        scale = self._build.head
        (x, y, z), (depth, width, height) = np.multiply(centre, scale), np.multiply(radii, scale) + extra
        return Bone.HEAD, (x, y, z), (depth, width, height)

    def _add_head(self) -> None:
        build, on_head = self._build, self._on_head
        hair, depth = Cloth(build.hair_colour, creases=HAIR_CREASES), build.hair_depth
        face: Order = (0.02, 0.0, 0.03)
        over_ears: Order = (0.0, 0.0, 0.04)
        skull = on_head((0.004, 0, HEAD_HEIGHT - 0.056), (0.053, 0.043, 0.05))
        crown = on_head((0.001, 0, HEAD_HEIGHT - 0.03), (0.049, 0.04, 0.025), depth)
        self._add(self._skin, face, skull, on_head((0.028, 0, 0.012), (0.027, 0.029, 0.024)))
        nose = on_head((0.059, 0, 0.038), (0.008, 0.008, 0.007))
        self._add(self._skin, face, nose, on_head((0.048, 0, 0.06), (0.006, 0.006, 0.006)))
        self._add_hull(hair, (0.0, 0.0, 0.06), crown)
        nape = on_head((-0.024, 0, 0.052), (0.027, 0.039, 0.032), depth)
        self._add(hair, over_ears, on_head((-0.012, 0, 0.08), (0.038, 0.04, 0.03), depth), nape)
        if build.hair == "bob":
            self._add(hair, over_ears, nape, on_head((-0.018, 0, 0.012), (0.036, 0.049, 0.018), depth))
        elif build.hair == "long":
            tips = (Bone.CHEST, (-0.052, 0, self._skeleton.shoulder[2] - 0.02), (0.022, 0.05, 0.03))
            self._add(hair, (-0.02, 0.0, 0.015), nape, tips)
        elif build.hair == "ponytail":
            knot, tip = _ball(Bone.HEAD, 0.075, 0.012, -0.052), _ball(Bone.HEAD, -0.02, 0.009, -0.074)
            self._add(hair, BEHIND, knot, _ball(Bone.HEAD, 0.048, 0.018, -0.076), tip)

    def _add_hat(self) -> None:
        outfit, on_head = self._outfit, self._on_head
        if outfit.hat == "none":
            return
        order, depth = (0.0, 0.0, 0.08), self._build.hair_depth
        band = on_head((0.002, 0, 0.072), (0.057, 0.047, FLAT), depth)
        rise = 0.1 if outfit.hat == "beanie" else 0.09
        self._add(outfit.extras, order, band, on_head((0, 0, rise), (0.05, 0.042, 0.029), depth))
        if outfit.hat == "cap":
            self._add_hull(outfit.extras, order, on_head((0.06, 0, 0.073), (0.042, 0.04, 0.005)))
        elif outfit.hat == "brimmed":
            self._add_hull(outfit.extras, order, on_head((0.002, 0, 0.074), (0.09, 0.08, 0.005)))

    def _add_bag(self) -> None:
        outfit, size = self._outfit, self._outfit.bag_size
        side, sign = SIDES[outfit.bag_side]
        _, shoulder_y, shoulder_z = self._skeleton.shoulder
        if outfit.bag == "backpack":
            x = -0.06 * self._build.chest - self._padding - 0.035 * size
            top = (Bone.CHEST, (x + 0.008, 0, shoulder_z - 0.04), (0.036 * size, 0.07, 0.04))
            base = (Bone.CHEST, (x - 0.008, 0, shoulder_z - 0.19 * size), (0.052 * size, 0.085, 0.035))
            self._add(outfit.extras, BEHIND, top, base)
        elif outfit.bag == "shoulder":
            centre = (0.06 - 0.12 * outfit.hem, sign * (0.125 + self._padding), WAIST_ABOVE_HIP - 0.07)
            order = (0.0, sign * 0.1, 0.004)
            self._add_box(Bone.PELVIS, centre, order)
            strap = (Bone.CHEST, (0, sign * 0.7 * shoulder_y, shoulder_z + 0.025), (0.008, 0.008, 0.008))
            self._add(outfit.extras, order, strap, (Bone.PELVIS, centre, (0.008, 0.008, 0.008)))
        elif outfit.bag == "hand":
            hand, order = Bone.HAND + side, (0.0, sign * 0.13, 0.005)
            self._add_box(hand, (0, sign * 0.01, -0.1 - 0.07 * size), order)
            self._add(outfit.extras, order, _ball(hand, -0.07, 0.008), _ring(hand, -0.11, 0.03, 0.008))

    def _add_box(self, bone: int, centre: Vector, order: Order) -> None:
        (x, y, z), size = centre, self._outfit.bag_size
        corners = [
            (bone, (x + dx * size, y, z + dz * size), (0.02, 0.03 * size, 0.02))
            for dx in (-0.07, 0.07)
            for dz in (-0.05, 0.05)
        ]
        self._add_hull(self._outfit.extras, order, *corners)
