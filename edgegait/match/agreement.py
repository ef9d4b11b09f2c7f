"""Which walks are one person's, from the log-likelihood ratio of each pair.

A bar is such a ratio. But some cameras make everybody alike, so walks must also be near each other, by the
standard of one person's walks there. `tools/enrolment-accuracy` measures every constant.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgegait.match.default import DefaultRecogniser
from edgegait.match.template import TEMPLATE
from edgegait.robust import median
from edgegait.types import F64


class Bars(NamedTuple):
    """The least mean ratios at which two groups of walks are taken for one person's."""

    alike: float
    # A walk back shows the other side, and at an angle the other face, so it may say little. Groups that go
    # opposite ways need less if they take turns, as one walker must and two seldom do.
    taking_turns: float
    turns: int  # how many that takes


UNLIKE = 1.5  # below it, walks in one direction at one camera are different people's
# Anyone may pass a camera, whereas a user chose a recording.
LIVE = Bars(alike=2.5, taking_turns=0.7, turns=3)
RECORDED = Bars(alike=UNLIKE, taking_turns=-1.5, turns=1)
POSSIBLE = Bars(alike=UNLIKE, taking_turns=-5.0, turns=1)  # hardly any one person's walks fall short
# A walk whose masks are so many times rougher than a group's resembles nobody, and has a bar of its own.
ROUGH, ROUGH_BAR = 1.35, -1.0
SMOOTH = 0.17  # the roughness of good masks
# Of a `Resemblance`. For other people they rise by the log of a gallery's size, as anyone could be a double.
ALIKE = 2.5  # new walks are like a person's stored ones
SAME_PERSON = 7.0  # they are surely that person's

# The gap between two walks is how far their ratio falls short of a walk's with itself.
LEAST_GAP = 2.0  # one person's usual gap is taken as no less, or a clip that repeats would shut out the rest
VERY_NEAR, NEAR, NEAR_OPPOSITE = 1.7, 3.0, 6.0  # in usual gaps; the last is for walks that go opposite ways

SAME_WAY_DEG = 45
TURNING_SHARE = 2 / 3  # of the walks must reverse the one before; not all, since a pass can be missed

Group = tuple[int, ...]


def same_way(headings: Sequence[float]) -> NDArray[np.bool_]:
    """(walks, walks): whether each pair of headings, in radians, is one direction."""
    return np.asarray(np.cos(np.subtract.outer(headings, headings)) > math.cos(math.radians(SAME_WAY_DEG)))


@dataclass(frozen=True, slots=True)
class Pairs:
    """How the walks of one scene compare with each other. They are in order of time."""

    ratios: F64  # (walks, walks)
    same_way: NDArray[np.bool_]  # (walks, walks)
    roughness: F64  # (walks,)

    @classmethod
    def of(
        cls, recogniser: DefaultRecogniser, templates: Sequence[bytes], headings: Sequence[float]
    ) -> "Pairs":
        roughness = np.frombuffer(b"".join(templates), TEMPLATE)["traits"]["roughness"].astype(np.float64)
        return cls(recogniser.log_ratios(templates, one_scene=True), same_way(headings), roughness)

    def walkers(self, bars: Bars, among: Iterable[int] | None = None) -> list[Group]:
        """The positions of each walker's walks, the most first, by average linkage."""
        groups: list[Group] = [(walk,) for walk in (range(len(self.ratios)) if among is None else among)]
        links = {pair: self._link(*pair, bars) for pair in combinations(groups, 2)}
        while links and links[best := max(links, key=links.__getitem__)] > -math.inf:
            joined = tuple(sorted(best[0] + best[1]))
            groups = [group for group in groups if group not in best]
            links = {pair: link for pair, link in links.items() if not {*pair} & {*best}}
            links |= {(group, joined): self._link(group, joined, bars) for group in groups}
            groups.append(joined)
        return sorted(groups, key=lambda group: (-len(group), group))

    def overlap(self, one: Group, other: Group) -> bool:
        """Whether two groups have a direction in common."""
        return bool(self.same_way[np.ix_(one, other)].any())

    def contradict(self, one: Group, other: Group) -> bool:
        """Whether two groups are different people's. Only walks the same way can show that."""
        pairs = np.ix_(one, other)
        ratios = self.ratios[pairs][self.same_way[pairs]]
        return bool(len(ratios) and ratios.mean() < max(UNLIKE, self._least(NEAR, one, other)))

    def _link(self, one: Group, other: Group, bars: Bars) -> float:
        """The groups' mean ratio, or minus infinity if it is below their bar."""
        both = sorted(one + other)
        opposite, (few, many) = not self.overlap(one, other), sorted((one, other), key=len)
        turns = np.count_nonzero(np.diff([walk in one for walk in both]))
        taking_turns = opposite and turns >= max(bars.turns, TURNING_SHARE * (len(both) - 1))
        bar = bars.taking_turns if taking_turns else bars.alike
        bar = max(bar, self._least(NEAR_OPPOSITE if opposite else NEAR, one, other))
        usual_roughness = max(median(self.roughness[list(many)]), SMOOTH)
        if len(few) == 1 < len(many) and self.roughness[few] > ROUGH * usual_roughness:
            bar = ROUGH_BAR
        ratio = float(self.ratios[np.ix_(one, other)].mean())
        return ratio if ratio >= bar else -math.inf

    def _least(self, gaps: float, *groups: Group) -> float:
        """The ratio of a walk that is so many usual gaps from the tightest group."""
        least = -math.inf
        for within in (self.ratios[np.ix_(group, group)] for group in groups if len(group) > 1):
            itself, usual = within.diagonal().mean(), within[np.triu_indices(len(within), 1)].mean()
            least = max(least, itself - gaps * max(itself - usual, LEAST_GAP))
        return least


class Resemblance(NamedTuple):
    """Of new walks to a person's stored ones. Each meets its likeliest, as they differ in view and outfit."""

    ratio: float
    gaps: float | None  # in usual gaps, which neither side shows if it has one walk

    @classmethod
    def of(
        cls, recogniser: DefaultRecogniser, new: Sequence[bytes], stored: Sequence[bytes]
    ) -> "Resemblance":
        ratios, count = recogniser.log_ratios([*new, *stored]), len(new)
        itself, ratio = ratios.diagonal().mean(), ratios[:count, count:].max(1).mean()
        np.fill_diagonal(ratios, -math.inf)
        usual = max(side.max(1).mean() for side in (ratios[:count, :count], ratios[count:, count:]))
        gaps = float((itself - ratio) / max(itself - usual, LEAST_GAP)) if usual > -math.inf else None
        return cls(float(ratio), gaps)

    def is_alike(self, odds_against: float = 0.0) -> bool:
        """`odds_against` is a logarithm, as the ratio is."""
        return self.ratio - odds_against >= ALIKE and (self.gaps is None or self.gaps <= NEAR)

    def is_sure(self, odds_against: float) -> bool:
        return self.ratio - odds_against >= SAME_PERSON and self.gaps is not None and self.gaps <= VERY_NEAR
