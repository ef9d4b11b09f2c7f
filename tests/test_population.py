"""The rendered population that the recogniser is fitted on."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from population import raster
from population.camera import Camera
from population.motion import Manner
from population.outfit import Outfit
from population.person import Person
from population.rig import FOOT, edges_of
from population.walks import render, walks_of

from edgegait.gait.normalise import to_walk
from edgegait.gallery import codec


@pytest.fixture(scope="module")
def walks():
    return [walk for person in range(0, 200, 10) for walk in walks_of(person)]


def test_the_same_seeds_give_the_same_walk():
    def walk(take):
        return codec.encode(render(Outfit(Person(1), 0), Camera(2), take)[0])

    assert walk(0) == walk(0) != walk(1)


def test_every_mask_is_whole_in_the_picture_and_cut_to_its_bounds(walks):
    for recording, _ in walks:
        width, height = recording.frame_size
        assert len(recording.silhouettes) >= 6
        for each in recording.silhouettes:
            assert 0 < each.left < width - each.width and 0 < each.top < height - each.height
            assert all(edge.any() for edge in (*each.mask[[0, -1]], *each.mask.T[[0, -1]]))


def test_side_views_show_the_true_cadence_and_direction(walks):
    sides = [(to_walk(recording), truth) for recording, truth in walks if truth.azimuth_deg < 15]
    errors = [abs(walk.rhythm.cadence_hz / truth.cadence_hz - 1) for walk, truth in sides]
    assert len(sides) > 50 and np.quantile(errors, 0.9) < 0.05
    assert all(walk.trajectory.sideways * np.cos(np.radians(truth.heading_deg)) > 0 for walk, truth in sides)


def test_a_person_has_pairs_that_share_the_day_the_camera_both_and_neither():
    pairs = list(combinations([truth for _, truth in walks_of(3)], 2))
    assert len({(a.day == b.day, a.camera == b.camera) for a, b in pairs}) == 4
    assert {a.direction * b.direction for a, b in pairs if (a.day, a.camera) == (b.day, b.camera)} == {1, -1}


def test_ten_people_pass_each_camera():
    passes = {(truth.camera, truth.person) for person in range(5, 21) for _, truth in walks_of(person)}
    assert Counter(camera for camera, _ in passes)[4] == 10


@pytest.mark.parametrize("seed", range(8))
def test_a_foot_on_the_floor_neither_sinks_nor_slides(seed):
    outfit, rng = Outfit(Person(seed), 0), np.random.default_rng(seed)
    moves = Manner(outfit, rng).transforms(100, 25, rng)
    x, _, z = (moves[:, FOOT] @ [outfit.sole[1], outfit.person.joints[FOOT, 1], outfit.sole[2], 1]).T
    down = np.maximum(z[1:], z[:-1]) < 0.004
    assert z.min() > -0.005 and down.mean() > 0.2
    assert np.abs(np.diff(x))[down].mean() < 0.15 * np.diff(x).mean()


def test_overlapping_faces_cover_their_union():
    square = np.array([[0, 2, 1], [0, 3, 2]])
    faces = np.vstack([square, square + 4]).astype(np.int32)
    edges, sides, signs = edges_of(faces)
    xs, ys = np.array([[1, 5, 5, 1, 3, 7.5, 7.5, 3], [1, 1, 4, 4, 2, 2, 6, 6]], np.float32)
    mesh = faces.astype(np.uint32), edges.astype(np.uint32), sides.astype(np.uint32), signs
    expected = np.zeros((8, 9))
    expected[1:4, 1:5] = expected[2:6, 3:7] = 1
    expected[2:6, 7] = 0.5
    assert np.array_equal(raster.cover(xs, ys, mesh, 9, 8).reshape(8, 9), expected)
