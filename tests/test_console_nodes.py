"""The Nodes page, and the unit that `fleet init` writes for the console."""

import shlex
import subprocess
import sys

import pytest
from console_rig import check_page, logged_in, report, settle
from node_rig import BLANK, Site, cli
from playwright.sync_api import expect

from edgegait.admin.client import Client
from edgegait.admin.credentials import Credentials
from edgegait.config.load import load_config
from edgegait.errors import BrokerError
from edgegait.events import Placement, Reason

MAX_EXPOSURE = 25  # systemd-analyze counts in tenths
MARKUP = '<img src=x onerror="alert(1)">'


@pytest.fixture
def folder(tmp_path, stopped_mosquitto):
    """Of a fleet with TLS and access rules, whose broker runs."""
    folder = tmp_path / "fleet"
    cli("fleet", "init", folder, "--broker", f"mqtts://127.0.0.1:{stopped_mosquitto.port}", "--node", "hall")
    stopped_mosquitto.start_from(folder / "broker" / "mosquitto.conf")
    return folder


@pytest.fixture
def own_console(folder, tmp_path, quick_pace):
    settings = ["console.listen=127.0.0.1:0", f"console.data={tmp_path / 'data'}"]
    with logged_in(load_config(folder / "operator.toml", settings), folder=folder) as console:
        yield console


def test_a_node_is_added_started_from_its_file_and_revoked(
    own_console, open_tab, folder, stopped_mosquitto, tmp_path, eventually
):
    def restart_broker():
        stopped_mosquitto.stop()
        eventually(lambda: own_console.console.live.problem)
        stopped_mosquitto.start_from(folder / "broker" / "mosquitto.conf")
        eventually(lambda: not own_console.console.live.problem)

    tab = open_tab(own_console)
    tab.goto("/nodes")
    expect(tab.get_by_text("Not seen yet")).to_be_visible()
    tab.get_by_role("button", name="Add a node").press("Enter")
    tab.keyboard.type("front door\n")
    expect(tab.get_by_role("alert")).to_contain_text("with no space")
    settle(tab)
    tab.get_by_label("Its id").fill(" gate ")
    tab.keyboard.press("Enter")

    expect(tab.get_by_role("heading", name="Set it up")).to_be_visible()
    check_page(tab)
    tab.get_by_label("Groups").fill("outdoor, doors")
    tab.get_by_label("Let it send pictures").check()
    with tab.expect_download() as download:
        tab.get_by_role("button", name="Download").click()
    assert download.value.suggested_filename == "edgegait.toml"
    (boot := tmp_path / "boot").mkdir()
    words = "--node", "gate", "--group", "outdoor", "--group", "doors", "--folder", folder
    cli("--set", "privacy.snapshots=after_boot", "provision", boot, *words)
    config = load_config(download.value.path(), [f"gallery.path={tmp_path / 'gate.db'}"])
    assert load_config(download.value.path()) == load_config(boot / "edgegait.toml")

    restart_broker()
    site = Site(tmp_path / "gate.db", None)
    site.config = lambda: config
    with site.node(idle=BLANK):
        expect(tab.get_by_text("Online", exact=True)).to_be_visible()
        expect(tab.get_by_role("link", name="Group outdoor")).to_be_visible()
        check_page(tab)
    expect(tab.get_by_text("It has no link to the broker")).to_be_visible()

    tab.get_by_role("button", name="Revoke").click()
    tab.get_by_role("dialog").get_by_role("button", name="Cancel").click()
    assert "gate" in Credentials.load(folder).node_keys
    tab.get_by_role("button", name="Revoke").click()
    tab.get_by_role("dialog").get_by_role("button", name="Revoke").click()
    expect(tab.get_by_text("the other nodes have a new key")).to_be_visible()
    expect(tab.get_by_role("heading", name="Finish shutting it out")).to_be_visible()
    assert [key.epoch for key in Credentials.load(folder).keys] == [1, 2]
    eventually(lambda: "gate" not in own_console.console.live.nodes)
    restart_broker()
    with pytest.raises(BrokerError, match="refused the login"), Client(config.mqtt, ["none"]):
        pass
    assert own_console.post("/nodes/rekey").json()["message"] == "Key 2 is on the broker."
    assert own_console.post("/nodes/gate/card").status_code == 400


def test_a_bad_id_changes_nothing_and_a_revocation_says_if_the_key_was_not_sent(
    own_console, folder, stopped_mosquitto
):
    before = (folder / "fleet.json").read_bytes()
    for node in ("hall", "HALL", "../x", "..", "", "a/+", "edgegait-operator"):
        assert own_console.post("/nodes/add", node=node).status_code == 400
    assert own_console.post("/nodes/nobody/revoke").status_code == 400
    assert (folder / "fleet.json").read_bytes() == before

    stopped_mosquitto.stop()
    assert "key was not sent" in own_console.post("/nodes/hall/revoke").json()["error"]
    assert "Send the key again" in own_console.get("/nodes/hall").text


def test_the_list_says_what_is_wrong_and_keeps_a_search_through_updates(console, tab):
    tab.goto("/nodes")
    expect(tab.get_by_text("No nodes yet")).to_be_visible()
    for number in range(50):
        report(console, f"door-{number:02}")
    report(console, "shed", online=False)
    placed = Placement(50, 0.4, Reason.TOO_STEEP, 45)
    report(console, "attic", advice=f"`{MARKUP}` {MARKUP}", version=MARKUP, placement=placed)
    expect(tab.get_by_text("51 of 52 online")).to_be_visible()
    expect(tab.get_by_role("article")).to_have_count(48)

    tab.get_by_role("link", name="Need attention").click()
    expect(tab.get_by_role("article")).to_have_count(2)
    for text in ("40%", MARKUP):
        expect(tab.locator("#node-attic")).to_contain_text(text)
    expect(tab.locator("main img")).to_have_count(0)
    expect(tab.locator("#node-shed")).to_contain_text("Check its power")
    check_page(tab)

    tab.get_by_role("searchbox").press_sequentially("DOOR-0")
    expect(tab.get_by_text("No node matches")).to_be_visible()
    report(console, "door-07", camera="lost")
    expect(tab.get_by_role("article")).to_contain_text("Camera lost")
    expect(tab.get_by_role("searchbox")).to_be_focused()
    expect(tab.get_by_role("searchbox")).to_have_value("DOOR-0")


def test_without_a_folder_nodes_are_only_watched(console):
    report(console, "gate")
    assert "Revoke" not in console.get("/nodes/gate").text
    assert "--folder" in console.post("/nodes/add", node="hall").json()["error"]
    assert console.get("/nodes/hall").status_code == 404


def test_init_tells_how_to_start_the_console_and_writes_a_tight_unit(tmp_path, program):
    folder = tmp_path / "my 100% $fleet"
    told = cli("fleet", "init", folder, "--broker", "mqtts://127.0.0.1")
    assert shlex.join(["edgegait", "--config", f"{folder}/operator.toml", "console"]) in told
    unit = folder / "edgegait-console.service"
    assert shlex.quote(str(unit)) in told
    command = f'"{sys.executable}" -m edgegait --config "{tmp_path}/my 100%% $$fleet/operator.toml" console'
    assert f"ExecStart={command}\n" in unit.read_text()
    analyse = [program("systemd-analyze"), "security", "--offline=true", f"--threshold={MAX_EXPOSURE}"]
    result = subprocess.run([*analyse, unit.name], cwd=folder, capture_output=True, text=True)
    assert (result.returncode, unit.name in result.stderr) == (0, False), result.stdout + result.stderr

    unit.write_text("edited")
    cli("fleet", "init", folder, "--node", "gate")
    assert unit.read_text() == "edited"
