"""A card that is full, read-only or damaged; files that are not ours; and others who use the same gallery."""

import os
import random
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing

from drills.board import KEY, SEARCH_PATH, UNLIMITED, WALKS, Testbed, enrol
from local_broker import eventually

from edgegait import native
from edgegait.config.load import Config
from edgegait.errors import GalleryError
from edgegait.gallery import recovery, replica, schema
from edgegait.gallery.notes import Note
from edgegait.gallery.store import Gallery, Sample
from edgegait.mqtt.sync_format import FleetKey, envelope
from edgegait.native import cache
from edgegait.node.rollout import Rollout

NODE_KEY = "n" * 32
AS_IT_IS = {"enroll": {"walks": Config().enroll.walks}}  # needs no trial, which a busy machine could fail
PAGE = schema.PAGE_BYTES


class LimitedCard:
    """Needs no privilege: the board's processes may write no byte to any file."""

    def __init__(self, board):
        self._board = board

    def fill(self, limit=0):
        self._board.file_limit = limit
        resource.prlimit(self._board.node.pid, resource.RLIMIT_FSIZE, (limit, UNLIMITED))

    def protect(self):
        self._board.file_limit = 0

    def recover(self):
        self.fill(UNLIMITED)


class MountedCard:
    """A real file system of 4 MiB."""

    def __init__(self, board):
        self._folder = board.path.parent
        self._mount("size=4m", "-t", "tmpfs", "card")

    def fill(self):
        room = os.statvfs(self._folder)
        (self._folder / "filler").write_bytes(bytes(room.f_bavail * room.f_frsize))

    def protect(self):
        self._mount("remount,ro")

    def recover(self):
        self._mount("remount,rw")
        (self._folder / "filler").unlink(missing_ok=True)

    def _mount(self, options, *words):
        subprocess.run(["mount", "-o", options, *words, self._folder], check=True)


def _failing_card(folder, kind, read_only):
    with Testbed(folder) as testbed:
        board, peer = testbed.board("gate", KEY), testbed.board("peer", KEY)
        card = kind(board)
        enrol(board.path, "Lovelace")
        board.boot(), peer.boot()
        eventually(peer.people)
        if read_only:  # a file system that is in use cannot be made so
            board.stop()
            card.protect()
            board.boot()
        else:
            card.fill()
        before, operator = board.path.read_bytes(), board.operator
        cause = "disk I/O" if kind is LimitedCard else "readonly" if read_only else "is full"

        assert cause in operator.ask("forget", person="Lovelace")["error"]
        assert cause in board.run("rename", "Lovelace", "Countess", status=1)
        assert operator.ask("enroll", person="Bob", walks=WALKS, anyway=True)["status"] == "progress"
        named = board.node.walk(WALKS)
        assert cause in operator.next("response/enroll", lambda it: it["status"] != "progress")["error"]
        assert [(it["id"], it["person"]) for it in map(operator.next, ["alert"] * WALKS)] == [
            (id_, "Lovelace") for id_ in named
        ]
        board.status(gallery="failing", people=1)
        operator.push("all", 1, AS_IT_IS)
        operator.config("applied", all=1)
        assert peer.operator.ask("forget", person="Lovelace")["status"] == "ok"
        board.status(gallery="failing", people=0)
        (id_,) = board.node.walk()
        assert operator.next("event", lambda it: it["id"] == id_)["person"] is None
        enrol(peer.path, "Cy")
        assert board.path.read_bytes() == before

        card.recover()
        eventually(lambda: board.people() == {"Cy": WALKS} and b"Lovelace" not in board.on_card())
        board.status(gallery="ok", people=1)
        eventually(lambda: _kept_config(board) == {"all": 1})
        assert "another node is running" in board.run("run", status=1)
        assert len(board.node.output.splitlines()) < 10, board.node.output
    return (
        "Walks were named and delivered, changes refused with the cause, and the status said so. Someone "
        "whom the fleet erased was no longer named. With the card back, the node caught up with no restart"
    )


def _kept_config(board):
    with Gallery(board.path) as gallery:
        return {name: each.version for name, each in Rollout(board.config, gallery.database).good.items()}


def _on_a_card(folder, quick, read_only):
    """At full size, in a mount namespace of its own."""
    if quick:
        return _failing_card(folder, LimitedCard, read_only)
    program = (
        "import sys, pathlib; from drills import card;"
        f"print(card._failing_card(pathlib.Path(sys.argv[1]), card.MountedCard, {read_only}))"
    )
    words = ["unshare", "--user", "--map-root-user", "--mount", sys.executable, "-c", program, folder]
    done = subprocess.run(
        words, env=os.environ | {"PYTHONPATH": SEARCH_PATH}, stdout=subprocess.PIPE, text=True
    )
    assert done.returncode == 0
    return done.stdout.strip()


def card_full(folder, seed, quick):
    return _on_a_card(folder, quick, read_only=False)


def card_read_only(folder, seed, quick):
    return _on_a_card(folder, quick, read_only=True)


def _overwrite(path, at, content):
    """In place, as a card does it."""
    with path.open("r+b") as file:
        file.seek(at)
        file.write(content)


def _wipe_table(path, table):
    with closing(sqlite3.connect(path)) as db:
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [table]).fetchone()
    _overwrite(path, (page - 1) * PAGE, bytes(PAGE))


def gallery_damaged_in_a_fleet(folder, seed, quick):
    people, chance = 3 if quick else 100, random.Random(seed)
    everyone = {f"Walker-{number}.": WALKS for number in range(people)}
    with Testbed(folder) as testbed:
        board, peer = (testbed.board(name, KEY, f"fleet.node_key={NODE_KEY}") for name in ("gate", "peer"))
        for name in ["Gone-before.", *everyone]:
            enrol(peer.path, name)
        keys = {
            each.name: envelope("edgegait", each.name, NODE_KEY, FleetKey(2, "r" * 32))
            for each in (board, peer)
        }
        for message in keys.values():
            peer.listen().operator.client.publish(message.topic, message.payload, retained=True)
        peer.boot(), board.boot()
        board.status(people=people + 1, key_epoch=2)
        assert peer.operator.ask("forget", person="Gone-before.")["status"] == "ok"
        board.operator.push("all", 1, AS_IT_IS)
        eventually(lambda: board.people() == everyone and _kept_config(board) == {"all": 1})
        board.stop()

        _wipe_table(board.path, "people")
        first = board.path.read_bytes()
        board.boot().status(damaged_copies=1, people=people, sharing="synced", key_epoch=2)
        assert "is set aside as gallery.db.damaged-1" in board.node.output and board.people() == everyone
        assert [each.read_bytes() for each in recovery.damaged_copies(board.path)] == [first]

        # Nothing is left of it this time, not even the tombstones: hearing those again deletes the copies.
        board.node.signal(signal.SIGSTOP)
        _overwrite(board.path, 0, chance.randbytes(board.path.stat().st_size))
        board.node.signal(signal.SIGCONT)
        eventually(lambda: "is set aside as gallery.db.damaged-2" in board.node.output)
        eventually(lambda: board.people() == everyone and _kept_config(board) == {"all": 1})
        with Gallery(board.path) as gallery:
            assert Note(gallery.database, "fleet key", b"").read() == keys["gate"].payload
        board.stop()

        _wipe_table(board.path, "people")
        assert peer.operator.ask("forget", person="Walker-0.")["status"] == "ok"
        del everyone["Walker-0."]
        board.boot()
        eventually(lambda: board.people() == everyone and not recovery.all_copies(board.path))
        assert b"Walker-0." not in board.on_card() and b"Gone-before." not in board.on_card()
    return (
        f"Set aside and reported, at the start and while running; {people} people came back from the fleet, "
        "and the pushed config and the newest key were kept. An erasure from the fleet deleted the copy"
    )


def gallery_damaged_alone(folder, seed, quick):
    with Testbed(folder) as testbed:
        board = testbed.board("gate")
        for name in ("Lovelace", "Babbage", "Hopper"):
            enrol(board.path, name)
        board.run("forget", "Hopper")
        ruins = []
        for _ in range(2):
            _overwrite(board.path, 0, random.Random(seed).randbytes(PAGE))
            ruins.append(board.path.read_bytes())
            assert all(words in board.run("people") for words in ["Babbage: 2", "Lovelace: 2"])
        assert [each.read_bytes() for each in recovery.damaged_copies(board.path)] == ruins
        board.run("forget", "Lovelace")
        assert b"Lovelace" not in board.on_card() and not recovery.all_copies(board.path)

        _wipe_table(board.path, "walks")
        assert "Forgot Babbage" in board.run("forget", "Babbage")  # whom only the copy knows
        assert b"Babbage" not in board.on_card()

        enrol(board.path, "Noether")
        _wipe_table(board.path, "people")
        board.boot().status(damaged_copies=1, people=0)
        assert "may have held them, and is deleted" in board.operator.ask("forget", person="Noether")["error"]
        board.status(damaged_copies=0)
        assert not recovery.all_copies(board.path)
    return (
        "With no fleet, everyone was salvaged from under a destroyed header, and a second copy left the "
        "first alone. `forget` deleted the copies, also for a name that only they knew, or none"
    )


def _contents(gallery):
    held = replica.holdings(gallery)
    walks = {
        id_: [each.recording for each in replica.bundle(gallery, id_).samples] for id_ in held.enrolments
    }
    return {
        (label, id_, *walks[id_])
        for id_, person in held.enrolments.items()
        for label in [held.labels[person]]
    }


def gallery_damaged_at_random(folder, seed, quick):
    trials, chance, path = 20 if quick else 1000, random.Random(seed), folder / "card" / "gallery.db"
    with Gallery(path) as gallery:
        with gallery.database.writing():
            for number in range(100):
                samples = [Sample("", chance.randbytes(chance.choice([300, 6000])), "", b"")] * WALKS
                gallery.enrol(f"Walker-{number}.", samples, tags=("staff",))
        stale = path.read_bytes()
        gallery.forget("Walker-7.")
        whole, good = _contents(gallery), path.read_bytes()
    outcomes, kept = Counter(), []
    for _ in range(trials):
        for file in path.parent.iterdir():
            file.unlink()
        size = chance.choice([1, 512, PAGE, 8 * PAGE])
        at = chance.randrange(len(good) // size) * size
        # The last is a write that the card lost, which brings back a part from before the erasure.
        patch = chance.choice([bytes(size), b"\xff" * size, chance.randbytes(size), stale[at : at + size]])
        ruin = (
            good[: max(at, PAGE)] if chance.random() < 0.05 else good[:at] + patch + good[at + len(patch) :]
        )
        path.write_bytes(ruin)
        try:
            with Gallery(path) as gallery:
                found = _contents(gallery)
        except GalleryError:
            # Its header claims another format, or is gone with the mark, and no node's lock names it.
            assert at < 100 and size in (1, 8 * PAGE) and path.read_bytes() == ruin
            outcomes[None] += 1
            continue
        aside = [each.read_bytes() for each in recovery.all_copies(path)]
        assert found <= whole, "someone came back, or was changed"
        assert aside == [ruin] or (found == whole and not aside)
        assert recovery.find_damage(path) is None
        outcomes[bool(aside)] += 1
        kept += [len(found) / len(whole)] * len(aside)
    assert outcomes[True] > trials / 3
    return (
        f"{trials:,} overwritten, stale or cut parts: {outcomes[True]} galleries were set aside, with "
        f"{sum(kept) / len(kept):.0%} of the people salvaged on average, {outcomes[False]} had lost "
        f"nobody, and {outcomes[None]} were refused as no gallery. Nobody came back or was changed"
    )


def file_not_ours(folder, seed, quick):
    with Testbed(folder) as testbed:
        board = testbed.board("gate")
        enrol(board.path, "Ada")
        with closing(sqlite3.connect(board.path)) as db:
            db.execute(f"PRAGMA user_version = {schema.VERSION + 1}")
        newer = board.path.read_bytes()
        with closing(sqlite3.connect(folder / "other.db")) as db:
            db.execute("CREATE TABLE people (name)")
        other = (folder / "other.db").read_bytes()
        files = [
            (newer, "newer edgegait"),
            (newer[: 3 * PAGE], "malformed"),
            (other, "another program's"),
            (other[:200] + bytes(PAGE), "malformed"),
            (random.Random(seed).randbytes(5 * PAGE), "not a database"),
            (b"\n", "not a database"),
            (bytes(512) + newer, "not a database"),  # as in an archive
        ]
        for content, cause in files:
            board.path.write_bytes(content)
            # A node takes a `.db` file that is no database for a gallery that has been destroyed.
            for words in (["run"], ["people"], ["forget", "Ada"])[cause == "not a database" :]:
                assert cause in board.run(*words, status=1)
                assert [each.read_bytes() for each in board.path.parent.iterdir()] == [content]

        board.path.unlink()
        enrol(board.path, "Ada")
        board.boot()
        with closing(sqlite3.connect(board.path, timeout=30)) as db:
            db.execute(f"PRAGMA user_version = {schema.VERSION + 1}")
        before = board.path.read_bytes()
        assert "newer edgegait" in board.operator.ask("forget", person="Ada")["error"]
        board.stop()
        assert board.path.read_bytes() == before
    return (
        f"A newer release's gallery and {len(files) - 1} other files were refused "
        "with no byte changed, as was one that was upgraded under a running node"
    )


def kernel_cache_damaged(folder, seed, quick):
    native.load(allow_jit=False)
    good, chance = cache.library_path(), random.Random(seed)
    library, at = folder / good.name, chance.randrange(good.stat().st_size)
    library.write_bytes(good.read_bytes())
    _overwrite(library, at, bytes([good.read_bytes()[at] ^ 1]))
    with Testbed(folder) as testbed:
        words = [
            sys.executable,
            "-m",
            "edgegait",
            "--set=vision.refiner=none",
            "run",
            "--source",
            testbed.scene,
        ]
        began_s = time.monotonic()
        done = subprocess.run(
            [*words, "--db", folder / "gallery.db"],
            env=os.environ | {"EDGEGAIT_CACHE": str(folder)},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0 and "building the kernels" in done.stderr and cache.is_intact(library), (
        done.stderr
    )
    return (
        f"A flipped bit was seen; the node rebuilt its kernels and ran, in {time.monotonic() - began_s:.0f} s"
    )


def gallery_in_use(folder, seed, quick):
    rounds, chance = 3 if quick else 100, random.Random(seed)
    with Testbed(folder) as testbed:
        board = testbed.board("gate").boot()
        alias = folder / "alias.db"
        alias.symlink_to(board.path)
        for path in (board.path, alias):
            assert "another node is running" in board.run("run", "--db", path, "--node", "other", status=1)
        for number in range(rounds):
            enrol(board.path, name := f"Walker-{number}.")
            others = [board.command("people"), board.command("label", name, "--tags", "staff")]
            eventually(lambda: board.node.walk() and board.operator.next("event")["result"] == "match")
            assert [each.wait() for each in others] == [0, 0]
            erasure = board.command("forget", name, "--db", chance.choice([board.path, alias]))
            assert board.operator.ask("people")["status"] == "ok" and erasure.wait() == 0
            (id_,) = board.node.walk()
            event = board.operator.next("event")
            assert (event["id"], event["person"]) == (id_, None) and name.encode() not in board.on_card()
        board.stop()
        assert recovery.find_damage(board.path) is None and "cannot" not in board.node.output
    return (
        f"A second node was refused. {rounds} people were enrolled, labelled, listed and forgotten from the "
        "command line; the running node named each, and never after `forget`"
    )


FAULTS = [
    *(
        card_full,
        card_read_only,
        gallery_damaged_in_a_fleet,
        gallery_damaged_alone,
        gallery_damaged_at_random,
    ),
    *(file_not_ours, kernel_cache_damaged, gallery_in_use),
]
