"""The command line, run as a user runs it."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import pytest

from edgegait import __version__
from edgegait.cli import COMMANDS
from edgegait.sim import Camera, Person, Scene, crossing, walk_across, write_video

ADA, BOB = "Ada [bold]Lovelace", "Бо́рис/+#"
PATIENCE_S = 120
EVENT_FIELDS = {"id", "node", "time", "source", "first_frame", "last_frame"}
EVENT_FIELDS |= {"result", "person", "score", "candidates", "reason"}


@pytest.fixture
def start(tmp_path):
    """Starts a command in an empty folder, with `gallery.db` there as its gallery."""
    started = []

    def start(*words, env=(), **streams):
        command = [sys.executable, "-m", "edgegait", "--set", "gallery.path=gallery.db", *map(str, words)]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        env = {**os.environ, "EDGEGAIT_CONFIG": "", **dict(env)}
        started.append(subprocess.Popen(command, cwd=tmp_path, env=env, encoding="utf-8", **streams))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def cli(start):
    def cli(*words, code=0, env=()):
        process = start(*words, env=env)
        out, err = process.communicate(timeout=PATIENCE_S)
        assert process.returncode == code, err
        assert "Traceback" not in err
        if code == 1:
            assert (out, len(err.splitlines())) == ("", 1), err
        return subprocess.CompletedProcess(words, code, out, err)

    return cli


def save(folder, frames):
    folder.mkdir()
    for frame in frames:
        cv2.imwrite(str(folder / f"{frame.index}.png"), frame.image)
    return folder


def walk(seed, take=0, **options):
    return crossing(Person.from_seed(seed), take=take, direction=-1 if take % 2 else 1, **options)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Silhouettes of three walks by Ada and by Bob and of what cannot be enrolled, and one video."""
    root = tmp_path_factory.mktemp("clips")
    for name, seed in {"ada": 1, "bob": 2}.items():
        for take in range(3):
            save(root / f"{name}{take}", walk(seed, take).masks())
    save(root / "far", walk(1, size=(64, 48)).masks())
    save(root / "empty", Scene([], duration_s=1).masks())
    pair = [walk_across(Person.from_seed(n), Camera(), start_s=1.5 * n) for n in range(2)]
    save(root / "pair", Scene(pair).masks())
    write_video(root / "ada.avi", walk(1).frames())
    return root


@pytest.fixture
def enrolled(cli, clips):
    for name, clip in {ADA: "ada", BOB: "bob"}.items():
        cli("enroll", name, clips / f"{clip}0", clips / f"{clip}1", "--masks")


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def walks_by_name(cli):
    return {person["name"]: person["walks"] for person in json.loads(cli("people", "--json").stdout)}


def imported(cli, *words):
    report = cli(*words, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    return set(re.findall(r"^import time:.*\| +(\w+)", report, re.MULTILINE))


def test_version_and_help(cli):
    assert cli("--version").stdout == f"edgegait {__version__}\n"
    assert all(summary in cli("--help").stdout for _, summary in [COMMANDS["run"], COMMANDS["watch"]])


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_s_options_are_in_the_manual(cli, name):
    pages = [
        page.read_text(encoding="utf-8") for page in (Path(__file__).parent.parent / "docs").glob("*.md")
    ]
    usage = "".join(re.findall(rf"^    edgegait {name}\b.*\n", "\n".join(pages), re.MULTILINE))
    assert usage
    offered = re.findall(r"^  (--[\w-]+)", cli(name, "--help").stdout.partition("Options:")[2], re.MULTILINE)
    assert set(re.findall(r"--[\w-]+", usage)) == set(offered)


def test_a_command_loads_only_what_it_needs(cli, clips):
    assert "numpy" not in imported(cli, "--help")
    assert "paho" not in imported(cli, "people")
    modules = imported(cli, "identify", clips / "ada0", "--masks")
    assert "cv2" in modules
    assert not modules & {"amqtt", "numba", "rich"}


@pytest.mark.parametrize(
    "words", [["enrol"], ["enroll", "Ada"], ["segment", "x"], ["forget", "Ada", "--last", "--enrolment", "1"]]
)
def test_wrong_usage_exits_2(cli, words):
    assert "Usage: edgegait" in cli(*words, code=2).stderr


def test_options_win_over_set_which_wins_over_the_file(cli, clips, tmp_path):
    (tmp_path / "a.toml").write_text("node.id = 'file'\ngallery.path = 'file.db'\n")
    done = cli("--config", "a.toml", "identify", clips / "ada0", "--masks", "--json")
    assert (lines(done)[0]["node"], "gallery.db" in done.stderr) == ("file", True)
    assert "option.db" in cli("people", "--db", "option.db", env={"EDGEGAIT_CONFIG": "a.toml"}).stderr
    assert "b.toml" in cli("people", env={"EDGEGAIT_CONFIG": "b.toml"}, code=1).stderr
    assert "match.threshold" in cli("--set", "match.treshold=0.5", "people", code=1).stderr


@pytest.mark.usefixtures("enrolled")
def test_people_are_recognised_in_walks_that_were_not_enrolled(cli, clips):
    paths = [f"{clips}/./ada2/", f"{clips}/empty", f"{clips}/bob2"]
    events = lines(cli("identify", *paths, "--masks", "--json", env={"PYTHONIOENCODING": "ascii"}))
    assert [(each["source"], each["result"], each["person"]) for each in events] == [
        (paths[0], "match", ADA),
        (paths[2], "match", BOB),
    ]
    assert set(events[0]) >= EVENT_FIELDS
    assert [each["person"] for each in events[0]["candidates"]] == [ADA, BOB]

    done = cli("identify", *paths, clips / "far", "--masks")
    assert re.search(rf"ada2/  frames \d+-\d+  match +{re.escape(ADA)} \(", done.stdout)
    assert re.search("far .* unusable .* too small", done.stdout)
    assert "empty: no walker" in done.stderr


def test_a_missing_gallery_is_empty_and_stays_missing(cli, clips, tmp_path):
    done = cli("identify", clips / "ada.avi", "--json")
    assert [(each["result"], each["candidates"]) for each in lines(done)] == [("unknown", [])]
    assert "no gallery at gallery.db" in done.stderr
    assert walks_by_name(cli) == {}
    assert "no gallery" in cli("forget", ADA, code=1).stderr
    assert list(tmp_path.iterdir()) == []


def test_enrolment_takes_what_is_usable_and_explains_the_rest(cli, clips):
    names = ["ada0", "far", "pair", "empty", "ada1", "ada0"]
    done = cli("enroll", f" {ADA} ", *(clips / name for name in names), "--masks")
    assert f"Enrolled 2 walks for {ADA}," in done.stdout
    for remark in ("far: .*too small", "pair: .*more than one person", "empty: no walker"):
        assert re.search(remark, done.stderr)
    assert walks_by_name(cli) == {ADA: 2}


@pytest.mark.parametrize(
    ("name", "given", "cause"),
    [
        (ADA, ["far"], "walk closer"),
        (ADA, ["pair"], "walk alone"),
        (ADA, ["empty"], "no walker was seen"),
        (ADA, ["ada0", "absent"], "absent"),
        (ADA, ["ada0", "two\nlines"], r"two\x0alines"),
        (" ", ["ada0"], "cannot be empty"),
    ],
)
def test_a_refused_enrolment_says_why_and_stores_nothing(cli, clips, tmp_path, name, given, cause):
    assert cause in cli("enroll", name, *(clips / each for each in given), "--masks", code=1).stderr
    assert list(tmp_path.iterdir()) == []


def test_every_path_is_checked_before_the_first_is_read(cli, clips):
    assert "absent.mp4" in cli("identify", clips / "ada0", "absent.mp4", "--masks", "--json", code=1).stderr


@pytest.mark.usefixtures("enrolled")
def test_one_enrolment_can_be_undone_or_the_person_forgotten(cli, clips, tmp_path):
    cli("enroll", ADA, clips / "ada2", "--masks")
    mistake = re.search(r"enrolment (\w+)", cli("enroll", ADA, clips / "bob2", "--masks", "--anyway").stdout)[
        1
    ]
    assert cli("people").stdout == f"{ADA}: 4 walks\n{BOB}: 2 walks\n"
    assert mistake in cli("people", "--enrolments").stdout
    assert "no enrolment" in cli("forget", ADA, "--enrolment", "", code=1).stderr
    assert "has 3 left" in cli("forget", ADA, "--enrolment", mistake).stdout
    assert "has 2 left" in cli("forget", ADA, "--last").stdout
    cli("forget", BOB)
    assert walks_by_name(cli) == {ADA: 2}
    assert BOB.encode() not in (tmp_path / "gallery.db").read_bytes()
    assert "nobody named" in cli("forget", BOB, code=1).stderr


def test_segment_writes_the_walker_in_every_frame(cli, clips, tmp_path):
    cli("segment", clips / "ada.avi", "--out", "new/masks")
    truths = list(walk(1).masks())
    paths = sorted((tmp_path / "new/masks").iterdir())
    assert [path.name for path in paths] == [f"{n:06d}.png" for n in range(len(truths))]
    middle = len(paths) // 2
    found, truth = cv2.imread(str(paths[middle]), cv2.IMREAD_UNCHANGED), truths[middle].image
    assert set(np.unique(found)) == {0, 255}
    assert (found & truth).sum() / (found | truth).sum() > 0.6


def test_segment_overwrites_only_when_told_and_never_its_input(cli, clips, tmp_path):
    out = shutil.copytree(clips / "empty", tmp_path / "out")
    (out / "000999.png").write_bytes(b"old")
    assert "--replace" in cli("segment", clips / "empty", "--out", out, code=1).stderr
    assert "frames themselves" in cli("segment", out, "--out", "out/.", "--replace", code=1).stderr
    assert "cannot write" in cli("segment", out, "--out", out / "000999.png", code=1).stderr
    assert (out / "000999.png").read_bytes() == b"old"
    cli("segment", clips / "empty", "--out", out, "--replace")
    assert [(out / name).exists() for name in ("000999.png", "000000.png", "0.png")] == [False, True, True]


def test_a_terminal_gets_a_progress_bar_and_a_pipe_keeps_its_json(start, clips, tmp_path):
    (tmp_path / "[red]x").symlink_to(clips / "ada0")
    screen, terminal = pty.openpty()
    process = start("identify", "[red]x", "--masks", "--json", stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # Linux reports the far end's closing as an error
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert b"[red]x" in shown
    assert b"100%" in shown
    assert json.loads(process.stdout.read())["source"] == "[red]x"


def test_a_closed_pipe_ends_a_command_quietly(start, clips):
    for words in (["identify", clips / "ada0", "--masks"], ["run", "--source", clips / "ada.avi", "--loop"]):
        process = start(*words)
        process.stdout.close()
        assert process.wait(PATIENCE_S) == 1
        assert not re.search("Traceback|Exception|Error", process.stderr.read())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_an_enrolment_with_nothing_stored(start, clips, tmp_path, eventually, number):
    # The last frame is a pipe that nobody fills, so the command is certain to be at work.
    last = shutil.copytree(clips / "ada1", tmp_path / "stalls") / "9999.png"
    os.mkfifo(last)
    process = start("enroll", ADA, clips / "ada0", "stalls", "--masks")

    def reader_waits():
        with suppress(OSError):
            return os.open(last, os.O_WRONLY | os.O_NONBLOCK)

    descriptor = eventually(reader_waits)
    process.send_signal(number)
    os.close(descriptor)
    assert process.communicate(timeout=PATIENCE_S) == ("", "")
    assert process.returncode == -number
    assert not (tmp_path / "gallery.db").exists()


def test_run_prints_events_until_it_is_stopped(start, clips):
    process = start("run", "--source", clips / "ada.avi", "--loop", "--node", "007")
    event = json.loads(process.stdout.readline())
    assert (event["node"], event["source"]) == ("007", str(clips / "ada.avi"))
    process.terminate()
    assert process.wait(PATIENCE_S) == 0


def test_run_ends_with_its_file_and_refuses_one_that_is_missing(cli, clips):
    assert cli("run", "--source", clips / "empty", "--fps", "100").stdout == ""
    assert "absent.mp4" in cli("run", "--source", "absent.mp4", code=1).stderr


def test_watch_prints_each_event_once_and_survives_rubbish(cli, start, clips, mosquitto, program):
    (event,) = lines(cli("identify", clips / "ada0", "--masks", "--json"))
    process = start("watch", "--broker", mosquitto.url, "--node", "gate")
    assert any("watching" in line for line in process.stderr)
    for topic, payload in [
        ("gate/availability", "online"),
        ("gate/event", json.dumps({**event, "node": "gate"})),
        ("gate/event", json.dumps({**event, "node": "gate"})),
        ("gate/event", "{rubbish"),
        ("porch/event", json.dumps({**event, "id": "elsewhere"})),
        ("gate/event", json.dumps({**event, "id": "next", "result": "match", "person": "Eve\x1b[2J"})),
    ]:
        address = ["-h", "127.0.0.1", "-p", str(mosquitto.port), "-q", "1", "-t", f"edgegait/node/{topic}"]
        subprocess.run([program("mosquitto_pub"), *address, "-m", payload], check=True)
    assert process.stdout.readline() == f"{event['time']}  gate  unknown  event: {event['id'][:8]}\n"
    assert r"match     Eve\x1b[2J" in process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE_S) == 0
    assert re.fullmatch("gate is online\nskipped a message .*\n", process.stderr.read())


def test_watch_needs_a_broker_that_answers(cli, stopped_mosquitto):
    assert "--broker" in cli("watch", code=1).stderr
    address = stopped_mosquitto.url.replace("//", "//ada:hunter2@")
    said = cli("watch", "--broker", address, code=1).stderr
    assert stopped_mosquitto.url in said
    assert "hunter2" not in said
