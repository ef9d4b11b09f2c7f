"""Walks of the realistic people of tools/population, whom nothing was fitted on."""

from dataclasses import replace
from functools import cache

from population.camera import Camera
from population.outfit import Outfit
from population.person import Person
from population.walks import render

from edgegait.gait.normalise import to_walk

FIRST_UNSEEN = 600_000
# The share of strangers that each of the shipped parameters may name.
MOST_STRANGERS = {"builtin": 0.04, "rendered": 0.02}


@cache
def level_camera(number=0):
    """One that sees walkers from the side, in square pixels, and hangs straight."""
    cameras = map(Camera, range(FIRST_UNSEEN + 1000 * number, FIRST_UNSEEN + 1000 * (number + 1)))
    return next(
        each
        for each in cameras
        if (each.kind, each.pixel_aspect, each.size) == ("level", 1, (320, 240))
        and each.fps >= 12.5
        and max(abs(each.roll_deg), abs(each.paths[0].heading_deg)) < 3
    )


@cache
def walk(person, take=0, day=0, camera=0):
    """Odd takes go the other way. Each day has its own clothes and bags."""
    outfit = Outfit(Person(FIRST_UNSEEN + person), day)
    return to_walk(render(outfit, level_camera(camera), take, (-1) ** take)[0])


def with_optics(found, optics):
    return replace(found, recording=replace(found.recording, optics=optics))
