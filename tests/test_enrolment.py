"""Enrolment stores the right person and takes their own walks. The walkers are rendered."""

from dataclasses import replace
from functools import cache
from itertools import count

import numpy as np
import pytest
from walking import crossing, endings

from edgegait.config.stages import MatchSettings
from edgegait.errors import EnrolmentError
from edgegait.events import Reason
from edgegait.gallery.index import GalleryIndex
from edgegait.gallery.store import Gallery
from edgegait.match import load_recogniser
from edgegait.match.agreement import LIVE, RECORDED, Pairs, same_way
from edgegait.pipeline.enrolment import MAX_SPARE_WALKS, Enrolment

ADA, BOB = 5, 11  # seeds of two people who are clearly unlike
SERIALS = count()


@cache
def _sighting(seed, take, roll_deg):
    scene = crossing(seed, take=take, direction=(-1) ** take, fps=12)
    (ended,) = endings(replace(scene, camera=replace(scene.camera, roll_deg=roll_deg)).masks(), masks=True)
    return ended


def passes(seed, *takes, roll_deg=0):
    """Even takes go to the right, and odd ones back."""
    return [replace(_sighting(seed, take, roll_deg), serial=next(SERIALS)) for take in takes]


def serials(sightings):
    return [each.serial for each in sightings]


class Home:
    """A gallery to enrol into."""

    def __init__(self, gallery, **settings):
        self.gallery = gallery
        self.index = GalleryIndex(gallery, load_recogniser(MatchSettings(**settings)))

    def begin(self, name, wanted=1, **options):
        enrolment = Enrolment(name, self.index.recogniser, wanted=wanted, **options)
        enrolment.check(self.gallery)
        return enrolment

    def walk(self, enrolment, sightings):
        return [enrolment.add_pass(each, "gate", self.gallery, self.index.refresh()) for each in sightings]

    def store(self, enrolment):
        return enrolment.store(self.gallery, self.index.refresh(), lambda id_: f"undo {id_}")

    def enrol(self, name, *recordings, **options):
        enrolment = self.begin(name, **options)
        for number, sightings in enumerate(recordings):
            enrolment.add_recording(f"clip-{number}", sightings)
        return self.store(enrolment)


@pytest.fixture
def home(tmp_path):
    with Gallery(tmp_path / "gallery.db") as gallery:
        yield Home(gallery)


# From recordings


@pytest.mark.parametrize("own", [(0, 1), (0, 2), (0, 1, 2, 3)])
@pytest.mark.parametrize("take", [0, 1])
@pytest.mark.parametrize("place", [0, 1, 4])
def test_a_stranger_s_pass_is_left_out_of_a_recording(home, own, take, place):
    hers, enrolment = passes(ADA, *own), home.begin("Ada")
    enrolment.add_recording("clip", [*hers[:place], *passes(BOB, take), *hers[place:]])
    assert enrolment.serials == serials(hers)
    (remark,) = home.store(enrolment).remarks
    assert remark.startswith("clip: 1 left out, as it is unlike the rest")


def test_recordings_need_not_agree_with_each_other(home):
    enrolled = home.enrol("Ada", passes(ADA, 0, 1), passes(BOB, 0))
    assert (enrolled.walks, enrolled.remarks) == (3, ())


def test_a_recording_of_two_people_in_equal_parts_gives_no_walk(home):
    with pytest.raises(EnrolmentError, match="different people"):
        home.enrol("Ada", passes(ADA, 0, 1) + passes(BOB, 0, 1))
    assert home.gallery.people() == []


def test_one_walk_each_way_is_kept_however_unlike_with_a_remark(home, monkeypatch):
    weaken_walks_back(home, monkeypatch, -4)
    enrolled = home.enrol("Ada", passes(ADA, 0, 1))
    assert enrolled.walks == 2 and "unlike each other" in enrolled.remarks[0]


# Against the gallery


@pytest.mark.parametrize("takes", [(0, 1), (2, 3)], ids=["the same walks", "other walks"])
def test_an_enrolled_person_is_refused_under_another_name(home, takes):
    home.enrol("Ada", passes(ADA, 0, 1))
    with pytest.raises(EnrolmentError, match="clip-1: the walker is enrolled already, as 'Ada'"):
        home.enrol("Bob", passes(BOB, 0), passes(ADA, *takes))
    assert [person.name for person in home.gallery.people()] == ["Ada"]
    assert home.enrol("Twin", passes(ADA, *takes), anyway=True).remarks == ()
    assert home.enrol("Ada", passes(ADA, 4)).remarks == ()


def test_the_same_recording_is_caught_without_a_score(home, monkeypatch):
    home.enrol("Ada", passes(ADA, 0))
    monkeypatch.setattr(home.index.recogniser, "log_ratios", lambda each, **_: np.zeros((len(each),) * 2))
    with pytest.raises(EnrolmentError, match="as 'Ada'"):
        home.enrol("Eve", passes(ADA, 0))


def test_an_enrolled_person_s_walks_are_not_added_to_another(home):
    home.enrol("Ada", passes(ADA, 0, 1))
    home.enrol("Bob", passes(BOB, 0, 1))
    with pytest.raises(EnrolmentError, match="as 'Bob'"):
        home.enrol("Ada", passes(BOB, 2, 3))


def test_new_people_are_not_refused(home):
    assert [home.enrol(str(seed), passes(seed, 0, 1)).walks for seed in range(12)] == [2] * 12


@pytest.mark.parametrize("name", ["ada l", "ADA  L"])
def test_a_name_that_differs_only_in_case_or_spacing_is_refused(home, name):
    early = home.begin(name)
    early.add_recording("clip", passes(BOB, 0))
    home.enrol("Ada L", passes(ADA, 0))
    for attempt in (lambda: home.begin(name), lambda: home.store(early)):
        with pytest.raises(EnrolmentError, match="'Ada L' is enrolled already"):
            attempt()
    home.enrol(name, passes(BOB, 0), anyway=True)
    assert home.enrol(name, passes(BOB, 2)).person.walks == 2


def test_a_stranger_s_walks_under_a_known_name_get_a_remark(home):
    home.enrol("Ada", passes(ADA, 0, 1))
    enrolled = home.enrol("Ada", passes(BOB, 0, 1))
    (remark,) = enrolled.remarks
    assert "unlike the others of 'Ada'" in remark and remark.endswith(f"undo {enrolled.enrolment}")
    assert home.enrol("Ada", passes(7, 0), anyway=True).remarks == ()


# In front of a camera


@pytest.mark.parametrize("threshold", [0.01, None, 0.999999])
@pytest.mark.parametrize("roll_deg", [0, 2])
def test_own_passes_there_and_back_finish_at_any_threshold(home, threshold, roll_deg):
    home = Home(home.gallery, threshold=threshold)
    enrolment = home.begin("Ada", 4)
    problems = [each.problem for each in home.walk(enrolment, passes(ADA, 0, 1, 2, 3, roll_deg=roll_deg))]
    assert enrolment.complete and "disagrees" not in problems and not enrolment.passers_by
    assert home.store(enrolment).remarks == ()


@pytest.mark.parametrize("order", ["aabb", "abab", "abba", "aaab", "baaa", "abaa"])
@pytest.mark.parametrize("takes", [(0, 1, 2, 3), (0, 2, 1, 3)])
def test_a_mix_of_two_people_does_not_finish(home, order, takes):
    enrolment = home.begin("Ada", 4)
    for who, take in zip(order, takes, strict=True):
        home.walk(enrolment, passes(ADA if who == "a" else BOB, take))
    assert not enrolment.complete


def test_a_passer_by_who_came_first_is_outvoted(home):
    enrolment, his, hers = home.begin("Ada", 4), passes(BOB, 0), passes(ADA, 0, 1, 2, 3)
    home.walk(enrolment, his + hers)
    assert (enrolment.serials, enrolment.passers_by) == (serials(hers), set(serials(his)))


def weaken_walks_back(home, monkeypatch, most=1):
    """As at a slanted path, where a walk back is at best weak evidence."""
    ratios = home.index.recogniser.log_ratios

    def weak(templates, **options):
        found = ratios(templates, **options)
        rows, columns = np.indices(found.shape)
        return np.where(rows == columns, found, np.minimum(found, np.where((rows + columns) % 2, most, 9)))

    monkeypatch.setattr(home.index.recogniser, "log_ratios", weak)


@pytest.mark.parametrize("last", [ADA, BOB])
def test_the_next_walker_does_not_take_the_place_of_one_who_walked_as_often(home, monkeypatch, last):
    weaken_walks_back(home, monkeypatch)
    enrolment, hers = home.begin("Ada", 2), passes(ADA, 0, 1)
    told = home.walk(enrolment, hers + passes(BOB, 0, 1, 2))
    assert not enrolment.complete and "someone else has walked as often" in told[-1].text
    home.walk(enrolment, passes(BOB, 3) if last == BOB else passes(ADA, 3, 2, 5))
    assert enrolment.complete and (hers[0].serial in enrolment.serials) == (last == ADA)
    enrolled = home.store(enrolment)
    warned = [each for each in enrolled.remarks if "someone else walked later" in each]
    assert [each.endswith(f"undo {enrolled.enrolment}") for each in warned] == [True] * (last == BOB)


def test_the_first_walk_back_is_told_what_is_needed(home, monkeypatch):
    enrolment, there_and_back = home.begin("Ada", 4), passes(ADA, 0, 1, 2, 3)
    weaken_walks_back(home, monkeypatch)
    first, back, third, _ = home.walk(enrolment, there_and_back)
    assert (first.problem, back.problem, third.problem) == (None, "unconfirmed", None)
    assert "3 more" in first.text and "a second walk to the left" in back.text
    assert enrolment.serials == serials(there_and_back)


def test_an_enrolment_in_one_direction_says_which_is_missing(home):
    enrolment = home.begin("Ada", 2)
    home.walk(enrolment, passes(ADA, 0, 2))
    (remark,) = home.store(enrolment).remarks
    assert "no walk to the left" in remark


def test_an_enrolled_person_at_the_camera_is_named_and_refused(home):
    home.enrol("Bob", passes(BOB, 0, 1))
    enrolment = home.begin("Ada", 2)
    first, _ = home.walk(enrolment, passes(BOB, 2, 4))
    assert first.problem == "someone_else" and "'Bob'" in first.text
    with pytest.raises(EnrolmentError, match="as 'Bob'"):
        home.store(enrolment)


def test_a_lone_pass_needs_a_second_where_the_gallery_doubts_it(home):
    home.enrol("Ada", passes(ADA, 0, 1))
    for name, seed, anyway, needed in [
        ("Ada", ADA, False, 1),
        ("Bob", BOB, False, 1),
        ("Ada", BOB, False, 2),
        ("Bob", ADA, False, 2),
        ("Ada", BOB, True, 1),
    ]:
        enrolment = home.begin(name, anyway=anyway)
        done = [home.walk(enrolment, passes(seed, take)) and enrolment.complete for take in (2, 4)]
        assert done.index(True) + 1 == needed


def test_an_unusable_or_accompanied_pass_is_told_why(home):
    (walk,), enrolment = passes(ADA, 0), home.begin("Ada")
    told = home.walk(enrolment, [replace(walk, alone=False), replace(walk, walk=None, reason=Reason.CUT_OFF)])
    assert [each.problem for each in told] == ["several_people", "cut_off"] and not enrolment.serials


def test_a_stream_of_passers_by_does_not_shut_the_person_out(home):
    enrolment, hers = home.begin("Ada", 4), passes(ADA, 0, 1, 2, 3)
    home.walk(
        enrolment,
        [each for seed in range(MAX_SPARE_WALKS + 3) if seed != ADA for each in passes(seed, 0)] + hers,
    )
    assert enrolment.serials == serials(hers) and len(enrolment.passers_by) <= MAX_SPARE_WALKS + 1


# The clustering, on ratios that are given


def two_pairs(within, across, headings):
    ratios = np.where(np.equal.outer(headings, headings), within, across).astype(float)
    np.fill_diagonal(ratios, 17)
    return Pairs(ratios, same_way(headings), np.full(len(headings), 0.2))


def test_where_everybody_is_alike_walks_must_be_as_near_as_one_person_s():
    for within, walkers in ((15, [(0, 1), (2, 3)]), (12, [(0, 1, 2, 3)])):
        pairs = replace(two_pairs(within, 7, [0, 0, 3, 3]), same_way=np.ones((4, 4), bool))
        assert pairs.walkers(LIVE) == walkers


def test_taking_turns_is_evidence_for_one_walker():
    assert two_pairs(9, 1, [0, 3, 0, 3]).walkers(LIVE) == [(0, 1, 2, 3)]
    assert two_pairs(9, 1, [0, 0, 3, 3]).walkers(LIVE) == [(0, 1), (2, 3)]
    assert two_pairs(9, -1, [0, 3, 0, 3]).walkers(LIVE) == [(0, 2), (1, 3)]
    assert two_pairs(9, -1, [0, 3, 0, 3]).walkers(RECORDED) == [(0, 1, 2, 3)]
    assert two_pairs(9, -1, [0, 0, 3]).walkers(RECORDED) == [(0, 1), (2,)]


@pytest.mark.parametrize(("ratio", "roughness", "joins"), [(0, 0.2, False), (0, 0.4, True), (-3, 0.4, False)])
def test_a_walk_with_rough_masks_need_only_not_be_a_stranger_s(ratio, roughness, joins):
    pairs = two_pairs(9, 6, [0, 3, 0, 3])
    pairs.ratios[0, 1:] = pairs.ratios[1:, 0] = ratio
    pairs.roughness[0] = roughness
    assert pairs.walkers(LIVE) == ([(0, 1, 2, 3)] if joins else [(1, 2, 3), (0,)])
