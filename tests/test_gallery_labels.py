"""Renaming, expiry, backups, and files that a command must not write over."""

import json
import stat
import time
from datetime import date, datetime, timedelta, timezone

import pytest
from click.testing import CliRunner
from node_rig import ADA, BLANK, Site, cli, pictures

from edgegait import clock
from edgegait.api import open_gallery
from edgegait.capture.frame import Frame
from edgegait.cli import edgegait
from edgegait.errors import EnrolmentError, GalleryError
from edgegait.gallery import backup, replica
from edgegait.gallery.store import Gallery, Sample
from edgegait.sim import write_video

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
        == "Countess: 1 walk; tagged night, staff; expires 2999-01-01 23:59\n"
    )
    assert "in the past" in cli("label", "Countess", "--expires", "2001-01-01", *db, code=1)
    cli("label", "Countess", "--tags", "", "--expires", "Never", *db)
    person = gallery.person("Countess")
    assert (person.id, person.tags, person.expires) == (ada.id, (), None)
    gallery.forget("Countess")
    log = cli("people", "--log", "--json", *db)
    assert [each["action"] for each in json.loads(log) if each["person"] == ada.id] == ["enrolled", "erased"]
    assert "Countess" not in log


def test_a_date_lasts_through_its_end_and_the_past_is_refused(tmp_path, mosquitto):
    site, today = Site(tmp_path / "gallery.db", mosquitto), date.today()
    site.enrol("Ada", ADA, [1])
    with site.online() as (_, operator), open_gallery(site.path) as engine:

        def command(*words):
            return lambda when: (
                CliRunner().invoke(edgegait, [*words, "Ada", "--expires", when.isoformat()]).output
            )

        def library(when):
            try:
                return str(engine.label("Ada", expires=when))
            except GalleryError as error:
                return str(error)

        for label in (
            lambda when: str(operator.ask("label", person="Ada", expires=when.isoformat())),
            command("label", "--db", str(site.path)),
            command("fleet", "label", "--broker", mosquitto.url),
            library,
        ):
            engine.label("Ada", expires=None)
            for past in (today - timedelta(days=1), after(minutes=-1)):
                assert "in the past" in label(past) and engine.people()[0].expires is None
            label(today)
            (ada,) = engine.people()
            assert not ada.suspended and f"{ada.expires.astimezone():%F %T}" == f"{today} 23:59:59"
        assert "is a date" in operator.ask("enroll", person="Bob", expires="2999-02-30")["error"]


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


def test_export_replaces_a_backup_only_when_told_to(gallery, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEGAIT_PASSPHRASE", PHRASE)
    file, db = tmp_path / "backup", gallery.database.path
    enrol(gallery, "Ada")
    cli("export", file, "--db", db)
    good = file.read_bytes()
    gallery.forget("Ada")
    assert "--replace" in cli("export", file, "--db", db, code=1) and file.read_bytes() == good
    assert "is no backup" in cli("export", db, "--replace", "--db", db, code=1)
    assert "Wrote 0 enrolments" in cli("export", file, "--replace", "--db", db) and file.read_bytes() != good


@pytest.mark.parametrize(
    "words",
    [
        ("calibrate", "--out", "mine.npz"),
        ("eval", "list.csv", "--html", "mine.html"),
        ("inspect", "a.mp4", "--out", "mine.html"),
        ("fleet", "snapshot", "gate", "mine.jpg"),
    ],
)
def test_no_command_writes_over_a_file_unasked(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (mine := tmp_path / words[-1]).write_text("mine")
    assert "give --replace" in cli(*words, code=1)
    assert "--replace" not in cli(
        "--set", "gallery.path=none.db", *words, "--replace", code=1
    )  # for want of input
    assert mine.read_text() == "mine"


def test_the_simulator_writes_over_no_recording_unasked(tmp_path):
    (mine := tmp_path / "ada.avi").write_text("mine")
    frames = [Frame(0, 0.0, BLANK)]
    with pytest.raises(FileExistsError, match="replace=True"):
        write_video(mine, frames)
    assert mine.read_text() == "mine" and write_video(mine, frames, replace=True) == 1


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


def test_undo_takes_the_latest_enrolment_in_whatever_order_they_arrived(gallery, tmp_path):
    made = [enrol(gallery, "Ada").enrolments[-1].id for _ in range(3)]
    bundles = [replica.bundle(gallery, each) for each in reversed(made)]
    with Gallery(tmp_path / "copy.db") as copy:
        replica.merge(copy, [], replica.holdings(gallery).labels, bundles, "fleet")
        assert [copy.undo("Ada").id for _ in made] == made[::-1]
