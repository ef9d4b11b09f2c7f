"""Shorthands for the tests that watch rendered walkers."""

from dataclasses import replace

from edgegait import sim
from edgegait.config.stages import GaitSettings, VisionSettings
from edgegait.gait.finder import WalkFinder


def crossing(seed=1, **options):
    return sim.crossing(sim.Person.from_seed(seed), **options)


def altered(frames, change):
    """`change(image, time_s)` gives each new picture."""
    return (replace(frame, image=change(frame.image.copy(), frame.time_s)) for frame in frames)


def scan(frames, vision, gait, *, masks=False):
    """The finder's sightings of one scene, with no camera model."""
    finder = WalkFinder(vision, gait, masks=masks)
    for frame in frames:
        yield from finder.feed(frame)
    yield from finder.finish()


def endings(frames, masks=False, **vision):
    """The last sighting of everything that moved."""
    sightings = scan(frames, VisionSettings(**vision), GaitSettings(), masks=masks)
    return [sighting for sighting in sightings if sighting.ended]


def walks(frames, masks=False, **vision):
    return [sighting.walk for sighting in endings(frames, masks, **vision) if sighting.walk]


def walk_of(seed, **options):
    """One pass, from its true masks."""
    (walk,) = walks(crossing(seed, **options).masks(), masks=True)
    return walk
