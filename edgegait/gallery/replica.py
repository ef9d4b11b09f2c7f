"""A gallery as one copy among many: what it holds, and how it takes in what the others hold."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from edgegait.errors import GalleryError
from edgegait.gallery import holding, rows
from edgegait.gallery.records import MAX_PEOPLE, Bundle, Erasure, Label
from edgegait.gallery.store import Gallery


@dataclass(frozen=True, slots=True)
class Holdings:
    """All that a gallery knows, less the walks."""

    labels: Mapping[str, Label]  # by person
    enrolments: Mapping[str, str]  # each one's person, in the order of arrival
    erased: Mapping[str, str]  # the person of each id that is gone
    counters: Mapping[str, int]  # of those tombstones that have one

    def erasures(self) -> Iterator[Erasure]:
        return (Erasure(id_, person, self.counters.get(id_, 0)) for id_, person in self.erased.items())

    def lacks(self, enrolment: str, person: str) -> bool:
        return not (enrolment in self.enrolments or enrolment in self.erased or person in self.erased)

    def trails(self, label: Label) -> bool:
        """Whether it holds the person under an older label."""
        return label.person in self.labels and self.labels[label.person].rank < label.rank


def holdings(gallery: Gallery) -> Holdings:
    with gallery.database.snapshot() as db:
        return Holdings(
            {label.person: label for label in rows.labels(db)},
            dict(db.execute("SELECT id, person FROM enrolments ORDER BY seq").fetchall()),
            dict(db.execute("SELECT id, person FROM erasures").fetchall()),
            dict(db.execute("SELECT id, counter FROM erasures WHERE counter").fetchall()),
        )


def bundle(gallery: Gallery, enrolment: str) -> Bundle | None:
    with gallery.database.reading() as db:
        return rows.bundle(db, enrolment)


def merge(
    gallery: Gallery,
    erasures: Iterable[Erasure],
    labels: Mapping[str, Label],
    bundles: Iterable[Bundle],
    origin: rows.Origin,
) -> int:
    """Take in all that is news, or nothing. Each bundle needs its label. Returns the enrolments added."""
    added, erasures = set(), list(erasures)
    with gallery.erasing(examine=bool(erasures)) as db:
        doubted = holding.doubted(db, erasures, gallery.just_shared) if origin == "fleet" else set()
        rows.erase(db, erasures, origin)
        holding.hold(db, doubted)
        held = holdings(gallery)
        for label in filter(held.trails, labels.values()):
            rows.put_label(db, label)
        for each in bundles:
            if held.lacks(each.id, each.person) and each.id not in added:
                if each.person not in held.labels:
                    rows.put_label(db, labels[each.person])
                rows.put_bundle(db, each, origin)
                added.add(each.id)
        if origin == "backup" and rows.count_people(db) > max(MAX_PEOPLE, len(held.labels)):
            raise GalleryError(f"a gallery holds at most {MAX_PEOPLE} people, so nothing was imported")
    return len(added)
