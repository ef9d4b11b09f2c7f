"""What a target is, and the one rendered walk that several need."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from edgegait import sim
from edgegait.config.load import Config
from edgegait.match import load_recogniser
from edgegait.pipeline.pipeline import Pipeline


class Target(NamedTuple):
    run: Callable  # of the bytes and an empty folder
    samples: Callable  # gives inputs that are taken, to start from
    syntax: object = None  # as `mutate` takes it


def texts(*samples):
    return lambda: [each.encode() for each in samples]


def argument(data):
    """As Python passes on a word of the command line, which cannot hold a zero byte."""
    return data.replace(b"\0", b"").decode(errors="surrogateescape")


@cache
def sighting():
    masks = sim.crossing(sim.Person.from_seed(1)).masks()
    return next(each for each in Pipeline(Config(), masks=True).scan(masks) if each.ended)


@cache
def recogniser():
    return load_recogniser(Config().match)
