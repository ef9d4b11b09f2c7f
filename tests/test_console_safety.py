"""Who gets into the console, by what name, and from where."""

import re
import signal
import socket
import ssl
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from console_rig import check_page, settle
from local_broker import PATIENCE_S
from node_rig import cli
from playwright.sync_api import expect

import edgegait.console
from edgegait.admin import certificates
from edgegait.config.load import load_config
from edgegait.config.node import ConsoleSettings
from edgegait.console import logins
from edgegait.console.address import Address
from edgegait.console.app import own_pages
from edgegait.console.logins import LoginError, Logins, Paused
from edgegait.console.server import running
from edgegait.errors import ConsoleError

PASSWORD = "rendered people only, Zoë"
ROUTES = [route for page in own_pages() for route in page.routes]
EDGEGAIT = sys.executable, "-m", "edgegait"


def stranger(url, **how):
    return httpx.Client(base_url=url, timeout=PATIENCE_S, trust_env=False, **{"verify": False, **how})


def path_of(route):
    return re.sub(r"\{.*?\}", "gate", route.path)


@pytest.fixture
def clock(monkeypatch):
    """The logins' own, which stands still until `now` is changed."""
    clock = SimpleNamespace(now=time.time())
    clock.time = clock.monotonic = lambda: clock.now
    monkeypatch.setattr(logins, "time", clock)
    return clock


def test_only_the_login_page_is_open_to_a_stranger(console):
    assert {route.path for route in ROUTES if route.public} == {"/login"}
    with stranger(console.url, headers={"origin": console.url}) as client:
        for route in ROUTES:
            answer = client.request(route.method, path_of(route))
            assert (
                route.public or answer.status_code == 401 or answer.headers["location"].startswith("/login")
            )
        assert client.post("/login", data={"password": ""}).status_code == 401  # while none is set
        assert client.get("/login?token=").status_code == 401
        assert client.get("/static/%2e%2e/app.py").status_code == 404


def test_no_other_site_can_post(console):
    paths = [path_of(each) for each in ROUTES if each.method == "POST"]
    for origin in ("https://other.example", "http://127.0.0.1:1", "null", None):
        headers = {"origin": origin} if origin else {}
        with stranger(console.url, headers=headers, cookies=console.client.cookies) as client:
            assert client.get("/nodes").status_code == 200
            assert {client.post(path).status_code for path in paths} == {403}, origin


def test_another_site_may_only_link_and_a_rebound_name_gets_nothing(console):
    for dest, status in (("document", 200), ("image", 403), ("iframe", 403), ("empty", 403)):
        headers = {"sec-fetch-site": "same-site", "sec-fetch-dest": dest}
        assert console.client.get("/nodes", headers=headers).status_code == status
    for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example", "a@localhost", "["):
        headers = {"host": host, "origin": f"http://{host}"}
        assert console.client.get("/login", headers=headers).status_code == 403
        assert console.client.post("/logout", headers=headers).status_code == 403
    assert console.client.get("/nodes", headers={"host": "LocalHost:9"}).status_code == 200


def test_answers_are_not_stored_framed_or_mixed_with_other_hosts(console):
    for path in ("/nodes", "/nowhere", "/"):
        headers = console.get(path).headers
        assert headers["cache-control"] == "no-store"
        assert {"default-src 'none'", "frame-ancestors 'none'"} < {
            *headers["content-security-policy"].split("; ")
        }
    package = Path(edgegait.console.__file__).parent
    for file in [*package.glob("static/*"), *package.glob("templates/*")]:
        outside = r"""(src=|href=|url\(|from |import ?\(?)["']?(https?:)?//|innerHTML|\| ?safe\b"""
        assert not re.search(outside, file.read_text("utf-8")), file
    assert "at most" in console.client.post("/nodes/add", content=bytes(2**20 + 1)).json()["error"]


def test_the_first_link_leads_to_a_password_which_then_logs_another_device_in(console, open_tab):
    first, phone, link = open_tab(console, login=False), open_tab(console, login=False), console.server.link()
    phone.goto("/settings?layer=node/gate")
    expect(phone.get_by_text("No password is set yet")).to_be_visible()
    first.goto(link)
    check_page(first)
    first.get_by_label("New password").fill(PASSWORD)
    first.get_by_label("The same again").fill(PASSWORD)
    first.keyboard.press("Enter")
    expect(first.get_by_text("The password is set")).to_be_visible()
    [cookie] = first.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")

    phone.reload()
    check_page(phone)
    phone.get_by_label("Password").fill("not the password")
    phone.keyboard.press("Enter")
    expect(phone.get_by_role("alert")).to_have_text("That password is wrong.")
    settle(phone)
    phone.get_by_label("Password").fill(PASSWORD)
    phone.keyboard.press("Enter")
    expect(phone.get_by_label("Whose settings")).to_have_value("node/gate")
    expect(phone.locator("body[data-connected]")).to_be_attached()

    first.get_by_role("link", name="Account").click()
    first.get_by_role("button", name="Log out other devices").click()
    expect(first.get_by_text("Other devices are logged out.")).to_be_visible()
    console.console.updates.send("layers")
    expect(phone.get_by_role("button", name="Log in")).to_be_visible()
    phone.goto(link)
    expect(phone.get_by_text("This link has been used")).to_be_visible()
    stored = b"".join(file.read_bytes() for file in console.console.data.glob("login*"))
    assert PASSWORD.encode() not in stored and cookie["value"].encode() not in stored


def test_a_login_leads_to_no_other_site(console):
    for to in ("//other.example", "/\\other.example", "/\t/other.example", "https://a.example"):
        assert console.get("/login", to=to).headers["location"] == "/nodes", to


def test_guesses_pause_for_longer_and_longer_even_when_they_come_at_once(tmp_path, clock):
    def guess(password):
        try:
            return accounts.is_open(accounts.by_password(password))
        except LoginError as error:
            return type(error)

    with Logins(tmp_path) as accounts, ThreadPoolExecutor(8) as pool:
        accounts.set_password(owner := accounts.by_link(accounts.new_link()), "", PASSWORD)
        assert list(pool.map(guess, map(str, range(20)))).count(LoginError) == 5
        assert guess(PASSWORD) is Paused
        clock.now += 16
        assert guess("again") is LoginError
        clock.now += 16
        with pytest.raises(Paused):
            accounts.set_password(owner, PASSWORD, "a stolen session guesses no faster")
        assert accounts.is_open(owner) and accounts.is_open(accounts.by_link(accounts.new_link()))
        clock.now += 16
        assert guess(PASSWORD.replace("ë", "e\N{COMBINING DIAERESIS}")) is True


def test_links_sessions_and_the_right_to_replace_a_password_end(tmp_path, clock):
    with Logins(tmp_path) as accounts:
        with pytest.raises(LoginError, match="at least 10"):
            accounts.set_password(session := accounts.by_link(accounts.new_link()), "", "short")
        accounts.set_password(session, "", PASSWORD)
        forgetful, unused = accounts.by_link(accounts.new_link()), accounts.new_link()
        assert accounts.needs_old_password(session) and not accounts.needs_old_password(forgetful)
        assert not accounts.is_open(unused)
        clock.now += 86_401
        assert accounts.needs_old_password(forgetful) and accounts.is_open(session)
        with pytest.raises(LoginError, match="expired"):
            accounts.by_link(unused)
        clock.now += 30 * 86_400
        assert not accounts.is_open(session)


def test_a_login_file_of_a_later_release_or_a_damaged_one_is_refused(tmp_path):
    with Logins(tmp_path):
        content = (file := tmp_path / "login.db").read_bytes()
    for changed, problem in ((content[:63] + b"\x09" + content[64:], "later"), (b"junk" * 99, "Delete it")):
        file.write_bytes(changed)
        with pytest.raises(ConsoleError, match=problem):
            Logins(tmp_path)
        assert file.read_bytes() == changed


def test_off_loopback_there_is_tls_or_a_proxy():
    assert (Address.of(ConsoleSettings()).host, Address.of(ConsoleSettings()).tls) == ("127.0.0.1", False)
    for listen in ("0.0.0.0:1", "[::]:1", "192.0.2.7:1", "hub.local:1"):
        assert Address.of(ConsoleSettings(listen)).url.startswith("https://")
    proxied = Address.of(ConsoleSettings("0.0.0.0:1", url="HTTPS://Gait.example:443/", proxy="192.0.2.0/28"))
    assert (proxied.tls, proxied.url) == (False, "https://gait.example")
    peers = "192.0.2.9", "::ffff:192.0.2.9", "192.0.2.99", ""
    assert list(map(proxied.admits, peers)) == [True, True, False, False]


def test_behind_a_proxy_it_goes_by_the_public_name(mosquitto, tmp_path):
    words = ["console.url=https://gait.example", "console.proxy=127.0.0.1", "console.listen=127.0.0.1:0"]
    with (
        running(
            load_config(None, [*words, f"mqtt.broker={mosquitto.url}", f"console.data={tmp_path}"])
        ) as it,
        stranger(f"http://127.0.0.1:{it.console.service(Address).port}") as proxy,
    ):
        public, _, path = it.link().partition("/login")
        cookie = proxy.get(f"/login{path}", headers={"host": "gait.example"}).headers["set-cookie"]
        assert public == "https://gait.example" and cookie.startswith("__Host-") and "Secure" in cookie
        for origin, status in ((public, 200), ("https://other.example", 403)):
            headers = {"origin": origin, "cookie": cookie.partition(";")[0]}
            assert proxy.post("/account/others", headers=headers).status_code == status


def test_it_makes_one_certificate_and_serves_tls_with_it(start_console, monkeypatch):
    monkeypatch.setattr("edgegait.console.address.is_this_host", lambda _: False)  # tests stay on loopback
    with start_console() as console:
        file, first = console.console.data / "certificate.pem", console.server.fingerprint
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        with stranger(console.url, verify=ssl.create_default_context(cafile=file)) as client:
            assert console.url.startswith("https://") and client.get("/login").is_success
        with stranger(console.url.replace("https", "http")) as client, pytest.raises(httpx.TransportError):
            client.get("/login")
    pair = certificates.self_signed([])
    for name, text in (("cert", pair.certificate), ("key", pair.key)):
        file.with_name(name).write_text(text)
    with start_console() as console:
        assert console.server.fingerprint == first
    given = [f"console.{name}_file={file.with_name(name)}" for name in ("cert", "key")]
    trusting = ssl.create_default_context(cadata=pair.certificate)
    with start_console(*given) as console, stranger(console.url, verify=trusting) as client:
        assert client.get("/login").is_success


@pytest.mark.parametrize(
    ("setting", "problem"),
    [
        ("console.listen=8642", "must be HOST:PORT"),
        ("console.listen=127.0.0.1:99999", "must be HOST:PORT"),
        ("console.listen=127.0.0.1:{taken}", "already in use"),
        ("console.url=http://gait.example", "must be https://NAME"),
        ("console.proxy=127.0.0.1", "needs console.url"),
        ("console.proxy=nginx", "must be an IP address"),
        ("console.cert_file={file}.absent", "No such file"),
        ("console.cert_file={file}", "must be PEM text"),
        ("console.data={file}", "cannot make console.data"),
        ("mqtt.broker=", "no broker is set"),
    ],
)
def test_a_wrong_setting_is_named(setting, problem, tmp_path, mosquitto, monkeypatch):
    monkeypatch.setattr("edgegait.cli.console.on_stop", lambda _: None)
    (file := tmp_path / "file").write_text("text")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        usual = f"mqtt.broker={mosquitto.url}", f"console.data={tmp_path}", "console.listen=127.0.0.1:0"
        settings = *usual, setting.format(taken=taken.getsockname()[1], file=file)
        assert problem in cli(*(f"--set={each}" for each in settings), "console", code=1)


def test_the_command_prints_a_link_waits_for_its_broker_and_ends_at_a_signal(stopped_mosquitto, tmp_path):
    words = f"--set=console.data={tmp_path / 'data'}", "console", "--broker", stopped_mosquitto.url
    with subprocess.Popen(
        [*EDGEGAIT, *words, "--listen", "127.0.0.1:0"], stdout=subprocess.PIPE, text=True
    ) as it:
        try:
            url, path = re.search(
                r"(http://.*)(/login.*)", it.stdout.readline() + it.stdout.readline()
            ).groups()
            with stranger(url, follow_redirects=True) as client:
                assert "Choose a password" in client.get(path).text
                assert "The broker is away" in client.get("/nodes").text
                client.cookies.clear()
                link = cli(*words, "--listen", url.removeprefix("http://"), "--link").strip()
                assert "Choose a password" in client.get(link).text
                with client.stream("GET", "/updates") as updates:
                    assert b"missed" in next(chunks := updates.iter_raw())
                    it.send_signal(signal.SIGTERM)
                    assert it.wait(PATIENCE_S) == 0 and not any(chunks)
        finally:
            it.kill()
    assert {stat.S_IMODE(each.stat().st_mode) & 0o077 for each in tmp_path.rglob("*")} == {0}


def test_without_the_extra_the_command_says_what_to_install():
    script = "import sys; sys.modules['uvicorn'] = None; from edgegait.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "console"], capture_output=True, text=True)
    assert (
        done.returncode == 1 and "pip install '.[console]'" in done.stderr and "Traceback" not in done.stderr
    )
