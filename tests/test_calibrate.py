"""Fitting and calibration."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from realistic import walk as walk_of

from edgegait.config.stages import MatchSettings
from edgegait.evaluate.calibration import fit_weights, threshold_for
from edgegait.evaluate.comparisons import held_out
from edgegait.evaluate.example import Example
from edgegait.evaluate.site import calibrate, examples_in
from edgegait.gallery.index import GalleryIndex, sample_of
from edgegait.gallery.store import Gallery
from edgegait.match import load_recogniser
from edgegait.match.features import describe
from edgegait.match.parameters import load_parameters
from edgegait.match.score import CONSTANT, Sharing, probabilities


@pytest.fixture(scope="module")
def site():
    return {str(seed): [walk_of(seed, take) for take in range(3)] for seed in range(12)}


@pytest.fixture(scope="module")
def examples(site):
    return [Example(person, "", "", describe(walk)) for person, walks in site.items() for walk in walks]


@pytest.mark.parametrize("people", [15, 100, 500])
def test_one_threshold_holds_the_rate_of_false_names_in_any_gallery(people):
    rng = np.random.default_rng(0)
    weights = fit_weights(
        np.vander(rng.normal(0.4, 0.1, 2000), 2), np.vander(rng.logistic(0.9, 0.04, 200_000), 2)
    )
    strangers = np.sort(rng.logistic(0.9, 0.04, (5000, people)))[:, :5]
    named = [probabilities(np.polyval(weights, row), people)[0] > threshold_for(0.01) for row in strangers]
    assert 0.004 < np.mean(named) < 0.016


def test_folds_share_nobody(examples):
    folds = [[{each.person for each in side} for side in fold] for fold in held_out(examples, 0)]
    assert all(not probed & rest and len(probed | rest) == 12 for probed, rest in folds)
    assert sum(len(probed) for probed, _ in folds) == 12


def test_parameters_that_suit_a_site_are_kept(examples):
    shipped = calibrate(examples, load_parameters("builtin"), 0.02).parameters
    result = calibrate(examples, shipped, 0.02)
    assert not result.refitted
    assert (result.parameters.key, result.parameters.threshold) == (shipped.key, threshold_for(0.02))


def test_a_few_people_make_every_ratio_as_strict_as_the_one_that_needs_it_most(examples, monkeypatch):
    start, needed = load_parameters("builtin"), {Sharing.UNKNOWN: -2, Sharing.OTHER: -1, Sharing.SAME: 1}
    monkeypatch.setattr("edgegait.evaluate.site._shift", lambda _, __, sharing: needed[sharing])

    def shifts():
        return (calibrate(examples, start, 0.01).parameters.weights - start.weights)[:, CONSTANT]

    assert shifts() == pytest.approx([-2, -2, -2])
    monkeypatch.setattr("edgegait.evaluate.site.TRUSTED_PEOPLE", 12)
    assert shifts() == pytest.approx([-2, -1, 1])


def test_a_site_whose_camera_distorts_everyone_is_refitted(examples):
    rng = np.random.default_rng(1)
    bias = [
        rng.normal(0, 0.3 * block.std(), block.shape).astype(np.float32)
        for block in examples[0].features.blocks
    ]
    distorted = [
        replace(each, features=replace(each.features, blocks=tuple(map(np.add, each.features.blocks, bias))))
        for each in examples
    ]
    result = calibrate(distorted, load_parameters("builtin"), 0.01)
    assert result.refitted
    assert result.named_refitted > result.named_before + 0.2


def test_the_command_writes_parameters_that_recognise_the_gallery(tmp_path, site):
    def run():
        words = [
            "calibrate",
            "--db",
            tmp_path / "g.db",
            "--out",
            tmp_path / "site.npz",
            "--false-names",
            "0.5",
        ]
        return subprocess.run([sys.executable, "-m", "edgegait", *words], capture_output=True, text=True)

    refused = run()
    assert refused.returncode == 1
    assert "takes 8 people with two walks each, and there are 0" in refused.stderr
    with Gallery(tmp_path / "g.db") as gallery:
        shipped = load_recogniser(MatchSettings())
        for person, walks in site.items():
            gallery.enrol(person, [sample_of(walk, shipped, "gate") for walk in walks])
        assert f'parameters = "{tmp_path}/site.npz"' in run().stdout
        recogniser = load_recogniser(MatchSettings(parameters=str(tmp_path / "site.npz")))
        snapshot = GalleryIndex(gallery, recogniser).refresh()
    best = snapshot.index.rank(recogniser.template(walk_of(7, take=9)))[0]
    assert snapshot.names[best.person] == "7"
    assert best.score > recogniser.threshold == threshold_for(0.005)


def test_a_large_gallery_is_sampled_and_people_with_several_walks_come_first(site, tmp_path, monkeypatch):
    monkeypatch.setattr("edgegait.evaluate.site.MOST_PEOPLE", 3)
    with Gallery(tmp_path / "gallery.db") as gallery:
        shipped = load_recogniser(MatchSettings())
        for person, walks in site.items():
            gallery.enrol(
                person, [sample_of(walk, shipped, "gate") for walk in walks[: 1 + (int(person) < 2)]]
            )
        people = [example.person for example in examples_in(gallery)]
    assert (len(people), people.count("0"), people.count("1")) == (5, 2, 2)
