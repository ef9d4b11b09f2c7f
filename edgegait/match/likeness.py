"""How near the enrolled people are to each other."""

import zlib

import numpy as np

from edgegait.match.columns import Fields
from edgegait.match.search import Searcher
from edgegait.match.template import TEMPLATE
from edgegait.types import F64, I32

MOST_PEOPLE, MOST_WALKS = 32, 64  # that are compared; a larger gallery takes no longer


def among_enrolled(enrolled: Fields, owners: I32) -> F64:
    """Distances from enrolled walks to each other person.

    The sample is drawn by the walks' checksums, so the order of enrolment does not change it.
    """
    order = np.argsort([zlib.crc32(signature) for signature in enrolled["signature"]])
    numbers: dict[int, int] = {}
    owners = np.array([numbers.setdefault(owner, len(numbers)) for owner in owners[order].tolist()], np.int32)
    sampled, owners = order[owners < MOST_PEOPLE], owners[owners < MOST_PEOPLE]
    templates = np.empty(len(sampled), TEMPLATE)
    for name, column in enrolled.items():
        templates[name] = column[sampled]
    searcher, found = Searcher(templates, owners), [np.empty(0)]
    for walk in np.linspace(0, len(owners) - 1, min(len(owners), MOST_WALKS)).round().astype(int).tolist():
        nearest, distances = searcher.nearest(templates[walk], int(owners.max()) + 1)
        found.append(distances[owners[nearest] != owners[walk]])
    return np.concatenate(found)
