"""The warping and projection kernels, against plain Python."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgegait.match import dtw
from edgegait.native.linear import FULL_SCALE, Linear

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
    references = rng.integers(0, 256, (1 + seed % 18, length, values), np.uint8)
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


def test_a_linear_layer_is_exact_at_its_limits():
    rng, inputs = np.random.default_rng(2), 4096
    matrix = np.vstack([rng.integers(-127, 128, (3, inputs)), np.full(inputs, 127)]).astype(np.int8)
    values = np.vstack([rng.integers(-FULL_SCALE, FULL_SCALE, inputs), *np.full((2, inputs), FULL_SCALE)])
    values[0, 0], values[2] = FULL_SCALE, -FULL_SCALE
    layer = Linear(matrix, np.ones(4, np.float32), np.zeros(4, np.float32))
    assert np.array_equal(layer(values.astype(np.int16)), (values @ matrix.T).astype(np.float32))


@given(seeds, st.integers(1, 300), st.integers(1, 9), st.sampled_from([0, 1e-9, 1, 1e9]))
def test_a_linear_layer_errs_by_no_more_than_its_rounding(seed, inputs, outputs, size):
    rng = np.random.default_rng(seed)
    weights, bias = rng.normal(size=(outputs, inputs)), size * rng.normal(size=outputs)
    weights[0] *= seed % 2  # an output that is always its bias
    values = (size * rng.normal(size=(2, 3, inputs))).astype(np.float32)
    layer = Linear.quantise(weights, bias)
    assert (np.abs(layer.weights - weights).max(1) <= np.abs(weights).max(1) / 253).all()
    rounding = np.abs(values).max(-1, keepdims=True) / FULL_SCALE / 2 * np.abs(layer.weights).sum(1)
    assert (np.abs(layer(values) - (values @ layer.weights.T + bias)) <= 1.01 * rounding + 1e-6 * size).all()
    assert np.array_equal(layer(values[1, 2]), layer(values)[1, 2])


def test_a_centred_layer_takes_its_centre_to_zero():
    rng = np.random.default_rng(3)
    weights, centre = rng.normal(size=(8, 100)), rng.integers(0, FULL_SCALE, 100).astype(float)
    centre[0] = FULL_SCALE
    assert np.abs(Linear.centred(weights, centre)(centre)).max() < 0.05
