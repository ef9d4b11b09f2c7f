"""The default recogniser and its decisions, on rendered people whom nothing was fitted on."""

from dataclasses import replace

import numpy as np
import pytest
from walking import crossing, walk_of, walks

from edgegait import sim
from edgegait.clock import Moment
from edgegait.config.load import Config
from edgegait.config.stages import MatchSettings
from edgegait.errors import ModelError
from edgegait.events import Reason
from edgegait.gait.walk import Sighting
from edgegait.gallery.index import Snapshot
from edgegait.match import load_recogniser
from edgegait.match.features import describe
from edgegait.match.parameters import load_parameters
from edgegait.match.score import probabilities
from edgegait.match.template import make_templates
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
    # Rendered people vary in few ways, so now and then two of them do look alike.
    probes = [recogniser.template(walk) for walk in strangers]
    alone = [recogniser.index(templates[first : first + 2]) for first in range(0, len(templates), 2)]
    for galleries in ([everyone], alone):
        scores = [gallery.rank(probe)[0].score for gallery in galleries for probe in probes]
        assert np.mean(np.array(scores) >= recogniser.threshold) <= most_named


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


def test_a_short_or_small_walk_counts_for_less(recogniser, enrolled):
    walk, index = enrolled[0][1], recogniser.index([("0", recogniser.template(enrolled[1][1]))])
    features, parameters = describe(walk), recogniser.parameters
    templates = make_templates(
        [features, replace(features, steps=2), replace(features, height=35)], parameters
    )
    whole, short, small = (index.rank(template.tobytes())[0].score for template in templates)
    assert max(short, small) < whole


def test_a_larger_gallery_and_nearer_runners_up_ask_more_of_a_match():
    assert probabilities(np.array([5.0]), 500) < probabilities(np.array([5.0]), 50)
    scale = load_parameters("builtin").scale
    clear, crowded = (scale.log_ratios(np.array([0.5, *[others] * 4]), 10)[0] for others in (0.9, 0.65))
    assert crowded < clear - 2


def test_parameters_survive_their_file_and_a_wrong_file_is_named(tmp_path):
    shipped, path = load_parameters("builtin"), tmp_path / "site.npz"
    with pytest.raises(ModelError, match="cannot read"):
        load_parameters(str(path))
    path.write_bytes(shipped.to_bytes())
    loaded = load_parameters(str(path))
    assert (loaded.key, loaded.scale, loaded.threshold) == (shipped.key, shipped.scale, shipped.threshold)
    assert loaded.key != load_parameters("rendered").key
    for content in (
        b"",
        b"text",
        shipped.to_bytes()[:999],
        replace(shipped, parts=shipped.parts[::-1]).to_bytes(),
    ):
        path.write_bytes(content)
        with pytest.raises(ModelError, match="not a file of edgegait's parameters"):
            load_parameters(str(path))


def test_enrolled_people_who_look_alike_ask_more_of_a_match():
    scale, rng = load_parameters("builtin").scale, np.random.default_rng(0)
    usual, alike = rng.normal(0.94, 0.08, 90), rng.normal(0.75, 0.12, 90)
    assert scale.likeness(usual, 10) == scale.likeness(np.append(usual, [0.1, 0.1]), 10) == 0
    assert scale.likeness(alike, 10) > 0.2


def test_the_fewer_are_enrolled_the_less_their_differences_are_trusted():
    scale = load_parameters("builtin").scale
    apart = np.random.default_rng(0).normal(scale.usual, scale.spread, 200)
    asked = [scale.likeness(apart, people) for people in (5, 8, 12, 30)]
    assert asked == sorted(set(asked), reverse=True)
    assert scale.likeness(apart + 1, 4) == scale.likeness(np.empty(0), 1) > 0.1


def test_the_order_of_enrolment_changes_no_score(recogniser, enrolled, strangers):
    pairs = [(person, recogniser.template(walk)) for person, walk in enrolled]
    pairs += [(f"other {n}", recogniser.template(walk)) for n, walk in enumerate(strangers)]
    # People who look alike ask more of every match, so it matters whether a sample holds them.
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
