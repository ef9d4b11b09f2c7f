"""The demo, through its own broker."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from edgegait.config.load import Config
from edgegait.demo import script
from edgegait.errors import EdgegaitError

PATIENCE_S = 300


@pytest.fixture
def demo(tmp_path):
    """Started with its working folder, its temporary files and the user's gallery all in `tmp_path`."""
    command = [sys.executable, "-m", "edgegait", "--set", f"gallery.path={tmp_path / 'mine.db'}", "demo"]
    env = {**os.environ, "TMPDIR": str(tmp_path), "EDGEGAIT_CONFIG": ""}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, env=env, encoding="utf-8", **pipes) as process:
        yield process
        process.kill()


def test_it_names_three_people_and_not_the_stranger_and_leaves_nothing(demo, tmp_path):
    out, err = demo.communicate(timeout=PATIENCE_S)
    assert demo.returncode == 0, out + err
    assert re.findall(r"^  (.+?) +match +\1 ", out, re.MULTILINE) == list(script.PEOPLE)
    assert re.search("A stranger +unknown", out)
    readme = (Path(__file__).parent.parent / "README.md").read_text(encoding="utf-8")
    (shown,) = re.findall(r"^```text\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)
    assert re.sub(r"\d", "0", shown) in re.sub(r"\d", "0", out)  # scores vary with the parameters
    assert [line for line in err.splitlines() if "kernels" not in line] == []
    assert list(tmp_path.iterdir()) == []


def test_it_tidies_up_when_it_is_stopped(demo, tmp_path):
    assert "online" in demo.stdout.readline()
    demo.terminate()
    assert "Traceback" not in demo.communicate(timeout=PATIENCE_S)[1]
    assert list(tmp_path.iterdir()) == []


def test_it_fails_when_the_node_is_wrong(monkeypatch):
    monkeypatch.setattr(script, "PEOPLE", {"Ada": 1})
    monkeypatch.setattr(script, "STRANGER", 1)  # who is Ada, so that one of the two answers must be wrong
    with pytest.raises(EdgegaitError, match="the node was wrong about"):
        script.run_demo(Config(), print)
