"""The methods of Kale's thesis beside the default, and its experiments, on any labelled walks."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np
from msgspec import Struct, structs

from edgegait.config.node import FusionSettings
from edgegait.config.stages import Distance, MatchSettings, Method, WidthFeature
from edgegait.evaluate.extraction import Passage, labelled_walks
from edgegait.evaluate.measures import OPTIONS
from edgegait.evaluate.metrics import figures
from edgegait.evaluate.protocol import Split
from edgegait.evaluate.refit import Refitter
from edgegait.evaluate.trial import Outcome, outcomes
from edgegait.fusion.pairing import combine
from edgegait.gait.normalise import to_walk
from edgegait.gait.walk import Walk
from edgegait.match.methods import hmm
from edgegait.match.methods.calibrated import UNCALIBRATED, CalibratedRecogniser, measure_for
from edgegait.match.methods.contours import SIDES, Contours
from edgegait.match.methods.fusion import Opinion, fuse
from edgegait.match.methods.hmm_indirect import features
from edgegait.match.methods.measure import Measure
from edgegait.match.recogniser import Recogniser

Changes = dict[str, Any]  # to the `[match]` table

FUSIONS: list[Changes] = [
    *({"fuse": (method,)} for method in ("width", "silhouette", "hmm-direct")),
    *(
        {"method": "width", "fuse": ("hmm-direct", "legs-height"), "rule": rule, "transform": transform}
        for rule, transform in (
            ("sum", "linear"),
            ("sum", "logistic"),
            ("product", "logarithmic"),
            ("min", "linear"),
        )
    ),
]
ABLATIONS: list[Changes] = [
    *({"method": "width", "width_feature": feature} for feature in get_args(WidthFeature)),
    *({"method": "width", "eigenvectors": count} for count in (1, 3, 5)),
    *({"method": "width", "half_cycles": count} for count in (1, 2)),
    {"method": "width", "either_foot": False},
    *({"method": "silhouette", "legs_only": flag} for flag in (False, True)),
    *({"method": "hmm-direct", "distance": distance} for distance in get_args(Distance)),
    *({"method": "hmm-indirect", "exemplars": count} for count in (3, 5, 8)),
    *({"method": "legs-height", "fixed_camera": flag} for flag in (False, True)),
    {"method": "contours"},
]
THESIS_TRIO: tuple[Method, ...] = ("width", "hmm-indirect", "hmm-direct")
SPARSE = 4  # a camera that takes one frame in this many
MAX_EXEMPLARS = 10


class Table(Struct, frozen=True):
    title: str
    headings: list[str]
    rows: list[list[str]]


def thesis_tables(
    passages: Sequence[Passage], splits: Sequence[Split], folds: Sequence[set[str]], settings: MatchSettings
) -> Iterator[Table]:
    """A table that needs conditions which the walks lack is left out."""
    fitted = [(who, Refitter([each for each in passages if each.entry.who not in who])) for who in folds]
    yield from _methods(passages, splits, fitted, settings)
    yield _ablations(passages, splits, settings)
    for dataset in dict.fromkeys(split.dataset for split in splits):
        own = [passage for passage in passages if passage.entry.dataset == dataset]
        conditions = {passage.entry.condition for passage in own}
        if conditions >= {"slow", "fast"}:
            yield _speed_change(own, dataset, settings)
        if conditions >= {"side-a", "side-b", "front-a", "front-b"}:
            yield _side_with_front(own, dataset, fitted, settings)
    yield _rate_distortion(passages)


def _methods(
    passages: Sequence[Passage],
    splits: Sequence[Split],
    fitted: Sequence[tuple[set[str], Refitter]],
    settings: MatchSettings,
) -> Iterator[Table]:
    ranked, named = [], []
    for changes in [*({"method": method} for method in ("default", *OPTIONS)), *FUSIONS]:
        chosen = structs.replace(settings, **{"method": "default", "fuse": (), **changes})
        label = " + ".join(chosen.methods) + (f", {chosen.rule} of {chosen.transform}" if chosen.fuse else "")
        found: dict[str, list[Outcome]] = {column: [] for column in _columns(splits)}
        for who, refitter in fitted:
            recogniser = refitter.recogniser(chosen)
            for split in splits:
                for each in outcomes(recogniser, chosen, split, passages, who):
                    found[f"{split.dataset} {each.entry.condition}"].append(each)
        everyone = [each for some in found.values() for each in some]
        columns = [[each for each in some if each.enrolled] for some in (*found.values(), everyone)]
        firsts = (_share([each.rank == 1 for each in some]) for some in columns[:-1])
        rights = (_share([each.names == {each.entry.person} for each in some]) for some in columns)
        overall = figures(everyone)
        wrong = (str(each.value if each else "-") for each in (overall.misnamed, overall.strangers_named))
        ranked.append([label, *firsts, str(overall.rank1)])
        named.append([label, *rights, *wrong])
    yield Table("Rank-1, percent", ["Method", *_columns(splits), "Overall"], ranked)
    yield Table(
        "Named, percent", ["Method", *_columns(splits), "Overall", "Misnamed", "Strangers named"], named
    )


def _ablations(passages: Sequence[Passage], splits: Sequence[Split], settings: MatchSettings) -> Table:
    """A ranking needs no calibration, so these have nothing fitted in them, and enrol everyone."""

    def row(label: str, measure: Measure, film: Callable[[Walk], Walk] = lambda walk: walk) -> list[str]:
        hits = [column for split in splits for column in _hits(measure, passages, split, film)]
        return [label, *map(_share, hits), _share([hit for column in hits for hit in column], 1)]

    rows = [row(_label(changes), measure_for(structs.replace(settings, **changes))) for changes in ABLATIONS]
    rows += [row(f"contours, {side} alone", Contours(settings, [side])) for side in SIDES]
    for interpolate in (True, False):
        changes: Changes = {"method": "width", "interpolate": interpolate}
        label = f"{_label(changes)}, 1 frame in {SPARSE}"
        rows.append(row(label, measure_for(structs.replace(settings, **changes)), _sparse))
    return Table("Ablations: rank-1, percent", ["Variant", *_columns(splits), "Overall"], rows)


def _speed_change(passages: Sequence[Passage], dataset: str, settings: MatchSettings) -> Table:
    crossed = [Split(dataset, (first,), (second,)) for first, second in (("slow", "fast"), ("fast", "slow"))]
    rows = []
    for method in THESIS_TRIO:
        measure = measure_for(structs.replace(settings, method=method))
        rows.append([method, *(_share(_hits(measure, passages, split)[0]) for split in crossed)])
    headings = [f"Enrolled {split.enrolled[0]}, probed {split.probed[0]}" for split in crossed]
    return Table(f"Speed change on {dataset}: rank-1, percent", ["Method", *headings], rows)


def _side_with_front(
    passages: Sequence[Passage],
    dataset: str,
    fitted: Sequence[tuple[set[str], Refitter]],
    settings: MatchSettings,
) -> Table:
    """Each camera has a gallery of its own view. A person's walks in the two views are paired in order."""
    rows = []
    for method in ("default", *THESIS_TRIO):
        hits: list[list[tuple[bool, bool]]] = [[], [], []]
        for who, refitter in fitted:
            recogniser = refitter.recogniser(structs.replace(settings, method=method, fuse=()))
            side, front = (_opinions(recogniser, passages, view, who) for view in ("side", "front"))
            for person in side:
                for pair in zip(side[person], front[person], strict=False):
                    heard = [opinion for opinion in pair if opinion.candidates]
                    fused = Opinion(fuse(heard, settings) if heard else [], recogniser.threshold)
                    # A node withholds the name where its cameras contradict each other.
                    verdict = combine(*pair, None, FusionSettings(), settings) if len(heard) == 2 else None
                    names = pair[0].named, pair[1].named, verdict[0].named if verdict else None
                    for column, opinion, name in zip(hits, (*pair, fused), names, strict=True):
                        column.append(
                            ([each.person for each in opinion.candidates[:1]] == [person], name == person)
                        )
        rows.append([method, *(" / ".join(map(_share, zip(*column, strict=True))) for column in hits)])
    title = f"Two cameras on {dataset}: rank-1 / named, percent"
    return Table(title, ["Method", "Side", "Front", "Side with front"], rows)


def _opinions(
    recogniser: Recogniser, passages: Sequence[Passage], view: str, who: set[str]
) -> dict[str, list[Opinion]]:
    passages = [passage for passage in passages if passage.entry.who in who]
    enrolled = labelled_walks(each for each in passages if each.entry.condition == f"{view}-a")
    index = recogniser.index((entry.person, recogniser.template(walk)) for entry, walk in enrolled)
    found = defaultdict(list)
    for passage in passages:
        if passage.entry.condition == f"{view}-b":
            candidates = index.rank(recogniser.template(walks[0])) if (walks := passage.walks()) else []
            found[passage.entry.person].append(Opinion(candidates, recogniser.threshold))
    return found


def _rate_distortion(passages: Sequence[Passage]) -> Table:
    counts = range(1, MAX_EXEMPLARS + 1)
    curves = (
        partial(hmm.distortion, features(walk), walk.rhythm.phases) for _, walk in labelled_walks(passages)
    )
    curve = np.mean([list(map(each, counts)) for each in curves], axis=0)
    row = ["Distortion, percent", *(f"{100 * each / curve[0]:.0f}" for each in curve)]
    return Table(
        f"Rate-distortion curve: it picks {hmm.knee(curve)}", ["Exemplars", *map(str, counts)], [row]
    )


def _hits(
    measure: Measure,
    passages: Sequence[Passage],
    split: Split,
    film: Callable[[Walk], Walk] = lambda walk: walk,
) -> list[list[bool]]:
    """For each probed condition, whether each walk's best candidate was the walker."""
    recogniser = CalibratedRecogniser(measure, UNCALIBRATED)
    offered = [passage for passage in passages if split.enrols(passage.entry)]
    index = recogniser.index(
        (entry.person, recogniser.template(film(w))) for entry, w in labelled_walks(offered)
    )
    people = {passage.entry.person for passage in offered}
    hits: dict[str, list[bool]] = {condition: [] for condition in split.probed}
    for passage in passages:
        if split.probes(entry := passage.entry) and entry.person in people:
            best = [
                each for walk in passage.walks()[:1] for each in index.rank(recogniser.template(film(walk)))
            ]
            hits[entry.condition].append(bool(best) and best[0].person == entry.person)
    return list(hits.values())


def _sparse(walk: Walk) -> Walk:
    return to_walk(replace(walk.recording, silhouettes=walk.recording.silhouettes[::SPARSE]))


def _columns(splits: Sequence[Split]) -> list[str]:
    return [f"{split.dataset} {condition}" for split in splits for condition in split.probed]


def _label(changes: Changes) -> str:
    return ", ".join(value if key == "method" else f"{key} {value}".lower() for key, value in changes.items())


def _share(flags: Sequence[bool], digits: int = 0) -> str:
    return f"{100 * np.mean(flags):.{digits}f}" if flags else "-"
