"""Renaming, expiry, backups, and that copies of a gallery agree."""

import json
import random
import stat
import time
from contextlib import suppress
from datetime import datetime, timedelta, timezone

import pytest
from node_rig import ADA, Site, cli, pictures

from edgegait import clock
from edgegait.errors import EnrolmentError, GalleryError
from edgegait.gallery import backup, replica
from edgegait.gallery.store import Gallery, Sample

DAY_S = 86_400
PHRASE = "correct horse"


def enrol(gallery, name, **label):
    return gallery.enrol(name, [Sample("gate", b"walk of " + name.encode(), "key", b"")], **label)


def after(**span):
    return datetime.now(timezone.utc) + timedelta(**span)


@pytest.fixture
def gallery(tmp_path):
    with Gallery(tmp_path / "gallery.db") as gallery:
        yield gallery


def test_rename_and_label(gallery):
    ada, _ = enrol(gallery, "Ada"), enrol(gallery, "Bob")
    db = "--db", gallery.database.path
    assert "enrolled already" in cli("rename", "Ada", " Bob", *db, code=1)
    assert "'Bob' is enrolled already" in cli("rename", "Ada", "BOB", *db, code=1)
    assert cli("rename", "Bob", "BOB", *db) == "BOB: 1 walk\n"
    cli("label", "Ada", "--tags", "Staff, night ,", "--expires", "2999-01-01", *db)
    assert (
        cli("rename", "Ada", "Countess", *db)
        == "Countess: 1 walk; tagged night, staff; expires 2999-01-01 00:00\n"
    )
    assert "a day ago" in cli("label", "Countess", "--expires", "2001-01-01", *db, code=1)
    cli("label", "Countess", "--tags", "", "--expires", "Never", *db)
    person = gallery.person("Countess")
    assert (person.id, person.tags, person.expires) == (ada.id, (), None)
    gallery.forget("Countess")
    log = cli("people", "--log", "--json", *db)
    assert [each["action"] for each in json.loads(log) if each["person"] == ada.id] == ["enrolled", "erased"]
    assert "Countess" not in log


def test_expiry_erases_only_on_a_set_clock_and_after_the_grace(gallery, monkeypatch):
    now_s = time.time()
    enrol(gallery, "Ada", expires=after(days=1))
    enrol(gallery, "Bob")

    def at(days, clock_set):
        monkeypatch.setattr(time, "time", lambda: now_s + days * DAY_S)
        monkeypatch.setattr(clock, "clock_is_set", lambda: clock_set)
        gallery.expire(7 * DAY_S)
        return {person.name: person.suspended for person in gallery.people()}

    assert at(9000, clock_set=False) == {"Ada": True, "Bob": False}
    assert at(0, clock_set=True) == {"Ada": False, "Bob": False}
    assert at(2, clock_set=True) == at(-500, clock_set=False) == {"Ada": True, "Bob": False}
    with pytest.raises(EnrolmentError, match="has expired"):
        enrol(gallery, "Ada")
    assert at(9, clock_set=True) == {"Bob": False}
    assert b"Ada" not in gallery.database.path.read_bytes()


def test_a_node_suspends_someone_when_they_expire_and_a_new_expiry_restores_them(
    tmp_path, mosquitto, eventually
):
    site = Site(tmp_path / "gallery.db", mosquitto)
    site.enrol("Ada", ADA)
    with site.online() as (stage, operator):
        operator.ask("label", person="Ada", expires=after(seconds=2).isoformat())
        eventually(lambda: operator.ask("people")["data"]["people"][0]["suspended"])
        operator.ask("layers")  # answered in a later round than the one that saw the expiry
        stage.show(pictures(ADA))
        assert operator.next("event")["result"] == "unknown"
        operator.ask("label", person="Ada", expires=None)
        stage.show(pictures(ADA))
        assert operator.next("event")["person"] == "Ada"


def test_a_backup_is_private_and_honours_erasures_both_ways(gallery, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEGAIT_PASSPHRASE", PHRASE)
    old, new, db = tmp_path / "old", tmp_path / "new", gallery.database.path
    enrol(gallery, "Ada Lovelace", tags=("staff",))
    enrol(gallery, "Bob")
    cli("export", old, "--db", db)
    assert b"Lovelace" not in old.read_bytes() and stat.S_IMODE(old.stat().st_mode) == 0o600
    assert "Added 2 of 2" in cli("import", old, "--db", tmp_path / "other.db")
    gallery.forget("Bob")
    assert "Added 0 of 2" in cli("import", old, "--db", db)
    cli("export", new, "--db", db)
    cli("import", new, "--db", tmp_path / "other.db")
    with Gallery(tmp_path / "other.db") as other:
        assert other.people() == gallery.people() == [gallery.person("Ada Lovelace")]
    assert "is no backup" in cli("export", db, "--db", db, code=1)


def test_a_damaged_backup_imports_nothing(gallery, tmp_path):
    enrol(gallery, "Ada")
    enrol(gallery, "Bob")
    backup.export(gallery, file := tmp_path / "backup", PHRASE)
    with Gallery(tmp_path / "other.db") as other:
        with pytest.raises(GalleryError, match="passphrase is wrong"):
            backup.restore(other, file, "wrong horse")
        file.write_bytes(file.read_bytes()[:-1])
        with pytest.raises(GalleryError, match="cut short"):
            backup.restore(other, file, PHRASE)
        assert other.people() == []


def copy(source, target):
    held = replica.holdings(source)
    bundles = [replica.bundle(source, each) for each in held.enrolments]
    replica.merge(target, held.erasures(), held.labels, bundles, "fleet")


@pytest.mark.parametrize("seed", range(5))
def test_copies_agree_after_any_changes_in_any_order(tmp_path, seed):
    chance, names, forgotten = random.Random(seed), ["Ada", "Bob", "Cy"], set()
    with Gallery(tmp_path / "a") as a, Gallery(tmp_path / "b") as b, Gallery(tmp_path / "c") as c:
        changes = [
            enrol,
            enrol,
            Gallery.undo,
            lambda gallery, name: forgotten.update(gallery.forget(name).ids),
            lambda gallery, name: gallery.relabel(
                name, to=chance.choice(names), tags=(str(chance.random()),)
            ),
            lambda gallery, _: copy(chance.choice([a, b, c]), gallery),
            lambda gallery, _: copy(gallery, chance.choice([a, b, c])),
        ]
        for _ in range(60):
            with suppress(GalleryError):
                chance.choice(changes)(chance.choice([a, b, c]), chance.choice(names))
        for source, target in 2 * [(a, b), (b, c), (c, a)]:
            copy(source, target)
        assert replica.holdings(a) == replica.holdings(b) == replica.holdings(c)
        assert not forgotten & a.names().keys()


def test_undo_takes_the_latest_enrolment_in_whatever_order_they_arrived(gallery, tmp_path):
    made = [enrol(gallery, "Ada").enrolments[-1].id for _ in range(3)]
    bundles = [replica.bundle(gallery, each) for each in reversed(made)]
    with Gallery(tmp_path / "copy.db") as copy:
        replica.merge(copy, [], replica.holdings(gallery).labels, bundles, "fleet")
        assert [copy.undo("Ada").id for _ in made] == made[::-1]
