"""What a person wears and carries on a day. Each garment is a stack of rings around the body."""

import numpy as np

from edgegait.sim.chance import around, stream
from edgegait.types import F64
from population.person import Person, choose, factor, vertices_on
from population.rig import (
    ARM,
    BACK,
    BAG,
    CHEST,
    FOOT,
    FOREARM,
    FRONT,
    HEAD,
    LUMBAR,
    NECK,
    PELVIS,
    RIGHT,
    RINGS,
    SHADOW,
    SHIN,
    SKIRT,
    THIGH,
    TOES,
    model,
)

AROUND = 12  # vertices in a ring
OUTWARD = np.array([-1, 1, -1, 1.0])
DOWN = np.linspace(0, 1, RINGS)
TURN = np.arange(AROUND) * 2 * np.pi / AROUND
CIRCLE = np.stack([np.cos(TURN), np.sin(TURN)], 1).round(9)
BODY = (PELVIS, LUMBAR, CHEST, NECK, THIGH, THIGH + RIGHT)

TOPS = {  # how common; metres of ease, of hem below the hip joint and of collar
    "t-shirt": (0.17, 0.006, 0.0, 0.0),
    "shirt": (0.14, 0.009, -0.04, 0.015),
    "sweater": (0.19, 0.014, -0.01, 0.015),
    "jacket": (0.20, 0.024, 0.04, 0.035),
    "padded": (0.07, 0.038, 0.06, 0.05),
    "coat": (0.11, 0.028, 0.24, 0.04),
    "long coat": (0.12, 0.026, 0.48, 0.04),
}


class Outfit:
    """A dressed body at rest. Trousers and shoes come from a small wardrobe, so days share them at times."""

    def __init__(self, person: Person, day: int) -> None:
        rng = stream("population outfit", person.seed, day)
        self.person, self.day = person, day
        self._z = person.joints[:, 2]
        self._body = person.vertices.copy()
        self._pieces: list[tuple[F64, F64, float]] = []
        self._links: list[F64] = []
        self._slack: list[F64] = []
        self.skirt: F64 | None = None  # (RINGS, 5): the height and reach of what hangs over the legs
        self.top = choose(rng, {name: row[0] for name, row in TOPS.items()})
        cold = TOPS[self.top][1] > 0.02
        self.hat = choose(rng, {"none": 0.88, "cap": 0.04, "beanie": 0.01 + 0.08 * cold, "hood": 0.04 * cold})
        self.neck = choose(rng, {"none": 0.8, "scarf": 0.16 * cold, "hood": 0.04 + 0.2 * cold})
        self.bag = choose(rng, {"none": 0.76, "backpack": 0.11, "shoulder": 0.07, "hand": 0.06})
        self.bag_side = int(rng.integers(2))
        self.pockets = bool(rng.random() < person.pockets * (0.6 + cold))
        self._shoes(stream("population shoes", person.seed, rng.integers(3).item()))
        self._legwear(stream("population legwear", person.seed, rng.integers(4).item()))
        self._top(rng)
        self._head(rng)
        self._bag(rng)
        for side in range(2):
            self._lump((0, 0, 0), (1, 1, 0), SHADOW + side)
        self._assemble()

    def _add(
        self,
        z: F64,
        reach: F64,
        bones: list[int],
        knots: list[float],
        slack: F64 | float = 0.0,
        square: float = 0.9,
    ) -> None:
        """Rings at heights `z`. They follow each of `bones` at the height of its knot, and blend between."""
        place = np.interp(-z, -np.array(knots), np.arange(len(bones)))
        upper = place.astype(int)
        chain = np.array([*bones, bones[-1]])
        self._links.append(np.array([chain[upper], chain[upper + 1], place - upper]))
        self._pieces.append((z, reach, square))
        self._slack.append(np.zeros(RINGS) + slack)

    def _lump(
        self, centre: tuple[float, ...], radii: tuple[float, ...], bone: int, square: float = 1.0
    ) -> None:
        turn = 0.25 + DOWN * (np.pi - 0.5)
        reach = np.repeat(centre[:2], 2) + np.sin(turn)[:, None] ** square * np.repeat(radii[:2], 2) * OUTWARD
        self._add(centre[2] + radii[2] * np.cos(turn), reach, [bone], [0], square=square)

    def _assemble(self) -> None:
        z, reach, square = (np.array(column) for column in zip(*self._pieces, strict=True))
        middle, half = (reach[..., 1::2] + reach[..., ::2]) / 2, (reach[..., 1::2] - reach[..., ::2]) / 2
        outline = np.sign(CIRCLE) * np.abs(CIRCLE) ** square[:, None, None, None]
        rings = np.empty((*z.shape, AROUND, 3))
        rings[..., :2], rings[..., 2] = middle[:, :, None] + half[:, :, None] * outline, z[..., None]
        upper, lower, blend = np.repeat(np.hstack(self._links), AROUND, 1)
        # Slack cloth is raised here and lowered after posing, so that it hangs below a slanted limb.
        self.slack_m = np.concatenate(
            [np.zeros(len(self._body)), np.repeat(self._slack, AROUND)], dtype=np.float32
        )
        self.vertices = np.vstack([self._body, rings.reshape(-1, 3)], dtype=np.float32)
        self.vertices[:, 2] += self.slack_m
        self.bones = np.vstack([model()["bones"], np.stack([upper, lower, lower], 1).astype(np.int32)])
        self.weights = np.vstack(
            [model()["weights"], np.stack([1 - blend, blend, 0 * blend], 1)], dtype=np.float32
        )
        self.pieces = len(z)

    def _shoes(self, rng: np.random.Generator) -> None:
        sole, bulk = rng.uniform(0.008, 0.026), rng.uniform(0.0, 0.012)
        for side in (0, RIGHT):
            foot = vertices_on(FOOT + side, TOES + side)
            x, y, z = self._body[foot].T
            along = (x - x.min()) / np.ptp(x)
            self._body[foot, 0] += bulk * (1.8 * along - 0.9)
            self._body[foot, 1] += 0.15 * (y - y.mean())
            self._body[foot, 2] += np.interp(z, [0.006, 0.025], [-sole, bulk + 0.006]) + 0.008 * along**6
        heel = self._body[foot, 0].min() + 0.02
        self.sole = np.array(
            [heel, self.person.joints[TOES, 0], -sole]
        )  # the heel's x, the ball's x, their z

    def _legwear(self, rng: np.random.Generator) -> None:
        person, z = self.person, self._z
        self.legwear = choose(
            rng,
            {
                "trousers": 0.72,
                "tight": 0.04 + 0.12 * person.female,
                "shorts": 0.07,
                "skirt": 0.16 * person.female,
            },
        )
        if self.legwear == "skirt":
            self._hang(z[PELVIS] + 0.1, z[SHIN] + rng.uniform(-0.28, 0.12), 0.006, rng.uniform(0, 0.08))
        if self.legwear in ("skirt", "tight"):
            return
        shorts = self.legwear == "shorts"
        hem = z[SHIN] + rng.uniform(-0.12, 0.12) if shorts else rng.uniform(0.035, 0.09)
        heights = np.interp(
            np.arange(RINGS), [0, 3, 5, 7], [z[THIGH] - 0.03, z[SHIN] + 0.07, z[SHIN] - 0.08, hem]
        )
        heights = heights[0] + DOWN * (hem - heights[0]) if shorts else heights
        leg = person.reach(heights.clip(0.11), THIGH, SHIN)
        ease = 0.013 * person.looseness * factor(rng, 0.4)
        knee = 0.063 + ease + 0.012 * shorts
        tube = np.interp(
            heights, [0.05, z[SHIN], z[THIGH]], [knee * rng.uniform(0.72, 1.02), knee, knee + 0.02]
        )
        middle = np.array(
            [
                np.interp(heights, [0.05, z[SHIN], z[THIGH]], [0.004, 0.002, 0.012]),
                np.full(RINGS, person.joints[THIGH, 1]),
            ]
        ).T
        axis = np.repeat(middle, 2, 1)
        out = np.maximum((leg - axis) * OUTWARD + 0.4 * ease, tube[:, None] * [1, 1, 0.85, 0.85])
        slack = (2 * out[:, :2].mean(1) - (leg[:, FRONT] - leg[:, BACK])).clip(0, 0.06) * 0.6
        for side in (0, RIGHT):
            reach = axis + (out + rng.normal(0, 0.002, out.shape)) * OUTWARD
            reach = reach[:, [0, 1, 3, 2]] * [1, 1, -1, -1] if side else reach
            knots = [z[THIGH] + 0.06, z[THIGH] - 0.1, z[SHIN] + 0.05, z[SHIN] - 0.05]
            self._add(heights, reach, [PELVIS, THIGH + side, THIGH + side, SHIN + side], knots, slack)

    def _hang(self, top: float, hem: float, ease: float, flare: float) -> None:
        """A skirt, or a coat's. Only the longer of the two counts."""
        if self.skirt is not None and self.skirt[-1, 0] < hem:
            return
        heights = top + DOWN * (hem - top)
        out = np.maximum.accumulate(self.person.reach(heights, *BODY) * OUTWARD) + ease
        out += flare * (top - heights[:, None]) - (self._z[PELVIS] - heights[:, None]).clip(0) * [
            0.06,
            0,
            0,
            0,
        ]
        self.skirt = np.column_stack([heights, out * OUTWARD])

    def _top(self, rng: np.random.Generator) -> None:
        person, z = self.person, self._z
        _, ease, below, collar = TOPS[self.top]
        ease *= person.looseness**0.7 * factor(rng, 0.25)
        hem = z[PELVIS] - below - around(rng, 0, 0.035 + 0.08 * abs(below))
        lowest = max(hem, z[PELVIS] - 0.08)
        heights = np.array([z[NECK] + 0.01, z[NECK] - 0.025, *np.linspace(z[ARM] + 0.01, lowest, RINGS - 2)])
        body = person.reach(heights, *BODY) * OUTWARD
        out = body + ease * np.array([0.7, 0.6, 0.7, 1, 1, 1, 1, 1])[:, None] * np.exp(rng.normal(0, 0.2, 4))
        taper = rng.uniform(0.02, 0.3) * 0.01 / (0.004 + ease)
        for ring in range(3, RINGS):  # cloth falls from the chest and shoulder blades, and bridges hollows
            out[ring] = np.maximum(out[ring], out[ring - 1] - taper * (heights[ring - 1] - heights[ring]))
        out[3:-1] = np.maximum(out[3:-1], (out[2:-2] + out[4:]) / 2 - 0.004)
        if hem == lowest and rng.random() < 0.45:  # gathered or tucked in
            out[-1] = body[-1] + 0.3 * ease
        elif ease > 0.015 and rng.random() < 0.3:  # worn open
            out[3:, FRONT] += np.linspace(0.2, 1, RINGS - 3) * rng.uniform(0.01, 0.05)
        else:
            out[-1] -= 0.4 * (out[-1] - body[-1])
        out[2:] += rng.normal(0, 0.001 + 0.1 * ease, (RINGS - 2, 4))
        heights[0] += collar * rng.uniform(0.3, 1.3)
        knots = [z[CHEST] + 0.05, (z[CHEST] + z[LUMBAR]) / 2, z[PELVIS]]
        self._add(heights, out * OUTWARD, [CHEST, LUMBAR, PELVIS], knots, square=0.85)
        if hem < lowest:
            self._hang(z[PELVIS] + 0.08, hem, ease, rng.uniform(0, 0.11))
        if self.skirt is not None:
            self._add(self.skirt[:, 0], self.skirt[:, 1:], list(range(SKIRT, BAG)), list(self.skirt[:, 0]))
        wrist = z[FOREARM] - 0.14 * person.stature_m
        cuff = z[FOREARM] + 0.08 if self.top == "t-shirt" else wrist
        for side in (0, RIGHT):
            arm = vertices_on(ARM + side, FOREARM + side)
            radial = self._body[arm, :2] - person.joints[ARM + side, :2]
            puff = np.interp(
                self._body[arm, 2], [cuff - 0.02, cuff + 0.03, z[FOREARM] + 0.12, z[ARM]], [0, 1, 1, 0.4]
            )
            self._body[arm, :2] += (
                radial * ((0.005 + 0.8 * ease) * puff / (np.hypot(*radial.T) + 1e-3))[:, None]
            )
        back, front = -out[1, BACK], out[0, FRONT]
        if self.neck == "scarf":
            depth = rng.uniform(0.075, 0.1)
            self._lump((front - 0.055, 0, z[NECK] + 0.005), (depth, 0.085, rng.uniform(0.04, 0.06)), CHEST)
        elif self.neck == "hood":
            self._lump(
                (back + 0.01, 0, z[NECK] - rng.uniform(0, 0.05)),
                (rng.uniform(0.04, 0.07), 0.12, 0.075),
                CHEST,
            )
        self._back = -out[3, BACK]

    def _head(self, rng: np.random.Generator) -> None:
        person, z = self.person, self._z
        crown, length = person.stature_m, person.hair_length_m * factor(rng, 0.04)
        top, front, back, sides = person.hair_m * factor(rng, 0.13) * np.exp(rng.normal(0, 0.12, 4))
        tied = person.hair == "long" and rng.random() < (0.15, 0.8)[person.seed % 3 == 0]
        if tied:
            top, front, back, sides, length = 0.5 * top, 0.5 * front, 0.5 * back, 0.5 * sides, 0.18
        if self.hat == "hood":
            top, front, back, sides, length = 0.03, 0.03, rng.uniform(0.03, 0.055), 0.03, 0.29
        elif self.hat != "none":
            top, front, back = max(top, rng.uniform(0.012, 0.045)), max(front, 0.012), max(back, 0.014)
        depths = np.array([0.004, 0.016, 0.04, 0.07, 0.105, 0.14, (0.14 + length) / 2, length])
        out = person.reach(crown - depths, HEAD, NECK, CHEST) * OUTWARD
        loose = length > 0.195
        behind = np.array([0.6, 0.9, 1, 1, 1, 1, 0.8, 0.3] if loose else [0.6, 0.9, 1, 1, 0.9, 0.6, 0.4, 0.1])
        out[:, BACK] += back * behind
        out[:, 2:] = out[:, 2:].clip(None, 0.085) + sides * behind[:, None]
        out[:4, FRONT] += front * np.array([1, 1, 0.9, 0.3])
        if loose:
            out[5:, BACK] = np.maximum(out[5:, BACK], out[4, BACK] - np.array([0.003, 0.01, 0.025]))
            out[5:7, 2:] = out[4, 2:]
        out[4:, FRONT] = (
            out[3, FRONT] - 0.03 if self.hat == "hood" else np.array([0.12, 0.11, 0.09, 0.04]) - out[4:, BACK]
        )
        heights = crown - depths + top * np.array([1, 0.85, 0.5, 0.2, 0, 0, 0, 0])
        self._add(heights, out * OUTWARD, [HEAD, CHEST], [crown - 0.17, z[NECK] - 0.08], square=1)
        nape = -out[3, BACK]
        if self.hat == "cap":
            self._lump((out[3, FRONT] + 0.01, 0, crown - 0.06), (0.07, 0.075, 0.012), HEAD)
        if tied and rng.random() < 0.4:
            self._lump((nape - 0.015, 0, crown - rng.uniform(0.02, 0.12)), (0.042, 0.042, 0.042), HEAD)
        elif tied:
            half = person.hair_length_m / 3.2
            self._lump((nape - 0.02, 0, crown - 0.06 - half), (0.03, 0.03, half), HEAD)

    def _bag(self, rng: np.random.Generator) -> None:
        z, side = self._z, 1 - 2 * self.bag_side
        if self.bag == "backpack":
            depth, tall = rng.uniform(0.05, 0.14), rng.uniform(0.17, 0.27)
            middle = z[ARM] - tall - rng.uniform(0, 0.12)
            self._lump((self._back - 0.7 * depth, 0, middle), (depth, 0.15, tall), CHEST, 0.6)
        elif self.bag != "none":  # around the point that it hangs from
            long, tall = rng.uniform(0.1, 0.21), rng.uniform(0.09, 0.17)
            centre = (0.0, 0.02 * side, -tall - rng.uniform(0, 0.1))
            if self.bag == "shoulder":
                centre = (rng.uniform(-0.15, 0.04), 0.02 * side, -rng.uniform(0.38, 0.58))
            self._lump(centre, (long, rng.uniform(0.04, 0.07), tall), BAG, 0.45)
