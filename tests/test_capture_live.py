"""Cameras: a real MJPEG stream over loopback, and a scripted stand-in for what that cannot show."""

import itertools
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest

from edgegait.capture import live
from edgegait.capture.cameras import NetworkCamera, UsbCamera
from edgegait.capture.live import LiveSource, Shot
from edgegait.capture.source import open_source
from edgegait.config.address import is_stream, is_usb, without_password
from edgegait.config.stages import CameraSettings
from edgegait.errors import SourceError

PATIENCE_S = 60
LEVEL_STEP = 40


class Mjpeg(BaseHTTPRequestHandler):
    """Each connection takes the next word of the server's plan. Its pictures tell which one it was."""

    def do_GET(self):
        number, behaviour = next(self.server.plan)
        if behaviour == "refuse":
            self.send_error(503)
            return
        if behaviour != "mute":
            with suppress(ConnectionError):
                self.stream(number, itertools.count() if behaviour == "stream" else range(40))
        if behaviour in ("mute", "hang"):
            self.server.over.wait()

    def stream(self, number, frames):
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        jpeg = cv2.imencode(".jpg", np.full((120, 160, 3), number * LEVEL_STEP, np.uint8))[1].tobytes()
        if self.path.endswith("squeezed"):
            jpeg = jpeg[:14] + bytes([0, 3, 0, 2]) + jpeg[18:]  # the pixel shape in its JFIF header
        part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg)
        for _ in frames:
            self.wfile.write(part)
            if self.server.over.wait(0.005):
                return

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Mjpeg)
    server.over = threading.Event()
    threading.Thread(target=server.serve_forever, args=[0.02]).start()

    def plan(*behaviours):
        server.plan = enumerate(itertools.chain(behaviours, itertools.repeat("stream")))
        return CameraSettings(source=f"http://ada:hunter2@127.0.0.1:{server.server_port}/video", timeout_s=1)

    yield plan
    server.over.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def frames_of():
    """A source's frames, ending after a long while so that a fault fails the test and does not hang it."""
    started = []

    def start(source):
        started.append((threading.Timer(PATIENCE_S, source.close), source.frames()))
        started[-1][0].start()
        return started[-1][1]

    yield start
    for timer, frames in started:
        timer.cancel()
        frames.close()


def connection_of(frame):
    return round(frame.image.mean() / LEVEL_STEP)


def test_a_stream_is_read_and_its_name_has_no_password(serve, frames_of):
    source = open_source(serve())
    frames = frames_of(source)
    assert next(frames).image.shape == (120, 160, 3)
    assert source.state == "streaming"
    assert source.name.startswith("http://ada@127.0.0.1:")
    frames.close()
    assert source.state == "ended"
    assert "camera" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize(("pixel_aspect", "shape"), [(None, (120, 240)), (1, (120, 160)), (0.5, (240, 160))])
def test_a_stream_gets_square_pixels(serve, frames_of, pixel_aspect, shape):
    settings = CameraSettings(source=f"{serve().source}?squeezed", pixel_aspect=pixel_aspect)
    assert next(frames_of(open_source(settings))).image.shape[:2] == shape


def test_mjpeg_is_not_given_the_times_that_ffmpeg_invents(serve):
    with closing(NetworkCamera(serve())) as camera:
        assert [camera.read(None).stamp_s for _ in range(3)] == [None] * 3


@pytest.mark.parametrize("fault", ["end", "hang", "refuse", "mute"])
def test_a_stream_that_fails_is_reported_and_opened_again(serve, frames_of, fault, caplog, capfd):
    seen = []
    for frame in frames_of(open_source(serve(fault))):
        seen.append((frame.index, frame.time_s))
        if connection_of(frame) > 0:
            break
    assert connection_of(frame) > 0
    assert (np.diff(seen, axis=0) > 0).all()
    assert "camera http://ada@127.0.0.1" in caplog.text
    assert "hunter2" not in caplog.text
    assert capfd.readouterr() == ("", "")


def test_a_missing_usb_camera_is_named():
    with pytest.raises(SourceError, match="there is no /dev/video987"):
        UsbCamera(CameraSettings(source="/dev/video987"))


class Webcam:
    """Stands in for OpenCV's V4L2 capture, which starts raw and keeps to the modes that a camera lists."""

    def __init__(self, modes):
        self.modes = {cv2.VideoWriter.fourcc(*code): each for code, each in modes.items()}
        self.asked = {cv2.CAP_PROP_FOURCC: cv2.VideoWriter.fourcc(*"YUYV")}

    def isOpened(self):
        return True

    def set(self, key, value):
        if key != cv2.CAP_PROP_FOURCC or value in self.modes:
            self.asked[key] = value

    def get(self, key):
        code, width = self.asked[cv2.CAP_PROP_FOURCC], self.asked.get(cv2.CAP_PROP_FRAME_WIDTH, 640)
        mode = min(self.modes[code], key=lambda mode: abs(mode[0] - width))
        keys = cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FPS, cv2.CAP_PROP_FOURCC
        return (*mode, code)[keys.index(key)]


RAW = [(640, 360, 30), (1280, 720, 10)]


@pytest.mark.parametrize(
    ("modes", "size", "code"),
    [
        ({"YUYV": RAW, "MJPG": [(640, 360, 30), (1280, 720, 30)]}, (1280, 720), "MJPG"),
        ({"YUYV": RAW, "MJPG": [(640, 360, 60)]}, (640, 360), "YUYV"),
        ({"YUYV": RAW[:1], "MJPG": [(1280, 720, 30)]}, (1280, 720), "MJPG"),
        ({"YUYV": RAW, "MJPG": RAW}, (1280, 720), "YUYV"),
        ({"YUYV": RAW}, (1280, 720), "YUYV"),
    ],
    ids=["raw is slow", "raw will do", "raw is small", "both are slow", "only raw"],
)
def test_a_usb_camera_sends_jpeg_only_where_that_gains_speed_or_size(monkeypatch, modes, size, code):
    webcam = Webcam(modes)
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: webcam)
    UsbCamera(CameraSettings(source="0", width=size[0], height=size[1]))
    assert webcam.get(cv2.CAP_PROP_FOURCC) == cv2.VideoWriter.fourcc(*code)


class Scripted:
    """A camera that delivers one picture for each stamp, each filled with its number, then waits."""

    def __init__(self, stamps, go=None):
        self.stamps = enumerate(stamps)
        self.go = go
        self.drained, self.release = threading.Event(), threading.Event()
        self.allocations = 0

    def read(self, buffer):
        number, stamp = next(self.stamps, (None, None))
        if number is None:
            self.drained.set()
            self.release.wait(PATIENCE_S)
            raise SourceError("it stopped")
        if number and self.go:
            self.go.wait(PATIENCE_S)
        if buffer is None:
            buffer = np.empty((4, 4), np.uint8)
            self.allocations += 1
        buffer[:] = number
        return Shot(buffer, stamp)

    def close(self):
        pass


def test_a_slow_reader_gets_the_newest_frames_from_a_few_buffers(frames_of):
    camera = Scripted([n / 50 for n in range(200)], go=threading.Event())
    frames = frames_of(LiveSource("scripted", lambda: camera))
    held = next(frames)
    camera.go.set()
    assert camera.drained.wait(PATIENCE_S)
    assert (held.image == 0).all()
    later = [(each.index, each.image[0, 0], each.time_s) for each in itertools.islice(frames, live.BACKLOG)]
    camera.release.set()
    assert later == [
        (n, n, pytest.approx(held.time_s + n / 50, abs=1e-6)) for n in range(200 - live.BACKLOG, 200)
    ]
    assert camera.allocations <= live.BACKLOG + 2


@pytest.mark.parametrize("jump_s", [-5000, 0, 5000])
def test_a_camera_whose_clock_jumps_is_not_believed(frames_of, jump_s):
    camera = Scripted([0, jump_s, jump_s + 0.04])
    frames = frames_of(LiveSource("scripted", lambda: camera))
    steps = np.diff([frame.time_s for frame in itertools.islice(frames, 3)])
    camera.release.set()
    assert 0 < steps[0] < 1000
    assert steps[1] == pytest.approx(0.04)


def test_a_camera_that_stays_away_is_tried_less_often_and_reported_once(monkeypatch, frames_of, caplog):
    states, pauses_s = [], []

    def connect():
        states.append(source.state)
        if len(states) == 10:
            source.close()
        raise SourceError("it is unplugged")

    class Impatient(threading.Condition):
        def wait_for(self, predicate, timeout=None):
            if threading.current_thread().name == "camera":
                return pauses_s.append(timeout)
            return super().wait_for(predicate, timeout)

    source = LiveSource("scripted", connect)
    monkeypatch.setattr(source, "_changed", Impatient())
    assert list(frames_of(source)) == []
    assert states == ["opening"] + ["lost"] * 9
    assert pauses_s == [0.25, 0.5, 1, 2, 4, 8, 15, 15, 15]
    assert caplog.text.count("it is unplugged") == 1


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("rtsp://ada:hunter2@cam:554/1", "rtsp://ada@cam:554/1"),
        ("rtsp://ada:hun@ter/2:#@cam/1", "rtsp://ada@cam/1"),
        ("rtsp://ada@home.example:hunter2@cam/1", "rtsp://ada@home.example@cam/1"),
        ("rtsp://:hunter2@cam", "rtsp://@cam"),
        ("rtsp:/ada:hunter2@cam", "rtsp:/ada@cam"),
        ("ada:hunter2@cam/1", "ada@cam/1"),
        ("http://cam/video.cgi?user=ada&PWD=hunter2&rate=0", "http://cam/video.cgi?user=ada&PWD=***&rate=0"),
        ("rtsp://cam/user=ada_password=hunter2_channel=1", "rtsp://cam/user=ada_password=***"),
        ("rtsp://ada@cam/1", "rtsp://ada@cam/1"),
        ("rtsp://ada@cam:554/1", "rtsp://ada@cam:554/1"),
        ("rtsp://[::1]:554/1", "rtsp://[::1]:554/1"),
    ],
)
def test_passwords_are_taken_out_of_addresses(given, shown):
    assert without_password(given) == shown


def test_a_source_is_known_by_its_name():
    names = ["0", "/dev/video2", "/dev/v4l/by-id/usb-cam", "RTSP://cam", "https://cam", "001", "0.mp4", "./0"]
    assert [name for name in names if is_usb(name)] == names[:3]
    assert [name for name in names if is_stream(name)] == names[3:5]
