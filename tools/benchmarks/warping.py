"""The DTW kernel and the gallery search, beside dtaidistance's C code."""

from dataclasses import replace

import numpy as np
from benchmarks.timing import Headline, least_seconds
from dtaidistance import dtw_ndim

from edgegait.evaluate.rendered import rendered_examples
from edgegait.match import dtw, search
from edgegait.match.parameters import load_parameters
from edgegait.match.template import make_templates

HEADINGS = "", "Measured", "Target"
FRAMES, VALUES, BAND = 50, 42, 5
WALKS_EACH, STRANGERS = 4, 10
UNSEEN = 1000  # the first rendered person whom no parameters were fitted on


def peer(series, probes, band, **options):
    """The first `probes` of `series` against the rest. Its window counts the diagonal too."""
    block = ((0, probes), (probes, len(series)))
    return dtw_ndim.distance_matrix(
        series, use_c=True, window=band + 1, block=block, compact=True, parallel=False, **options
    )


def run(inputs):
    rng = np.random.default_rng(0)
    series = rng.integers(0, 256, (2001, FRAMES, VALUES), np.uint8)
    padded, doubles = np.pad(series, [(0, 0), (0, 0), (0, -VALUES % dtw.LANES)]), series.astype(float)
    ours, theirs = least_seconds(
        lambda: dtw.distances(padded[0], padded[1:], BAND), lambda: peer(doubles, 1, BAND)
    )
    measured = f"{theirs / ours:.1f}x ({2000 / ours:,.0f} against {2000 / theirs:,.0f} pairs a second)"
    yield f"DTW, {FRAMES} frames of {VALUES} values, band {BAND}, no pruning", measured, "16x"
    dtw_ratio = theirs / ours

    count = 1000 if inputs.quick else 10_000
    templates = _population(rng, count + STRANGERS * WALKS_EACH, 4 if inputs.quick else 40)
    enrolled, owners = templates[:count], np.arange(count, dtype=np.int32) // WALKS_EACH
    stranger, *_ = strangers = templates[count::WALKS_EACH]
    searcher = search.Searcher(enrolled, owners)
    cycles = np.concatenate(
        [[stranger["cycle"], np.roll(stranger["cycle"], 8, 0)], enrolled["cycle"]]
    ).astype(float)
    fifth = np.sort(peer(cycles, 2, search.BAND))[4]
    blind = enrolled.copy()
    blind["signature"], blind["doubt"] = stranger["signature"], 0
    warping_only = search.Searcher(blind, owners)
    cold, batch, bare, theirs, told = least_seconds(
        lambda: searcher.nearest(stranger, 5),
        lambda: [searcher.nearest(each, 5) for each in strangers],
        lambda: warping_only.nearest(stranger, 5),
        lambda: peer(cycles, 2, search.BAND, use_pruning=True),
        lambda: peer(cycles, 2, search.BAND, max_dist=fifth * 1.001),
    )
    ours = batch / STRANGERS
    measured = f"{theirs / ours:.0f}x ({1e3 * ours:.2f} ms against {1e3 * theirs:.0f} ms)"
    yield f"Search of {count:,} templates, mean of {STRANGERS} strangers", measured, "50x"
    yield "The same, once, with the processor's caches cold", f"{theirs / cold:.0f}x", ""
    yield "The same, with the peer told beforehand how far off the fifth best is", f"{told / ours:.0f}x", ""
    yield "The same, with no signatures to prune by", f"{theirs / bare:.0f}x", ""
    yield Headline(
        "DTW",
        f"{dtw_ratio:.0f} times the speed of dtaidistance's C code; "
        f"{count:,} templates are searched in {1e3 * ours:.1f} ms",
    )


def _population(rng, count, people):
    """Templates that vary between and within people as a few rendered people's walks do."""
    rendered = [[e.features for e in rendered_examples(UNSEEN + 8 * n)] for n in range(people)]
    first = rendered[0][0]
    ends = np.cumsum([first.cycle.size, *map(len, first.parts)])[:-1]
    flat = [
        np.array([np.concatenate([w.cycle.ravel(), *w.parts]) for w in walks], np.float32)
        for walks in rendered
    ]
    means = np.array([walks.mean(0) for walks in flat])
    within = np.concatenate([walks - walks.mean(0) for walks in flat])

    def draw(deviations, size):
        return rng.standard_normal((size, len(deviations)), np.float32) @ deviations / len(deviations) ** 0.5

    persons = means.mean(0) + draw(means - means.mean(0), count // WALKS_EACH)
    walks = (persons.repeat(WALKS_EACH, 0) + draw(within, count)).astype(np.int16)
    features = [
        replace(first, cycle=cycle.reshape(first.cycle.shape), parts=tuple(parts))
        for cycle, *parts in (np.split(walk, ends) for walk in walks)
    ]
    return make_templates(features, load_parameters("builtin"))
