"""The lineup follows the gallery, and does no more work for a change than it must."""

from typing import get_args

import pytest

from edgegait import sim
from edgegait.config.stages import MatchSettings, Method
from edgegait.evaluate.rendered import walks_in
from edgegait.gallery import index as module
from edgegait.gallery.index import GalleryIndex
from edgegait.gallery.store import Gallery
from edgegait.match import load_recogniser

NAMES = "Ada", "Bob", "Cy"


@pytest.fixture(scope="module")
def walks():
    scenes = (sim.crossing(sim.Person.from_seed(seed), size=(240, 180)) for seed in (1, 2, 3))
    return {name: walks_in(scene.masks())[0] for name, scene in zip(NAMES, scenes, strict=True)}


@pytest.fixture
def roster(tmp_path, walks):
    with Gallery(tmp_path / "gallery.db") as gallery:
        roster = GalleryIndex(gallery, load_recogniser(MatchSettings()))
        for name in NAMES[:2]:
            gallery.enrol(name, [roster.sample(walks[name], camera="gate")] * 4)
        roster.lineup()
        yield roster


def ranked(lineup, walk):
    return [lineup.names[each.person] for each in lineup.index.rank(lineup.recogniser.template(walk))]


def test_a_new_name_keeps_the_index_and_a_change_of_walks_does_not(roster, walks):
    index = roster.latest.index
    roster.gallery.relabel("Ada", to="Grace", tags=("staff",))
    assert roster.lineup().index is index
    assert ranked(roster.latest, walks["Ada"]) == ["Grace", "Bob"]

    roster.gallery.enrol("Bob", [roster.sample(walks["Cy"], camera="gate")])
    assert roster.lineup().index.rank(roster.recogniser.template(walks["Cy"]))[0].score > 0.99
    roster.gallery.undo("Bob")
    assert roster.lineup().index.rank(roster.recogniser.template(walks["Cy"]))[0].score < 0.9


def test_a_change_of_method_goes_in_slices_between_which_people_come_and_go(roster, walks, monkeypatch):
    monkeypatch.setattr(module, "SLICE_S", 0.0)
    old, new = roster.recogniser, load_recogniser(MatchSettings("width"))
    assert roster.use(new).recogniser is old
    roster.gallery.forget("Ada")
    roster.gallery.enrol("Cy", [roster.sample(walks["Cy"], camera="gate")])
    assert ranked(roster.lineup(), walks["Ada"]) == ["Bob"]
    assert roster.changing

    for _ in range(20):
        lineup = roster.lineup()
    assert lineup.recogniser is new
    assert not roster.changing
    assert ranked(lineup, walks["Cy"]) == ["Cy", "Bob"]


def test_a_recogniser_that_fails_leaves_the_old_one(roster, walks, monkeypatch):
    broken = load_recogniser(MatchSettings("width"))
    monkeypatch.setattr(broken, "template", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        roster.use(broken)
    assert not roster.changing
    assert ranked(roster.lineup(), walks["Bob"]) == ["Bob", "Ada"]


def test_a_poll_rests_between_builds_but_not_from_an_erasure(roster, walks, monkeypatch):
    monkeypatch.setattr(module, "REST", 1e9)
    monkeypatch.setattr(module, "MAX_REST_S", 1e9)
    for name in "Cy", "Di":
        roster.gallery.enrol(name, [roster.sample(walks["Cy"], camera="gate")])
        roster.follow()
    assert sorted(roster.latest.names.values()) == ["Ada", "Bob", "Cy"]
    roster.gallery.forget("Ada")
    roster.follow()
    assert sorted(ranked(roster.latest, walks["Ada"])) == ["Bob", "Cy", "Di"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # of arithmetic on NaN
@pytest.mark.parametrize(
    "settings",
    [*map(MatchSettings, get_args(Method)), MatchSettings("width", fuse=("default",))],
    ids=lambda each: "+".join(each.methods),
)
def test_spoilt_templates_of_one_person_cost_nobody_else_their_place(settings, walks):
    recogniser = load_recogniser(settings)
    ada, bob = (recogniser.template(walks[name]) for name in NAMES[:2])
    for spoilt in b"", bob[:-1], bob + b"0", b"\xff" * len(bob), b"\0" + b"\xff" * (len(bob) - 1):
        candidates = recogniser.index([("Cy", spoilt), ("Ada", ada), ("Bob", bob)]).rank(ada)
        assert candidates[0].person == "Ada"
        assert all(0 <= each.score <= 1 for each in candidates)
