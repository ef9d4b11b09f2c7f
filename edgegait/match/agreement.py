"""Tells the walks of one enrolment from a passer-by's."""

from collections.abc import Sequence

import numpy as np

from edgegait.match.recogniser import Recogniser

# Walks made minutes apart at one camera are very alike, so each must leave this little doubt of one other.
PARTNER_DOUBT = 0.1


def agreeing(recogniser: Recogniser, templates: Sequence[bytes]) -> list[int]:
    """The positions of the most walks that are surely one person's.

    Each is recognised from at least half of the others, and from one of them with little doubt.
    """
    indexes = [recogniser.index([("", template)]) for template in templates]
    scores = np.array([[index.rank(template)[0].score for index in indexes] for template in templates])
    sure = 1 - (1 - recogniser.threshold) * PARTNER_DOUBT
    kept = list(range(len(templates)))
    while len(kept) > 1:
        among = np.minimum(scores, scores.T)[np.ix_(kept, kept)] * (1 - np.eye(len(kept)))
        support = (among >= recogniser.threshold).sum(1) * (among.max(1) >= sure)
        if 2 * support.min() >= len(kept) - 1:
            break
        del kept[int(np.lexsort((among.sum(1), support))[0])]
    return kept
