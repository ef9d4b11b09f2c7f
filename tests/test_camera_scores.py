"""What the default recogniser makes of a camera: an odd one, one that many pass, and a home's."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
from realistic import MOST_STRANGERS, walk, with_optics

from edgegait.capture.frame import Frame
from edgegait.clock import Moment
from edgegait.config.load import Config
from edgegait.config.stages import CameraSettings, MatchSettings
from edgegait.gait.camera.model import CameraModel
from edgegait.gait.camera.passers import ANONYMOUS, Passers, Sum
from edgegait.gait.view.optics import Optics
from edgegait.gallery.cameras import CameraNote
from edgegait.gallery.index import Snapshot, sample_of
from edgegait.gallery.store import Gallery
from edgegait.match import load_recogniser
from edgegait.match.decision import named
from edgegait.match.template import TEMPLATE
from edgegait.pipeline.pipeline import Pipeline

SIZE = 320, 240
LANES = TEMPLATE["signature"].itemsize
ADAS, STRANGERS, ELSEWHERE = range(4), range(4, 20), range(20, 25)


@pytest.fixture(scope="module")
def recogniser():
    return load_recogniser(Config().match)


@pytest.fixture(scope="module", params=MOST_STRANGERS)
def either(request):
    """A recogniser with each of the shipped parameters, and the share of strangers that it may name."""
    return load_recogniser(MatchSettings(parameters=request.param)), MOST_STRANGERS[request.param]


def squeezed(image):
    return cv2.resize(image, (240, 240), interpolation=cv2.INTER_AREA)


def rolled(image):
    return cv2.warpAffine(image, cv2.getRotationMatrix2D((160, 100), 10, 0.85), SIZE)


def bent(image):
    y, x = np.mgrid[-120:120, -160:160].astype(np.float32)
    barrel = 1 + (x**2 + y**2) / 200**2
    return cv2.remap(image, 160 + x * barrel, 120 + y * barrel, cv2.INTER_LINEAR)


ODD = {
    "unflagged": squeezed,
    "flagged": lambda image: cv2.resize(squeezed(image), SIZE),  # as the capture stretches it back
    "rolled": rolled,
    "bent": bent,
}


@cache
def filmed(change, person, take):
    frames = []
    for each in walk(person, take).recording.silhouettes:
        image = np.zeros(SIZE[::-1], np.uint8)
        image[each.top : each.top + each.height, each.left : each.left + each.width] = 255 * each.mask
        frames.append(Frame(each.frame, each.time_s, 255 * (change(image) > 127).astype(np.uint8)))
    return frames


def snapshot_of(recogniser, pairs):
    return Snapshot(recogniser, recogniser.index(pairs), {person: person for person, _ in pairs}, {})


@pytest.mark.parametrize("change", ODD.values(), ids=ODD)
def test_an_odd_camera_names_its_own_person_and_not_strangers_from_the_first_walk(either, change):
    recogniser, most_strangers = either
    others = [(str(n), recogniser.template(walk(n, take, camera=1))) for n in ELSEWHERE for take in (0, 1)]
    own, strange = [], []
    for ada in ADAS:
        enrolling = Pipeline(Config(), masks=True, camera=CameraModel("door"))
        enrolling.enrolling = True
        found = [each for take in range(3) for each in enrolling.scan(filmed(change, ada, take))]
        pairs = [("Ada", recogniser.template(each.walk)) for each in found if each.ended and each.walk]
        homes = [snapshot_of(recogniser, pairs + others[: 2 * count]) for count in (0, 2, 5)]
        for person, take in [(ada, 3), (ada, 4), *((each, 0) for each in STRANGERS)]:
            pipeline = Pipeline(Config(), masks=True, camera=CameraModel("door", enrolling.camera.learned))
            sightings = list(pipeline.scan(filmed(change, person, take)))
            for home in homes:
                pipeline.camera.learned = enrolling.camera.learned
                events = pipeline.decide(sightings, home, Moment.now()).events
                (own if person == ada else strange).extend(each.person for each in events if not each.reason)
    assert len(strange) > 150
    assert strange.count(None) >= (1 - most_strangers) * len(strange)
    assert own.count("Ada") >= 0.75 * 6 * len(ADAS)


def placed(name="door"):
    camera = CameraModel(name)
    camera.look(SIZE, CameraSettings())
    return camera


def template_at(camera, recogniser, found):
    return recogniser.template(with_optics(found, camera.optics(Optics())))


def pass_by(camera, recogniser, found):
    found = with_optics(found, camera.optics(Optics()))
    recogniser.note_passer(recogniser.template(found), camera)
    camera.learn(found)


def test_a_camera_that_many_have_passed_names_more_on_another_day(recogniser):
    camera, people = placed(), range(24)
    enrolled = [(str(n), template_at(camera, recogniser, walk(n, take))) for n in people for take in (0, 1)]
    homes = [recogniser.index(enrolled[first : first + 8]) for first in range(0, len(enrolled), 8)]
    for passer in range(30, 60):
        pass_by(camera, recogniser, walk(passer, passer % 2))
    probes = [(n, template_at(camera, recogniser, walk(n, day, day))) for n in people for day in (1, 2, 3)]

    def shares(camera):
        right, wrong = [], []
        for n, probe in probes:
            names = [named(home.rank(probe, camera), recogniser.threshold) for home in homes]
            right.append(names[n // 4] == str(n))
            wrong += [name not in (None, str(n)) for name in names]
        return np.mean(right), np.mean(wrong)

    (before, _), (after, wrong) = shares(None), shares(camera)
    assert after > before + 0.03
    assert wrong <= MOST_STRANGERS["builtin"]


def test_a_resident_who_is_all_that_a_camera_sees_loses_nothing_by_it(recogniser, monkeypatch):
    monkeypatch.setattr(CameraModel, "height_log_ratios", lambda *_: 0)
    camera = placed()
    gallery = recogniser.index(("Ada", template_at(camera, recogniser, walk(0, take))) for take in (0, 1))
    for day in [1, 2, 3] * 20:
        probe = template_at(camera, recogniser, walk(0, day, day))
        assert gallery.rank(probe, camera)[0].score >= gallery.rank(probe)[0].score
        pass_by(camera, recogniser, walk(0, day, day))
    assert not camera.learned.passers.crowd.people


def test_height_counts_only_at_one_placement(recogniser):
    camera = placed()
    stored, probe = (template_at(camera, recogniser, walk(0, day, day)) for day in (0, 1))

    def scores(stored, probe):
        taller = np.frombuffer(stored, TEMPLATE).copy()
        taller["stature"]["log_height"] += 0.3
        galleries = (recogniser.index([("Ada", each)]) for each in (stored, taller.tobytes()))
        return [gallery.rank(probe, camera)[0].score for gallery in galleries]

    same, taller = scores(stored, probe)
    assert taller < same
    assert len(set(scores(template_at(placed("gate"), recogniser, walk(0)), probe))) == 1
    camera.start_again()
    assert len(set(scores(stored, template_at(camera, recogniser, walk(0, 1, 1))))) == 1


def test_only_a_walk_that_gets_no_name_outside_an_enrolment_joins_the_mean(recogniser):
    home = snapshot_of(recogniser, [("Ada", recogniser.template(walk(0, take))) for take in (0, 1)])
    for person, enrolling, expected in (0, False, 0), (1, True, 0), (1, False, 1):
        pipeline = Pipeline(Config(), masks=True)
        pipeline.enrolling = enrolling
        (event,) = pipeline.decide(pipeline.scan(filmed(np.asarray, person, 2)), home, Moment.now()).events
        assert (event.result, pipeline.camera.learned.passers.everyone.people) == (
            "unknown" if person else "match",
            expected,
        )


def mean_of(people, walks, key="key"):
    """Each person's walks have a cosine of about 0.8, and all share a little."""
    rng, passers = np.random.default_rng(0), Passers()
    persons = rng.normal(size=(people, LANES)) + 0.35 * rng.normal(size=LANES)
    for number in range(walks):
        signature = persons[number % people] + 0.5 * rng.normal(size=LANES)
        passers = passers.plus(key, signature / np.linalg.norm(signature))
    return passers


@pytest.fixture
def gallery(tmp_path, recogniser):
    with Gallery(tmp_path / "g.db") as gallery:
        gallery.enrol("Ada", [sample_of(walk(0), recogniser, "")])
        yield gallery


def keep(gallery, camera, passers):
    learned = replace(camera.learned, passers=passers)
    CameraNote(gallery.database, "door").keep(learned, Moment.now(), at_once=True)


def kept(gallery):
    return CameraNote(gallery.database, "door").load()


@pytest.mark.parametrize(("people", "walks"), [(ANONYMOUS - 1, ANONYMOUS - 1), (1, 999), (3, 999), (5, 999)])
def test_the_mean_of_a_few_people_is_never_written(gallery, monkeypatch, people, walks):
    keep(gallery, camera := placed(), mean_of(people, walks))
    monkeypatch.setattr(Sum, "anonymous", True)  # so that whatever was written is read
    learned = kept(gallery).learned
    assert (learned.placement, learned.passers.crowd.total.size) == (camera.learned.placement, 0)


def test_the_mean_of_many_survives_a_restart_and_not_a_move(gallery):
    keep(gallery, placed(), passers := mean_of(40, 40))
    found = (camera := kept(gallery)).learned.passers
    assert found.key == "key" and found.everyone.people == passers.crowd.people > 20
    assert found.everyone.total.tolist() == passers.crowd.total.tolist()
    camera.start_again()
    keep(gallery, camera, camera.learned.passers)
    assert camera.learned.passers.everyone.people == kept(gallery).learned.passers.everyone.people == 0


@pytest.mark.parametrize("regular", [0, 0.7], ids=["strangers", "mostly one resident"])
def test_two_copies_of_the_file_differ_by_no_one_person_s_walk(gallery, regular):
    rng, camera, passers = np.random.default_rng(1), placed(), mean_of(40, 40)
    walks = rng.normal(size=(200, LANES)) + 2 * (rng.random((200, 1)) < regular) * rng.normal(size=LANES)
    walks /= np.linalg.norm(walks, axis=1, keepdims=True)
    copies = []
    for signature in walks:
        keep(gallery, camera, passers := passers.plus("key", signature))
        copies.append(kept(gallery).learned.passers.crowd.total)
    changes = [each for each in np.diff(copies, axis=0) if each.any()]
    assert len(changes) > 4
    assert max((walks @ each).max() / np.linalg.norm(each) for each in changes) < 0.7


@pytest.mark.parametrize(
    "damage",
    [
        {"key": "another recogniser's"},
        {"total": np.zeros(LANES - 1)},
        {"total": np.zeros(0)},
        {"total": np.full(LANES, np.nan)},
        {"total": np.full(LANES, 1e300)},
        {"people": np.nan},
        {"people": np.inf},
        {"people": -1.0},
    ],
)
def test_a_mean_that_cannot_be_used_is_passed_over(gallery, recogniser, damage):
    clean = placed()
    passers, damage = mean_of(40, 40), {"key": recogniser.key} | damage
    keep(gallery, clean, replace(passers, key=damage.pop("key"), crowd=replace(passers.crowd, **damage)))
    camera = kept(gallery)
    stored, probe = (template_at(clean, recogniser, walk(0, day, day)) for day in (0, 1))
    index = recogniser.index([("Ada", stored)])
    assert index.rank(probe, camera) == index.rank(probe, clean)
    recogniser.note_passer(probe, camera)
    assert camera.learned.passers.everyone.people == 1
