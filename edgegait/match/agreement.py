"""Tells the walks of one enrolment from a passer-by's."""

from collections.abc import Sequence

import numpy as np

from edgegait.match.recogniser import Recogniser

# As multiples of the odds that name a person. One person's walks in one direction, minutes apart, are very
# alike. There and back they are much less so: the other side shows, and a tilted camera leans them both ways.
SURE, PLAUSIBLE = 1.8, 0.0042


def agreeing(recogniser: Recogniser, templates: Sequence[bytes]) -> list[int]:
    """The positions of the most walks that are surely one person's.

    Each is a sure match of one other, which a passer-by lacks, and a plausible one of at least half.
    """
    indexes = [recogniser.index([("", template)]) for template in templates]
    scores = np.array([[index.rank(template)[0].score for index in indexes] for template in templates])
    odds = np.array([SURE, PLAUSIBLE]) * recogniser.threshold / (1 - recogniser.threshold)
    sure, plausible = odds / (1 + odds)
    kept = list(range(len(templates)))
    while len(kept) > 1:
        among = np.minimum(scores, scores.T)[np.ix_(kept, kept)] * (1 - np.eye(len(kept)))
        support = (among >= plausible).sum(1) * (among.max(1) >= sure)
        if 2 * support.min() >= len(kept) - 1:
            break
        del kept[int(np.lexsort((among.sum(1), support))[0])]
    return kept
