"""The research recordings that the shipped parameters are fitted and checked on."""

import os
import subprocess
import tarfile
import tempfile
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are small, and more threads only spin

import numpy as np
from figures import without_figures
from population.walks import GROUP, Camera, Outfit, Person, on_day, render, walks_of

from edgegait.config.load import load_config
from edgegait.config.stages import MatchSettings
from edgegait.evaluate.comparisons import Comparisons, compare, compare_taught, reached
from edgegait.evaluate.example import Example, labels_of
from edgegait.evaluate.extraction import extract, labelled_walks
from edgegait.evaluate.fit import (
    FALSE_NAMES,
    HOME,
    THRESHOLD,
    fit_parameters,
    fit_projections,
    priors_of,
    with_weights,
)
from edgegait.evaluate.invariant import UNSELECTED, Site, calibrate, fit_joints, sites_of
from edgegait.evaluate.layouts import read_entries
from edgegait.evaluate.rendered import roaming_walks
from edgegait.evaluate.variants import with_variants
from edgegait.gait.normalise import to_walk
from edgegait.match.features import describe
from edgegait.match.methods.synthesis import Synthesis
from edgegait.match.score import CONSTANT, Sharing

# Rendered people on whom the network was not trained.
PRIOR_PEOPLE, CALIBRATION_PEOPLE = range(100_000, 100_800), range(200_000, 200_400)
DOORS, DOOR_OUTFITS, DOOR_DAYS = range(300_000, 300_240, GROUP), 5, 15
SIMULATOR_PEOPLE = 100
VIEW_STEP = 0.4  # radians; views this far apart are settings of their own
ODD_CAMERAS = 16  # that are imitated at each site
ROAMING_PEOPLE, SYNTHESIS_PEOPLE = 100, 25  # the second only calibrate, so fewer do
ROUNDS = 2
LARGE = 30  # people in a gallery


def filtered_passages(passages, filters, step=1, settings=()):
    """The same recordings through ffmpeg's `filters`, which keep one frame in `step`."""
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        for entry in dict.fromkeys(passage.entry for passage in passages):
            path = Path(scratch, entry.path.name)
            subprocess.run(
                ["ffmpeg", "-v", "error", "-nostdin", "-i", entry.path, "-vf", filters, "-crf", "16", path],
                check=True,
            )
            passes = tuple((first // step, last // step) for first, last in entry.passes)
            found += extract(replace(entry, path=path, passes=passes), load_config(None, settings))
    return found


def read_passages(folder: Path, settings=()):
    """Every walk of `walks.csv`, as a node with these settings finds it. Archives beside it are unpacked."""
    with tempfile.TemporaryDirectory() as scratch:
        for archive in folder.glob("*.tar.xz"):
            with tarfile.open(archive) as tar:
                tar.extractall(scratch, filter="data")
        config = load_config(None, settings)
        entries = read_entries(folder / "walks.csv", [Path(scratch)])
        return [passage for entry in entries for passage in extract(entry, config)]


@cache
def priors():
    """The simulator's plainer people are among them, since the demo and users' own trials show those."""
    walks = chain(
        (("simulator", *each) for each in roaming(SIMULATOR_PEOPLE)),
        (("population", str(n), to_walk(each)) for n in PRIOR_PEOPLE for each, _ in walks_of(n)),
    )
    described = ((site, person, describe(walk)) for site, person, walk in walks)
    return priors_of(
        [
            Example(person, site, str(round(features.conditions.slant / VIEW_STEP)), features)
            for site, person, features in described
        ]
    )


@cache
def taught():
    """People who pass one camera daily and wear their outfits again, which no recording shows."""
    examples = []
    for door in DOORS:
        camera = Camera(door)
        for person in map(Person, range(door, door + GROUP)):
            outfits = [Outfit(person, each) for each in range(DOOR_OUTFITS)]
            for day in range(DOOR_DAYS):
                walk = to_walk(render(on_day(outfits[day % DOOR_OUTFITS], day), camera, 0, (-1) ** day)[0])
                examples.append(Example(str(person.seed), str(door), str(day), describe(walk)))
    return examples


def rendered_parameters():
    """Each group of people who share their cameras is a site."""
    walks = (
        (str(person), str(person // GROUP), f"{truth.camera} {truth.path}", to_walk(recording))
        for person in CALIBRATION_PEOPLE
        for recording, truth in walks_of(person)
    )
    examples = with_variants(walks, 4)
    parameters = without_figures(fit_projections([], priors()))
    found = Comparisons.joined([*compare(examples, parameters, 0), *compare_taught(taught(), parameters)])
    return steepened(with_weights(parameters, found), found)


def steepened(parameters, found):
    """With each ratio stretched about a home's bar, until a large gallery names strangers as often as a home.

    A straight fit is too strict there, but it takes hundreds of people to see that far into the tail.
    """
    weights, bar = parameters.weights.copy(), np.log(HOME * THRESHOLD / (1 - THRESHOLD))
    for sharing, own in zip(Sharing, weights, strict=True):
        home, large = (
            reached(found, sharing, own, FALSE_NAMES[sharing] / people) for people in (HOME, LARGE)
        )
        own *= (scale := np.log(LARGE / HOME) / (large - home))
        own[CONSTANT] += bar * (1 - scale)
    return replace(parameters, weights=weights)


@cache
def _roaming_recordings(person: int):
    return [walk.recording for walk in roaming_walks(person)]


def roaming(people: int):
    """(person, walk) for rendered people who walk every way."""
    return ((f"roaming:{n}", to_walk(each)) for n in range(people) for each in _roaming_recordings(n))


def _labels(entry):
    """CASIA-C's paces and bag were filmed in one night at one camera, so they are no other setting."""
    person, site, setting = labels_of(entry)
    return person, site, "night" if site == "casia-c" else setting


def builtin_fitter(passages):
    """A function that makes the `builtin` parameters, with some people left out."""
    examples = with_variants(
        ((*_labels(entry), walk) for entry, walk in labelled_walks(passages)), ODD_CAMERAS
    )
    return lambda without=(): fit_parameters(
        [e for e in examples if e.person not in without], priors(), ROUNDS, without_figures, taught()
    )


def invariant_fitter(passages):
    """The same for the measure and calibration of `joints` or `synthesis`, which take every frame."""
    described = {
        "joints": (UNSELECTED, ROAMING_PEOPLE),
        "synthesis": (Synthesis(MatchSettings()), SYNTHESIS_PEOPLE),
    }
    sites = {
        method: [*sites_of(measure, passages), Site.of(measure, roaming(people))]
        for method, (measure, people) in described.items()
    }

    def fit(settings, without=()):
        kept = [site.without(without) for site in sites[settings.method]]
        if settings.method == "joints":
            return fit_joints(kept)
        return Synthesis(settings), calibrate(Synthesis(settings), kept)

    return fit
