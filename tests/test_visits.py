"""Whole visits through the pipeline, rendered: stops, turns, posts, returns and meetings."""

import gc
import tracemalloc
from dataclasses import replace
from functools import cache
from itertools import groupby

import numpy as np
import pytest
from node_rig import Site

from edgegait import sim
from edgegait.capture.frame import Frame
from edgegait.clock import Moment
from edgegait.config.load import load_config
from edgegait.config.stages import MatchSettings
from edgegait.events import Placement, Reason, Report
from edgegait.gait.normalise import to_walk
from edgegait.gallery import codec
from edgegait.gallery.index import Snapshot
from edgegait.match import load_recogniser
from edgegait.pipeline.advice import VISITS, CameraAdvice
from edgegait.pipeline.pipeline import Pipeline
from edgegait.pipeline.recent import Recent, news
from edgegait.pipeline.reporter import Output

ADA, BOB = 1, 2  # seeds; Ada is enrolled
FPS = 25
CAMERA = sim.Camera(distance_m=4.5)
NOW = Moment(0.0, "boot", 0.0)
RULES = 'alerts.rules=[{name = "family"}, {name = "stranger", when = ["unknown", "unidentifiable"]}]'
RIGHT = 'alerts.zones=[{name = "right", polygon = [[0.8, 0], [1, 0], [1, 1], [0.8, 1]]}]'


def across(seed, camera=CAMERA, **options):
    return sim.walk_across(sim.Person.from_seed(seed), camera, **options)


def back(walker, after_s=0.0, **changes):
    """The way back, from where they ended."""
    way = {"start_m": walker.end_m, "end_m": walker.start_m, "start_s": walker.end_s + after_s}
    return replace(walker, **way, take=walker.take + 10, **changes)


def masks(*walkers, camera=CAMERA):
    return list(sim.Scene(walkers, camera).masks())


def pictures(*walkers):
    """Each walker in a flat shade of their own, which is quicker than painting them."""
    duration_s = max(each.end_s for each in walkers) + 0.7
    scenes = [sim.Scene([each], CAMERA, duration_s=duration_s).masks() for each in walkers]
    floor = np.random.default_rng(0).integers(100, 120, CAMERA.size[::-1], np.uint8)
    for frames in zip(*scenes, strict=True):
        image = floor.copy()
        for walker, frame in zip(walkers, frames, strict=True):
            image[frame.image > 0] = 230 if walker.pockets else 20
        yield replace(frames[0], image=image)


def with_post(frames, half_width=20):
    for frame in frames:
        frame.image[:, 160 - half_width : 160 + half_width] = 0
    return frames


@cache
def home(seed=ADA, camera=CAMERA, speed=1.0):
    config = load_config(None, [])
    recogniser = load_recogniser(config.match)
    walkers = (across(seed, camera, take=take, direction=(-1) ** take, speed=speed) for take in (1, 2))
    seen = (
        each for walker in walkers for each in Pipeline(config, masks=True).scan(masks(walker, camera=camera))
    )
    index = recogniser.index(("ada", recogniser.template(each.walk)) for each in seen if each.ended)
    return Snapshot(recogniser, index, {"ada": "Ada"}, {})


class Watched(Output):
    """All that came of some frames, with the frame at which each event and alert came."""

    def __init__(self, frames, *settings, masks=True, snapshot=None):
        super().__init__()
        pipeline = Pipeline(load_config(None, [RULES, *settings]), masks=masks)
        snapshot, self.at, self.counts = snapshot or home(), {}, []
        for frame in frames:
            self._add(pipeline.feed(frame, snapshot, NOW), frame.index)
            self.counts.append(pipeline.occupancy)
        self._add(pipeline.finish(snapshot, NOW), len(self.counts))
        self.usable = [each for each in self.events if each.result != "unusable"]
        self.rules = [rule for each in self.alerts for rule in each.rules]
        self.visits = {each.visit for each in self.events}

    def _add(self, output, frame):
        self.at |= {each.id: frame for each in (*output.events, *output.alerts)}
        self.events += output.events
        self.alerts += output.alerts
        self.updates += output.updates


def in_full_view(frames):
    return next(f.index for f in frames if f.image.any() and not f.image[:, [0, -1]].any())


# The first event, and the rule for strangers


@pytest.mark.parametrize(
    "options",
    [{"pauses": [(0.27, 8.0)]}, {"speed": 0.6}, {"azimuth_deg": 80}],
    ids=["stands", "slow", "frontal"],
)
def test_a_stranger_has_an_event_within_three_seconds_and_one_alert(options):
    frames = masks(across(BOB, sim.Camera(), **options), camera=sim.Camera())
    seen = Watched(frames)
    assert seen.at[seen.events[0].id] - in_full_view(frames) <= 3 * FPS
    assert seen.rules == ["stranger"] and len(seen.visits) == 1 and len(seen.usable) == 1
    assert [each.id for each in seen.events if each.rules] == [seen.alerts[0].id]


def test_someone_who_stands_alerts_after_the_wait_and_again_with_their_name():
    frames = masks(across(ADA, pauses=[(0.35, 6.0)]))
    seen = Watched(frames)
    assert seen.rules == ["stranger", "family"] and len(seen.visits) == 1
    assert 3 * FPS < seen.at[seen.alerts[0].id] - in_full_view(frames) < 5 * FPS
    assert Watched(frames, "alerts.wait_s=8").rules == ["family"]


def test_a_resident_whose_name_takes_long_sets_off_no_rule_for_strangers():
    seen = Watched(masks(across(ADA, speed=0.55)), "match.early=false", snapshot=home(speed=0.55))
    assert [(each.reason, each.person) for each in seen.events] == [(Reason.UNDECIDED, None), (None, "ada")]
    assert seen.rules == ["family"]


def test_someone_who_walks_straight_at_the_camera_is_not_taken_to_stand():
    camera = sim.Camera(distance_m=10, elevation_deg=0)
    frames = masks(replace(across(BOB), start_m=(0.0, 3.0), end_m=(0.0, -5.0)), camera=camera)
    seen = Watched(frames)
    assert [(each.reason, each.rules) for each in seen.events] == [
        (Reason.UNDECIDED, ()),
        (None, ("stranger",)),
    ]


def test_a_walk_that_is_nearly_over_at_three_seconds_is_one_event():
    frames = masks(across(BOB, sim.Camera()), camera=sim.Camera())
    seen = Watched(frames)
    (event,) = seen.events
    assert event.result == "unknown" and seen.alerts == [event]
    assert 2.5 * FPS < seen.at[event.id] - in_full_view(frames) < 3 * FPS
    assert [each.visit for each in seen.updates if each.sighting.ended] == [event.visit]


def test_a_walk_that_is_nearly_named_is_seen_to_its_end():
    strict = replace(home(), recogniser=load_recogniser(MatchSettings(threshold=1 - 1e-12)))
    seen = Watched(masks(across(ADA, speed=0.8)), snapshot=strict)
    assert [each.reason for each in seen.events] == [Reason.UNDECIDED, None]
    assert seen.events[1].last_frame - seen.events[0].last_frame < 1.6 * FPS


def test_a_long_pass_ends_in_one_usable_event_with_all_its_zones():
    seen = Watched(masks(across(BOB, sim.Camera()), camera=sim.Camera()), RIGHT)
    assert [(each.result, each.zones) for each in seen.events] == [("unusable", ()), ("unknown", ("right",))]
    assert seen.alerts == seen.usable


def test_a_named_resident_who_stands_and_leaves_alerts_once():
    seen = Watched(masks(across(ADA, sim.Camera(), pauses=[(0.72, 5.0)]), camera=sim.Camera()))
    assert seen.events[0].person == "ada" and len(seen.events) > 1
    assert seen.rules == ["family"] and len(seen.visits) == 1


def test_a_stranger_who_edges_into_a_zone_meets_its_rule_once():
    standing = masks(across(BOB, pauses=[(0.5, 4.0)]))[:140]
    edging = [np.roll(standing[-1].image, step // 3, 1) for step in range(240)]
    images = [*(each.image for each in standing), *edging, *edging[-1:] * 150]
    porch = 'alerts.zones=[{name = "porch", polygon = [[0.7, 0], [1, 0], [1, 1], [0.7, 1]]}]'
    rule = 'alerts.rules=[{name = "porch", when = ["unknown", "unidentifiable"], zones = ["porch"]}]'
    seen = Watched((Frame(index, index / FPS, image) for index, image in enumerate(images)), porch, rule)
    assert seen.counts[-1].zones == {"porch": 1} and seen.rules == ["porch"]
    assert seen.at[seen.alerts[0].id] < len(images) and len(seen.events) <= 3


def test_someone_who_is_forgotten_while_in_view_is_a_stranger_from_then_on():
    def rules(*, forget):
        pipeline, snapshot, met = Pipeline(load_config(None, [RULES]), masks=True), home(), []
        for frame in masks(across(ADA, sim.Camera(), pauses=[(0.72, 2.0)]), camera=sim.Camera()):
            met += [rule for each in pipeline.feed(frame, snapshot, NOW).alerts for rule in each.rules]
            if met and forget:
                snapshot = Snapshot(snapshot.recogniser, snapshot.recogniser.index([]), {}, {})
        return met

    assert (rules(forget=False), rules(forget=True)) == (["family"], ["family", "stranger"])


def test_a_passer_during_an_enrolment_alerts_once_even_after_leaving():
    frames = masks(there := replace(across(BOB), end_m=(1.8, 0.0)), back(there))
    frames += [Frame(index, index / FPS, 0 * frames[0].image) for index in range(len(frames), 500)]
    pipeline = Pipeline(load_config(None, [RULES]), masks=True)
    pipeline.enrolling = True
    events = [each for frame in frames for each in pipeline.feed(frame, home(), NOW).events]
    late = [pipeline.alert_late(each, home(), NOW).alerts for each in events if each.result == "unknown"]
    assert list(map(len, late)) == [1, 0]


def test_someone_who_is_enrolled_in_view_is_no_stranger_as_they_step_out(tmp_path, mosquitto):
    frames = [each.image for each in pictures(across(ADA, pauses=[(0.64, 4.0)]))]
    site = Site(tmp_path / "gallery.db", mosquitto, RULES)
    with site.operator() as operator:
        with site.node() as camera:
            operator.online()
            camera.show(frames[:1])
            operator.send("enroll", b'{"person": "Ada", "walks": 1}')
            operator.next("response/enroll")
            camera.show(frames[: len(frames) * 2 // 3])
            assert operator.next("response/enroll")["status"] == "ok"
            camera.show(frames[len(frames) * 2 // 3 :])
            last = operator.next("event", lambda event: event["first_frame"] > len(frames) // 2)
        operator.next("availability", lambda state: state == "offline")
        assert last["result"] != "match" and not operator.has("alert")


# Pooling


def turning(seed):
    there = replace(across(seed), end_m=(-0.5, 0.0))
    return masks(there, back(there))


CUT_SHORT = {"post": lambda seed: with_post(masks(across(seed)), 24), "turn": turning}


@pytest.mark.parametrize("kind", CUT_SHORT)
def test_two_short_stretches_make_a_name(kind):
    visits = [Watched(CUT_SHORT[kind](seed), snapshot=home(seed)) for seed in range(1, 7)]
    gained = [seen for seen in visits if [each.person for each in seen.events] == [None, "ada"]]
    assert len(gained) >= 2
    for seen in gained:
        assert seen.events[1].first_frame == seen.events[0].first_frame
        assert seen.rules == ["family"] and len(seen.visits) == 1

    walk, template = seen.updates[-1].sighting.walk, home().recogniser.template
    assert template(to_walk(codec.decode(codec.encode(walk.recording)))) == template(walk)


@pytest.mark.parametrize("kind", CUT_SHORT)
def test_two_short_stretches_of_a_stranger_make_one_alert(kind):
    seen = Watched(CUT_SHORT[kind](BOB))
    assert seen.events[-1].result == "unknown" and seen.rules == ["stranger"] and len(seen.visits) == 1
    assert [count for count, _ in groupby(each.people for each in seen.counts)] == [0, 1]


def test_a_joined_walk_takes_the_place_of_its_first_stretch_among_the_recent_ones():
    seen, recent = Watched(with_post(masks(across(BOB)), 16)), Recent(10)
    for item in news(seen, NOW):
        recent.add(item)
    first, both = (each.sighting.walk.recording for each in seen.updates if each.sighting.ended)
    (held,) = recent.visit(seen.events[0].id, NOW).walks
    assert held.frames == len(both.silhouettes) > len(first.silhouettes)


# Where one visit ends and another begins


@pytest.mark.parametrize(("away_s", "visits"), [(0.3, 1), (4.0, 2)])
def test_each_pass_has_its_event_and_a_moment_away_is_one_visit(away_s, visits):
    there = across(ADA)
    seen = Watched(pictures(there, back(there, away_s)), masks=False)
    assert [each.person for each in seen.usable] == ["ada", "ada"]
    assert len(seen.visits) == visits and seen.rules == ["family"] * visits


def test_whoever_enters_where_a_resident_left_does_not_get_her_name():
    there, bob = across(ADA), sim.Person.from_seed(BOB)
    double = replace(bob, build=replace(bob.build, height_m=there.person.build.height_m))
    seen = Watched(pictures(there, back(there, 0.3, person=double, pauses=[(0.27, 5.0)])), masks=False)
    first, *later = seen.events
    assert first.person == "ada" and all(e.person is None and e.visit != first.visit for e in later)
    assert seen.rules == ["family", "stranger"]


@pytest.mark.parametrize(("other_clothes", "visits"), [(False, 1), (True, 2)])
def test_two_strangers_in_turn_are_told_apart_by_their_clothes(other_clothes, visits):
    there = across(BOB)
    seen = Watched(pictures(there, back(there, 0.3, pockets=other_clothes)), masks=False)
    assert len(seen.visits) == visits and seen.rules == ["stranger"] * visits


def test_no_name_is_carried_across_two_who_met():
    camera = sim.Camera(distance_m=8.0)
    ada = replace(across(ADA, camera), end_m=(0.0, 0.0))
    bob = replace(across(BOB, camera, direction=-1), end_m=(0.0, 0.0))
    ada, bob = (replace(each, start_s=each.start_s + 5 - each.end_s) for each in (ada, bob))
    seen = Watched(masks(ada, bob, back(ada), back(bob), camera=camera), RIGHT, snapshot=home(ADA, camera))
    met = 5 * FPS
    before = {each.visit for each in seen.events if each.person and seen.at[each.id] < met}
    after = [each for each in seen.events if each.first_frame > met]
    assert len(before) == 1 and not before & {each.visit for each in after}
    assert not [each for each in seen.alerts if each.person and "right" in each.zones]
    assert "stranger" in seen.rules


def test_memory_stays_flat_for_someone_who_stays():
    shown = masks(across(BOB, pauses=[(0.5, 4.0)]))
    pipeline, snapshot, sizes = Pipeline(load_config(None, [RULES]), masks=True), home(), []
    arrival, standing = shown[:90], shown[90:140]
    images = [each.image for each in arrival + (standing + standing[::-1]) * 20]
    tracemalloc.start()
    try:
        for index, image in enumerate(images):
            pipeline.feed(Frame(index, index / FPS, image), snapshot, NOW)
            if index % 500 == 0 and index:
                gc.collect()
                sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert pipeline.occupancy.people == 1 and sizes[-1] - sizes[0] < 30_000


# Height and placement


def test_the_height_is_in_the_pixels_of_the_picture():
    frames = masks(across(BOB))
    tallest = max(np.ptp(np.flatnonzero(each.image.any(1))) for each in frames if each.image.any())
    large = (replace(each, image=each.image.repeat(3, 0).repeat(3, 1)) for each in frames)
    assert Watched(large).usable[0].height_px == pytest.approx(3 * tallest, rel=0.05)


def test_the_placement_counts_visits_and_advises_once_several_have_failed():
    def visit(number, *reasons):
        for reason in reasons:
            advice.add_event(
                Report("id", "gate", NOW, "", 0, 0, reason=reason, visit=str(number), height_px=40)
            )

    advice = CameraAdvice()
    visit(0, Reason.UNDECIDED)
    assert advice.placement is None
    visit(0, Reason.TOO_SHORT, None, Reason.NO_STEADY_WALK)
    visit(1, Reason.NO_STEADY_WALK, Reason.TOO_SMALL, Reason.NO_STEADY_WALK)
    visit(2, Reason.TOO_SMALL)
    assert advice.placement == Placement(3, 0.33, Reason.TOO_SMALL, 40) and advice.text is None
    visit(3, Reason.CUT_OFF)
    assert "move the camera closer" in advice.text
    for number in range(4, 4 + VISITS):
        visit(number, None)
    assert advice.placement == Placement(VISITS, 1.0, None, 40) and advice.text is None


def test_a_name_that_is_taken_back_stays_off_the_rest_of_the_visit():
    def outcome(*, take_back):
        rules = '[{name = "door", zones = ["right"]}, {name = "stranger", when = ["unknown"]}]'
        pipeline = Pipeline(load_config(None, [RIGHT, f"alerts.rules={rules}"]), masks=True)
        names, met = [], set()
        for frame in [*frames, None]:
            output = pipeline.feed(frame, home(), NOW) if frame else pipeline.finish(home(), NOW)
            names += [each.person for each in output.events if each.result != "unusable"]
            met |= {rule for each in output.alerts for rule in each.rules}
            for match in (each for each in output.events if each.person and take_back):
                pipeline.take_back(match.visit, match.person)
        return names, met

    frames = masks(there := replace(across(ADA), end_m=(1.8, 0.0)), back(there))
    assert outcome(take_back=False) == (["ada", "ada"], {"door"})
    assert outcome(take_back=True) == (["ada", None], {"stranger"})
