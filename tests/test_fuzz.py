"""A short, seeded run of each target of tools/fuzz."""

import random
import zlib

import pytest
from fuzzing import TARGETS, attempt
from fuzzing.mutation import mutate

from edgegait.errors import GalleryError
from edgegait.gallery import codec

SLOW = {"face", "frigate", "peer", "recording", "shared", "backup", "boot", "parameters"}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # numpy's, of the nonsense that it is given
@pytest.mark.parametrize("name", TARGETS)
def test_damaged_input_is_taken_or_refused_with_its_cause(name):
    target, rng = TARGETS[name], random.Random(1)
    samples = target.samples()
    assert all(attempt(target, sample) for sample in samples)
    damaged = [mutate(rng.choice(samples), target.syntax, rng) for _ in range(30 if name in SLOW else 150)]
    assert {attempt(target, data) for data in damaged} == {True, False}


def test_a_small_stored_walk_cannot_inflate_without_end():
    with pytest.raises(GalleryError, match="too large"):
        codec.decode(b"\x01" + zlib.compress(bytes(40 * 2**20), 1))
