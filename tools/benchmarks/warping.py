"""The DTW kernel and the gallery search, beside dtaidistance's C code."""

from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
from benchmarks.inputs import FIRST_SEED
from benchmarks.timing import Headline, least_seconds
from dtaidistance import dtw_ndim
from population.walks import walks_of

from edgegait.config.stages import CameraSettings, MatchSettings
from edgegait.gait.camera.model import CameraModel
from edgegait.gait.normalise import to_walk
from edgegait.match import dtw, load_recogniser, score
from edgegait.match.features import describe
from edgegait.match.template import TEMPLATE, make_templates

HEADINGS = "", "Measured", "Target"
PAIRS = 2000
SHAPES = (*TEMPLATE["cycle"].shape, score.BAND), (50, 42, 5)  # frames, values and band
WALKS_EACH, STRANGERS = 4, 10


def peer(series, probes, band, **options):
    """The first `probes` of `series` against the rest. Its window counts the diagonal too."""
    block = ((0, probes), (probes, len(series)))
    return dtw_ndim.distance_matrix(
        series, use_c=True, window=band + 1, block=block, compact=True, parallel=False, **options
    )


def run(inputs):
    rng = np.random.default_rng(0)
    dtw_ratios = []
    for frames, values, band in SHAPES:
        series = rng.integers(0, 256, (1 + PAIRS, frames, values), np.uint8)
        ours, theirs = least_seconds(
            partial(dtw.distances, series[0], series[1:], band), partial(peer, series.astype(float), 1, band)
        )
        measured = f"{theirs / ours:.1f}x ({PAIRS / ours:,.0f} against {PAIRS / theirs:,.0f} pairs a second)"
        yield f"DTW, {frames} frames of {values} values, band {band}, no pruning", measured, "16x"
        dtw_ratios.append(theirs / ours)

    count = 1000 if inputs.quick else 10_000
    recogniser, camera = load_recogniser(MatchSettings()), CameraModel("bench")
    people = [
        [to_walk(each) for each, _ in walks_of(FIRST_SEED + n)] for n in range(4 if inputs.quick else 40)
    ]
    templates = make_templates(
        _population(rng, count + STRANGERS * WALKS_EACH, people), recogniser.parameters
    )
    camera.look((320, 240), CameraSettings())
    templates["stature"]["placement"] = camera.learned.placement
    enrolled, strangers = templates[:count], [each.tobytes() for each in templates[count::WALKS_EACH]]
    recogniser.note_passer(strangers[-1], camera)
    pairs = [(str(n // WALKS_EACH), each.tobytes()) for n, each in enumerate(enrolled)]
    index = recogniser.index(pairs)
    probes = score.from_either_foot(templates[count]["cycle"])
    cycles = np.concatenate([probes, enrolled["cycle"]]).astype(float)
    fifth = np.sort(peer(cycles, 2, score.BAND))[4]
    cold, batch, theirs, told, made = least_seconds(
        lambda: index.rank(strangers[0], camera),
        lambda: [index.rank(each, camera) for each in strangers],
        lambda: peer(cycles, 2, score.BAND, use_pruning=True),
        lambda: peer(cycles, 2, score.BAND, max_dist=fifth * 1.001),
        lambda: [recogniser.template(each) for each in people[0]],
    )
    ours = batch / STRANGERS
    measured = f"{theirs / ours:.0f}x ({1e3 * ours:.2f} ms against {1e3 * theirs:.0f} ms)"
    yield f"Search of {count:,} templates, mean of {STRANGERS} strangers", measured, "50x"
    yield "The same, once, with the processor's caches cold", f"{theirs / cold:.0f}x", ""
    yield "The same, with the peer told beforehand how far off the fifth best is", f"{told / ours:.0f}x", ""
    frames = np.mean([len(each.silhouettes) for each in people[0]])
    yield f"A template, from a walk of {frames:.0f} frames", f"{1e3 * made / len(people[0]):.1f} ms", ""
    thousand = recogniser.index(pairs[: 1000 * WALKS_EACH])
    walks = list(chain(*people[:10]))

    def matching(walk):
        return lambda: thousand.rank(recogniser.template(walk), camera)

    slowest = least_seconds(*map(matching, walks), rounds=3).max()
    who = f"{min(len(pairs) // WALKS_EACH, 1000):,} people"
    yield (
        f"A template and its search of {who}, the slowest of {len(walks)} walks",
        f"{1e3 * slowest:.1f} ms",
        "",
    )
    yield Headline(
        "DTW",
        f"{min(dtw_ratios):.0f} times the speed of dtaidistance's C code; "
        f"{count:,} templates are searched in {1e3 * ours:.1f} ms",
    )


def _population(rng, count, people):
    """Features that vary between and within people as a few rendered people's walks do."""
    rendered = [list(map(describe, walks)) for walks in people]
    first = rendered[0][0]
    ends = np.cumsum([first.cycle.size, *map(len, first.blocks)])[:-1]
    flat = [
        np.array([np.concatenate([w.cycle.ravel(), *w.blocks]) for w in walks], np.float32)
        for walks in rendered
    ]
    means = np.array([walks.mean(0) for walks in flat])
    within = np.concatenate([walks - walks.mean(0) for walks in flat])

    def draw(deviations, size):
        return rng.standard_normal((size, len(deviations)), np.float32) @ deviations / len(deviations) ** 0.5

    persons = means.mean(0) + draw(means - means.mean(0), count // WALKS_EACH)
    walks = persons.repeat(WALKS_EACH, 0) + draw(within, count)
    return [
        replace(first, cycle=cycle.reshape(first.cycle.shape), blocks=tuple(blocks))
        for cycle, *blocks in (np.split(walk, ends) for walk in walks)
    ]
