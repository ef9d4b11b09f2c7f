"""The Settings page, with real nodes. `fleet pull` and `fleet log` say what came of it."""

import html
import json
import re
from contextlib import ExitStack

import pytest
from console_rig import check_page, report, settle
from node_rig import ADA, BLANK, NAME, Site, cli
from playwright.sync_api import expect

from edgegait.config.load import SETTINGS, decode_toml
from edgegait.config.pushed import is_pushable


@pytest.fixture
def start_nodes(mosquitto, tmp_path, console, eventually):
    with ExitStack() as running:

        def start(*names, trial_s=0.3):
            sites = [Site(tmp_path / name / "g.db", mosquitto, node=name) for name in names]
            for site in sites:
                running.enter_context(site.node(f"fleet.trial_s={trial_s}", idle=BLANK))
            live = console.console.live
            eventually(lambda: {*names} <= {name for name, view in live.nodes.items() if view.status})

        yield start


@pytest.fixture
def fleet(mosquitto):
    return lambda *words: cli("fleet", *words, "--broker", mosquitto.url)


def review(console, shown=None, **fields):
    fields = {key.replace("__", "."): value for key, value in fields.items()}
    return console.post("/settings/review", **{"layer": "all", "shown": json.dumps(shown or {}), **fields})


def push(console, reviewed, **more):
    hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', reviewed.json()["dialog"])
    return console.post("/settings/push", **{name: html.unescape(value) for name, value in hidden}, **more)


def says(console, text):
    return lambda: text in console.get("/settings").text


def test_rules_and_settings_are_edited_reviewed_pushed_and_taken_back(
    console, tab, start_nodes, fleet, tmp_path
):
    Site(tmp_path / "gate" / "g.db", None).enrol(NAME, ADA)
    start_nodes("gate", "hall")
    tab.goto("/settings")
    tab.get_by_role("switch", name="Set rules here").check()
    tab.get_by_role("button", name="Add a rule").click()
    tab.keyboard.type("<b>home</b>")
    rule = tab.get_by_role("group", name="Rule", exact=True).last
    rule.get_by_label(re.compile("^\\s*People")).fill(f" {NAME}\n\n")
    rule.get_by_label("Hours").fill("at night")
    tab.get_by_text("Enrolment", exact=True).click()
    tab.get_by_role("spinbutton", name="Walks").fill("6")
    check_page(tab)
    tab.get_by_role("button", name="Review changes").click()
    expect(tab.get_by_role("alert")).to_contain_text("Rule 2: hours must be two times")
    settle(tab)

    fleet("set", "match.early=false")  # someone else's change neither clears the form nor is undone by it
    rule.get_by_label("Hours").fill("22:00-06:00")
    tab.keyboard.press("Enter")
    dialog = tab.get_by_role("dialog", name="Review changes")
    expect(dialog.get_by_role("insertion")).to_contain_text(["match", f"<b>home</b> · people: {NAME}", "6"])
    expect(dialog).to_contain_text("is not enrolled at hall")
    dialog.get_by_role("button", name="Check on the nodes").click()
    expect(dialog).to_contain_text("Every online node would take it")
    check_page(tab)
    dialog.get_by_role("button", name="Push").click()
    expect(tab.get_by_role("heading", name="Version 2 is applied")).to_be_visible()
    expect(tab.get_by_text("On trial at gate")).to_be_visible()
    rules = [{"name": "match"}, {"name": "<b>home</b>", "people": [NAME], "hours": "22:00-06:00"}]
    pushed = {"alerts": {"rules": rules}, "enroll": {"walks": 6}, "match": {"early": False}}
    assert decode_toml(fleet("pull")) == pushed

    # The form now holds the layer, and sending it as it is changes nothing.
    expect(tab.get_by_role("group", name="Rule", exact=True)).to_have_count(2)
    tab.get_by_role("button", name="Review changes").click()
    expect(tab.get_by_text("Nothing is changed yet")).to_be_visible()

    tab.get_by_role("link", name="Versions").click()
    check_page(tab)
    tab.get_by_role("button", name="Go back to version 1").click()
    expect(tab.get_by_role("dialog")).to_contain_text("This removes the rule")
    tab.get_by_role("button", name="Push").click()
    expect(tab.get_by_role("heading", name="Version 3 is applied")).to_be_visible()
    expect(tab.locator(".version").first).to_contain_text("In force")
    assert decode_toml(fleet("pull")) == {"match": {"early": False}}


def test_every_kind_of_value_comes_back_from_the_form_as_it_went_in(console, tab, start_nodes, fleet):
    start_nodes("gate")
    zone = '[{name = "porch", polygon = [[0.6, 0.4], [1, 0.4], [1, 1]]}]'
    rule = (
        '[{name = "a", when = ["unknown", "match"], zones = ["porch"], direction = "up", cooldown_s = 0.5}]'
    )
    words = (
        "camera.rotation=180",
        "camera.fps=12.5",
        "vision.refiner=none",
        "match.threshold=",
        "match.fuse=[]",
    )
    more = "vision.ignore=[[[0, 0], [1, 0], [1, 0.2]]]", f"alerts.zones={zone}", f"alerts.rules={rule}"
    fleet("set", "--node", "gate", *words, *more)
    tab.goto("/settings")
    tab.get_by_label("Whose settings").select_option("node/gate")
    expect(tab.get_by_text("2 set here").first).to_be_visible()
    names = tab.eval_on_selector_all(".editor [name]", "all => all.map((each) => each.name.replace('?', ''))")
    assert {key for key in SETTINGS if is_pushable(key)} <= set(names)
    tab.get_by_role("button", name="Review changes").click()
    expect(tab.get_by_text("Nothing is changed yet")).to_be_visible()

    tab.get_by_role("heading", name="Camera").click()
    tab.get_by_role("combobox", name="Rotation").select_option("")
    tab.get_by_text("zones: porch").click()
    tab.get_by_role("button", name="Remove this rule").click()
    tab.get_by_label("Whose settings").select_option("all")
    tab.get_by_role("dialog").get_by_role("button", name="Cancel").click()
    tab.get_by_role("button", name="Review changes").click()
    expect(tab.get_by_role("dialog").get_by_role("term")).to_have_text(["alerts.rules", "camera.rotation"])
    expect(tab.get_by_role("dialog").get_by_role("insertion")).to_have_text("becomes none")
    tab.keyboard.press("Escape")
    tab.get_by_role("button", name="Discard").click()
    expect(tab.get_by_role("group", name="Rule", exact=True)).to_have_count(1)
    expect(tab.get_by_role("combobox", name="Rotation")).to_have_value("180")


def test_a_slip_is_named(console):
    report(console, "gate")
    for fields, problem in [
        ({"enroll.walks": "0"}, "enroll.walks must be a whole number from 1 to 20"),
        ({"vision.ignore": "[[0, 0"}, "vision.ignore must be a list"),
        (
            {"alerts.rules?": "on", "alerts.rules/": "1", "alerts.rules/1/when": "match"},
            "Rule 1: name must be",
        ),
        ({"alerts.rules?": "on", "alerts.rules/": "1", "alerts.rules/1/name": "a"}, "tick one under When"),
        ({"edit": '{"values": {"privacy.snapshots": "always"}}'}, "cannot be pushed"),
        ({"edit": '{"values": {"vision.refiner": "/etc/passwd"}}'}, "a file is local only"),
        ({"back_to": "7"}, "no version 7"),
        ({"layer": "node/#", "enroll.walks": "3"}, "A layer is all"),
    ]:
        assert problem in review(console, **fields).json()["error"]


def test_a_silent_node_leaves_ids_in_the_rules_and_nobody_is_taken_for_erased(
    console, eventually, monkeypatch
):
    monkeypatch.setattr("edgegait.console.rolls.CHANGE_WAIT_S", 0)
    report(console, "gate")
    layer = {"version": 1, "config": {"alerts": {"rules": [{"name": "home", "people": [f"@{'7' * 32}"]}]}}}
    console.console.live.publish("config/all", json.dumps(layer).encode(), retained=True)
    eventually(says(console, f">@{'7' * 32}</textarea>"))
    assert "is erased" not in console.get("/settings").text


def test_a_value_that_a_stronger_layer_overrides_is_pointed_out(console, eventually):
    report(console, "gate", groups=["doors"])
    for path in ("all", "group/doors", "group/empty", "node/gate"):
        layer = {"version": 1, "config": {"enroll": {"walks": 2}}}
        console.console.live.publish(f"config/{path}", json.dumps(layer).encode(), retained=True)
    eventually(says(console, "It is also set in group/doors, node/gate, which wins"))
    assert "also set in node/gate," in console.get("/settings", layer="group/doors").text
    assert "also set in" not in console.get("/settings", layer="node/gate").text
    assert "also set in group/doors" in review(console, enroll__walks="6").json()["dialog"]
    assert "also set in" not in review(console, match__early="false").json()["dialog"]


def test_what_is_pushed_is_what_was_reviewed(console, start_nodes, fleet):
    start_nodes("gate")
    reviewed = review(console, enroll__walks="6")
    fleet("set", "enroll.walks=2")
    assert "review it again" in push(console, reviewed).json()["error"]
    assert decode_toml(fleet("pull")) == {"enroll": {"walks": 2}}


def test_a_refusal_is_told_and_the_old_values_come_back(console, start_nodes, fleet, eventually):
    start_nodes("gate")
    rule = {"alerts.rules/": "1", "alerts.rules/1/name": "a", "alerts.rules/1/when": "match"}
    fields = {"alerts.rules?": "on", **rule, "alerts.rules/1/zones": "nowhere"}
    assert "would not be taken by gate" in review(console, check="yes", **fields).json()["dialog"]
    assert push(console, review(console, **fields)).is_success
    eventually(says(console, "the old values are back as version 2"))
    assert "Not taken" in console.get("/settings/versions").text


@pytest.mark.parametrize("by", ["the button", "the console's end"])
def test_a_trial_that_is_stopped_leaves_no_canary_on_the_new_values(
    by, console, start_console, start_nodes, fleet, eventually, tmp_path
):
    start_nodes("gate", "hall", trial_s=600)
    with start_console(f"console.data={tmp_path}") as second:
        reviewed = review(second, enroll__walks="6")
        assert push(second, reviewed, canaries=1).is_success
        eventually(lambda: console.console.live.nodes["gate"].config.state == "trial")
        assert "still under way" in push(second, reviewed).json()["error"]
        if by == "the button":
            second.post("/settings/dismiss", layer="all")
            eventually(says(second, "The trial was stopped"))
    assert [each["action"] for each in json.loads(fleet("log", "--json"))] == ["revert", "set", "found"]
    views = console.console.live.nodes.values()
    eventually(lambda: [each.config.config["enroll"]["walks"] for each in views] == [4, 4])
