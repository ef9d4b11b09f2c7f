"""What a walker wears and carries."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from edgegait.sim.chance import pick, stream

Colour = tuple[float, float, float]  # BGR, 0 to 255
Pattern = Literal["plain", "stripes", "checks", "band", "print"]
Coat = Literal["none", "short", "long", "hooded"]
Legwear = Literal["trousers", "shorts", "skirt"]
Hat = Literal["none", "cap", "beanie", "brimmed"]
Bag = Literal["none", "backpack", "shoulder", "hand"]

LUMA_WEIGHTS = np.array([0.114, 0.587, 0.299])
DARK_LUMA = (20.0, 95.0)
ANY_LUMA = (10.0, 245.0)


def random_colour(rng: np.random.Generator, luma: float, saturation: float) -> Colour:
    """Any hue at the given luma. `saturation` is the channels' spread, in grey levels."""
    tint = rng.normal(0, saturation, 3)
    blue, green, red = np.clip(luma + tint - tint @ LUMA_WEIGHTS, 0, 255).tolist()
    return blue, green, red


@dataclass(frozen=True)
class Cloth:
    colour: Colour
    pattern: Pattern = "plain"
    contrast: float = 0.0  # of the pattern, in grey levels
    repeat_m: float = 0.1
    creases: float = 0.08  # relative change of brightness in the folds


def _random_cloth(rng: np.random.Generator, dark: bool, patterned: float) -> Cloth:
    luma = rng.uniform(*(DARK_LUMA if dark or rng.random() < 0.35 else ANY_LUMA))
    pattern: Pattern = pick(rng, get_args(Pattern)[1:]) if rng.random() < patterned else "plain"
    return Cloth(
        colour=random_colour(rng, luma, pick(rng, (3, 12, 30))),
        pattern=pattern,
        contrast=rng.uniform(10, 25 if dark else 150) * (1 if luma < 128 else -1),
        repeat_m=rng.uniform(0.06, 0.25),
        creases=rng.uniform(0.03, 0.16),
    )


def _garment(rng: np.random.Generator, kinds: Any, usual: float) -> Any:
    """The first of a Literal's kinds with probability `usual`, or else any of them."""
    return pick(rng, get_args(kinds)[: 1 if rng.random() < usual else None])


@dataclass(frozen=True)
class Outfit:
    top: Cloth  # the coat, if there is one
    sleeves: Cloth
    bottom: Cloth
    shoes: Cloth
    extras: Cloth  # hat and bag
    coat: Coat = "none"
    legwear: Legwear = "trousers"
    hat: Hat = "none"
    bag: Bag = "none"
    long_sleeves: bool = True
    top_slack: float = 0.5  # 0 is tight, 1 is baggy
    leg_slack: float = 0.5
    hem: float = 0.5  # 0 to 1: from the shortest to the longest top, coat or skirt of its kind
    bag_size: float = 1.0
    bag_side: int = 0  # 0 is left, 1 is right

    @classmethod
    def from_seed(
        cls,
        seed: int,
        *,
        coat: Coat = "none",
        legwear: Legwear = "trousers",
        hat: Hat = "none",
        bag: Bag = "none",
        dark: bool = True,
    ) -> "Outfit":
        """The seed picks colours and fit. `dark` keeps to tones that stand out from the default backdrop."""
        rng = stream("outfit", seed)
        top, other_sleeves = _random_cloth(rng, dark, 0.35), _random_cloth(rng, dark, 0.1)
        return cls(
            top=top,
            sleeves=top if rng.random() < 0.85 else other_sleeves,
            bottom=_random_cloth(rng, dark, 0.06),
            shoes=_random_cloth(rng, dark, 0.3),
            extras=_random_cloth(rng, dark, 0.2),
            coat=coat,
            legwear=legwear,
            hat=hat,
            bag=bag,
            long_sleeves=rng.random() < 0.75 or dark or coat != "none",
            top_slack=rng.beta(2, 2),
            leg_slack=rng.beta(2, 2),
            hem=rng.random(),
            bag_size=rng.uniform(0.75, 1.25),
            bag_side=int(rng.integers(2)),
        )

    @classmethod
    def anything(cls, seed: int, *, dark: bool = False) -> "Outfit":
        """The seed picks the garments too."""
        rng = stream("wardrobe", seed)
        return cls.from_seed(
            seed,
            coat=_garment(rng, Coat, usual=0.45),
            legwear=_garment(rng, Legwear, usual=0.7),
            hat=_garment(rng, Hat, usual=0.7),
            bag=_garment(rng, Bag, usual=0.55),
            dark=dark,
        )
