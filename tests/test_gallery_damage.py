"""Damage in a gallery that is too large to be examined as it opens. The drills have the small ones."""

import sqlite3
from contextlib import closing

import pytest
from node_rig import ADA, BOB, Site, cli, pictures

from edgegait.errors import GalleryError
from edgegait.gallery import copies, patrol, replica, store
from edgegait.gallery.store import Gallery


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "EXAMINED_BYTES", 0)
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
    assert site.people() == {"Lovelace": 1} and len(copies.damaged(site.path)) == 1


def test_a_command_mends_what_it_meets(site):
    garble(site, b"Babbage", b"Cabbage")
    assert "was damaged: try again" in cli("people", "--db", site.path, code=1)
    assert cli("people", "--db", site.path) == "Lovelace: 1 walk\n"


def test_an_erasure_that_meets_damage_is_completed(site):
    garble(site, b"Babbage", b"Cabbage")
    assert "Forgot Lovelace" in cli("forget", "Lovelace", "--db", site.path)
    assert b"Lovelace" not in site.on_disk()


def test_a_node_finds_damage_that_nothing_reads(site, monkeypatch, eventually):
    monkeypatch.setattr(patrol, "FIRST_LOOK_S", 0)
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
    assert stored(site, "template", "templates") == part and not copies.damaged(site.path)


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
