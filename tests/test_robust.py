"""Medians and percentiles, against numpy's."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgegait.robust import median, percentile


@given(st.integers(0, 2**32 - 1), st.sampled_from([None, 0, 1, 2, -1]), st.floats(0, 100))
def test_they_are_numpys(seed, axis, percent):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 256, rng.integers(1, 6, 3), np.uint8)
    assert np.array_equal(median(values, axis), np.median(values, axis))
    assert np.allclose(percentile(values, percent, axis), np.percentile(values.astype(float), percent, axis))
