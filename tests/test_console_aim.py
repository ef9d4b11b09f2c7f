"""The Aim page, in a real browser and with a whole node. Walkers are rendered."""

import json

import pytest
from console_rig import check_page, report, settle
from node_rig import ADA, BLANK, Site, pictures
from playwright.sync_api import expect

from edgegait.console import placing
from edgegait.events import Placement, Reason
from edgegait.mqtt.protocol import Verdict

NAME = "<b>Ada</b> & co"
PORCH = 'alerts.zones=[{name="porch", polygon=[[0.1, 0.1], [0.4, 0.1], [0.4, 0.4], [0.1, 0.4]]}]'

# Tracks and paths fade, and a busy machine could look too late.
NOTE_WHAT_PASSES = """() => new MutationObserver(() => {
    const { dataset } = document.documentElement;
    if (document.querySelector(".track text")?.textContent.includes(" px")) dataset.height = "";
    if (document.querySelector(".path polyline")) dataset.path = "";
}).observe(document.body, { subtree: true, childList: true, characterData: true })"""


@pytest.fixture
def site(tmp_path, mosquitto):
    return Site(tmp_path / "gallery.db", mosquitto, "fleet.trial_s=0.1")


@pytest.fixture
def in_force(console, eventually):
    """The zones and masks that the node runs, once its pushed layer has this version."""

    def read(version):
        def applied():
            config = console.console.live.nodes["gate"].config
            return config.state == "applied" and config.versions.get("node") == version and config.config

        config = eventually(applied)
        return {it["name"]: it["polygon"] for it in config["alerts"]["zones"]}, config["vision"]["ignore"]

    return read


def opened(tab, console, eventually):
    eventually(lambda: (view := console.console.live.nodes.get("gate")) and view.online and view.config)
    tab.goto("/aim/gate")
    expect(tab.locator("#stage-state")).to_contain_text("Live")

    def at(x, y):
        box = tab.locator("#stage").bounding_box()
        return box["x"] + x * box["width"], box["y"] + y * box["height"]

    return at


def near(*points):
    return [pytest.approx(list(each), abs=0.01) for each in points]


def test_a_walk_is_shown_with_no_picture_and_so_is_a_node_that_goes_off(site, console, tab, eventually):
    site.enrol(NAME, ADA)
    with site.node(idle=pictures(ADA)[0]) as camera:
        opened(tab, console, eventually)
        tab.evaluate(NOTE_WHAT_PASSES)
        camera.idle = pictures(ADA)[60]
        camera.play(pictures(ADA)[:60])
        expect(tab.locator("html[data-height]")).to_be_attached()
        camera.idle = pictures(ADA)[0]
        camera.show(pictures(ADA)[60:])
        camera.show(pictures(ADA))
        expect(tab.locator("#verdict h2")).to_have_text(f"Recognised {NAME}")
        expect(tab.locator("html[data-path]")).to_be_attached()
        expect(tab.locator("#stage img")).to_be_hidden()
        tab.get_by_text("How do I allow one?").click()
        expect(tab.get_by_text('snapshots = "after_boot"')).to_be_visible()
        assert "no picture leaves this node" in console.post("/aim/gate/picture").text
        check_page(tab)
    expect(tab.get_by_text("gate is off")).to_be_visible()
    with site.node("privacy.snapshots=always", idle=pictures(ADA)[0]):
        expect(tab.locator("#stage img")).to_have_js_property("naturalWidth", 320)
        tab.get_by_label("Picture", exact=True).uncheck()
        expect(tab.locator("#stage img")).to_be_hidden()


def test_zones_are_drawn_by_mouse_and_masks_by_keyboard(site, console, tab, eventually, in_force):
    with site.node(idle=pictures(ADA)[0]):
        at = opened(tab, console, eventually)

        def drag(start, end):
            tab.mouse.move(*at(*start))
            tab.mouse.down()
            tab.mouse.move(*at(*end), steps=2)
            tab.mouse.up()

        tab.get_by_role("button", name="Zone", exact=True).click()
        drag((0.2, 0.5), (0.4, 0.9))
        tab.keyboard.type(f" {NAME} ")
        drag((0.3, 0.7), (0.4, 0.99))  # as far as the edge lets it
        drag((0.5, 0.6), (0.7, 0.5))  # a corner
        drag((0.3, 0.8), (0.1, 0.8))  # the middle of an edge

        tab.get_by_role("button", name="Mask", exact=True).press("Enter")
        for key in ("Shift+ArrowUp", "Tab", "ArrowLeft", "Tab", "Delete"):
            tab.keyboard.press(key)
        check_page(tab)
        tab.get_by_role("button", name="Save").press("Enter")
        zones, masks = in_force(1)
        assert zones == {NAME: near((0.3, 0.6), (0.7, 0.5), (0.5, 1), (0.3, 1), (0.1, 0.8))}
        assert masks == [[[0.33, 0.44], [0.64, 0.74], [0.34, 0.74]]]
        expect(tab.get_by_text("Version 1 is applied")).to_be_visible()
        expect(tab.get_by_role("button", name="Save")).to_be_hidden()


def test_a_finger_draws_and_drags_and_a_refusal_keeps_the_edits(
    site, console, open_tab, eventually, in_force
):
    tab = open_tab(console, width=360, touch=True)
    with site.node(PORCH, 'alerts.rules=[{name="r", zones=["porch"]}]', idle=BLANK):
        at = opened(tab, console, eventually)
        tab.get_by_role("button", name="Zone", exact=True).tap()
        for corner in [(0.5, 0.5), (0.9, 0.5), (0.7, 0.9), (0.5, 0.5)]:
            tab.touchscreen.tap(*at(*corner))
        finger = tab.context.new_cdp_session(tab)
        for kind, point in [
            ("Start", (0.9, 0.5)),
            ("Move", (0.9, 0.35)),
            ("Move", (0.9, 0.2)),
            ("End", None),
        ]:
            points = [dict(zip("xy", at(*point), strict=True))] if point else []
            finger.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})

        tab.touchscreen.tap(*at(0.25, 0.25))
        name = tab.get_by_label("Name of the zone")
        name.fill("step")
        tab.get_by_role("button", name="Save").tap()
        expect(tab.locator("#refusal")).to_contain_text("needs a zone 'porch'")
        settle(tab)
        name.fill("porch")
        tab.get_by_role("button", name="Save").tap()
        zones, masks = in_force(1)
        assert (list(zones), masks) == (["porch", "zone 1"], [])
        assert zones["zone 1"] == near((0.5, 0.5), (0.9, 0.2), (0.7, 0.9))


def test_saving_keeps_what_another_page_has_saved_meanwhile(site, console, tab, eventually, in_force):
    with site.node(PORCH, idle=BLANK):
        opened(tab, console, eventually)
        tab.get_by_role("button", name="Zone", exact=True).press("Enter")
        path = {"name": "path", "polygon": [[0, 0], [1, 0], [1, 1]]}
        assert console.post("/aim/gate/shapes", json={"zones": [path]}).is_success
        expect(tab.get_by_text("Version 1 is applied")).to_be_visible()
        expect(tab.locator("#shape-list bdi")).to_have_text(["zone 1", "path"])
        tab.get_by_role("button", name="Save").click()
        assert list(in_force(2)[0]) == ["zone 1", "path"]


def test_it_says_what_is_wrong(console, mosquitto, eventually):
    assert "There is no camera to aim" in console.get("/aim").text
    assert console.get("/aim/gate").status_code == 404
    placed = Placement(4, 0.25, Reason.TOO_STEEP, 45)
    report(console, "gate", camera="lost", placement=placed, advice=Reason.TOO_STEEP.advice)
    text = console.get("/aim/gate").text
    for words in (
        "The camera gives no frames",
        "looks down too steeply",
        "Walkers are 45 pixels tall; 80 is good",
    ):
        assert words in text
    triangle = [[0, 0], [1, 0], [1, 1]]
    for shapes, cause in [
        ({}, "Nothing has changed"),
        ({"masks": [[[0, 0], [1, 0], [1, 2]]]}, "<= 1"),
        ({"zones": [{"name": " ", "polygon": triangle}]}, "cannot be empty"),
    ]:
        assert cause in json.loads(console.post("/aim/gate/shapes", json=shapes).text)["error"]
    mosquitto.stop()
    eventually(lambda: console.console.live.problem)
    for path in ("/aim", "/aim/gate", "/people", "/people/enrol", f"/people/{'0' * 32}", "/review"):
        answer = console.get(path)
        assert (answer.status_code, "The broker is away" in answer.text) == (200, True), path


@pytest.mark.parametrize(
    ("fields", "scale", "tone", "words"),
    [
        ({}, 1, "ok", "Usable walk"),
        ({"height_px": 45}, 1, "warn", "45 pixels tall; 80 is good"),
        ({}, 2, "warn", "100 pixels tall; 160 is good"),
        ({"height_px": 230}, 1, "warn", "move the camera back"),
        ({"steps": 2}, 1, "warn", "only 2 steps"),
        ({"azimuth_deg": -80}, 1, "warn", "from the side"),
        *(({"reason": each}, 1, "bad", each.placing_advice) for each in Reason if each != "not_a_walker"),
        ({"reason": Reason.NOT_A_WALKER}, 1, "plain", "draw a mask"),
    ],
)
def test_a_verdict_in_words(fields, scale, tone, words):
    usual = {
        "height_px": 100,
        "result": "unknown",
        "reason": None,
        "person": None,
        "steps": 6,
        "azimuth_deg": 0,
    }
    judged = placing.judge(Verdict(1, [], **usual | fields), 240, scale)
    assert judged.tone == tone
    assert words in " ".join([judged.title, *judged.advice])
