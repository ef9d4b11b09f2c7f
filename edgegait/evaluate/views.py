"""Goffredo's two protocols: leave-one-out over all views, and the table of each view against each."""

from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import product

import numpy as np

from edgegait.config.stages import MatchSettings
from edgegait.evaluate.entry import ENROLLED_ENDING, PROBED_ENDING, DatasetError, Entry
from edgegait.evaluate.extraction import Passage
from edgegait.evaluate.layouts import CASIA_B
from edgegait.evaluate.refit import Refitter
from edgegait.evaluate.thesis import Table
from edgegait.match import load_recogniser
from edgegait.match.decision import named
from edgegait.match.recogniser import Recogniser

PAPER_VIEWS = tuple(f"{angle:03d}-normal" for angle in range(36, 127, 18))  # of CASIA-B
ALL = "all"


def view_of(entry: Entry) -> str:
    return entry.condition.removesuffix(ENROLLED_ENDING).removesuffix(PROBED_ENDING)


def in_views(entries: Sequence[Entry], patterns: Sequence[str] = ()) -> list[Entry]:
    """Those that the patterns name. With none: the paper's six views of CASIA-B, and all of any other."""
    views = sorted({view_of(entry) for entry in entries})
    for pattern in patterns:
        if not any(fnmatchcase(view, pattern.casefold()) for view in views):
            raise DatasetError(f"no view is called {pattern!r}; there are {', '.join(views)}")
    if patterns:
        return [
            entry for entry in entries if any(fnmatchcase(view_of(entry), p.casefold()) for p in patterns)
        ]
    if chosen := [entry for entry in entries if entry.dataset != CASIA_B or view_of(entry) in PAPER_VIEWS]:
        return chosen
    raise DatasetError(f"none of the paper's views is here: choose among {', '.join(views)} with --probe")


def view_tables(
    passages: Sequence[Passage], folds: Sequence[set[str]], settings: MatchSettings
) -> Iterator[Table]:
    """Two for each data set. With `folds`, each is on its own, under a recogniser fitted on the others."""
    tallies = {passage.entry.dataset: _Tally() for passage in passages}
    for who in folds or [{passage.entry.who for passage in passages}]:
        others = [passage for passage in passages if passage.entry.who not in who]
        recogniser = Refitter(others).recogniser(settings) if folds else load_recogniser(settings)
        theirs = [passage for passage in passages if passage.entry.who in who]
        for dataset, tally in tallies.items():
            tally.probe(recogniser, [passage for passage in theirs if passage.entry.dataset == dataset])
    for dataset, tally in tallies.items():
        yield from tally.tables(f"{dataset}, {'+'.join(settings.methods)}")


class _Tally:
    """Counts by (gallery's view, probe's view). A walk that was missed counts as wrong."""

    def __init__(self) -> None:
        self._walks: Counter[str] = Counter()
        self._right: Counter[tuple[str, str]] = Counter()
        self._named: Counter[tuple[str, str]] = Counter()
        self._misnamed: Counter[tuple[str, str]] = Counter()
        self._fell_back: Counter[tuple[str, str]] = Counter()

    def probe(self, recogniser: Recogniser, passages: Sequence[Passage]) -> None:
        self._walks.update(view_of(passage.entry) for passage in passages)
        walks = [(each.entry, recogniser.template(walk)) for each in passages for walk in each.walks()[:1]]
        for view in (*dict.fromkeys(view_of(entry) for entry, _ in walks), ALL):
            gallery = {
                n: (e.person, template) for n, (e, template) in enumerate(walks) if view in (ALL, view_of(e))
            }
            whole = recogniser.index(gallery.values())
            for number, (entry, template) in enumerate(walks):
                rest = (pair for other, pair in gallery.items() if other != number)
                index, cell = recogniser.index(rest) if number in gallery else whole, (view, view_of(entry))
                for best in index.rank(template)[:1]:
                    right, name = best.person == entry.person, named([best], recogniser.threshold)
                    self._right[cell] += right
                    self._named[cell] += name == entry.person
                    self._misnamed[cell] += name not in (None, entry.person)
                    self._fell_back[cell] += best.fallback is not None

    def tables(self, title: str) -> Iterator[Table]:
        views = list(self._walks)

        def percent(counts: Counter[tuple[str, str]], cells: Sequence[tuple[str, str]]) -> str:
            return (
                f"{100 * np.mean([counts[cell] / self._walks[cell[1]] for cell in cells]):.1f}"
                if cells
                else "-"
            )

        rows = [
            [enrolled, *(percent(self._right, [(enrolled, view)]) for view in views)] for enrolled in views
        ]
        yield Table(f"{title}: rank-1 by view, percent", ["Enrolled \\ probed", *views], rows)
        groups = {
            "Same view": [(view, view) for view in views],
            "Across views": [(first, second) for first, second in product(views, views) if first != second],
            "All views, leave-one-out": [(ALL, view) for view in views],
        }
        counted = (self._right, self._named, self._misnamed, self._fell_back)
        rows = [[name, *(percent(counts, cells) for counts in counted)] for name, cells in groups.items()]
        yield Table(
            f"{title}: means of cells, percent", ["", "Rank-1", "Named", "Misnamed", "Fell back"], rows
        )
