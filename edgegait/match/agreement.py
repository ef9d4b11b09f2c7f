"""Tells the walks of one enrolment from a passer-by's."""

from collections.abc import Sequence

import numpy as np

from edgegait.match.recogniser import Recogniser


def agreeing(recogniser: Recogniser, templates: Sequence[bytes]) -> list[int]:
    """The positions of the most walks of which each would be recognised from at least half of the others."""
    indexes = [recogniser.index([("", template)]) for template in templates]
    scores = np.array([[index.rank(template)[0].score for index in indexes] for template in templates])
    kept = list(range(len(templates)))
    while len(kept) > 1:
        among = np.minimum(scores, scores.T)[np.ix_(kept, kept)] * (1 - np.eye(len(kept)))
        support = (among >= recogniser.threshold).sum(1)
        if 2 * support.min() >= len(kept) - 1:
            break
        del kept[int(np.lexsort((among.sum(1), support))[0])]
    return kept
