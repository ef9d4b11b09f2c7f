"""What waits for the broker, how old it is, and that an erasure reaches all of it."""

import errno
import os
import random
import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace

from edgegait.clock import Moment
from edgegait.errors import GalleryError
from edgegait.events import Candidate, Report
from edgegait.gallery import ledger, recovery, wiping
from edgegait.gallery.database import DamageError
from edgegait.gallery.ledger import Ledger, Outcome
from edgegait.gallery.outbox import Outbox
from edgegait.gallery.store import Gallery, Sample

UNKNOWN = Report("id", "gate", Moment.now(), "0", 1, 2, "unknown", None, 0.5, (), None)


def match(person, *others):
    candidates = tuple(Candidate(each.id, 0.5) for each in (person, *others))
    return replace(UNKNOWN, result="match", person=person.id, candidates=candidates)


def enrol(gallery, name, walks=1, size=100):
    """Every few bytes of the walks spell out whose they are."""
    mark = name.encode()
    return gallery.enrol(name, [Sample(name, (b"M" + mark) * size, "key", (b"T" + mark) * 20)] * walks)


def on_disk(gallery):
    return b"".join(file.read_bytes() for file in gallery.database.path.parent.iterdir())


@pytest.fixture
def gallery(tmp_path):
    with Gallery(tmp_path / "gallery.db") as gallery:
        yield gallery


def test_a_full_outbox_drops_the_oldest_of_its_own_kind(gallery):
    events, alerts = Outbox(gallery.database, "event", 3), Outbox(gallery.database, "alert", 3)
    reports = [(seq, replace(UNKNOWN, id=str(seq))) for seq in range(1, 6)]
    assert alerts.add(reports[:1]) == events.add(reports[:2]) == 0
    assert events.add(reports[2:]) == 2
    assert events.after(0, 10) == reports[2:]
    events.remove_through(4)
    assert (len(events), events.last_seq(), len(alerts)) == (1, 5, 1)


def test_forget_leaves_no_byte_of_the_person(gallery):
    """Enough people, in a shuffled order, that page splits leave copies which `secure_delete` misses."""
    gallery.enrol("Zed", [Sample("gate", b"", "key", b"")])
    with gallery.database.reading() as db:
        db.execute("PRAGMA synchronous = OFF")  # only for speed
    chance = random.Random(1)
    outbox, transactions = Outbox(gallery.database, "event", 10_000), Ledger(gallery.database)
    with gallery.database.writing():
        people = [
            enrol(gallery, f"person-{number:03}-{'x' * chance.randrange(60)}.", 2, chance.choice([3, 40]))
            for number in chance.sample(range(200), 200)
        ]
        outbox.add((seq, match(*chance.sample(people[:30], 3))) for seq in range(1, 600))
        for person in people:
            transactions.begin(person.name.encode(), b"")
            transactions.end(person.name.encode(), Outcome(True, person.name.encode()))

    for person in people[:70]:
        traces = [person.name.encode()[:11], b"T" + person.name.encode()]
        before = on_disk(gallery)
        assert all(trace in before for trace in traces)
        gallery.forget(person.name)
        after = on_disk(gallery)
        assert not any(trace in after for trace in traces)
        assert transactions.outcome(person.name.encode()) == Outcome(True, None)
    assert len(gallery.people()) == 131


def test_forget_spares_other_people_s_events(gallery):
    ada, bob = enrol(gallery, "Ada"), enrol(gallery, "Bob")
    outbox = Outbox(gallery.database, "event", 10)
    outbox.add(enumerate([match(ada, bob), match(bob, ada), UNKNOWN], 1))
    gallery.forget("Ada")
    assert outbox.after(0, 10) == [(2, match(bob)), (3, UNKNOWN)]


def test_a_report_made_before_an_erasure_is_stored_without_the_person(gallery):
    ada, bob = enrol(gallery, "Ada"), enrol(gallery, "Bob")
    gallery.forget("Ada")
    outbox = Outbox(gallery.database, "event", 10)
    outbox.add(enumerate([match(ada), match(bob, ada)], 1))
    assert outbox.after(0, 10) == [(2, match(bob))]


def test_damaged_rows_are_passed_over(gallery):
    ada = enrol(gallery, "Ada")
    outbox = Outbox(gallery.database, "event", 10)
    outbox.add(enumerate([UNKNOWN, match(ada), UNKNOWN, UNKNOWN], 1))
    with gallery.database.writing() as db:
        db.execute("UPDATE event_outbox SET report = CAST(x'ff' AS TEXT) || report WHERE seq < 4")
    assert outbox.after(0, 2) == [(4, UNKNOWN)]
    gallery.forget("Ada")
    assert len(outbox) == 3


def test_undo_leaves_no_byte_of_the_walks(gallery):
    enrol(gallery, "Ada")
    gallery.enrol("Ada", [Sample("gate", b"passer-by" * 2000, "key", b"passer-by")])
    gallery.undo("Ada")
    assert b"passer-by" not in on_disk(gallery) and b"MAda" in on_disk(gallery)


def test_an_interrupted_erasure_is_completed_by_asking_again(gallery, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "the card failed")

    enrol(gallery, "Ada Lovelace", size=1000)
    with gallery.database.reading() as db:
        db.execute("PRAGMA secure_delete = OFF")  # so that only the wiping can remove the name
    monkeypatch.setattr(os, "pwrite", fail)
    with pytest.raises(GalleryError, match="the erasure holds"):
        gallery.forget("Ada Lovelace")
    monkeypatch.undo()
    assert gallery.people() == [] and b"Lovelace" in on_disk(gallery)
    with Gallery(gallery.database.path) as again, pytest.raises(GalleryError, match="nobody"):
        again.forget("Ada Lovelace")
    assert b"Lovelace" not in on_disk(gallery)


def test_an_erasure_changes_few_pages_of_a_large_gallery(gallery):
    with gallery.database.writing():
        people = [enrol(gallery, f"person {number:03}", 2, 1500) for number in range(200)]
    before = gallery.database.path.read_bytes()
    gallery.forget(people[0].name)
    after = gallery.database.path.read_bytes()
    changed = sum(before[at : at + 4096] != after[at : at + 4096] for at in range(0, len(before), 4096))
    assert changed < len(before) // 4096 // 10
    assert recovery.find_damage(gallery.database.path) is None and len(gallery.people()) == 199


@pytest.mark.parametrize("by_another", [False, True])
def test_no_connection_writes_a_wiped_page_back_from_its_cache(gallery, monkeypatch, by_another):
    enrol(gallery, "Ada Lovelace"), enrol(gallery, "Bob")
    with gallery.database.reading() as db:
        db.execute("PRAGMA secure_delete = OFF")
    with Gallery(gallery.database.path) as other:
        monkeypatch.setattr(gallery, "scrub", lambda scrub=gallery.scrub: (other.people(), scrub()))
        gallery.forget("Ada Lovelace")
        (other if by_another else gallery).relabel("Bob", to="Rob")
    assert b"Lovelace" not in on_disk(gallery)


def test_a_gallery_that_another_program_gave_a_write_ahead_log_is_erased_too(gallery):
    enrol(gallery, "Ada Lovelace"), enrol(gallery, "Bob")
    with closing(sqlite3.connect(gallery.database.path)) as db:
        db.execute("PRAGMA journal_mode = WAL")
    enrol(gallery, "Ada Lovelace", size=1000)
    gallery.forget("Ada Lovelace")
    assert b"Lovelace" not in on_disk(gallery)
    assert recovery.find_damage(gallery.database.path) is None and len(gallery.people()) == 1


def test_wiping_writes_nothing_to_a_file_whose_pages_are_damaged(gallery):
    enrol(gallery, "Ada Lovelace")
    with gallery.database.reading() as db:
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'people'").fetchone()
    content = bytearray(gallery.database.path.read_bytes())
    content[(page - 1) * 4096 + 5 : (page - 1) * 4096 + 7] = (4095).to_bytes(2, "big")  # where its rows begin
    gallery.database.path.write_bytes(content)
    gallery.database.close()
    with pytest.raises(DamageError), gallery.database.reading() as db, wiping.wiped(gallery.database, db):
        pass
    assert gallery.database.path.read_bytes() == content


def test_a_nested_write_that_fails_undoes_only_itself(gallery):
    with gallery.database.writing():
        enrol(gallery, "Ada")
        with pytest.raises(KeyError), gallery.database.writing():
            enrol(gallery, "Bob")
            raise KeyError
        enrol(gallery, "Cy")
    assert [person.name for person in gallery.people()] == ["Ada", "Cy"]


def test_the_ledger_keeps_the_newest_transactions(gallery, monkeypatch):
    monkeypatch.setattr(ledger, "LEDGER_LIMIT", 2)
    transactions = Ledger(gallery.database)
    for key in (b"a", b"b", b"c"):
        transactions.begin(key, b"")
    transactions.end(b"c", Outcome(False, None))
    outcomes = [transactions.outcome(key) for key in (b"a", b"b", b"c")]
    assert outcomes == [None, Outcome(None, None), Outcome(False, None)]


@pytest.mark.parametrize("jump_s", [-1e9, 0, 1e9])
def test_age_ignores_the_wall_clock_within_a_boot(jump_s):
    then = Moment(1.8e9, "boot", 100.0)
    assert then.age_s(Moment(1.8e9 + jump_s, "boot", 130.0)) == 30
    assert then.surely_within(60, Moment(1.8e9 + jump_s, "boot", 160.0))
    assert not then.surely_within(60, Moment(1.8e9 + jump_s, "boot", 161.0))


def test_age_across_a_reboot_is_a_guess_that_never_alerts():
    then = Moment(1.8e9, "boot", 100.0)
    assert then.age_s(Moment(1.8e9 + 500, "next", 20.0)) == 500
    assert then.age_s(Moment(0.0, "next", 20.0)) == 20
    assert not then.surely_within(60, Moment(1.8e9 + 21, "next", 20.0))


def test_time_is_utc_to_the_millisecond():
    assert Moment(1798790400.1204, "boot", 0.0).text == "2027-01-01T08:00:00.120Z"


def test_a_loop_asks_again_whether_the_clock_is_set_after_a_second_or_a_jump(monkeypatch):
    monkeypatch.setattr("edgegait.clock.clock_is_set", lambda: False)
    vouched = replace(Moment.now(), clock_set=True)
    assert not replace(vouched, uptime_s=vouched.uptime_s - 1).again().clock_set
    assert not replace(vouched, wall_s=vouched.wall_s - 60).again().clock_set
    assert any(replace(Moment.now(), clock_set=True).again().clock_set for _ in range(10))
