"""The default recogniser's scoring model: how much likelier a walk is from one person than from a stranger.

The log-likelihood ratio of two walks is a weighted sum of `Terms`. The parameters hold a set of weights for
each `Sharing` of a camera.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from edgegait.match import dtw
from edgegait.match.features import BLOCKS, PHASES
from edgegait.match.template import LENGTH, SHARES, SPREAD, TEMPLATE, TRUNK, Templates
from edgegait.types import F64, I32, U8

BAND = dtw.thesis_band(2 * PHASES, 2 * PHASES)
UNRELATED = 1.13 * SPREAD * TEMPLATE["cycle"].itemsize  # the warping distance between cycles of pure noise
POOLING = 0.12  # 0 would average a person's walks, and a large value would take the likeliest

# These set only where each term bends.
CADENCE_SPREAD, STEP_SPREAD = 0.06, 0.08  # as shares: about one person's from day to day
TURN = 0.45  # radians
FAR_TURN = (0.45, 0.75)  # in the cosine of the slant: from the first to the second, two views stop comparing
FULL_FRAMES = 20
ROUGHNESS = (0.2, 0.5)
SLIGHT_DISTORTION = 0.1  # the network reads this much at any camera
# Maps the mean cosine between strangers to the part that is taken off: none up to a good camera's, then all.
LIKENESS = (0.08, 0.25, 0.8), (0.0, 0.25, 0.8)


class Sharing(IntEnum):
    """What is known of the camera that saw a walk, and whether it saw the enrolled one too."""

    UNKNOWN = 0  # it may have, and may make strangers look alike
    # At these, the likeness that the camera gives to all who pass has been taken off.
    OTHER = 1
    SAME = 2


class Terms(NamedTuple):
    """What is known of some pairs of walks."""

    constant: F64
    # How alike they are.
    signature: F64  # the cosine of their signatures
    changed_trunk: F64  # the trunk's part of that, as far as a coat or bag has changed it
    warping: F64  # the likeness of their half-cycles of width vectors, by DTW
    cadence: F64
    step: F64
    # How they were seen. Where that differs or is poor, one person looks less alike, and so do two.
    turn: F64  # between their views, from 0 to 1
    turned_signature: F64
    outfit: F64  # how much the coat or bag differs, from 0 to 1
    sparsity: F64  # of their frames
    roughness: F64  # of their masks
    # Two walks that are both unlike the usual resemble each other for that alone.
    distortion: F64
    oddness: F64


CONSTANT, SIGNATURE, TURNED, TURNED_SIGNATURE = map(
    Terms._fields.index, ("constant", "signature", "turn", "turned_signature")
)


def from_either_foot(cycle: U8) -> tuple[U8, U8]:
    """Which foot a walk began on is not known (Kale, 2.6.1)."""
    return cycle, np.roll(cycle, PHASES, 0)


def terms_of(probe: np.void, enrolled: Templates) -> F64:
    """(enrolled, terms). All fade to 0 where the views are too far apart to say anything."""
    products = enrolled["signature"].astype(np.int32) * probe["signature"]
    blocks = products.reshape(len(enrolled), len(BLOCKS), -1).sum(2) / LENGTH**2
    signature = blocks.sum(1)
    warped = [dtw.distances(each, enrolled["cycle"], BAND) for each in from_either_foot(probe["cycle"])]
    one, others = probe["traits"], enrolled["traits"]

    def apart(trait: str) -> F64:
        return np.asarray(np.abs(others[trait] - one[trait]), np.float64)

    def unlike(trait: str, spread: float) -> F64:
        mean = np.maximum((others[trait] + one[trait]) / 2, 0.2)
        return np.asarray(np.log1p((apart(trait) / (mean * spread)) ** 2))

    def log_product(trait: str, least: float, most: float) -> F64:
        return np.asarray(np.log(np.clip(one[trait], least, most) * np.clip(others[trait], least, most)))

    turn, outfit = 1 - np.exp(-((apart("slant") / TURN) ** 2)), np.tanh(apart("coat") / 2 + apart("backpack"))
    terms = Terms(
        constant=np.ones(len(enrolled)),
        signature=signature,
        changed_trunk=outfit * (blocks[:, TRUNK].sum(1) - SHARES[TRUNK].sum() * signature),
        warping=1 - np.minimum(*warped) / UNRELATED,
        cadence=unlike("cadence", CADENCE_SPREAD),
        step=unlike("step", STEP_SPREAD) * (1 - turn),
        turn=turn,
        turned_signature=turn * signature,
        outfit=outfit * (1 - turn),
        sparsity=2 * np.log(FULL_FRAMES) - log_product("frames", 1, FULL_FRAMES),
        roughness=log_product("roughness", *ROUGHNESS) - 2 * np.log(ROUGHNESS[0]),
        distortion=np.maximum(np.minimum(one["distortion"], others["distortion"]) - SLIGHT_DISTORTION, 0),
        oddness=np.maximum(np.minimum(one["oddness"], others["oddness"]), 0) * (1 - turn),
    )
    relevance = np.interp(np.abs(np.cos(one["slant"]) - np.cos(others["slant"])), FAR_TURN, (1, 0.01))
    return np.asarray(np.column_stack(terms) * relevance[:, None])


def less_likeness(terms: F64, usual: F64) -> F64:
    """With the signature's cosine measured from the `usual` one between strangers here, and not from 0."""
    usual, less = np.interp(usual, *LIKENESS), terms.copy()
    for term, scale in ((SIGNATURE, CONSTANT), (TURNED_SIGNATURE, TURNED)):
        less[:, term] = (terms[:, term] - usual * terms[:, scale]) / (1 - usual)
    return less


def pooled(values: F64, log_ratios: F64, terms: F64, starts: I32) -> F64:
    """(people, ...) the mean over each person's walks, which begin at `starts`.

    Likelier walks count for more, and so do those in the probe's view. One person's walks share their
    errors, so their ratios must not be added.
    """
    weights = terms[:, CONSTANT] * np.exp(POOLING * np.clip(log_ratios, -100, 100) - terms[:, TURNED])
    sums = np.add.reduceat((values.T * weights).T, starts)
    return np.asarray((sums.T / np.add.reduceat(weights, starts)).T)


def probabilities(log_ratios: F64, people: int) -> F64:
    """That the walker is each candidate. Beforehand a stranger is as likely as all enrolled people together.

    So a larger gallery asks more of a match, and strangers are named no more often than in a small one.
    """
    return np.asarray(np.exp(log_ratios - np.logaddexp.reduce(np.append(log_ratios, np.log(people)))))
