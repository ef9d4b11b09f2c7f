"""A walk comes out the same however the camera hangs."""

from dataclasses import replace

import numpy as np
import pytest

from edgegait import sim
from edgegait.evaluate.rendered import walks_in
from edgegait.gait.rectify import rectify, slant_of


def walk_at(roll_deg=0, **how):
    scene = sim.crossing(sim.Person.from_seed(3), fps=12.5, **how)
    (walk,) = walks_in(replace(scene, camera=replace(scene.camera, roll_deg=roll_deg)).masks())
    return walk


def difference(one, other):
    return np.abs(one.silhouettes.mean(0) - other.silhouettes.mean(0)).sum()


def upright(walk):
    return rectify(walk, slant_of(walk))


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("roll_deg", [-10, 6])
def test_a_rolled_camera_is_undone(roll_deg, direction):
    level, rolled = walk_at(direction=direction), walk_at(roll_deg, direction=direction)
    assert abs(np.degrees(np.arctan(slant_of(rolled).roll))) == pytest.approx(abs(roll_deg), abs=1.5)
    assert difference(upright(level), upright(rolled)) < difference(level, rolled) / 3


def test_a_diagonal_is_not_taken_for_a_roll():
    towards, away = (slant_of(walk_at(azimuth_deg=each, elevation_deg=12)) for each in (40, -40))
    assert max(abs(towards.roll), abs(away.roll)) < 0.05
    assert towards.floor > 0.1 > -0.1 > away.floor
