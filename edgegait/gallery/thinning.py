"""Keeps a person's confirmed walks within a limit, by erasing the visits that add least to the others.

The choice uses no clock and only whole numbers, so nodes that hold the same walks make the same one. Each
erasure leaves a tombstone, so nodes that held different walks still end with the same.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from edgegait.gallery.people import Person
from edgegait.gallery.records import MAX_CONFIRMED_WALKS
from edgegait.gallery.store import Gallery
from edgegait.match.default import DefaultRecogniser
from edgegait.match.template import LENGTH, TEMPLATE
from edgegait.names import counter_of

# After so many later enrolments, a visit counts as a copy of another, however unlike them all it is.
# So clothes that are no longer worn make way, and so does a visit that was given to the wrong person.
STALE_AFTER = 300


def thin(gallery: Gallery, person: Person, recogniser: DefaultRecogniser) -> None:
    """It never erases a deliberate enrolment, nor the latest confirmation."""
    if person.confirmed_walks > MAX_CONFIRMED_WALKS:
        gallery.erase_confirmed(surplus(person, gallery.templates_of(person, recogniser)), "surplus")


def surplus(person: Person, templates: Mapping[str, Sequence[bytes]]) -> list[str]:
    """The confirmed enrolments to erase. `templates` has each enrolment's."""
    walks = {each.id: each.walks for each in person.enrolments if each.confirmed}
    owners = np.array([id_ for id_, own in templates.items() for _ in own], str)
    joined = b"".join(template for own in templates.values() for template in own)
    signatures = np.frombuffer(joined, TEMPLATE)["signature"].astype(np.int64)
    products = signatures @ signatures.T  # cosines, in units of 1 / LENGTH**2
    latest, chosen = max(walks, default=""), list[str]()

    def redundancy(id_: str) -> tuple[int, str]:
        own, others = owners == id_, ~np.isin(owners, [id_, *chosen])
        nearest = products[np.ix_(own, others)].max(1, initial=0)
        likeness = int(nearest.sum()) // len(nearest) if len(nearest) else LENGTH**2  # its walks are damaged
        return likeness + (counter_of(latest) - counter_of(id_)) * LENGTH**2 // STALE_AFTER, id_

    while sum(walks.values()) > MAX_CONFIRMED_WALKS and len(walks) > 1:
        chosen.append(max(walks.keys() - {latest}, key=redundancy))
        del walks[chosen[-1]]
    return chosen
