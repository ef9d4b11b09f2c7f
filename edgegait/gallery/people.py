"""Who is who: which ids are one person, and which person a name or an id means.

Two nodes that enrol one name while apart give it two ids, and those are two people until a label says that
they are joined. All of this follows from the labels alone, so every copy of a gallery sees the same people.
"""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from datetime import datetime, timezone
from sqlite3 import Connection
from typing import NamedTuple

import msgspec

from edgegait.clock import Moment
from edgegait.errors import GalleryError
from edgegait.gallery import rows
from edgegait.gallery.records import Label
from edgegait.names import SHORT_ID, clean_name, folded, is_confirmation, with_id

_ID = re.compile(f"[0-9a-f]{{{SHORT_ID},32}}")

Group = tuple[Label, ...]  # one person's, by id


class Enrolment(msgspec.Struct, frozen=True, omit_defaults=True):
    """Walks that were stored together, and can be undone together."""

    id: str
    time: str
    walks: int
    confirmed: bool = False  # a visit that someone said was theirs; it may make way for a later one


class Person(msgspec.Struct, frozen=True, omit_defaults=True):
    """Someone who is enrolled."""

    id: str
    name: str
    walks: int
    enrolments: tuple[Enrolment, ...]  # oldest first
    tags: tuple[str, ...]
    expires: datetime | None
    suspended: bool  # they have expired, and are not recognised
    ids: tuple[str, ...]  # `id` is the first
    conflicts: tuple[str, ...] = ()  # the id of each other person who has this name
    held: bool = False  # their name may have been erased, so they are not recognised until they are kept

    @property
    def active(self) -> bool:
        """Whether they are recognised."""
        return not (self.suspended or self.held)

    @property
    def confirmed_walks(self) -> int:
        return sum(each.walks for each in self.enrolments if each.confirmed)

    @property
    def unique_name(self) -> str:
        """With their id, if the name is also someone else's."""
        return with_id(self.name, self.id) if self.conflicts else self.name


def nobody_named(name: str) -> GalleryError:
    return GalleryError(f"nobody named {clean_name(name)!r} is enrolled")


def groups(labels: Iterable[Label]) -> list[Group]:
    """Each person's labels. A join holds only while the two have one name, so a renaming parts them."""
    found: dict[str, list[tuple[set[str], list[Label]]]] = {}  # by name: the linked ids, and the labels
    for label in labels:
        linked, members = {label.person, *label.joined}, [label]
        namesakes = found.setdefault(folded(label.name), [])
        for other in [each for each in namesakes if each[0] & linked]:
            namesakes.remove(other)
            linked, members = linked | other[0], members + other[1]
        namesakes.append((linked, members))
    return [tuple(sorted(members, key=_id)) for namesakes in found.values() for _, members in namesakes]


def name_of(group: Group) -> str:
    """Of two spellings that were joined, the one with the capitals."""
    return min(label.name for label in group)


def is_held(group: Group) -> bool:
    return any(label.held for label in group)


def in_conflict(one: Group, other: Group) -> bool:
    """Of two people whose names fold alike: whether nobody has said that the spellings tell them apart."""
    if one == other:
        return False
    spelled_alike = {label.name for label in one} & {label.name for label in other}
    return bool(spelled_alike or not any(label.distinct for label in one + other))


def as_id(who: str) -> str | None:
    """The text as the start of an id, if it can be one."""
    return text if _ID.fullmatch(text := clean_name(who).lower()) else None


def matching(everyone: Sequence[Group], who: str) -> list[Group]:
    """Whoever has exactly this id or name, or else an id that starts so."""
    name, start = clean_name(who), as_id(who)
    found = [group for group in everyone if any(label.person == start for label in group)]
    found = found or [group for group in everyone if any(label.name == name for label in group)]
    if found or start is None:
        return found
    return [group for group in everyone if any(label.person.startswith(start) for label in group)]


def named(people: Sequence[Person], who: str) -> list[Person]:
    """As `matching`, among the people that a node has listed."""
    by_labels = {tuple(Label(id_, 1, each.name) for id_ in each.ids): each for each in people}
    return [by_labels[group] for group in matching(list(by_labels), who)]


def namesakes_of(group: Group, everyone: Iterable[Group]) -> list[Group]:
    name = folded(group[0].name)
    return [other for other in everyone if folded(other[0].name) == name and in_conflict(group, other)]


def ambiguous(who: str, ids: Iterable[str], also: str = "") -> GalleryError:
    listed = sorted(each[:SHORT_ID] for each in ids)
    return GalleryError(
        f"{len(listed)} people are enrolled as {clean_name(who)!r}, as `people` shows: "
        f"give {' or '.join(listed)} in place of the name{also}"
    )


def to_forget(labels: Iterable[Label], who: str, *, everyone: bool) -> dict[str, int]:
    """The ids that `forget` erases, each with its tombstone's counter. It never guesses among namesakes."""
    people = groups(labels)
    chosen = matching(people, who)
    left = {other for group in chosen for other in namesakes_of(group, people)}.difference(chosen)
    if everyone or any(label.name == clean_name(who) for group in chosen for label in group):
        chosen, left = [*chosen, *left], set()
    if len(chosen) > 1 and not everyone:
        raise ambiguous(
            who, (group[0].person for group in chosen), ', or --all ("all": true) to erase them all'
        )
    return {label.person: 0 if left else label.counter for group in chosen for label in group}


def enrolment_of(found: Sequence[Person], who: str, id_: str | None) -> tuple[Person, Enrolment]:
    """Of the people whom `who` may mean: the enrolment with this id, or else the one person's latest."""
    if not found:
        raise nobody_named(who)
    if id_ is None and len(found) > 1:
        raise ambiguous(who, (each.id for each in found))
    chosen = [(person, each) for person in found for each in person.enrolments if id_ in (None, each.id)]
    if not chosen:
        raise GalleryError(f"{found[0].name!r} has no enrolment {id_!r}")
    return chosen[-1]


def labels_near(db: Connection, who: str) -> list[Label]:
    """Those of whoever the name or id may mean, and of their namesakes."""
    names = {folded(clean_name(who))}
    if start := as_id(who):
        found = db.execute("SELECT name FROM people WHERE substr(id, 1, ?) = ?", [len(start), start])
        names.update(folded(name) for (name,) in found)
    return [label for name in names for label in rows.labels(db, name)]


def read(db: Connection, who: str | None, withheld: Set[str]) -> list[Person]:
    """Everyone by name, or whoever has this name or id."""
    everyone = groups(rows.labels(db) if who is None else labels_near(db, who))
    by_name: dict[str, list[Group]] = {}
    for group in everyone:
        by_name.setdefault(folded(group[0].name), []).append(group)
    chosen = everyone if who is None else matching(everyone, who)
    stored = _stored(db, None if who is None else [label.person for group in chosen for label in group])
    now_s = Moment.now().wall_s
    found = [_person(group, stored, by_name[folded(group[0].name)], withheld, now_s) for group in chosen]
    return sorted((each for each in found if each.enrolments), key=lambda person: (person.name, person.id))


def names(labels: Iterable[Label]) -> Mapping[str, str]:
    """The name of each id that may be named."""
    return {label.person: name_of(group) for group in groups(labels) if not is_held(group) for label in group}


class _Stored(NamedTuple):
    enrolments: dict[str, list[Enrolment]]  # by person
    lapsed: set[str]


def _stored(db: Connection, ids: Sequence[str] | None) -> _Stored:
    query = """SELECT person, lapsed, enrolments.id, time,
        (SELECT count(*) FROM walks WHERE enrolment = enrolments.id)
        FROM people JOIN enrolments ON person = people.id"""
    if ids is not None:
        query += f" WHERE person IN ({', '.join('?' * len(ids))})"
    stored = _Stored({}, set())
    for person, lapsed, id_, time, walks in db.execute(query, ids or ()):
        stored.enrolments.setdefault(person, []).append(Enrolment(id_, time, walks, is_confirmation(id_)))
        if lapsed:
            stored.lapsed.add(person)
    return stored


def _person(
    group: Group, stored: _Stored, alike: Sequence[Group], withheld: Set[str], now_s: float
) -> Person:
    """Each id keeps its own tags and expiry, so a join neither shortens nor prolongs anyone's stay."""
    enrolments = [each for label in group for each in stored.enrolments.get(label.person, ())]
    current = [
        label
        for label in group
        if label.person not in stored.lapsed and (label.expires_s is None or label.expires_s > now_s)
    ]
    expires_s = latest_expiry_s(group)
    return Person(
        id=group[0].person,
        name=name_of(group),
        walks=sum(each.walks for each in enrolments),
        enrolments=tuple(sorted(enrolments, key=lambda each: each.id)),
        tags=tuple(sorted({tag for label in current or group for tag in label.tags})),
        expires=None if expires_s is None else datetime.fromtimestamp(expires_s, timezone.utc),
        suspended=not current or any(label.person in withheld for label in group),
        ids=tuple(map(_id, group)),
        conflicts=tuple(sorted(other[0].person for other in alike if in_conflict(group, other))),
        held=is_held(group),
    )


def latest_expiry_s(labels: Sequence[Label]) -> int | None:
    expiries = [label.expires_s for label in labels if label.expires_s is not None]
    return max(expiries) if len(expiries) == len(labels) else None


def _id(label: Label) -> str:
    return label.person
