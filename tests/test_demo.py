"""The demo, through its own broker."""

import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from edgegait.config.load import Config
from edgegait.demo import script
from edgegait.errors import EdgegaitError

PATIENCE_S = 300


@pytest.fixture
def demo(tmp_path, request):
    """Started with its working folder, its temporary files and the user's gallery all in `tmp_path`."""
    command = [sys.executable, "-m", "edgegait", "--set", f"gallery.path={tmp_path / 'mine.db'}", "demo"]
    command += getattr(request, "param", [])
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


@pytest.mark.parametrize("demo", [["--console", "--listen", "127.0.0.1:0"]], indirect=True)
def test_every_page_of_its_console_works_and_it_leaves_nothing(demo, tmp_path, eventually):
    assert "Open this link" in demo.stdout.readline(), demo.stderr.read()
    link = demo.stdout.readline().strip()
    url = link.partition("/login")[0]
    how = {"headers": {"origin": url}, "timeout": PATIENCE_S, "trust_env": False, "verify": False}
    with httpx.Client(base_url=url, follow_redirects=True, **how) as client:

        def shows(path, words):
            return eventually(lambda: words in client.get(path).text)

        tabs = re.findall(r'<a href="(/\w+)"[^>]*><svg', client.get(link).text)
        assert {"/nodes", "/aim", "/people", "/review", "/history", "/demo"} <= {*tabs}
        shows("/people", "3 enrolled")
        for path in [*tabs, "/aim/porch", "/aim/hall", "/people/enrol"]:
            assert client.get(path).status_code == 200, path
        shows("/review", "Who was this?")
        assert [client.post(f"/aim/{node}/picture").is_success for node in ("porch", "hall")] == [True, False]
        walk = {"who": script.PEOPLE["Grace Hopper"], "clothes": "usual", "node": "porch", "route": "left"}
        assert client.post("/demo/send", data=walk | {"node": "attic"}).status_code == 400
        assert client.post("/demo/send", data=walk).is_success
        shows("/review?show=named", "That was not <bdi>Grace Hopper")
        shows("/history", "porch")
        assert client.post("/nodes/add", data={"node": "attic"}).is_success
        assert client.post("/nodes/attic/revoke").is_success
        shows("/nodes/porch", "key 2")
        shows("/nodes/hall", "key 2")
        shows("/nodes", "2 of 2 online")
        person = eventually(lambda: re.search(r'href="(/people/\w{32})"', client.get("/people").text))[1]
        assert "is forgotten" in client.post(f"{person}/forget").text
    demo.terminate()
    said = demo.communicate(timeout=PATIENCE_S)[1].splitlines()
    assert [line for line in said if "kernels" not in line and not line.startswith("Starting")] == []
    assert (demo.returncode, list(tmp_path.iterdir())) == (0, [])


def test_it_fails_when_the_node_is_wrong(monkeypatch):
    monkeypatch.setattr(script, "PEOPLE", {"Ada": 1})
    monkeypatch.setattr(script, "STRANGER", 1)  # who is Ada, so that one of the two answers must be wrong
    with pytest.raises(EdgegaitError, match="the node was wrong about"):
        script.run_demo(Config(), print)
