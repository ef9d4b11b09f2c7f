"""The warping, projection and search kernels, against plain Python."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgegait.match import dtw, search
from edgegait.match.parameters import Projection
from edgegait.match.template import TEMPLATE

seeds = st.integers(0, 2**32 - 1)


def plain_dtw(probe, reference, band):
    local = np.abs(probe[:, None].astype(int) - reference).sum(2).tolist()
    row = {0: local[0][0]}
    for x in range(1, len(probe)):
        centre = x * (len(reference) - 1) // (len(probe) - 1)
        row = {
            y: min(row.get(y - step, math.inf) for step in (0, 1, 2)) + local[x][y]
            for y in range(max(centre - band, 0), min(centre + band + 1, len(reference)))
        }
    return min(row.get(len(reference) - 1, math.inf), dtw.UNREACHABLE)


@given(seeds, st.integers(1, 30), st.integers(1, 30), st.integers(1, 70), st.integers(0, 12))
def test_distance_and_path_obey_the_thesis(seed, frames, length, values, band):
    rng = np.random.default_rng(seed)
    probe = rng.integers(0, 256, (frames, values), np.uint8)
    references = rng.integers(0, 256, (3, length, values), np.uint8)
    expected = [plain_dtw(probe, reference, band) for reference in references]
    assert dtw.distances(probe, references, band).tolist() == expected

    path = dtw.path(probe, references[0], band)
    if expected[0] == dtw.UNREACHABLE:
        assert path == []
    else:
        assert (path[0], path[-1], len(path)) == (0, length - 1, frames)
        assert set(np.diff(path)) <= {0, 1, 2}
        assert np.abs(probe.astype(int) - references[0][path]).sum() == expected[0]


def test_the_largest_input_does_not_overflow():
    white = np.full((dtw.MAX_FRAMES, dtw.MAX_VALUES), 255, np.uint8)
    assert dtw.distances(white, np.zeros_like(white)[None], 3)[0] == 255 * white.size < dtw.UNREACHABLE


@pytest.mark.parametrize("shape", [(dtw.MAX_FRAMES + 1, 16), (4, dtw.MAX_VALUES + 1), (0, 16)])
def test_input_past_the_limits_is_refused(shape):
    with pytest.raises(ValueError, match="need"):
        dtw.distances(np.zeros(shape, np.uint8), np.zeros((1, *shape), np.uint8), 1)


def random_templates(rng, count):
    """Near copies of a few, so that pruning has close calls and ties to get right."""
    templates = np.zeros(count, TEMPLATE)
    kinds, noise = rng.integers(0, 4, count), int(rng.choice([1, 2, 30]))
    for field, low in (("signature", -90), ("cycle", 0)):
        shape = TEMPLATE[field].shape
        templates[field] = rng.integers(low, low + 180, (4, *shape))[kinds] + rng.integers(
            0, noise, (count, *shape)
        )
    templates["doubt"] = rng.integers(-2, 3, count) / 64
    return templates


@given(seeds, st.integers(0, 150), st.integers(1, 40))
def test_pruned_search_gives_the_best_five_of_a_full_scan(seed, count, people):
    rng = np.random.default_rng(seed)
    probe, enrolled = (templates := random_templates(rng, count + 1))[0], templates[1:]
    owners = rng.integers(0, people, count).astype(np.int32)
    cycles = np.ascontiguousarray(enrolled["cycle"])
    warped = np.minimum(*(dtw.distances(np.roll(probe["cycle"], n, 0), cycles, search.BAND) for n in (0, 8)))
    squares = ((enrolled["signature"].astype(int) - probe["signature"]) ** 2).sum(1)
    full = (squares + search.WARP_WEIGHT * warped) / search.UNRELATED + enrolled["doubt"] + probe["doubt"]
    best = {}
    for template in np.argsort(full, kind="stable"):
        best.setdefault(owners[template], template)

    nearest, distances = search.Searcher(enrolled, owners).nearest(probe, 5)
    assert nearest.tolist() == list(best.values())[:5]
    assert distances == pytest.approx(full[nearest], abs=1e-5)


def test_a_walk_that_begins_on_the_other_foot_is_the_same_walk():
    enrolled = random_templates(np.random.default_rng(1), 1)
    enrolled["doubt"] = 0
    probe = enrolled.copy()
    probe["cycle"] = np.roll(probe["cycle"], 8, axis=1)
    assert search.Searcher(enrolled, np.zeros(1, np.int32)).nearest(probe[0], 5)[1].tolist() == [0]


def test_projection_is_exact_at_its_limits():
    rng = np.random.default_rng(2)
    matrix = np.vstack([rng.integers(-127, 128, (3, 4096)), np.full(4096, 127)]).astype(np.int8)
    values = np.vstack([rng.integers(-2047, 2048, 4096), np.full(4096, 2047)]).astype(np.int16)
    projection = Projection(np.full(4096, -2047, np.int16), matrix, np.ones(4, np.float32))
    expected = (values.astype(np.int64) + 2047) @ matrix.T
    assert np.array_equal(projection.apply(values), expected.astype(np.float32))
