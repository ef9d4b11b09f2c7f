"""The research recordings that the shipped parameters are fitted and checked on."""

import os
import tarfile
import tempfile
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are small, and more threads only spin

from edgegait.evaluate.example import Example
from edgegait.evaluate.extraction import extract, labelled_walks
from edgegait.evaluate.fit import fit_parameters, scatters
from edgegait.evaluate.layouts import read_entries
from edgegait.evaluate.rendered import rendered_examples
from edgegait.node.config import Config

PRIOR_PEOPLE = 80
ROUNDS = 4


def read_passages(folder: Path):
    """Every walk of `walks.csv`, as a node at default settings finds it. Archives beside it are unpacked."""
    with tempfile.TemporaryDirectory() as scratch:
        for archive in folder.glob("*.tar.xz"):
            with tarfile.open(archive) as tar:
                tar.extractall(scratch, filter="data")
        entries = read_entries(folder / "walks.csv", [Path(scratch)])
        return [passage for entry in entries for passage in extract(entry, Config())]


def rendered(people: int):
    return [example for person in range(people) for example in rendered_examples(person)]


def builtin_fitter(passages):
    """A function that makes the `builtin` parameters, with some people left out."""
    examples = [Example.of(entry.who, entry.dataset, walk) for entry, walk in labelled_walks(passages)]
    prior = scatters(rendered(PRIOR_PEOPLE))
    return lambda without=(): fit_parameters([e for e in examples if e.person not in without], prior, ROUNDS)
