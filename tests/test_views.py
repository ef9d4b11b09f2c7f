"""A walk's view, the lens, and view synthesis, on rendered walks whose geometry is known."""

import json
import stat
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
import tomlkit
from click.testing import CliRunner
from walking import altered, crossing, walk_of, walks

from edgegait import sim
from edgegait.cli import edgegait
from edgegait.config.stages import GaitSettings, MatchSettings, VisionSettings
from edgegait.errors import ConfigError
from edgegait.events import Unfit
from edgegait.gait.camera.lens import calibrated_optics, homography_of
from edgegait.gait.finder import WalkFinder
from edgegait.gait.outline import Outlines, measure
from edgegait.gait.view.geometry import fit_view, glance
from edgegait.gait.view.head import track_head
from edgegait.gait.view.optics import GIVEN_DOUBT, Optics, focal_of
from edgegait.gait.view.straight import sideways_segment, straight_segments, straightest
from edgegait.gait.view.synthesis import Plane, side_view
from edgegait.match.methods.sequence import nearness
from edgegait.match.methods.synthesis import Synthesis

KNOWN = Optics(focal_of(sim.Camera.fov_deg), GIVEN_DOUBT)


@cache
def known(seed=1, **options):
    walk = walk_of(seed, **options)
    return replace(walk, recording=replace(walk.recording, optics=KNOWN))


def found(frames, finder):
    sightings = [each for frame in frames for each in finder.feed(frame)] + finder.finish()
    return [each.walk for each in sightings if each.ended and each.walk]


def finder_with(**gait):
    return WalkFinder(VisionSettings(), GaitSettings(**gait), masks=True)


def overlap(first, second):
    """Of two walks' (silhouettes, phases), pooled over a half-cycle."""
    a, b = (np.tensordot(nearness(np.arange(8) / 8, phases), frames, 1) for frames, phases in (first, second))
    return np.minimum(a, b).sum() / np.maximum(a, b).sum()


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def cli(*words, code=0):
        done = CliRunner().invoke(
            edgegait, ["--set", "gallery.path=g.db", *map(str, words)], catch_exceptions=False
        )
        assert done.exit_code == code, done.output
        return done

    return cli


@pytest.mark.parametrize(
    ("azimuth_deg", "elevation_deg", "direction"),
    [(0, 6, -1), (30, 6, 1), (60, 6, -1), (45, 7.5, 1), (-40, 0, 1), (45, 28, 1), (88, 6, 1)],
    ids=["side", "nearing", "leaving", "head on the horizon", "level", "looking down", "frontal"],
)
def test_the_azimuth_is_right_and_says_how_sure_it_is(azimuth_deg, elevation_deg, direction):
    walk = known(azimuth_deg=azimuth_deg, elevation_deg=elevation_deg, direction=direction)
    view = fit_view(walk)
    error = abs(view.azimuth_deg - direction * azimuth_deg)
    assert error < min(2, 3 * view.azimuth_doubt_deg + 0.5) and view.azimuth_doubt_deg < 3
    assert glance(walk).azimuth_deg == pytest.approx(view.azimuth_deg, abs=2)
    assert len(straight_segments(walk)) == 1


def test_an_unknown_lens_shows_in_the_doubt():
    walk = walk_of(1, azimuth_deg=40, fov_deg=66, distance_m=4.5)
    view = fit_view(walk)
    assert 3 < view.azimuth_doubt_deg < 8
    assert abs(view.azimuth_deg - 40) < 2 * view.azimuth_doubt_deg


def test_a_fast_walker_at_an_angle_keeps_their_cadence():
    scene = crossing(0, azimuth_deg=54, speed=1.15)
    (walk,) = walks(scene.masks(), masks=True)
    assert walk.rhythm.cadence_hz == pytest.approx(2 / scene.walkers[0].gait.period_s, rel=0.04)


def test_the_particle_filter_keeps_to_the_head_when_the_masks_top_does_not():
    def aerial(image, time_s):
        rows, columns = np.nonzero(image)
        if len(rows) and round(25 * time_s) % 4 == 0:
            image[rows[0] - 6 : rows[0], columns[0] : columns[0] + 2] = 255
        return image

    tracks = []
    for walk in (known(), *walks(altered(crossing().masks(), aerial), masks=True)):
        masks = walk.recording.silhouettes
        crowns = track_head(walk, Outlines.of([measure(mask) for mask in masks]).centre)
        tracks.append({mask.frame: (mask.top, crown[1]) for mask, crown in zip(masks, crowns, strict=True)})
    clean, spoiled = (np.array([track[frame] for frame in tracks[1]]) for track in tracks)
    top_errors, crown_errors = np.abs(clean - spoiled).T
    assert top_errors.max() > 5
    # The worst single frame depends on how OpenCV's release rounds, so the spoiled frames are taken together.
    assert crown_errors[top_errors > 5].mean() < 1.5 and crown_errors.mean() < 0.7
    assert np.abs(clean[:, 1] - clean[:, 0]).mean() < 1.2


def test_a_walk_is_split_at_its_bend():
    person = sim.Person.from_seed(1)
    first = sim.Walker(person, (-2.6, -0.3), (0.3, -0.3))
    second = sim.Walker(person, (0.3, -0.3), (1.9, 1.6), start_s=first.end_s)
    (walk,) = found(sim.Scene([first, second]).masks(), finder_with(fov_deg=45))
    before, after = straight_segments(walk)
    assert walk.recording.silhouettes[after.start].time_s == pytest.approx(first.end_s, abs=0.3)
    stretch, view = sideways_segment(walk, 2)
    assert len(stretch.recording.silhouettes) in [each.stop - each.start for each in (before, after)]
    assert min(abs(view.azimuth_deg), abs(view.azimuth_deg + second.heading_deg)) < 5
    assert straightest(walk, walk.rhythm.steps - 1) is Unfit.CURVED
    assert straightest(walk, walk.rhythm.steps + 1) is Unfit.TOO_SHORT


def test_a_walk_of_known_azimuth_gives_the_lens():
    walk = walk_of(2, azimuth_deg=40, fov_deg=66, distance_m=4.5)
    assert calibrated_optics(walk, 40).fov_deg == pytest.approx(66, abs=2)


@pytest.mark.parametrize("azimuth_deg", [45, -45])
def test_a_synthesised_view_is_nearer_the_side_view_and_has_its_trunk(azimuth_deg):
    side, oblique = known(), known(azimuth_deg=azimuth_deg)
    truth, turned = (side_view(walk, Plane.of(walk, fit_view(walk))) for walk in (side, oblique))
    phases = side.rhythm.phases, oblique.rhythm.phases
    before = overlap(*zip((side.silhouettes, oblique.silhouettes), phases, strict=True))
    assert overlap(*zip((truth, turned), phases, strict=True)) > before + 0.03
    trunks = [frames[:, 14:24].mean() for frames in (truth, turned, oblique.silhouettes)]
    assert trunks[1] == pytest.approx(trunks[0], rel=0.15) and trunks[2] > 1.3 * trunks[0]


def test_a_homography_gives_the_side_view_of_a_treadmill():
    camera, scene = sim.Camera(), crossing(fps=12.5)
    corners = np.array([(0.3, 0.2), (0.7, 0.2), (0.7, 0.8), (0.3, 0.8)])
    skewed = np.array([(0.36, 0.16), (0.66, 0.23), (0.66, 0.76), (0.36, 0.86)])
    to_skewed = cv2.findHomography(corners * camera.size, skewed * camera.size)[0]

    def on_the_spot(image, time_s):
        columns = np.nonzero(image[:110])[1]
        inside = len(columns) and not image[:, [0, -1]].any()
        held = np.roll(image, 160 - round(columns.mean()), axis=1) if inside else 0 * image
        return cv2.warpPerspective(held, to_skewed, camera.size, flags=cv2.INTER_NEAREST)

    frames = list(altered(scene.masks(), on_the_spot))
    assert not found(frames, finder_with())
    pairs = tuple((tuple(seen), tuple(wanted)) for seen, wanted in zip(skewed, corners, strict=True))
    (walk,) = found(frames, finder_with(treadmill=True, homography=pairs))
    plane, legs = Plane.given(walk), np.s_[:, 44:]
    assert np.degrees(plane.slants.mean()) == pytest.approx(41, abs=6)
    truth = known().silhouettes[legs], known().rhythm.phases
    scores = [
        overlap(truth, (each[legs], walk.rhythm.phases))
        for each in (walk.silhouettes, side_view(walk, plane))
    ]
    assert scores[1] > scores[0]
    assert not isinstance(Synthesis(MatchSettings()).view(walk), Unfit)


def test_a_treadmill_shows_neither_a_lens_nor_an_azimuth(cli):
    def on_the_spot(image, time_s):
        columns = np.nonzero(image[:110])[1]
        inside = len(columns) and not image[:, [0, -1]].any()
        return np.roll(image, 160 - round(columns.mean()), axis=1) if inside else 0 * image

    sim.write_video("mill.mkv", altered(crossing(3).masks(), on_the_spot))
    mill = ("--set", "gait.treadmill=true")
    assert "no walk shows the lens" in cli(*mill, "lens", "mill.mkv", "--masks", code=1).stderr
    event = json.loads(cli(*mill, "identify", "mill.mkv", "--masks", "--json").stdout.splitlines()[-1])
    assert event["azimuth_deg"] is None and event["cadence"] > 0


@pytest.mark.parametrize(
    ("seen", "cause"),
    [
        ([(0, 0), (1, 0), (1, 1)], "at least 4"),
        ([(0, 0), (0.3, 0.3), (0.6, 0.6), (1, 1)], "on a line"),
        ([(0, 0), (1, 1), (1, 0), (0, 1)], "gait.homography"),
    ],
)
def test_point_pairs_that_fix_no_view_are_refused(seen, cause):
    with pytest.raises(ConfigError, match=cause):
        homography_of(tuple(zip(seen, [(0, 0), (1, 0), (1, 1), (0, 1)], strict=False)))


def test_height_tells_two_alike_walkers_apart_across_views_of_one_camera():
    person = sim.Person.from_seed(1)
    taller = replace(person, build=replace(person.build, height_m=1.08 * person.build.height_m))
    plain, fused = Synthesis(MatchSettings()), Synthesis(MatchSettings(fixed_camera=True))
    sides = [fused.view(walks(sim.crossing(each).masks(), masks=True)[0])[0] for each in (person, taller)]
    enrolled = {name: np.array([side[name] for side in sides]) for name in sides[0]}
    probe = fused.view(known(azimuth_deg=45))[0]
    own, other = fused.distances(probe, enrolled) / plain.distances(probe, enrolled)
    assert own < 1.1 and other > 1.25


def test_render_draws_a_walk_that_has_the_azimuth_asked_for(cli, tmp_path):
    sim.write_video("in.mkv", crossing(azimuth_deg=35).masks())
    assert "Wrote out.mp4" in cli("render", "in.mkv", "--masks", "--azimuth", -30, "--out", "out.mp4").stdout
    assert stat.S_IMODE((tmp_path / "out.mp4").stat().st_mode) == 0o600
    video, masks = cv2.VideoCapture("out.mp4"), []
    while (image := video.read()[1]) is not None:
        masks.append(replace(next(crossing().masks()), index=len(masks), time_s=len(masks) / 25, image=image))
    (walk,) = walks(altered(masks, lambda image, _: (image[..., 0] < 128) * np.uint8(255)), masks=True)
    assert fit_view(walk).azimuth_deg == pytest.approx(-30, abs=4)


def test_render_writes_over_another_recording_only_when_told_to(cli, tmp_path):
    sim.write_video("in.mkv", crossing(fps=12.5).masks(), 12.5)
    (other := tmp_path / "other.mp4").write_bytes(b"kept")
    words = ("render", "in.mkv", "--masks", "--out", other.name)
    assert "--replace" in cli(*words, code=1).stderr
    assert other.read_bytes() == b"kept"
    cli(*words, "--replace")
    assert other.read_bytes() != b"kept" and stat.S_IMODE(other.stat().st_mode) == 0o600


def test_render_and_lens_say_why_they_cannot(cli):
    sim.write_video("front.mkv", crossing(azimuth_deg=90, fps=12.5).masks(), 12.5)
    sim.write_video("side.mkv", crossing(fps=12.5).masks(), 12.5)
    sim.write_video("empty.mp4", sim.Scene([], duration_s=0.4).masks())
    assert "too frontal" in cli("render", "front.mkv", "--masks", "--out", "a.mp4", code=1).stderr
    assert "no walker" in cli("render", "empty.mp4", "--masks", "--out", "a.mp4", code=1).stderr
    assert "the recording itself" in cli("render", "empty.mp4", "--out", "empty.mp4", code=1).stderr
    assert "from a side view" in cli("lens", "side.mkv", "--masks", code=1).stderr


def test_lens_prints_the_config_and_events_carry_azimuth_and_cadence(cli):
    scene = crossing(azimuth_deg=45, direction=-1)
    sim.write_video("walk.mkv", scene.masks())
    for words, tolerance in ((("--azimuth", 45), 2), ((), 8)):
        printed = tomlkit.parse(cli("lens", "walk.mkv", "--masks", *words).stdout)
        assert printed["gait"]["fov_deg"] == pytest.approx(45, abs=tolerance)
    event = json.loads(
        cli("--set", "gait.fov_deg=45", "identify", "walk.mkv", "--masks", "--json").stdout.splitlines()[-1]
    )
    assert event["azimuth_deg"] == pytest.approx(-45, abs=2)
    assert event["cadence"] == pytest.approx(120 / scene.walkers[0].gait.period_s, abs=3)
