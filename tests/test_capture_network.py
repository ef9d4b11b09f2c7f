"""RTSP from MediaMTX and HTTPS from Python's server, with logins and certificates, on loopback."""

import base64
import json
import os
import re
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import quote

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from local_broker import PATIENCE_S, eventually
from local_operator import Operator
from walking import crossing

from edgegait import sim
from edgegait.admin.certificates import new_authority, new_server
from edgegait.admin.client import Client
from edgegait.capture import tunnel
from edgegait.capture.cameras import NetworkCamera
from edgegait.capture.source import open_source
from edgegait.config.address import stream_of, without_password
from edgegait.config.node import MqttSettings
from edgegait.config.stages import CameraSettings
from edgegait.errors import SourceError

PASSWORD = "hun#ter/2?x@y+z"
H264 = "-c:v libx264 -preset ultrafast -crf 18 -pix_fmt yuv420p -threads 1"
# Each path's filter and its frames between key frames. The second is a sub-stream as cameras make it.
STREAMS = {"main": ("null", 5), "sub": ("fps=5,scale=iw*3/4:ih,setsar=4/3", 50)}


def free_ports(count):
    with ExitStack() as held:
        return [
            held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def own(program, tmp_path_factory):
    """A certificate as cameras make their own: RSA, signed by itself, and for no name that they go by."""
    folder = tmp_path_factory.mktemp("own")
    words = "req -x509 -newkey rsa:2048 -nodes -subj /CN=IPC -keyout key.pem -out certificate.pem"
    subprocess.run([program("openssl"), *words.split()], cwd=folder, check=True, capture_output=True)
    words = "x509 -in certificate.pem -noout -fingerprint -sha256"
    said = subprocess.check_output([program("openssl"), *words.split()], cwd=folder, text=True)
    return SimpleNamespace(
        certificate=folder / "certificate.pem", key=folder / "key.pem", fingerprint=said.strip().split("=")[1]
    )


@pytest.fixture(scope="module")
def rtsp(program, own, tmp_path_factory):
    """`rtsp(scheme)` is the address of a camera at which a rendered walker keeps passing."""
    folder, ports = tmp_path_factory.mktemp("rtsp"), dict(zip(("rtsp", "rtsps"), free_ports(2), strict=True))
    # The server takes a password with a / or a ? only as a digest.
    digest = subprocess.check_output([program("openssl"), "sha256", "-binary"], input=PASSWORD.encode())
    config = {
        **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
        "rtspTransports": ["tcp"],
        "rtspEncryption": "optional",
        **{f"{scheme}Address": f"127.0.0.1:{port}" for scheme, port in ports.items()},
        "rtspServerCert": str(own.certificate),
        "rtspServerKey": str(own.key),
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {
                "user": "ada",
                "pass": f"sha256:{base64.b64encode(digest).decode()}",
                "permissions": [{"action": "read"}],
            },
        ],
        "paths": {path: {} for path in STREAMS},
    }
    (folder / "mediamtx.yml").write_text(json.dumps(config))
    sim.write_video(folder / "walk.avi", crossing().frames())
    ffmpeg, log = (program("ffmpeg"), "-v", "error"), folder / "log"
    with ExitStack() as started:
        started.enter_context(
            running(program("mediamtx"), cwd=folder, stdout=started.enter_context(log.open("w")))
        )
        eventually(lambda: "[RTSPS] listener opened" in log.read_text())
        for path, (change, between) in STREAMS.items():
            words = f"-i walk.avi -vf {change} -g {between} {H264} {path}.mp4"
            subprocess.run([*ffmpeg, *words.split()], cwd=folder, check=True)
            words = f"-re -stream_loop -1 -i {path}.mp4 -c copy -rtsp_transport tcp -f rtsp"
            started.enter_context(
                running(*ffmpeg, *words.split(), f"rtsp://127.0.0.1:{ports['rtsp']}/{path}", cwd=folder)
            )
        eventually(lambda: log.read_text().count("is publishing") == len(STREAMS))
        yield (
            lambda scheme, password=PASSWORD, path="main": (
                f"{scheme}://ada:{password}@127.0.0.1:{ports[scheme]}/{path}"
            )
        )


def first_shape(source, **settings):
    with closing(NetworkCamera(CameraSettings(source, **settings))) as camera:
        return camera.read(None).image.shape


def refusal(source, **settings):
    with pytest.raises(SourceError) as caught:
        first_shape(source, **settings)
    assert "ter" not in str(caught.value).replace("later", "")
    return str(caught.value)


@pytest.mark.parametrize("password", [PASSWORD, quote(PASSWORD, safe="")], ids=["as it is", "escaped"])
def test_rtsp_takes_a_password_with_any_signs(rtsp, password):
    assert first_shape(rtsp("rtsp", password)) == (240, 320, 3)


def test_a_wrong_login_a_closed_port_and_a_port_with_no_tls_are_told_apart(rtsp):
    assert "it answers, but gives no video (check the login" in refusal(rtsp("rtsp", f"{PASSWORD}!"))
    for scheme in ("rtsp", "rtsps"):
        closed = f"{scheme}://ada:{PASSWORD}@127.0.0.1:{free_ports(1)[0]}/main"
        assert "cannot be reached: Connection refused" in refusal(closed)
    assert "handshake failed" in refusal(rtsp("rtsp").replace("rtsp", "rtsps"), timeout_s=0.5)


def test_a_slow_squeezed_sub_stream_comes_with_its_times_and_square_pixels(rtsp, caplog):
    source = open_source(
        CameraSettings(rtsp("rtsp", path="sub"), timeout_s=1)
    )  # under its key frames' spacing
    timer = threading.Timer(PATIENCE_S, source.close)
    timer.start()
    with closing(source.frames()) as frames:
        seen = [
            (frame.index, frame.time_s, frame.image.shape) for _, frame in zip(range(6), frames, strict=False)
        ]
    timer.cancel()
    (before, before_s, _), (last, last_s, shape) = seen[-2:]
    assert shape == (240, 320, 3)
    assert (last_s - before_s) / (last - before) == pytest.approx(0.2, abs=0.01)
    assert "stopped sending" not in caplog.text


def test_a_node_sees_a_walk_over_tls_and_tells_nobody_the_password(rtsp, own, mosquitto, tmp_path):
    offered = re.search('set (camera.fingerprint) = "(.*)"', refusal(rtsp("rtsps")))
    assert offered[2] == own.fingerprint
    words = f"--set {offered[1]}={offered[2]} --set node.id=gate run --db {tmp_path / 'gallery.db'} --broker"
    command = sys.executable, "-m", "edgegait", *words.split(), mosquitto.url, "--source", rtsp("rtsps")
    with (
        Client(MqttSettings(mosquitto.url), ["edgegait/node/gate/#"]) as client,
        Client(MqttSettings(mosquitto.url), ["#"]) as everything,
        running(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as node,
    ):
        event = Operator(client, "gate").next("event", lambda event: event["reason"] is None)
        node.terminate()
        told = [node.communicate(timeout=PATIENCE_S)[0], *(each.payload for each in everything.catch_up())]
    assert event["source"] == rtsp("rtsps").replace(f":{PASSWORD}", "")
    assert len(told) > 3
    stored = [file.read_bytes() for file in tmp_path.iterdir()]
    assert not re.search(rb"hun(#|%23)|y\+z", b"".join(told + stored))


class Web(BaseHTTPRequestHandler):
    """A camera's web server, which asks for the login and then gives MJPEG or one picture."""

    def do_GET(self):
        self.server.requests.append(self.headers)
        if self.headers["Authorization"] != f"Basic {base64.b64encode(f'ada:{PASSWORD}'.encode()).decode()}":
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.end_headers()
            return
        noise = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)  # several TLS records
        jpeg = cv2.imencode(".jpg", noise)[1].tobytes()
        part = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b" % (len(jpeg), jpeg)
        with suppress(OSError):
            if self.path != "/video":
                self.wfile.write(b"HTTP/1.0 200 OK\r\n" + part)
                return
            self.wfile.write(
                b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=a\r\n\r\n"
            )
            while True:
                self.wfile.write(b"--a\r\n%b\r\n" % part)

    def log_message(self, *_):
        pass


@pytest.fixture
def web():
    """`web(certificate, key)` starts a server with TLS, and `web()` one without."""
    with ExitStack() as started:

        def start(*identity, ciphers=None):
            server = started.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Web))
            if identity:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(*identity)
                if ciphers:
                    context.maximum_version = ssl.TLSVersion.TLSv1_2
                    context.set_ciphers(ciphers)
                server.socket = context.wrap_socket(server.socket, server_side=True)
            server.handle_error = lambda *_: None  # a client that refuses the certificate hangs up
            server.requests, server.place = [], f"127.0.0.1:{server.server_port}"
            server.url = f"http{'s' if identity else ''}://ada:{PASSWORD}@{server.place}/video"
            threading.Thread(target=server.serve_forever, args=[0.02]).start()
            started.callback(server.shutdown)
            return server

        yield start


@pytest.mark.parametrize("ciphers", [None, "AES128-SHA"], ids=["new", "old"])
def test_a_camera_gets_no_login_until_its_own_certificate_is_trusted(web, own, ciphers):
    camera = web(own.certificate, own.key, ciphers=ciphers)
    assert re.search(f"is not trusted.*{own.fingerprint}", refusal(camera.url))
    assert re.search(f"is not the one.*{own.fingerprint}", refusal(camera.url, fingerprint="ab" * 32))
    assert camera.requests == []
    assert first_shape(camera.url, fingerprint=own.fingerprint.lower().replace(":", " ")) == (240, 320, 3)
    assert {request["Host"] for request in camera.requests} == {camera.place}


def test_a_certificate_from_the_systems_authorities_needs_no_setting(web, tmp_path, monkeypatch, request):
    authority = new_authority()
    issued = new_server(authority, "localhost")
    (tmp_path / "ca.pem").write_text(authority.certificate)
    (tmp_path / "camera.pem").write_text(issued.certificate + issued.key)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    tunnel._context.cache_clear()
    request.addfinalizer(tunnel._context.cache_clear)
    url = web(tmp_path / "camera.pem").url
    assert first_shape(url) == (240, 320, 3)
    assert "mismatch" in refusal(url.replace("127.0.0.1", "127.1"))  # the same host, by a name it lacks


def test_a_proxy_is_not_sent_what_tls_should_hide(web, own, monkeypatch):
    proxy = web()
    monkeypatch.setenv("http_proxy", f"http://{proxy.place}")
    monkeypatch.setenv("no_proxy", "")
    assert first_shape(web(own.certificate, own.key).url, fingerprint=own.fingerprint) == (240, 320, 3)
    assert proxy.requests == []


@pytest.mark.parametrize(("transport", "passed"), [("TCP;interleaved=0-1", 1), ("UDP;client_port=2-3", 0)])
def test_the_camera_is_never_asked_to_send_outside_tls(web, own, transport, passed):
    camera = web(own.certificate, own.key)
    with closing(tunnel.Tunnel(stream_of(camera.url), own.fingerprint, PATIENCE_S)) as opened:
        near = stream_of(opened.url)
        with socket.create_connection((near.host, near.port), PATIENCE_S) as reader:
            reader.sendall(f"GET / HTTP/1.0\r\nTransport: RTP/AVP/{transport}\r\n\r\n".encode())
            reader.recv(1)
    assert len(camera.requests) == passed


def test_connections_over_tls_leave_no_thread_or_descriptor(web, own):
    url = web(own.certificate, own.key).url

    def held():
        return threading.active_count(), len(os.listdir("/proc/self/fd"))  # noqa: PTH208

    before = held()
    for _ in range(3):
        first_shape(url, fingerprint=own.fingerprint)
        refusal(url, fingerprint="ab" * 32)
    eventually(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))


def test_a_fingerprint_is_refused_where_it_would_protect_nothing():
    with pytest.raises(SourceError, match="write rtsps://"):
        open_source(CameraSettings("rtsp://127.0.0.1/main", fingerprint="ab" * 32))


@pytest.mark.parametrize("path", ["snapshot.jpg", "cgi-bin/snapshot.cgi?channel=1"])
def test_an_address_that_gives_one_picture_is_called_that(web, path):
    assert "one picture, not a stream" in refusal(web().url.replace("video", path))


@pytest.mark.parametrize(
    ("source", "url"),
    [
        ("RTSP://cam", "rtsp://cam"),
        ("rtsp://ada:a/b@cam/1", "rtsp://ada:a%2Fb@cam/1"),
        ("rtsp://ada:12#4@cam", "rtsp://ada:12%234@cam"),
        ("rtsp://ada:12/4@192.0.2.1/1", "rtsp://ada:12%2F4@192.0.2.1/1"),
        ("rtsp://ada:p@ss?x@[::1]:8554/1", "rtsp://ada:p%40ss%3Fx@[::1]:8554/1"),
        ("rtsp://ada@home.example:a b%23@cam/1", "rtsp://ada%40home.example:a%20b%23@cam/1"),
        ("rtsp://ada:pw@192.0.2.1/live@main", "rtsp://ada:pw@192.0.2.1/live@main"),
        ("https://cam/live@one.m3u8", "https://cam/live@one.m3u8"),
        ("http://cam:81/v?user=a@b.example&pwd=a#b", "http://cam:81/v?user=a@b.example&pwd=a%23b"),
        ("rtsp://cam:554/user=ada&password=a#@b", "rtsp://cam:554/user=ada&password=a#@b"),
    ],
)
def test_an_address_is_split_where_its_writer_meant(source, url):
    assert stream_of(source).url == url


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("rtsp://ada:p@ss/word@cam/1", "two ways"),
        ("rtsp://ada:word", "must be like"),
        ("rtsp://cam:70000", "must be like"),
    ],
)
def test_an_address_that_is_unclear_is_refused_at_once(source, cause):
    with pytest.raises(SourceError, match=cause) as caught:
        open_source(CameraSettings(source))
    assert "word" not in str(caught.value).replace("password", "")


@given(
    st.text("a1@/?#:=%[ .", max_size=6),
    st.text("a1@/?#:=%[ .", max_size=6),
    st.sampled_from(
        ["rtsp://ada:{}@cam/1", "rtsp://cam:554/user=ada&password={}", "http://a:b@cam/v?pwd={}&n=1"]
    ),
)
def test_no_part_of_a_password_is_shown(before, after, form):
    source = form.format(f"{before}SECRET{after}SECRET")
    assert "SECRET" not in f"{without_password(source)} {CameraSettings(source)}"
