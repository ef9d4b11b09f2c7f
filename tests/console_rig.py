"""A console under test, a logged-in HTTP client of it, and one browser for all tests."""

from contextlib import ExitStack, contextmanager

import httpx
import msgspec
import pytest
from local_broker import PATIENCE_S, eventually
from local_browser import chromium
from playwright.sync_api import expect

from edgegait import __version__
from edgegait.config.load import Config, load_config
from edgegait.config.pushed import reportable
from edgegait.console.server import running
from edgegait.mqtt.protocol import OFFLINE, ONLINE, Reported, Status

PHONE, DESKTOP = {"width": 360, "height": 740}, {"width": 1280, "height": 800}
PACE = {
    # These two outwait a broker that keeps no order. Mosquitto keeps it.
    "admin.client.QUIET_S": 0.02,
    "mqtt.sync.QUIET_S": 0.02,
    "mqtt.sync.REPAIR_WITHIN_S": 0.05,  # it keeps the nodes of a large fleet from all repairing at once
    "admin.fleet.POLL_S": 0.02,
    "console.live.RETRY_S": 0.05,
    "console.live.TELL_EVERY_S": 0.05,
    "console.history.galleries.TICK_S": 0.02,
    "console.history.galleries.RETRY_S": 0.05,
    "console.history.recorder.TICK_S": 0.02,
    "console.history.recorder.START_S": PATIENCE_S,
    "console.presence.REMOVAL_DELAY_S": 0.0,
    "console.replies.TIMEOUT_S": 10 * PATIENCE_S,
    **{f"console.{each}.CHANGE_WAIT_S": PATIENCE_S for each in ("rolls", "pages.people", "pages.review")},
}
# The controls that a screen reader could not name, and those that the keyboard cannot reach.
UNUSABLE = """() => [...document.querySelectorAll('a[href], button, input, select, textarea, summary')]
    .filter((each) => each.checkVisibility())
    .filter((each) => each.tabIndex < 0 || !(each.ariaLabel || each.ariaLabelledByElements?.length
        || each.labels?.length || (each.matches('a, button, summary') && each.textContent.trim())))
    .map((each) => each.outerHTML)"""


class Running:
    """`get` and `post` are logged in, and come from the console's own pages."""

    def __init__(self, server, client):
        self.server, self.url, self.console, self.client = server, server.url, server.console, client

    def get(self, path, **query):
        return self.client.get(path, params=query or None)

    def post(self, path, /, json=None, **form):
        return self.client.post(path, json=json, data=form or None)


@contextmanager
def logged_in(config, **how):
    with (
        running(config, **how) as server,
        # Without `verify`, since loading the system's authorities takes longer than most tests.
        httpx.Client(
            base_url=server.url,
            headers={"origin": server.url},
            timeout=PATIENCE_S,
            trust_env=False,
            verify=False,
        ) as client,
    ):
        assert client.get(server.link()).status_code == 303
        eventually(lambda: server.console.live.problem is None)
        yield Running(server, client)


@pytest.fixture
def quick_pace(monkeypatch):
    """Short pauses where a pause only spares work, and long patience where a slow node would fail a page."""
    for name, seconds in PACE.items():
        monkeypatch.setattr(f"edgegait.{name}", seconds)


@pytest.fixture
def start_console(mosquitto, tmp_path_factory, quick_pace):
    """`with start_console(*settings)`. All of one test share their data folder."""
    data = tmp_path_factory.mktemp("console")

    def start(*settings, **how):
        usual = [f"mqtt.broker={mosquitto.url}", "console.listen=127.0.0.1:0", f"console.data={data}"]
        return logged_in(load_config(None, [*usual, *settings]), **how)

    return start


@pytest.fixture
def console(start_console):
    with start_console() as console:
        yield console


@pytest.fixture(scope="session")
def browser(program):
    with chromium(program("chromium")) as browser:
        yield browser


@contextmanager
def tab_of(browser, console, width=1280, dark=False, touch=False, login=True):
    """It fails at its end after a script error, a breach of the policy, or a request to another host."""
    faults = []
    context = browser.new_context(
        base_url=console.url,
        viewport={"width": width, "height": 800},
        color_scheme="dark" if dark else "light",
        has_touch=touch,
        reduced_motion="reduce",
    )
    context.set_default_timeout(1000 * PATIENCE_S)
    if login:
        cookies = console.client.cookies.items()
        context.add_cookies([{"name": name, "value": value, "url": console.url} for name, value in cookies])
    page = context.new_page()
    page.on("pageerror", lambda error: faults.append(error.stack or error.message))
    page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
    own = console.url, "data:", "blob:"
    page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
    try:
        yield page
    finally:
        context.close()
    assert faults == []


@pytest.fixture
def open_tab(browser):
    """`open_tab(console, width=360, dark=True, touch=True)` is a Playwright page."""
    with ExitStack() as tabs:
        yield lambda console, **how: tabs.enter_context(tab_of(browser, console, **how))


@pytest.fixture
def tab(console, open_tab):
    return open_tab(console)


def settle(tab):
    """A page takes no key before its scripts have run, and a form none until its last reply is shown."""
    tab.wait_for_load_state()
    expect(tab.locator("[aria-busy=true]")).to_have_count(0)


def check_page(tab):
    """At a phone's width nothing sticks out, and every control has a name and takes the keyboard."""
    settle(tab)
    before = tab.viewport_size
    tab.set_viewport_size(PHONE)
    assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert tab.evaluate(UNUSABLE) == []
    tab.set_viewport_size(before)


def screenshots(tab, stem, full_page=False):
    """STEM-phone-light.png and the three others, for a person to look at."""
    before = tab.viewport_size
    for name, size in (("phone", PHONE), ("desktop", DESKTOP)):
        tab.set_viewport_size(size)
        for scheme in ("dark", "light"):
            tab.emulate_media(color_scheme=scheme)
            tab.screenshot(path=f"{stem}-{name}-{scheme}.png", full_page=full_page)
    tab.set_viewport_size(before)


def reports(online=True, groups=(), **fields):
    """The retained messages of a made-up node, by their topics' last level. The config is the last."""
    status = Status(__version__, "streaming", 25.0, 84.0, 52.0, 0, False, 0, 0, clock_set=True)
    config = Reported("applied", {}, reportable(Config()), None, {}, tuple(groups), 10.0, {})
    return {
        "status": msgspec.json.encode(msgspec.structs.replace(status, **fields)),
        "availability": ONLINE if online else OFFLINE,
        "config": msgspec.json.encode(config),
    }


def report(console, node, online=True, **fields):
    """Publish a made-up node, with these fields in its status, and wait until the console knows it."""
    live, messages = console.console.live, reports(online, **fields)
    for leaf, payload in messages.items():
        live.publish(f"node/{node}/{leaf}", payload, retained=True)
    status = msgspec.json.decode(messages["status"], type=Status)
    eventually(
        lambda: (it := live.nodes.get(node)) and it.config and (it.online, it.status) == (online, status)
    )
