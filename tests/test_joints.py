"""Markerless joints, their rectification, and the recognisers that look through the view."""

import json
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from walking import crossing, walk_of, walks

from edgegait import sim
from edgegait.cli import edgegait
from edgegait.config.stages import INVARIANT, MatchSettings
from edgegait.evaluate.selection import select, weighted_criterion
from edgegait.events import Candidate, Unfit
from edgegait.gait.joints import fourier
from edgegait.gait.joints.rectify import limb_angles, rectify
from edgegait.gait.joints.stride import find_stride
from edgegait.gait.normalise import to_walk
from edgegait.match import load_recogniser
from edgegait.match.default import DefaultIndex
from edgegait.sim.camera import project

LEG_JOINTS = [
    [sim.JOINTS.index(f"{side}_{name}") for name in ("hip", "knee", "ankle")] for side in ("left", "right")
]
PEOPLE = range(20, 26)
cached_walk = cache(lambda seed, **options: walk_of(seed, fps=12.5, **options))


def stride_and_truth(seed, **options):
    scene = crossing(seed, **options)
    stride = find_stride(walks(scene.masks(), masks=True)[0])
    return stride, scene.walkers[0].poses(stride.pose.times_s), scene


@pytest.mark.parametrize(("size", "direction", "most_deg"), [((580, 436), 1, 1.3), ((146, 110), -1, 2.0)])
def test_angles_from_the_side_are_right_and_left_stays_left(size, direction, most_deg):
    stride, truth, _ = stride_and_truth(3, size=size, direction=direction)
    errors = np.abs(stride.angles_deg - truth.angles_deg[..., :2])
    assert errors.mean() < most_deg and errors.max() < 12


@pytest.mark.parametrize("azimuth_deg", [40, -40])
def test_rectification_undoes_the_view_with_no_calibration(azimuth_deg):
    stride, truth, scene = stride_and_truth(3, azimuth_deg=azimuth_deg, fov_deg=62, distance_m=4.5)
    before, after = (
        np.abs(each - truth.angles_deg[..., :2]).mean()
        for each in (stride.image_angles_deg, stride.angles_deg)
    )
    assert after < 3 and before > 2 * after
    assert stride.rectified.period_s == pytest.approx(scene.walkers[0].gait.period_s, rel=0.02)
    pixels = project(scene.camera.matrix, truth.joints_m[:, LEG_JOINTS])[0] + 0.5
    assert np.abs(stride.pose.joints[:, :, :3] - pixels).mean() < 0.012 * stride.walk.trajectory.height.mean()


def test_heel_strikes_lie_along_the_path():
    stride, truth, scene = stride_and_truth(4, azimuth_deg=35, elevation_deg=15)
    assert len(stride.pose.heel_strikes) == pytest.approx(2 * np.ptp(truth.phase), abs=1.5)
    ends = project(scene.camera.matrix, truth.joints_m[[0, -1], 0] * (1, 1, 0))[0]
    x, y = ends[1] - ends[0]
    assert stride.pose.direction_deg == pytest.approx(np.degrees(np.arctan2(y, x)), abs=3)


@pytest.mark.parametrize(("heading_deg", "elevation_deg"), [(0, 0), (50, 10), (215, 30)])
def test_exact_joints_rectify_exactly_through_any_camera(heading_deg, elevation_deg):
    times_s = np.arange(90) / 25
    phases = 2 * np.pi * fourier.of_legs(times_s / 1.1)
    angles = np.stack([0.4 * np.sin(phases), 0.6 + 0.5 * np.cos(phases - 0.4)], axis=-1)
    limbs = -1j * np.exp(1j * np.stack([angles[..., 0], angles[..., 0] - angles[..., 1]], -1)) * (0.43, 0.41)
    flat = np.cumsum(np.insert(limbs, 0, (1.2 * times_s[:, None] - 2 + 0.9j) * [1, 1], axis=2), axis=2)
    floor = (flat.real + 1j * np.array([[0.08], [-0.08]])) * np.exp(1j * np.radians(heading_deg))
    camera = sim.Camera(elevation_deg=elevation_deg, fov_deg=70, roll_deg=4)
    pixels = project(camera.matrix, np.stack([floor.real, floor.imag, flat.imag], axis=-1))[0]
    found = rectify(times_s, pixels, rough_period_s=1.04)
    assert found.period_s == pytest.approx(1.1, abs=0.005)
    assert np.abs(limb_angles(found.points) - np.degrees(angles)).max() < 0.5
    heading = camera.matrix[:, :2] @ (np.cos(np.radians(heading_deg)), np.sin(np.radians(heading_deg)))
    assert np.allclose(
        found.epipole / np.linalg.norm(found.epipole), heading / np.linalg.norm(heading), atol=0.01
    )
    assert rectify(times_s[:20], pixels[:20], rough_period_s=1.04) is None


def test_the_criterion_is_the_papers():
    values = np.array([[0.0], [1.0], [3.0], [2.2], [10.0], [11.0]])
    # With three walks each the weights are 4 and 1. The fourth walk lies among the other person's.
    by_walk = [4 / 5, 4 / 5, 1 / 5, 0, 4 / 5, 4 / 5]
    assert weighted_criterion(values, list("aaabbb"))(frozenset({0})) == pytest.approx(np.mean(by_walk))


def test_selection_floats_back_from_a_greedy_first_choice_and_drops_noise():
    worth = {frozenset({0}): 5, frozenset({1, 2}): 9, frozenset({0, 1, 2}): 8, frozenset({0, 1}): 6}
    assert select(lambda subset: worth.get(subset, 1), features=5, goal=4) == [1, 2]
    rng, people = np.random.default_rng(0), np.repeat(np.arange(20), 4)
    values = rng.normal(size=(80, 8))
    values[:, [2, 5, 6]] = 0.1 * values[:, [2, 5, 6]] + rng.normal(size=(20, 3))[people]
    assert select(weighted_criterion(values, people.astype(str).tolist()), 8, 6) == [2, 5, 6]


@cache
def enrolled(method):
    recogniser = load_recogniser(MatchSettings(method))
    return recogniser, [(str(seed), recogniser.template(cached_walk(seed))) for seed in PEOPLE]


@pytest.mark.parametrize(("method", "least"), [("default", 6), ("joints", 6), ("synthesis", 3)])
def test_people_enrolled_from_the_side_are_found_at_an_angle_and_strangers_are_not_named(method, least):
    recogniser, gallery = enrolled(method)
    probes = {str(seed): recogniser.template(cached_walk(seed, take=1, azimuth_deg=30)) for seed in PEOPLE}
    bests = {person: recogniser.index(gallery).rank(probe)[0] for person, probe in probes.items()}
    assert sum(best.person == person and not best.fallback for person, best in bests.items()) >= least
    for person, probe in probes.items():
        others = recogniser.index(pair for pair in gallery if pair[0] != person)
        assert others.rank(probe)[0].score < recogniser.threshold


@pytest.mark.parametrize(("doubt", "is_named"), [(0.9, True), (1.1, False)])
def test_a_lowered_threshold_does_not_lower_the_fallback_s(monkeypatch, doubt, is_named):
    recogniser = load_recogniser(MatchSettings("joints", threshold=0.5))
    plain = [Candidate("30", 1 - doubt * (1 - recogniser.fallback.threshold))]
    monkeypatch.setattr(DefaultIndex, "rank", lambda *_: plain)
    front = recogniser.template(cached_walk(30, take=0, azimuth_deg=90))
    (best,) = recogniser.index([("30", front)]).rank(front)
    assert (best.fallback, best.score >= recogniser.threshold) == (Unfit.TOO_FRONTAL, is_named)


@pytest.mark.parametrize("method", INVARIANT)
def test_a_walk_that_does_not_suit_falls_to_the_default_with_its_reason(method):
    (recogniser, gallery), default = enrolled(method), load_recogniser(MatchSettings())
    front, again, side = (cached_walk(30, take=n, azimuth_deg=angle) for n, angle in enumerate((90, 90, 0)))
    index = recogniser.index([*gallery, ("30", recogniser.template(front))])
    best = index.rank(recogniser.template(again))[0]
    plain = default.index([*enrolled("default")[1], ("30", default.template(front))]).rank(
        default.template(again)
    )
    assert (best.person, best.fallback) == ("30", Unfit.TOO_FRONTAL)
    assert (best.score >= recogniser.threshold) == (plain[0].score >= default.threshold)

    brief = to_walk(replace(side.recording, silhouettes=side.recording.silhouettes[:12]))
    assert index.rank(recogniser.template(brief))[0].fallback is Unfit.TOO_SHORT
    index = recogniser.index([*gallery, ("30", recogniser.template(brief))])
    best = index.rank(recogniser.template(side))[0]
    assert (best.person, best.fallback) == ("30", Unfit.NO_TEMPLATE)
    assert recogniser.index([]).rank(recogniser.template(side)) == []


def test_a_fusion_keeps_the_reason():
    recogniser = load_recogniser(MatchSettings(fuse=("joints",)))
    template = recogniser.template(cached_walk(30, take=0, azimuth_deg=90))
    assert recogniser.index([("30", template)]).rank(template)[0].fallback is Unfit.TOO_FRONTAL


def test_the_commands_run_on_casia_b_as_it_is_laid_out(tmp_path, monkeypatch):
    def cli(*words, code=0):
        settings = ["--set", "match.method=joints", "--set", "camera.fps=12.5", "--set", "gallery.path=g.db"]
        done = CliRunner().invoke(edgegait, [*settings, *words], catch_exceptions=False)
        assert done.exit_code == code, done.output
        return done

    monkeypatch.chdir(tmp_path)
    for seed, take, angle in [*np.ndindex(3, 2, 2), (0, 0, 2)]:
        view = (54, 90, 0)[angle]
        (folder := tmp_path / f"b/{seed:03}/nm-0{take + 1}/{view:03}").mkdir(parents=True)
        for frame in crossing(seed, take=2 * angle + take, azimuth_deg=90 - view, fps=12.5).masks():
            cv2.imwrite(str(folder / f"{frame.index}.pgm"), frame.image)
    cells, means = map(json.loads, cli("eval", "b", "--views", "--json").stdout.splitlines())
    assert cells["rows"] == [[view, "100.0", "100.0"] for view in ("054-normal", "090-normal")]
    assert [row[1] for row in means["rows"]] == ["100.0"] * 3
    # With one walk each, a probe that matched itself would be the only way to be right.
    alone = json.loads(cli("eval", "b", "--views", "--json", "--probe", "000*").stdout.splitlines()[0])
    assert alone["rows"] == [["000-normal", "0.0"]]
    assert "no view is called" in cli("eval", "b", "--views", "--probe", "up", code=1).stderr

    cli("enroll", "Ada", "b/000/nm-01/090", "--masks")
    event = json.loads(cli("identify", "b/000/nm-01/000", "--masks", "--json").stdout.splitlines()[-1])
    assert (event["result"], event["fallback"]) == ("unknown", "too_frontal")
    for view, text in (("054", "before and after rectification"), ("000", "as the walk is too frontal")):
        cli("inspect", f"b/000/nm-01/{view}", "--masks", "--replace")
        assert text in (tmp_path / "inspect.html").read_text()
