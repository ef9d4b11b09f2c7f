"""Keeps the figures of `edgegait.sim`, which the demo and users' trials show, from looking alike.

They differ from people all in the same few ways, and no trait of a walk shows that as odd.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from edgegait import sim
from edgegait.evaluate.fit import block_of
from edgegait.evaluate.rendered import walks_in
from edgegait.match.features import describe
from edgegait.native.linear import Linear

SEEDS = range(400_000, 400_090)
DIRECTIONS = 4  # of each block; with none, 15% of the figures are taken for one of ten others


@cache
def _figures():
    scenes = (
        sim.crossing(sim.Person.from_seed(seed), direction=(-1) ** seed, fps=(12, 15, 25)[seed % 3])
        for seed in SEEDS
    )
    return [describe(walk) for scene in scenes for walk in walks_in(scene.masks())]


def without_figures(parameters):
    """Each block's projection, blind to the directions in which the figures lie furthest from its centre."""
    blocks = []
    for number, block in enumerate(parameters.blocks, 1):
        values = block(block_of(_figures(), number))
        shared = np.linalg.svd(values / np.linalg.norm(values, axis=1, keepdims=True))[2][:DIRECTIONS]
        rest = np.eye(len(block.bias)) - shared.T @ shared
        blocks.append(Linear.quantise(rest @ block.weights, rest @ block.bias))
    return replace(parameters, blocks=tuple(blocks))
