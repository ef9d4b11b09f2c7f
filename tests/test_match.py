"""The default recogniser and its decisions, on rendered people whom nothing was fitted on."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import realistic
from walking import crossing, walk_of, walks

from edgegait import sim
from edgegait.clock import Moment
from edgegait.config.load import Config
from edgegait.config.stages import CameraSettings, MatchSettings
from edgegait.errors import ModelError
from edgegait.events import Candidate, Reason
from edgegait.gait.camera.model import CameraModel
from edgegait.gait.walk import Sighting
from edgegait.gallery.index import Snapshot
from edgegait.match import default, features, load_recogniser, network
from edgegait.match.decision import named
from edgegait.match.features import describe
from edgegait.match.parameters import load_parameters
from edgegait.match.score import probabilities
from edgegait.match.template import TEMPLATE, TRAIT_NAMES, make_templates
from edgegait.pipeline.pipeline import Pipeline

ENROLLED, STRANGERS = range(10), range(10, 40)


@pytest.fixture(scope="module")
def enrolled():
    return [
        (str(seed), walk_of(seed, take=n, direction=1 - 2 * n, fps=15)) for seed in ENROLLED for n in (0, 1)
    ]


@pytest.fixture(scope="module")
def strangers():
    return [walk_of(seed, fps=12) for seed in STRANGERS]


@pytest.fixture(scope="module")
def recogniser():
    return load_recogniser(MatchSettings())


@pytest.fixture(scope="module")
def index(recogniser, enrolled):
    return recogniser.index((person, recogniser.template(walk)) for person, walk in enrolled)


@pytest.fixture(scope="module")
def crowd(recogniser):
    """Two walks each of sixty realistic people."""
    return [(str(n), recogniser.template(realistic.walk(n, take))) for n in range(60) for take in (0, 1)]


def decisions(recogniser, index, scene, **settings):
    pipeline = Pipeline(Config(match=MatchSettings(**settings)), masks=True)
    return pipeline.decide(
        pipeline.scan(scene.masks()), Snapshot(recogniser, index, {}, {}), Moment.now()
    ).events


@pytest.mark.parametrize(("parameters", "most_named"), [("builtin", 0.07), ("rendered", 0.04)])
def test_the_enrolled_are_named_and_strangers_are_not(parameters, most_named, enrolled, strangers):
    recogniser = load_recogniser(MatchSettings(parameters=parameters))
    templates = [(person, recogniser.template(walk)) for person, walk in enrolled]
    everyone = recogniser.index(templates)
    for seed in ENROLLED:
        (decision,) = decisions(recogniser, everyone, crossing(seed, take=5, fps=15))
        assert (decision.result, decision.person) == ("match", str(seed))
        assert len(decision.candidates) == 5
        assert sorted(decision.candidates, key=lambda each: -each.score) == list(decision.candidates)
    # The simulator's figures vary in few ways, so now and then two of them do look alike.
    probes = [recogniser.template(walk) for walk in strangers]
    alone = [recogniser.index(templates[first : first + 2]) for first in range(0, len(templates), 2)]
    for galleries in ([everyone], alone):
        scores = [gallery.rank(probe)[0].score for gallery in galleries for probe in probes]
        assert np.mean(np.array(scores) >= recogniser.threshold) <= most_named


@pytest.mark.parametrize("parameters", ["builtin", "rendered"])
@pytest.mark.parametrize("people", [1, 4, 10])
def test_realistic_people_are_named_and_strangers_are_not(parameters, people):
    recogniser = load_recogniser(MatchSettings(parameters=parameters))
    templates = [[recogniser.template(realistic.walk(n, take)) for take in range(3)] for n in range(40)]
    own, strange = [], []
    for first in range(0, len(templates), people):
        home = range(first, first + people)
        gallery = recogniser.index((str(n), each) for n in home for each in templates[n][:2])
        for n, (*_, probe) in enumerate(templates):
            person = named(gallery.rank(probe), recogniser.threshold)
            own += [person == str(n)] * (n in home)
            strange += [person is not None] * (n not in home)
    assert np.mean(own) >= 0.75
    assert np.mean(strange) <= realistic.MOST_STRANGERS[parameters]


@pytest.mark.parametrize(
    ("size", "fps"), [((160, 120), 25), ((320, 240), 10), ((640, 480), 60), ((1280, 960), 15)]
)
def test_any_size_and_frame_rate_give_the_same_name(recogniser, index, size, fps):
    (walk,) = walks(crossing(4, take=7, size=size, fps=fps).frames())
    best = index.rank(recogniser.template(walk))[0]
    assert best.person == "4"
    assert best.score > recogniser.threshold


def test_a_bag_does_not_hide_a_person(recogniser, index):
    found = [walk_of(seed, take=3, outfit=sim.Outfit.from_seed(seed, bag="backpack")) for seed in ENROLLED]
    assert [index.rank(recogniser.template(walk))[0].person for walk in found] == list(map(str, ENROLLED))


def test_a_sure_match_comes_early_and_once(recogniser, index):
    scene = crossing(3, take=4)
    (early,), (late,) = decisions(recogniser, index, scene), decisions(recogniser, index, scene, early=False)
    assert early.person == late.person == "3"
    assert early.last_frame < late.last_frame - 25


@pytest.mark.parametrize(
    ("steps", "joined", "person"), [(4, False, "3"), (1.8, False, None), (4, True, None)]
)
def test_a_walk_that_is_not_whole_needs_a_surer_score(recogniser, steps, joined, person):
    walk = walk_of(3)
    walk = replace(walk, rhythm=replace(walk.rhythm, phases=np.linspace(0, steps, len(walk.widths))))
    fairly_sure = SimpleNamespace(rank=lambda *_: [Candidate("3", 0.95)])
    ended = Sighting(0, 0, 50, True, walk, None, True, joined=joined)
    (event,) = (
        Pipeline(Config()).decide([ended], Snapshot(recogniser, fairly_sure, {}, {}), Moment.now()).events
    )
    assert event.person == person


def test_an_empty_gallery_knows_nobody_and_no_walk_has_no_candidates(recogniser, index):
    (decision,) = decisions(recogniser, recogniser.index([]), crossing())
    assert (decision.result, decision.score, decision.candidates) == ("unknown", None, ())
    sighting = Sighting(0, 0, 9, True, None, Reason.TOO_SMALL, True)
    (decision,) = (
        Pipeline(Config()).decide([sighting], Snapshot(recogniser, index, {}, {}), Moment.now()).events
    )
    assert (decision.result, decision.reason, decision.candidates) == ("unusable", Reason.TOO_SMALL, ())


def test_one_person_under_two_names_gets_neither(recogniser, enrolled):
    twins = recogniser.index((name, recogniser.template(enrolled[0][1])) for name in "ab")
    assert [each.result for each in decisions(recogniser, twins, crossing(0, take=5))] == ["unknown"]


def test_two_walks_that_are_both_odd_are_weaker_evidence(recogniser):
    pair = np.frombuffer(b"".join(recogniser.template(realistic.walk(0, take)) for take in (0, 1)), TEMPLATE)

    def ratio(**traits):
        altered = pair.copy()
        for name, value in traits.items():
            altered["traits"][name] = value
        return recogniser.log_ratios([each.tobytes() for each in altered])[0, 1]

    usual = ratio(distortion=0, oddness=0)
    assert max(ratio(distortion=1, oddness=0), ratio(distortion=0, oddness=1)) < usual - 2
    assert ratio(distortion=[1, 0], oddness=[0, 1]) == usual


def test_views_that_are_far_apart_say_nothing(recogniser):
    side = describe(realistic.walk(0))
    front = replace(side, conditions=side.conditions._replace(slant=np.pi / 2))
    ratios = recogniser.log_ratios([*map(bytes, make_templates([side, front], recogniser.parameters))])
    assert ratios[0, 0] > 10
    assert abs(ratios[0, 1]) < 0.5


def test_a_walk_that_begins_on_the_other_foot_is_the_same_walk(recogniser, crowd):
    probe = np.frombuffer(crowd[0][1], TEMPLATE).copy()
    probe["cycle"] = np.roll(probe["cycle"], features.PHASES, axis=1)
    gallery = recogniser.index(crowd[1:9])
    assert gallery.rank(probe.tobytes()) == gallery.rank(crowd[0][1])


def test_everyones_score_alone_is_that_of_an_index_of_their_own(recogniser, crowd):
    probe, gallery = (
        crowd[0][1],
        [(str(n * n % 7), each) for n, (_, each) in enumerate(crowd[1:12])],
    )
    for person, score in recogniser.index(gallery).alone(probe).items():
        (only,) = recogniser.index(pair for pair in gallery if pair[0] == person).rank(probe)
        assert np.log(score) == pytest.approx(np.log(only.score), abs=0.05)


def test_a_larger_gallery_and_nearer_runners_up_ask_more_of_a_match():
    alone = [probabilities(np.array([5.0]), people)[0] for people in (1, 4, 15, 500)]
    assert alone == sorted(set(alone), reverse=True)
    clear, crowded = (probabilities(np.array([5.0, others]), 10)[0] for others in (-5, 4))
    assert crowded < clear - 0.1


def test_the_shortlist_gives_the_names_and_nearly_the_scores_of_scoring_everyone(
    recogniser, crowd, monkeypatch
):
    gallery = recogniser.index(crowd[:100])
    probes = [recogniser.template(realistic.walk(n, 2, day=n % 2)) for n in range(60)]
    short = [gallery.rank(probe)[0] for probe in probes]
    monkeypatch.setattr(default, "SHORTLIST", 1000)
    whole = [gallery.rank(probe)[0] for probe in probes]
    # Those who are left out would each have taken a little of the probability.
    odds = np.array([[each.score / (1 - each.score) for each in found] for found in (short, whole)])
    assert (odds[0] / odds[1] < 2).all()
    likely = [n for n, each in enumerate(whole) if each.score > 0.1]
    assert len(likely) > 25
    assert [short[n].person for n in likely] == [whole[n].person for n in likely]


@pytest.mark.parametrize("damage", [*TRAIT_NAMES, "x", "y", "log_height", "error", "signature", "length"])
@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e30])
def test_a_damaged_template_spoils_no_score(recogniser, crowd, damage, value):
    camera = CameraModel("door")
    camera.look((320, 240), CameraSettings())
    probe, bad, *sound = templates = np.frombuffer(b"".join(each for _, each in crowd[:8]), TEMPLATE).copy()
    templates["stature"]["placement"] = camera.learned.placement
    if damage == "signature":
        bad["signature"] = 127 * np.sign(probe["signature"])
    elif damage != "length":
        bad["traits" if damage in TRAIT_NAMES else "stature"][damage] = value
    pairs = [(str(n // 2), each.tobytes()) for n, each in enumerate(sound)]
    expected = recogniser.index(pairs).rank(probe.tobytes(), camera)
    for owner in "0", "another":
        spoilt = owner, bad.tobytes()[damage == "length" :]
        assert recogniser.index([spoilt, *pairs]).rank(probe.tobytes(), camera) == expected


def test_a_threshold_can_only_make_the_default_stricter(recogniser):
    for asked, expected in (0.5, recogniser.threshold), (0.999, 0.999):
        assert load_recogniser(MatchSettings(threshold=asked)).threshold == expected


def test_parameters_survive_their_file_and_a_wrong_file_is_named(tmp_path):
    shipped, path = load_parameters("builtin"), tmp_path / "site.npz"
    with pytest.raises(ModelError, match="cannot read"):
        load_parameters(str(path))
    path.write_bytes(shipped.to_bytes())
    loaded = load_parameters(str(path))
    assert (loaded.key, loaded.threshold) == (shipped.key, shipped.threshold)
    assert np.array_equal(loaded.weights, shipped.weights)
    assert loaded.key != load_parameters("rendered").key
    for content in (
        b"",
        b"text",
        shipped.to_bytes()[:999],
        replace(shipped, blocks=shipped.blocks[::-1]).to_bytes(),
        replace(shipped, weights=shipped.weights * np.nan).to_bytes(),
    ):
        path.write_bytes(content)
        with pytest.raises(ModelError, match="not a file of edgegait's parameters"):
            load_parameters(str(path))


@pytest.mark.parametrize("threshold", [0.5, 0.999])
def test_parameters_of_another_network_give_only_their_strictness(tmp_path, monkeypatch, caplog, threshold):
    shipped, path = load_parameters("rendered"), tmp_path / "site.npz"
    with monkeypatch.context() as other:
        other.setattr(network, "digest", lambda: b"another")
        path.write_bytes(replace(shipped, weights=shipped.weights + 1, threshold=threshold).to_bytes())
    loaded = load_parameters(str(path))
    assert np.array_equal(loaded.weights, shipped.weights)
    assert loaded.threshold == max(threshold, shipped.threshold)
    assert "calibrate again" in caplog.text


def test_the_order_of_enrolment_changes_no_score(recogniser, enrolled, strangers):
    pairs = [(person, recogniser.template(walk)) for person, walk in enrolled]
    pairs += [(f"other {n}", recogniser.template(walk)) for n, walk in enumerate(strangers)]
    # People who look alike compete for the shortlist's last places.
    pairs += [(f"double {n}", recogniser.template(walk_of(40, take=n, fps=12))) for n in range(8)]
    probe = recogniser.template(walk_of(3, take=5, fps=12))
    shuffled = [pairs[n] for n in np.random.default_rng(0).permutation(len(pairs))]
    first, *others = (recogniser.index(each).rank(probe) for each in (pairs, pairs[::-1], shuffled))
    assert others == [first, first]


def test_a_pair_s_ratio_depends_on_that_pair_alone(recogniser, enrolled):
    templates = [recogniser.template(walk) for _, walk in enrolled]
    ratios = recogniser.log_ratios(templates)
    same = np.equal.outer(*[[int(person) for person, _ in enrolled]] * 2)
    assert np.median(ratios[~same]) < 0 < ratios[same].min()
    strict = load_recogniser(MatchSettings(threshold=0.999))
    assert strict.log_ratios([templates[7], templates[2]])[0, 1] == pytest.approx(ratios[2, 7], abs=1e-3)
