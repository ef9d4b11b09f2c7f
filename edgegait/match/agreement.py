"""Which walks are one person's, from the log-likelihood ratio of each pair. Every bar is such a ratio.

One person's walks in one direction, minutes apart, are very alike. There and back they are much less so: the
other side shows, and a tilted camera leans them opposite ways. So walks the same way decide, if any.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgegait.types import F64


class Bars(NamedTuple):
    """The least mean ratios at which two groups of walks are taken for one person's."""

    same_way: float  # over the pairs in one direction that link them
    together: float  # over all such pairs of the final group: one poor walk may be among them, but not two
    other_way: float  # over the pairs that link them, if none of those is in one direction
    there_and_back: float  # the same where the groups take turns, as one walker must and two seldom do
    turns: int  # how many that takes


# Anyone may pass a camera, whereas a user chose a recording. `tools/enrolment-accuracy` measures every bar.
LIVE = Bars(same_way=1.5, together=4.0, other_way=4.0, there_and_back=-1.5, turns=3)
RECORDED = Bars(same_way=1.5, together=2.0, other_way=-1.0, there_and_back=-4.0, turns=1)
# Where one person's walks are very alike, strangers' are too. So `same_way` rises with a group's own mean.
SPREAD = 7.0  # it stays this far below that mean
MOST_ASKED = 5.0  # and never passes this
# Of `resemblance`. They rise by the log of a gallery's size, as anyone in it could be a double.
ALIKE = 3.0  # new walks are like a person's stored ones
SAME_PERSON = 7.0  # they are surely that person's

SAME_WAY_DEG = 45
TURNING_SHARE = 2 / 3  # of the walks must reverse the one before; not all, since a pass can be missed

Group = tuple[int, ...]


def same_way(headings: Sequence[float]) -> NDArray[np.bool_]:
    """(walks, walks): whether each pair of headings, in radians, is one direction."""
    return np.asarray(np.cos(np.subtract.outer(headings, headings)) > math.cos(math.radians(SAME_WAY_DEG)))


def walkers(ratios: F64, headings: Sequence[float], bars: Bars) -> list[Group]:
    """The positions of each walker's walks, the most first. The walks are in order of time."""
    parallel, found = same_way(headings), []
    for group in _cluster(range(len(headings)), ratios, parallel, bars):
        within = np.ix_(group, group)
        pairs = ratios[within][np.triu(parallel[within], 1)]
        if len(pairs) and pairs.mean() < bars.together:
            found += _cluster(group, ratios, parallel, bars._replace(same_way=bars.together))
        else:
            found.append(group)
    return sorted(found, key=lambda group: (-len(group), group))


def _cluster(walks: Iterable[int], ratios: F64, parallel: NDArray[np.bool_], bars: Bars) -> list[Group]:
    """Average linkage: the likeliest two groups are joined, until no two meet their bar."""

    def link(one: Group, other: Group) -> float:
        pairs, both = np.ix_(one, other), sorted(one + other)
        if parallel[pairs].any():
            ratio = ratios[pairs][parallel[pairs]].mean()
            bar = max(_same_way_bar(ratios, group, bars) for group in (one, other))
        else:
            ratio, turns = ratios[pairs].mean(), np.count_nonzero(np.diff(np.isin(both, one)))
            alternate = turns >= max(bars.turns, TURNING_SHARE * (len(both) - 1))
            bar = bars.there_and_back if alternate else bars.other_way
        return float(ratio) if ratio >= bar else -math.inf

    groups: list[Group] = [(walk,) for walk in walks]
    links = {pair: link(*pair) for pair in combinations(groups, 2)}
    while links and links[best := max(links, key=links.__getitem__)] > -math.inf:
        joined = tuple(sorted(best[0] + best[1]))
        groups = [group for group in groups if group not in best]
        links = {pair: ratio for pair, ratio in links.items() if pair[0] not in best and pair[1] not in best}
        links |= {(group, joined): link(group, joined) for group in groups}
        groups.append(joined)
    return groups


def contradicts(ratios: F64, headings: Sequence[float], walk: int, group: Group, bars: Bars) -> bool:
    """Whether a walk outside a group is someone else's. Only walks the same way can show that."""
    links, parallel = ratios[walk, group], same_way(headings)[walk, group]
    return bool(parallel.any() and links[parallel].mean() < _same_way_bar(ratios, group, bars))


def _same_way_bar(ratios: F64, group: Group, bars: Bars) -> float:
    if len(group) == 1:
        return bars.same_way
    own = float(ratios[np.ix_(group, group)][np.triu_indices(len(group), 1)].mean())
    return max(bars.same_way, min(own - SPREAD, MOST_ASKED))


def resemblance(ratios: F64) -> float:
    """Of (new, stored) walks. Each new one meets its likeliest, as the stored differ in view and outfit."""
    return float(ratios.max(1).mean())
