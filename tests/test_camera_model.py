"""A camera learns its geometry from rendered passers, keeps it, and starts again when it is moved."""

import itertools
import sqlite3
import zlib
from contextlib import closing
from dataclasses import replace
from functools import cache

import cv2
import msgspec
import numpy as np
import pytest
from node_rig import ADA, Site, cli, pictures
from walking import altered, crossing

from edgegait import sim
from edgegait.clock import Moment
from edgegait.config.load import Config
from edgegait.config.stages import CameraSettings, GaitSettings
from edgegait.errors import GalleryError
from edgegait.evaluate.rendered import walks_in
from edgegait.events import Candidate, Reason
from edgegait.gait.camera.floor import stature_of
from edgegait.gait.camera.model import MEMORY, CameraModel, Learned
from edgegait.gait.camera.passers import ANONYMOUS, Passers, Sum
from edgegait.gait.rectify import rectify, slant_of
from edgegait.gait.view.optics import Optics
from edgegait.gallery import codec
from edgegait.gallery.cameras import SETTLE_S, WRITE_INTERVAL_S, CameraNote
from edgegait.gallery.database import Database
from edgegait.gallery.index import Snapshot, sample_of
from edgegait.gallery.store import Gallery
from edgegait.match import load_recogniser
from edgegait.match.default import DefaultIndex
from edgegait.pipeline.pipeline import Pipeline

LEVEL = sim.Camera()
ROLLED = sim.Camera(roll_deg=8)
HIGH = sim.Camera(distance_m=4.5, elevation_deg=25, fov_deg=66, roll_deg=-3)
USUAL = sim.Person.from_seed(3)


def of_height(height_m):
    return replace(USUAL, build=replace(USUAL.build, height_m=height_m))


def scene(camera, person, **how):
    person = sim.Person.from_seed(person) if isinstance(person, int) else person
    return sim.Scene([sim.walk_across(person, camera, **how)], camera, fps=10)


@cache
def walk(camera, person, **how):
    (found,) = walks_in(scene(camera, person, **how).masks())
    return found


def passers(camera):
    ways = itertools.product((0, 35, -25), (1, -1))
    return [walk(camera, seed, azimuth_deg=angle, direction=way) for seed, (angle, way) in enumerate(ways)]


def squeezed(frames):
    return altered(frames, lambda image, _: cv2.resize(image, (240, 240), interpolation=cv2.INTER_NEAREST))


def seen(model, found):
    """The walk as that camera would report it now."""
    model.look(found.recording.frame_size, CameraSettings())
    return replace(found, recording=replace(found.recording, optics=model.optics(Optics())))


def taught(walks, model=None):
    model = model or CameraModel("door")
    for each in walks:
        model.learn(seen(model, each))
    return model


def ratio(model, probe, enrolled):
    probe, enrolled = (stature_of(seen(model, each)) for each in (probe, enrolled))
    return model.height_log_ratios(probe, enrolled[None])[0]


@pytest.mark.parametrize("camera", [LEVEL, ROLLED, HIGH])
def test_roll_and_tilt_are_learned(camera):
    learned = taught(passers(camera)).learned
    assert learned.walks == 6
    assert learned.hang.roll_deg == pytest.approx(camera.roll_deg, abs=0.8)
    assert learned.hang.tilt_deg(camera.focal_px / 320) == pytest.approx(camera.elevation_deg, abs=3)


def test_a_learned_roll_stands_a_frontal_walker_upright():
    frontal = walk(ROLLED, 7, azimuth_deg=90)
    alone, helped = (slant_of(each).roll for each in (frontal, seen(taught(passers(ROLLED)), frontal)))
    true = np.tan(np.radians(ROLLED.roll_deg))
    assert abs(helped - true) < min(0.012, abs(alone - true))


@pytest.mark.parametrize("directions", [(1,), (1, -1)])
def test_a_resident_who_stoops_is_not_taken_for_a_roll(directions):
    stooping = replace(USUAL, gait=replace(USUAL.gait, lean_deg=14))
    walks = [walk(LEVEL, stooping, direction=each) for each in directions]
    assert abs(taught(walks * 100).learned.hang.roll_deg) < 0.5


def test_a_walk_that_contradicts_the_learned_roll_is_believed():
    rolled = walk(ROLLED, 7)
    model = taught(passers(LEVEL) * 5)
    assert slant_of(seen(model, rolled)).roll == pytest.approx(slant_of(rolled).roll, abs=0.015)


def test_a_lens_is_learned_unless_it_is_given():
    def scanned(seed=0, fov_deg=None, configured_deg=None):
        pipeline = Pipeline(Config(gait=GaitSettings(fov_deg=configured_deg)), masks=True, camera=camera)
        frames = crossing(seed, azimuth_deg=60, fov_deg=32, distance_m=8, fps=12.5).masks()
        *_, last = pipeline.scan(replace(frame, fov_deg=fov_deg) for frame in frames)
        return last.walk.recording.optics

    camera = CameraModel()
    found = [scanned(seed) for seed in range(6)]
    assert found[0] == Optics()
    assert found[-1].fov_deg == pytest.approx(32, abs=3)
    assert scanned(0, 62.2).fov_deg == pytest.approx(62.2)
    assert scanned(0, 62.2, 40).fov_deg == pytest.approx(40)


def test_squeezed_pixels_are_learned_and_undone():
    walks = [each for seed in range(5) for each in walks_in(squeezed(scene(LEVEL, seed).masks()))]
    model = taught(walks)
    assert model.learned.pixel_aspect == pytest.approx(4 / 3)
    true, before, after = (
        rectify(each, slant_of(each)).silhouettes.mean(0)
        for each in (walk(LEVEL, 0), walks[0], seen(model, walks[0]))
    )
    assert np.abs(after - true).sum() < np.abs(before - true).sum() / 3

    held, told = CameraModel(), CameraModel()
    told.look((240, 240), CameraSettings(pixel_aspect=1))
    for each in walks:
        held.learn(each, enrolling=True)
        told.learn(each)
    assert held.learned.pixel_aspect == told.learned.pixel_aspect == 1


def test_a_resident_with_short_steps_does_not_change_the_pixel_shape():
    shuffling = walk(LEVEL, replace(USUAL, gait=replace(USUAL.gait, stride=0.6 * USUAL.gait.stride)))
    model = taught([shuffling] * 50)
    assert model.learned.sums["widths"][2] / model.learned.sums["widths"][0] < -0.4
    assert model.learned.pixel_aspect == 1


@pytest.mark.parametrize("camera", [LEVEL, HIGH])
def test_height_tells_people_apart_on_other_paths_once_the_floor_is_known(camera):
    enrolled = walk(camera, of_height(1.78))
    same, other = (walk(camera, of_height(each), take=1, behind_m=1.2, direction=-1) for each in (1.78, 1.62))
    assert max(abs(ratio(CameraModel("door"), each, enrolled)) for each in (same, other)) < 0.7
    model = taught(passers(camera))
    assert ratio(model, same, enrolled) > 0.8
    assert -2.4 < ratio(model, other, enrolled) < -1.5


@pytest.mark.parametrize("camera", [sim.Camera(distance_m=4, elevation_deg=2), sim.Camera(elevation_deg=30)])
def test_a_walker_is_as_tall_from_the_front_as_from_the_side(camera):
    """At a doorbell the nearer foot would shorten them, and at a high corner lengthen them."""
    camera = replace(camera, fov_deg=60)
    side = stature_of(walk(camera, USUAL))
    fronts = [stature_of(walk(camera, USUAL, azimuth_deg=90, direction=way)) for way in (1, -1)]
    there = [
        np.polyval(np.polyfit(each["y"], np.exp(each["log_height"]), 2), side["y"][1]) for each in fronts
    ]
    assert np.log(there).mean() == pytest.approx(side["log_height"][1], abs=0.012)


def test_a_doorbell_s_first_walks_on_another_path_do_not_speak_against_a_resident():
    doorbell = sim.Camera(distance_m=3.5, elevation_deg=4, fov_deg=80)
    enrolled = [walk(doorbell, USUAL, direction=way) for way in (1, -1)]
    further = walk(doorbell, USUAL, take=1, behind_m=1.0)
    assert ratio(taught(enrolled), further, enrolled[0]) > -0.2


def test_two_residents_on_their_own_paths_are_not_made_equally_tall():
    tall, short = walk(LEVEL, of_height(1.85), behind_m=0.7), walk(LEVEL, of_height(1.66))
    assert ratio(taught([tall, short] * 200), tall, short) < 0.3


def test_heights_count_only_within_the_present_placement():
    model, one = taught(passers(LEVEL)), walk(LEVEL, 0)
    before = stature_of(seen(model, one))
    assert model.height_log_ratios(before, before[None])[0] > 1
    model.start_again()
    after = stature_of(seen(model, one))
    assert (model.height_log_ratios(after, np.array([before, after])) > 0).tolist() == [False, True]
    assert not model.height_log_ratios(before, np.array([before, after])).any()
    assert ratio(CameraModel(), one, one) == 0


def test_a_move_during_a_break_is_noticed_and_a_child_is_no_move():
    model = taught(passers(LEVEL) * 8)
    placement = model.learned.placement
    model.pause()
    taught(
        [walk(LEVEL, of_height(1.2))] * 12 + passers(LEVEL) * 4 + [walk(LEVEL, of_height(1.2))] * 60, model
    )
    assert model.learned.placement == placement
    model.pause()
    taught(passers(ROLLED) * 2, model)
    assert model.learned.placement != placement
    assert model.learned.hang.roll_deg == pytest.approx(8, abs=1)


def test_a_move_that_only_the_walks_show_keeps_the_passers_mean_as_a_few_people_s():
    model, mean = taught(passers(LEVEL) * 8), np.array([0.1, -0.2])
    model.learned = before = replace(model.learned, passers=Passers("key", Sum(50 * mean, 50), Sum(0 * mean)))
    model.pause()
    after = taught(passers(ROLLED) * 2, model).learned
    assert after.placement != before.placement
    assert after.passers.crowd.total / after.passers.crowd.people == pytest.approx(mean)
    assert after.passers.crowd.anonymous and after.passers.crowd.people == ANONYMOUS

    for change in (CameraModel.start_again, lambda model: model.look((640, 480), CameraSettings())):
        change(model := CameraModel("door", before))
        assert not model.learned.passers.everyone.people


def test_a_slow_change_is_followed():
    model = taught([walk(LEVEL, 0)] * MEMORY)
    placement = model.learned.placement
    taught([walk(sim.Camera(roll_deg=1), 0)] * (2 * MEMORY), model)
    first, last = (
        taught([walk(each, 0)] * 200).learned.hang.roll for each in (LEVEL, sim.Camera(roll_deg=1))
    )
    assert model.learned.placement == placement
    assert (model.learned.hang.roll - first) / (last - first) > 0.8


@pytest.mark.parametrize(
    ("size", "settings"), [((640, 480), CameraSettings()), ((320, 240), CameraSettings(rotation=180))]
)
def test_another_picture_is_another_placement(size, settings):
    model = taught(passers(LEVEL))
    begun, placement = seen(model, walk(LEVEL, 0)), model.learned.placement
    model.look((320, 240), CameraSettings(timeout_s=9))
    assert model.learned.walks == 6
    model.look(size, settings)
    model.learn(begun)
    assert model.learned.walks == 0
    assert model.learned.placement not in (0, placement)


def test_a_camera_that_is_turned_starts_again():
    frame = next(iter(crossing().frames()))
    view = cv2.resize(np.random.default_rng(0).integers(40, 220, (12, 16), np.uint8), (320, 240))
    pipeline, placements = Pipeline(Config(), camera=CameraModel("door")), []
    recogniser = load_recogniser(Config().match)
    snapshot = Snapshot(recogniser, recogniser.index([]), {}, {})
    for _ in range(3):
        pipeline.advice.add_walk(Reason.TOO_STEEP)
    for index in range(40):
        image = view if index < 16 else view[::-1].copy()
        pipeline.feed(replace(frame, index=index, time_s=index / 2, image=image), snapshot, Moment.now())
        placements.append((pipeline.view, pipeline.camera.learned.placement))
    assert [view for view, _ in dict.fromkeys(placements)] == ["ok", "moved"]
    assert placements[0][1] != placements[-1][1]
    pipeline.advice.add_frame(19.6)  # so that the camera is not a slow one
    assert pipeline.advice.fault is None


class Spy:
    """A recogniser and index that notes how many walks the camera had learned at each ranking."""

    threshold = 0.5

    def __init__(self):
        self.walks_learned = []

    def template(self, found):
        return b""

    def rank(self, template, camera=None):
        self.walks_learned.append(camera.learned.walks)
        return [Candidate("ada", 0.8)]


def test_a_walk_is_ranked_before_it_is_learned():
    spy, pipeline = Spy(), Pipeline(Config(), masks=True)
    snapshot = Snapshot(spy, spy, {"ada": "Ada"}, {})
    for seed in range(5):
        spy.walks_learned.clear()
        outputs = [
            pipeline.feed(each, snapshot, Moment.now()) for each in squeezed(scene(LEVEL, seed).masks())
        ]
        outputs.append(pipeline.finish(snapshot, Moment.now()))
        assert [each.person for output in outputs for each in output.events] == ["ada"]
        assert set(spy.walks_learned) == {seed}
    assert pipeline.camera.learned.pixel_aspect > 1


def test_a_stored_walk_carries_what_was_learned_and_is_still_the_same_walk(tmp_path):
    plain = walk(ROLLED, 0)
    later, recogniser = seen(taught(passers(ROLLED)), plain), load_recogniser(Config().match)
    assert codec.decode(codec.encode(later.recording)).optics == later.recording.optics != Optics()
    with Gallery(tmp_path / "g.db") as gallery:
        gallery.enrol("Ada", [sample_of(plain, recogniser, "")])
        assert gallery.owners(sample_of(later, recogniser, "")) == {"Ada"}
        assert not gallery.owners(sample_of(walk(ROLLED, 0, take=1), recogniser, ""))


@pytest.mark.parametrize(
    "change", [{"pixel_aspect": 0.0}, {"placement": -1}, {"roll": np.nan}, {"roll_doubt": 0.0}]
)
def test_stored_optics_that_are_no_cameras_are_refused(change):
    recording = seen(taught(passers(LEVEL)), walk(LEVEL, 0)).recording
    optics = recording.optics
    if hasattr(optics.hang, *change):
        change = {"hang": replace(optics.hang, **change)}
    size, masks, _ = msgspec.msgpack.decode(zlib.decompress((data := codec.encode(recording))[1:]))
    plain = msgspec.msgpack.encode([size, masks, replace(optics, **change)])
    with pytest.raises(GalleryError, match="camera"):
        codec.decode(data[:1] + zlib.compress(plain))


def existing(path):
    gallery = Gallery(path)
    gallery.enrol("Ada", [sample_of(walk(LEVEL, 0), load_recogniser(Config().match), "")])
    return gallery


def at(uptime_s):
    return Moment(1.8e9 + uptime_s, "boot", uptime_s)


def test_a_folder_that_cannot_be_read_does_not_stop_the_keeping_of_a_camera(tmp_path):
    unreadable = tmp_path / ("x" * 300) / "g.db"  # its error, like a failing card's, is not "no such file"
    CameraNote(Database(unreadable), "door").keep(CameraModel().learned, at(0))
    assert not list(tmp_path.iterdir())


def test_a_camera_is_kept_by_name_and_written_seldom(tmp_path):
    with existing(tmp_path / "g.db") as gallery:

        def stored(name="door"):
            return CameraNote(gallery.database, name).load()

        note = CameraNote(gallery.database, "door")
        model = taught(passers(HIGH)[:1], note.load())
        note.keep(model.learned, at(0))
        assert stored().learned.walks == 0
        note.keep(model.learned, at(SETTLE_S))
        note.keep(taught(passers(HIGH), model).learned, at(WRITE_INTERVAL_S))
        assert stored().learned.walks == 1
        note.keep(model.learned, at(SETTLE_S + WRITE_INTERVAL_S))
        assert stored().optics(Optics()) == model.optics(Optics())
        assert note.since == at(0).text
        assert stored("gate").learned.walks == 0
        model.start_again()
        note.keep(model.learned, at(2 * WRITE_INTERVAL_S), at_once=True)
        assert stored().learned.placement == model.learned.placement


@pytest.mark.parametrize("damage", ["a bit", "foreign", "another shape", "no number"])
def test_a_record_that_cannot_be_trusted_means_starting_again(tmp_path, damage):
    learned = taught(passers(LEVEL)).learned
    if damage == "another shape":
        learned = replace(learned, sums={**learned.sums, "tilt": np.zeros(3)})
    elif damage == "no number":
        learned = replace(learned, sums={**learned.sums, "floor": learned.sums["floor"] * np.nan})
    with existing(tmp_path / "g.db") as gallery:
        CameraNote(gallery.database, "door").keep(learned, at(0), at_once=True)
        with closing(sqlite3.connect(tmp_path / "g.db")) as db, db:
            note = msgspec.json.decode(db.execute("SELECT note FROM notes").fetchone()[0])
            if damage == "a bit":
                note["record"] = note["record"][:900] + "ABCD" + note["record"][904:]
            elif damage == "foreign":
                note = {"record": b"\x07", "checksum": zlib.crc32(b"\x07")}
            db.execute("UPDATE notes SET note = ?", [msgspec.json.encode(note)])
        loaded = CameraNote(gallery.database, "door").load().learned
    assert (loaded.walks, loaded.placement) == (0, Learned().placement)


def test_a_node_keeps_its_camera_across_a_restart_and_shows_it(tmp_path, mosquitto):
    site, shown = Site(tmp_path / "g.db", mosquitto), []
    site.enrol("Ada", ADA)
    for count in (1, 2):
        with site.online("mqtt.status_interval_s=0.2") as (camera, operator):
            camera.show(pictures(ADA))
            status = operator.next("status", lambda it, n=count: (it["learned"] or {}).get("walks") == n)
            shown.append(status["learned"])
    assert shown[0]["since"] == shown[1]["since"]
    assert abs(shown[1]["roll_deg"]) < 1.5


def test_enroll_keeps_a_named_camera_and_identify_starts_from_it_and_keeps_nothing(tmp_path, monkeypatch):
    db, clips = tmp_path / "g.db", [tmp_path / f"{take}.mkv" for take in range(3)]
    for take, clip in enumerate(clips):
        sim.write_video(clip, scene(ROLLED, 1, take=take).masks(), fps=10)
    cli("enroll", "Ada", *clips[:2], "--masks", "--db", db, "--camera", " door ")
    cli("enroll", "Ada", clips[2], "--masks", "--db", db)
    with Gallery(db) as gallery:
        kept = CameraNote(gallery.database, "door").load().learned
        stored = sorted((each.optics for _, each in gallery.recordings()), key=lambda it: -it.placement)
    assert (kept.walks, kept.hang.roll_deg) == (2, pytest.approx(8, abs=1))
    assert [each.placement for each in stored] == [kept.placement, kept.placement, 0]

    before, known = db.read_bytes(), []
    monkeypatch.setattr(
        "edgegait.cli.recognition.usable_cores", lambda: 1
    )  # a worker would fill its own list
    monkeypatch.setattr(DefaultIndex, "rank", lambda _, __, camera: known.append(camera.learned.walks) or [])
    for camera, expected in ((["--camera", "door"], {2, 3}), (["--camera", "gate"], {0, 1}), ([], {0})):
        known.clear()
        cli("identify", *clips[:2], "--masks", "--db", db, *camera)
        assert set(known) == expected
    assert db.read_bytes() == before
    assert "camera's name cannot be empty" in cli("identify", clips[0], "--db", db, "--camera", "", code=1)
