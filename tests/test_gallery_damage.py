"""Damage in a gallery that is too large to be examined as it opens. The drills have the small ones."""

import random
import sqlite3
from contextlib import closing

import pytest
from node_rig import ADA, BOB, Site, cli, pictures

from edgegait.errors import GalleryError
from edgegait.gallery import recovery, replica, schema, upkeep
from edgegait.gallery.store import Gallery


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(upkeep, "EXAMINED_BYTES", 0)
    site = Site(tmp_path / "data" / "gallery.db", None)
    site.enrol("Lovelace", ADA, [1])
    site.enrol("Babbage", BOB, [0])
    return site


def garble(site, old, new):
    content = site.path.read_bytes()
    assert old in content
    with site.path.open("r+b") as file:
        file.write(content.replace(old, new))


def stored(site, column, table):
    """Some bytes from inside Babbage's, where SQLite checks nothing."""
    with closing(sqlite3.connect(site.path)) as db:
        return db.execute(f"SELECT {column} FROM {table} ORDER BY rowid DESC").fetchone()[0][100:132]


def test_a_node_starts_with_whoever_is_sound(site):
    garble(site, b"Babbage", b"Cabbage")
    events = []
    with site.node(on_event=events.append) as stage:
        stage.show(pictures(ADA))
    assert events[0].person == "Lovelace"
    assert site.people() == {"Lovelace": 1} and len(recovery.damaged_copies(site.path)) == 1


def test_a_command_mends_what_it_meets(site):
    garble(site, b"Babbage", b"Cabbage")
    assert "was damaged: try again" in cli("people", "--db", site.path, code=1)
    assert cli("people", "--db", site.path) == "Lovelace: 1 walk\n"


def test_an_erasure_that_meets_damage_is_completed(site):
    garble(site, b"Babbage", b"Cabbage")
    assert "Forgot Lovelace" in cli("forget", "Lovelace", "--db", site.path)
    assert b"Lovelace" not in site.on_disk()


def test_a_node_finds_damage_that_nothing_reads(site, monkeypatch, eventually):
    monkeypatch.setattr(recovery, "FIRST_CHECK_S", 0)
    garble(site, stored(site, "recording", "walks"), bytes(32))
    with site.node():
        eventually(lambda: site.people() == {"Lovelace": 1})


def test_a_damaged_walk_is_never_passed_on(site):
    garble(site, stored(site, "recording", "walks"), bytes(32))
    with Gallery(site.path) as gallery, pytest.raises(GalleryError, match="damaged"):
        replica.bundle(gallery, gallery.person("Babbage").enrolments[0].id)


def test_a_damaged_template_is_derived_again(site):
    garble(site, part := stored(site, "template", "templates"), bytes(32))
    with site.node():
        pass
    assert stored(site, "template", "templates") == part and not recovery.damaged_copies(site.path)


def test_the_spare_of_an_upgrade_goes_with_an_erasure_and_nothing_else_does(site):
    names = [
        "gallery.db.spare-upgrade",
        "gallery.db.damaged-1.notes",
        "gallery.db.bak",
        "galleryXdb.damaged-1",
    ]
    for name in names:
        site.path.with_name(name).touch()
    cli("forget", "Babbage", "--last", "--db", site.path)
    assert {each.name for each in site.path.parent.iterdir()} == {"gallery.db", *names[1:]}


@pytest.mark.parametrize("words", [["forget", "Lovelace"], ["forget", "Lovelace", "--last"]], ids=" ".join)
def test_a_damaged_index_hides_nobody_from_an_erasure(site, words):
    with closing(sqlite3.connect(site.path)) as db:
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'enrolments_person'").fetchone()
    with site.path.open("r+b") as file:
        file.seek(page * schema.PAGE_BYTES - 512)
        file.write(bytes(512))
    cli(*words, "--db", site.path)
    assert site.people() == {"Babbage": 1} and b"Lovelace" not in site.on_disk()


def test_forgetting_again_deletes_a_copy_that_has_turned_up(site):
    before = site.path.read_bytes()
    cli("forget", "Lovelace", "--db", site.path)
    site.path.with_name("gallery.db.damaged-1").write_bytes(before)
    cli("forget", "Lovelace", "--db", site.path)
    assert b"Lovelace" not in site.on_disk()


@pytest.mark.parametrize(
    ("at", "size", "people"), [(0, 8192, None), (0, 10**6, 0), (16, 2000, 2), (70, 1, 2)], ids=str
)
def test_a_node_starts_on_a_ruin_that_no_node_has_run_on(site, mosquitto, at, size, people):
    with site.path.open("r+b") as file:
        file.seek(at)
        file.write(random.Random(0).randbytes(size))
    ruin = site.path.read_bytes()
    with Site(site.path, mosquitto).online() as (_, operator):
        status = operator.next("status")
    assert (status["damaged_copies"], status["gallery_losses"]) == (1, 1) and people in (
        None,
        status["people"],
    )
    assert [copy.read_bytes() for copy in recovery.damaged_copies(site.path)] == [ruin]


def test_a_gallery_that_is_emptied_is_reported(site, mosquitto, caplog):
    wired = Site(site.path, mosquitto)
    with wired.online() as (_, operator):
        assert operator.next("status")["gallery_losses"] == 0
        site.path.write_bytes(b"")
        operator.next("status", lambda status: (status["people"], status["gallery_losses"]) == (0, 1))
    assert "emptied" in caplog.text
