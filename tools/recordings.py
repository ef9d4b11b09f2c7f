"""The research recordings that the shipped parameters are fitted and checked on."""

import os
import tarfile
import tempfile
from functools import cache
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are small, and more threads only spin

from edgegait.config.load import load_config
from edgegait.config.stages import MatchSettings
from edgegait.evaluate.example import Example
from edgegait.evaluate.extraction import extract, labelled_walks
from edgegait.evaluate.fit import fit_parameters, scatters
from edgegait.evaluate.invariant import UNSELECTED, Site, calibrate, fit_joints, sites_of
from edgegait.evaluate.layouts import read_entries
from edgegait.evaluate.rendered import rendered_examples, roaming_walks
from edgegait.gait.normalise import to_walk
from edgegait.match.methods.synthesis import Synthesis

PRIOR_PEOPLE = 80
ROAMING_PEOPLE, SYNTHESIS_PEOPLE = 100, 25  # the second only calibrate, so fewer do
ROUNDS = 4


def read_passages(folder: Path, settings=()):
    """Every walk of `walks.csv`, as a node with these settings finds it. Archives beside it are unpacked."""
    with tempfile.TemporaryDirectory() as scratch:
        for archive in folder.glob("*.tar.xz"):
            with tarfile.open(archive) as tar:
                tar.extractall(scratch, filter="data")
        config = load_config(None, settings)
        entries = read_entries(folder / "walks.csv", [Path(scratch)])
        return [passage for entry in entries for passage in extract(entry, config)]


def rendered(people: int):
    return [example for person in range(people) for example in rendered_examples(person)]


@cache
def _roaming_recordings(person: int):
    return [walk.recording for walk in roaming_walks(person)]


def roaming(people: int):
    """(person, walk) for rendered people who walk every way."""
    return ((f"roaming:{n}", to_walk(each)) for n in range(people) for each in _roaming_recordings(n))


def builtin_fitter(passages):
    """A function that makes the `builtin` parameters, with some people left out."""
    examples = [Example.of(entry.who, entry.dataset, walk) for entry, walk in labelled_walks(passages)]
    prior = scatters(rendered(PRIOR_PEOPLE))
    return lambda without=(): fit_parameters([e for e in examples if e.person not in without], prior, ROUNDS)


def invariant_fitter(passages):
    """The same for the measure and calibration of `joints` or `synthesis`."""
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
