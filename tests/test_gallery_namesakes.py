"""Two people never become one, and copies of a gallery agree on who is who. The walkers are rendered."""

import json
import random
import time
from contextlib import ExitStack
from datetime import datetime, timedelta, timezone
from functools import cache
from hashlib import sha256
from itertools import permutations

import pytest
from msgspec.structs import replace
from node_rig import ADA, BOB, cli, pictures, walk

from edgegait import clock
from edgegait.api import Images, open_gallery
from edgegait.config.stages import MatchSettings
from edgegait.errors import EnrolmentError, GalleryError
from edgegait.evaluate.site import examples_in
from edgegait.gallery import backup, holding, replica
from edgegait.gallery.index import sample_of
from edgegait.gallery.namesakes import Namesakes
from edgegait.gallery.store import Gallery, Sample
from edgegait.match import load_recogniser
from edgegait.names import folded

DAY_S = 86_400
TOMORROW = datetime.now(timezone.utc) + timedelta(days=1)
recogniser = cache(lambda: load_recogniser(MatchSettings()))


@cache
def sample(seed, take):
    return sample_of(walk(seed, take), recogniser(), "gate")


def enrol(gallery, name, seed=ADA, takes=(1,), **label):
    return gallery.enrol(name, [sample(seed, take) for take in takes], **label)


def copy(source, target):
    held = replica.holdings(source)
    bundles = [replica.bundle(source, each) for each in held.enrolments]
    replica.merge(target, held.erasures(), held.labels, bundles, "fleet")


def review(gallery):
    Namesakes(gallery, recogniser).join_agreeing()


def meet(*galleries):
    for _ in range(2):
        for source, target in permutations(galleries, 2):
            copy(source, target)
        review(galleries[0])


def shown(gallery):
    return sorted((each.name, each.walks, each.tags, bool(each.conflicts)) for each in gallery.people())


def held(gallery):
    return {each.name for each in gallery.people() if each.held}


def later(monkeypatch, days):
    now_s = time.time()
    monkeypatch.setattr(time, "time", lambda: now_s + days * DAY_S)
    monkeypatch.setattr(clock, "clock_is_set", lambda: True)


@pytest.fixture
def galleries(tmp_path):
    with ExitStack() as stack:
        found = [stack.enter_context(Gallery(tmp_path / f"{name}.db")) for name in "abc"]
        for gallery in found:
            with gallery.database.writing():
                pass
            with gallery.database.reading() as db:
                db.execute("PRAGMA synchronous = OFF")
        yield found


@pytest.fixture
def sams(galleries):
    """A gallery, with the ids of its resident and its visitor."""
    a, b, _ = galleries
    resident = enrol(a, "Sam", ADA, (1, 2), tags=("resident",))
    visitor = enrol(b, "Sam", BOB, (1, 2), tags=("visitor",), expires=TOMORROW)
    meet(a, b)
    return a, resident.id, visitor.id


def test_namesakes_keep_their_own_tags_and_expiry(sams, monkeypatch):
    gallery, resident, visitor = sams
    assert shown(gallery) == [("Sam", 2, ("resident",), True), ("Sam", 2, ("visitor",), True)]
    listed = cli("people", "--db", gallery.database.path)
    assert f"Sam ({resident[:8]}): 2 walks; tagged resident; name in conflict with {visitor[:8]}\n" in listed
    assert len({each.person for each in examples_in(gallery)}) == 2
    later(monkeypatch, 2)
    assert {each.id: each.suspended for each in gallery.people()} == {resident: False, visitor: True}
    later(monkeypatch, 8)
    gallery.expire(7 * DAY_S)
    assert shown(gallery) == [("Sam", 2, ("resident",), False)]


def test_each_is_recognised_as_themselves_and_a_rule_for_the_name_picks_neither(sams, tmp_path):
    gallery, resident, visitor = sams
    rules = {"by-name": 'people = ["sam"]', "by-tag": 'tags = ["resident"]'}
    (config := tmp_path / "config.toml").write_text(
        "".join(f'[[alerts.rules]]\nname = "{name}"\n{line}\n' for name, line in rules.items())
    )
    with open_gallery(gallery.database.path, config=config) as engine:

        def seen(seed):
            (event,) = engine.identify(Images(pictures(seed)))
            return event.person, event.namesake, event.rules

        assert (seen(ADA), seen(BOB)) == (("Sam", resident, ("by-tag",)), ("Sam", visitor, ()))
        assert engine.rename(visitor[:8], "Sam Visitor").tags == ("visitor",)
        assert seen(ADA) == ("Sam", None, ("by-name", "by-tag"))


def test_no_command_guesses_which_is_meant(sams):
    gallery, resident, visitor = sams
    db, before = ("--db", gallery.database.path), gallery.people()
    for words in (["forget"], ["forget", "--last"], ["label", "--tags", "x"]):
        said = cli(*words, "Sam", *db, code=1)
        assert resident[:8] in said and visitor[:8] in said
    assert "2 people" in cli("rename", "Sam", "Samuel", *db, code=1)
    with pytest.raises(EnrolmentError, match="2 people"):
        enrol(gallery, "Sam")
    with pytest.raises(EnrolmentError, match="is the id of"):
        enrol(gallery, resident[:8])
    assert gallery.people() == before
    enrolment = gallery.person(visitor).enrolments[0].id
    assert "no longer enrolled" in cli("forget", "Sam", "--enrolment", enrolment, *db)
    assert shown(gallery) == [("Sam", 2, ("resident",), False)]


@pytest.mark.parametrize(
    ("words", "left"),
    [
        (["forget", "VISITOR"], [("Sam", 2, ("resident",), False)]),
        (["forget", "Sam", "--all"], []),
        (
            ["rename", "VISITOR", "Guest"],
            [("Guest", 2, ("visitor",), False), ("Sam", 2, ("resident",), False)],
        ),
        (["join", "Sam"], [("Sam", 4, ("resident", "visitor"), False)]),
    ],
)
def test_the_operator_settles_it_for_every_copy(sams, galleries, words, left):
    gallery, _, visitor = sams
    cli(
        *(visitor[:8].upper() if word == "VISITOR" else word for word in words), "--db", gallery.database.path
    )
    meet(*galleries)
    assert [shown(each) for each in galleries] == [left] * 3 and not any(map(held, galleries))
    assert all(each.expires is None for each in gallery.people("Sam"))


def test_a_backup_s_expired_namesake_costs_the_resident_nothing(galleries, tmp_path, monkeypatch):
    a, b, _ = galleries
    monkeypatch.setenv("EDGEGAIT_PASSPHRASE", "correct horse")
    enrol(b, "Sam", BOB, expires=TOMORROW)
    enrol(b, "Gone")
    b.forget("Gone")
    backup.export(b, tmp_path / "backup", "correct horse")
    later(monkeypatch, 30)
    resident = enrol(a, "Sam", ADA)
    assert "name in conflict" in cli("import", tmp_path / "backup", "--db", a.database.path)
    with open_gallery(a.database.path) as engine:
        assert [(each.person, each.namesake) for each in engine.identify(Images(pictures(ADA)))] == [
            ("Sam", None)
        ]
    a.expire(7 * DAY_S)
    assert a.people() == [resident]


@pytest.mark.parametrize("spelling", ["Alex Roe", "alex  roe", "ALEX\N{NO-BREAK SPACE}ROE"])
def test_two_renamings_to_one_name_leave_two_people(galleries, spelling):
    a, b, _ = galleries
    ann, _ = enrol(a, "Ann", ADA), enrol(a, "Bob", BOB)
    meet(a, b)
    a.relabel("Ann", to="Alex Roe")
    b.relabel("Bob", to=spelling)
    meet(a, b)
    assert [each[3] for each in shown(a)] == [True, True]
    with pytest.raises(GalleryError, match="2 people"):
        a.forget("Alex Roe")
    a.forget(ann.id)
    meet(a, b)
    assert len(b.people()) == 1 and not held(b)


def test_a_spelling_that_was_meant_as_someone_else_is_no_conflict(galleries):
    a, b, _ = galleries
    enrol(a, "Ada", takes=[0])
    enrol(a, "ADA", takes=[2])  # her twin, with --anyway
    meet(b, a)
    assert shown(b) == [("ADA", 1, (), False), ("Ada", 1, (), False)]
    b.forget("Ada")
    meet(b, a)
    assert shown(a) == [("ADA", 1, (), False)] and not held(a)


def test_walks_that_agree_are_joined_for_copies_that_never_compare_them(galleries, monkeypatch):
    a, b, c = galleries
    enrol(a, "Ada", takes=[0], tags=("family",))
    enrol(b, "ada", takes=[2], tags=("guest",), expires=TOMORROW)
    meet(a, b, c)
    assert shown(c) == [("Ada", 2, ("family", "guest"), False)] and set(c.names().values()) == {"Ada"}
    assert enrol(c, "Ada").expires is None
    later(monkeypatch, 2)
    assert shown(c) == [("Ada", 3, ("family",), False)] and c.person("Ada").active
    later(monkeypatch, 8)
    c.expire(7 * DAY_S)
    assert shown(c) == [("Ada", 2, ("family",), False)]  # the walks that were given for a day are gone


def test_a_join_can_be_taken_back_for_good(galleries, caplog):
    a, b, _ = galleries
    ada = enrol(a, "Ada", takes=[0], tags=("family",))
    twin = enrol(b, "Ada", takes=[2], tags=("guest",), expires=TOMORROW)
    meet(a, b)
    assert "are joined" in caplog.text and "Ada" not in caplog.text
    words = "--enrolment", twin.enrolments[0].id, "--db", a.database.path
    assert "enrolled already" in cli("rename", "Ada", "ADA", *words, code=1)
    assert cli("rename", "Ada", "Abi", *words).startswith("Abi: 1 walk; tagged guest; expires")
    meet(a, b)
    assert b.people() == [replace(twin, name="Abi"), ada]
    assert "was not joined" in cli("rename", "Abi", "Abigail", *words, code=1)
    a.relabel("Ada", to="Twin")
    b.relabel("Abi", to="Twin")
    copy(b, a)
    assert len(a.people()) == 2


def test_an_erasure_that_knew_nothing_of_a_join_holds_the_rest_of_the_person(galleries):
    a, b, c = galleries
    enrol(a, "Ada", takes=[0])
    enrol(b, "Ada", takes=[2])
    copy(a, c)
    copy(b, c)
    review(c)
    a.forget("Ada")
    copy(a, c)
    assert [(each.walks, each.held) for each in c.people()] == [(1, True)]


def test_an_operator_s_renaming_beats_a_join_that_a_node_made_meanwhile(galleries):
    a, b, _ = galleries
    enrol(a, "Ada", takes=[0])
    twin = enrol(b, "Ada", takes=[2])
    copy(a, b)
    copy(b, a)
    review(a)
    assert len(a.people()) == 1
    b.relabel(twin.id, to="Abi")
    meet(a, b)
    assert shown(a) == [("Abi", 1, (), False), ("Ada", 1, (), False)]


def test_a_visitor_s_expiry_is_not_put_on_the_resident_at_the_same_gallery(galleries):
    resident = enrol(galleries[0], "Sam", ADA, (1, 2))
    with open_gallery(galleries[0].database.path) as engine:
        with pytest.raises(EnrolmentError, match="tags or expiry would change"):
            engine.enroll("Sam", Images(pictures(BOB)), expires=TOMORROW)
        assert engine.people() == [resident]
        assert engine.enroll("Sam", Images(pictures(ADA)), expires=TOMORROW).person.expires


def test_an_enrolment_whose_name_was_erased_meanwhile_is_held(galleries):
    a, b, c = galleries
    enrol(a, name := "Ada Lovelace")
    a.forget(name)
    traces = [text.encode() for text in (name, folded(name))]
    traces += [
        digest for text in traces for digest in (sha256(text).digest(), sha256(text).hexdigest().encode())
    ]
    assert not any(each[:8] in a.database.path.read_bytes() for each in traces)
    enrol(b, name)
    meet(a, b, c)
    db = "--db", c.database.path
    assert held(a) == held(b) == held(c) == {name} and c.names() == {}
    assert "1 walk; held" in cli("people", *db) and json.loads(cli("people", "--json", *db))[0]["held"]
    with pytest.raises(EnrolmentError, match="is held"):
        enrol(c, name)
    with open_gallery(c.database.path) as engine:
        assert [(each.person, each.candidates) for each in engine.identify(Images(pictures(ADA)))] == [
            (None, ())
        ]
        assert not engine.keep(name).held
        assert [each.person for each in engine.identify(Images(pictures(ADA)))] == [name]
    meet(a, b, c)
    assert not held(b) and "is not held" in cli("keep", name, *db, code=1)


def test_only_an_enrolment_that_may_have_the_erased_name_is_held(galleries, monkeypatch):
    a, b, _ = galleries
    enrol(a, "Bob", BOB)
    enrol(a, "Ann")
    meet(a, b)
    a.forget("Bob")  # whom b knows, and so can tell from Cy
    enrol(a, "Visitor", expires=TOMORROW)
    enrol(a, "Slip")
    a.undo("Slip")
    later(monkeypatch, 9)
    a.expire(7 * DAY_S)
    enrol(b, "Cy")
    copy(a, b)
    enrol(b, "Bob", BOB)  # afresh, after the news
    copy(a, b)
    assert not held(b)
    a.relabel("Ann", to="Cy")
    a.forget("Cy")
    copy(a, b)
    assert "Cy" in held(b)
    assert "held" not in cli("keep", "--all", "--db", b.database.path) and not held(b)


def test_forgetting_a_name_holds_the_namesake_of_whom_the_operator_did_not_know(galleries):
    a, b, _ = galleries
    enrol(a, "Sam", ADA)
    enrol(b, "sam", BOB)
    enrol(b, "Cy")
    copy(a, b)
    a.forget("Sam")
    meet(a, b)
    assert held(a) == {"sam"}


@pytest.mark.parametrize(("reconnected", "waited", "holds"), [(0, 0, True), (1, 0, False), (0, 1, False)])
def test_an_erasure_that_comes_just_after_a_return_still_holds(
    galleries, monkeypatch, reconnected, waited, holds
):
    a, b, _ = galleries
    enrol(a, "Ada")
    a.forget("Ada")
    listed, unshared, connection = {enrol(b, "Ada").id}, holding.Unshared(b), object()
    if waited:
        monkeypatch.setattr(holding, "GRACE_S", 0)
    unshared.update(connection, listed)
    unshared.update(object() if reconnected else connection, listed)
    copy(a, b)
    assert bool(held(b)) == holds


class Truthful(Namesakes):
    """Knows who walked, so that the random histories need no recogniser."""

    def _agree(self, one, other):
        return walkers(self._gallery, one) == walkers(self._gallery, other)


def walkers(gallery, person):
    return {replica.bundle(gallery, each.id).samples[0].camera for each in person.enrolments}


@pytest.mark.parametrize("seed", range(25))
def test_copies_agree_after_any_changes_in_any_order_and_never_mix_two_people(galleries, seed):
    chance, names, forgotten, alive = random.Random(seed), ["Sam", "sam", "Alex"], set(), set()
    by_hand = seed % 3 == 0  # the operator joins people too, whoever they are

    def someone(gallery):
        return chance.choice([*names, *(each.id for each in gallery.people())])

    def add(gallery):
        known = gallery.check_enrolment(name := chance.choice(names))
        walker = min(walkers(gallery, known)) if known else chance.choice("xy")
        alive.add(gallery.enrol(name, [Sample(walker, b"", "", b"")]).enrolments[-1].id)

    def forget(gallery):
        gone = gallery.forget(someone(gallery), everyone=chance.random() < 0.3)
        forgotten.update(gone.ids)

    def split(gallery):
        who, enrolment = gallery.enrolment(someone(gallery))
        gallery.split(who.id, enrolment.id, chance.choice(names))

    def hear_some(gallery):
        """Any few of another copy's records."""
        theirs = replica.holdings(source := chance.choice(galleries))
        erasures = [each for each in theirs.erasures() if chance.random() < 0.5]
        labels = {id_: each for id_, each in theirs.labels.items() if chance.random() < 0.7}
        bundles = [
            replica.bundle(source, id_) for id_, person in theirs.enrolments.items() if person in labels
        ]
        replica.merge(
            gallery, erasures, labels, chance.sample(bundles, chance.randint(0, len(bundles))), "fleet"
        )

    changes = {
        add: 4,
        hear_some: 8,
        forget: 1,
        split: 2,
        lambda gallery: alive.discard(gallery.undo(someone(gallery)).id): 0.5,
        lambda gallery: gallery.relabel(someone(gallery), to=chance.choice(names)): 2,
        lambda gallery: gallery.relabel(someone(gallery), tags=(str(chance.random()),)): 1,
        lambda gallery: gallery.keep(someone(gallery)): 1,
        lambda gallery: Truthful(gallery, None).join_agreeing(): 4,
        lambda gallery: gallery.join(someone(gallery), someone(gallery)): 2 * by_hand,
    }
    for change in chance.choices(list(changes), list(changes.values()), k=70):
        gallery = chance.choice(galleries)
        try:
            change(gallery)
        except (GalleryError, EnrolmentError):
            assert not gallery.database.failing
        assert by_hand or all(len(walkers(gallery, each)) == 1 for each in gallery.people())
    owners = {id_: person for each in galleries for id_, person in replica.holdings(each).enrolments.items()}
    for _ in range(3):
        for source, target in chance.sample(list(permutations(galleries, 2)), 6):
            copy(source, target)
        Truthful(galleries[-1], None).join_agreeing()
    for target in galleries[:-1]:
        copy(galleries[-1], target)

    a, b, c = galleries
    assert replica.holdings(a) == replica.holdings(b) == replica.holdings(c)
    assert a.people() == b.people() == c.people()
    stored = {each.id for person in a.people() for each in person.enrolments}
    assert stored == {id_ for id_ in alive if id_ in owners and owners[id_] not in forgotten}
    for person in a.people():
        assert by_hand or len(walkers(a, person)) == 1
        for other in (each for each in a.people() if each.name == person.name and each != person):
            assert other.id in person.conflicts
            assert not (person.active and other.active) or walkers(a, person) != walkers(a, other)
