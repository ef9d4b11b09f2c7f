"""Which walks are enrolled, which are probed, and which people a fit may see."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from edgegait.evaluate.entry import ENROLLED_ENDING, DatasetError, Entry
from edgegait.evaluate.layouts import CASIA_B


@dataclass(frozen=True, slots=True)
class Split:
    """One gallery, and the conditions that are probed against it."""

    dataset: str
    enrolled: tuple[str, ...]
    probed: tuple[str, ...]

    def enrols(self, entry: Entry) -> bool:
        return entry.dataset == self.dataset and entry.condition in self.enrolled

    def probes(self, entry: Entry) -> bool:
        return entry.dataset == self.dataset and entry.condition in self.probed and entry.probe


def splits(entries: Sequence[Entry], enrol: Sequence[str] = (), probe: Sequence[str] = ()) -> list[Split]:
    """The usual protocol, but for the conditions that `enrol` and `probe` choose, with shell wildcards."""
    everywhere = _distinct(entry.condition for entry in entries)
    for pattern in (*enrol, *probe):
        if not _chosen(everywhere, [pattern]):
            raise DatasetError(f"no condition is called {pattern!r}; there are {', '.join(everywhere)}")
    found = []
    for dataset in _distinct(entry.dataset for entry in entries):
        conditions = _distinct(entry.condition for entry in entries if entry.dataset == dataset)
        # CASIA-B has eleven cameras, and a node has one.
        cameras = (
            _grouped(conditions, lambda name: name[:3]) if dataset == CASIA_B and not enrol else [conditions]
        )
        for seen in cameras:
            asked = _chosen(seen, probe)
            rest = tuple(name for name in seen if name not in asked)
            enrolled = _chosen(seen, enrol) if enrol else _chosen(rest, [f"*{ENROLLED_ENDING}"]) or rest[:1]
            if both := [name for name in asked if name in enrolled]:
                raise DatasetError(
                    f"{both[0]} is both enrolled and probed, so its walks would match themselves"
                )
            split = Split(dataset, enrolled, asked if probe else tuple(c for c in seen if c not in enrolled))
            if enrolled and any(map(split.probes, entries)):
                found.append(split)
    if not found:
        raise DatasetError(
            "there is nothing to enrol and probe: a data set needs two recordings of a person, "
            "one in an enrolled condition and one in another"
        )
    return found


def folds(entries: Sequence[Entry], count: int) -> list[set[str]]:
    """Everyone's `who`, dealt out in turn, so that each fold has its share of each data set."""
    people = sorted({entry.who for entry in entries})
    if len(people) < 2 * count:
        raise DatasetError(f"{count} folds need at least {2 * count} people, and there are {len(people)}")
    return [set(people[fold::count]) for fold in range(count)]


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _chosen(conditions: Sequence[str], patterns: Sequence[str]) -> tuple[str, ...]:
    wanted = [pattern.casefold() for pattern in patterns]
    return tuple(name for name in conditions if any(name == p or fnmatchcase(name, p) for p in wanted))


def _grouped(names: Sequence[str], key: Callable[[str], str]) -> list[tuple[str, ...]]:
    return [tuple(name for name in names if key(name) == group) for group in _distinct(map(key, names))]
