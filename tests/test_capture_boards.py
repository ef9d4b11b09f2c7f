"""The boards' own cameras: picamera2 by its stand-in, and GStreamer for real."""

import itertools
import os
import shlex
import signal
import sys
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import picamera2_stand_in as stand_in
import pytest

from edgegait.capture import cameras, gstreamer, live
from edgegait.capture.cameras import find_camera
from edgegait.capture.live import LiveSource, Shot
from edgegait.capture.source import connector, open_clip, open_source
from edgegait.config.stages import CameraSettings
from edgegait.errors import SourceError

FPS = 25
RED, BLUE = (0, 0, 255), (255, 0, 0)
RED_YUV, BLUE_YUV = (81, 90, 240), (41, 240, 110)  # BT.601


def connect(source, **settings):
    return closing(connector(CameraSettings(source=source, **settings))())


def flag(width, height):
    """Red, with blue in the outermost twentieth at the top left."""
    picture = np.full((height, width, 3), RED, np.uint8)
    picture[: height // 20, : width // 20] = BLUE
    return picture


def yuv_at(shot, row, column):
    return pytest.approx([int(shot.image[2 * row, 2 * column]), *shot.chroma[:, row, column].tolist()], abs=2)


@pytest.fixture
def module(monkeypatch):
    monkeypatch.setitem(sys.modules, "picamera2", stand_in)
    monkeypatch.setattr(stand_in.Picamera2, "module", stand_in.Module())
    return stand_in.Picamera2.module


@pytest.mark.parametrize(("modes", "size"), [(stand_in.IMX219, (544, 408)), (stand_in.IMX708, (640, 360))])
def test_a_pi_camera_shows_its_whole_view_and_no_padding(module, modes, size):
    module.modes = modes
    module.scenes.put(flag(*min(mode for mode in modes if modes[mode] == 1)))
    with connect("picamera2") as camera:
        shot = camera.read(None)
        assert module.user.mode != max(modes)  # the largest is slow, and its buffers are large
    assert shot.image.shape[::-1] == size
    assert yuv_at(shot, 6, 10) == BLUE_YUV
    assert yuv_at(shot, 12, 20) == RED_YUV
    assert np.ptp(shot.chroma[0, 20:]) == np.ptp(shot.image[40:]) == 0


@pytest.mark.parametrize(("model", "fov_deg"), [("imx708_wide_noir", 102), ("imx477", None)])
def test_a_pi_camera_with_a_fixed_lens_tells_its_field_of_view(module, monkeypatch, model, fov_deg):
    listings = [[{"Model": name, "Id": "/base/soc"}] for name in (model, model, "stand-in")]
    monkeypatch.setattr(stand_in.Picamera2, "global_camera_info", lambda *_: listings.pop(0))
    module.scenes.put(flag(64, 36))
    with connect("picamera2") as camera:
        assert camera.read(None).fov_deg == fov_deg


def test_a_pi_camera_runs_at_the_rate_asked_by_its_own_clock(module):
    with connect("PiCamera2:0", fps=20) as camera:
        stamps = [module.scenes.put(flag(64, 36)) or camera.read(None).stamp_s for _ in range(10)]
        assert module.user.applied["FrameDurationLimits"] == (50_000, 50_000)
    assert np.diff(stamps) == pytest.approx(0.05)


def wall_levels(module, scenes):
    """How bright the top left of the wall looks in each scene."""
    module.target_level = 110
    with connect("picamera2", width=128, height=72) as camera:
        return np.array([module.scenes.put(scene) or camera.read(None).image[0, 0] for scene in scenes], int)


def room(level, covered=0.0):
    scene = np.full((72, 128), level, np.uint8)
    scene[:, 128 - round(128 * covered) :] = level // 8
    return scene


@pytest.mark.parametrize("covered", [0.3, 0.7])
def test_exposure_stands_still_while_a_dark_coat_passes(module, covered):
    levels = wall_levels(module, [room(80)] * 2 * FPS + [room(80, covered)] * 6 * FPS + [room(80)] * FPS)
    assert levels[-1] == pytest.approx(110, abs=3)
    assert np.ptp(levels[2 * FPS :]) == 0


@pytest.mark.parametrize("after", [20, 240])
def test_exposure_follows_a_lamp_within_a_second(module, after):
    module.controls = stand_in.CONTROLS - {"AwbEnable"}  # a grey sensor
    levels = wall_levels(module, [room(80)] * 2 * FPS + [room(after)] * 2 * FPS + [room(after, 0.5)] * FPS)
    assert levels[3 * FPS :] == pytest.approx(110, abs=3)


def test_exposure_follows_dusk(module):
    levels = wall_levels(module, [room(round(level)) for level in np.geomspace(200, 50, 120 * FPS)])
    assert levels[FPS:].min() > 75  # held for good, it would end at 40


def test_a_pi_camera_that_hangs_is_reported_and_opened_again(module, eventually, caplog):
    source = open_source(CameraSettings(source="picamera2", timeout_s=0.1))
    with closing(source.frames()) as frames:
        module.scenes.put(flag(64, 36))
        first = next(frames)
        eventually(lambda: source.state == "lost" and module.opened >= 2)
        module.scenes.put(flag(64, 36))
        assert next(frames).time_s > first.time_s
    assert "camera picamera2: it sent no picture for 0.1 s" in caplog.text
    assert module.user is None


def test_a_pi_camera_that_is_missing_or_busy_says_so(module):
    with pytest.raises(SourceError, match="no camera module 1 is connected"):
        connect("picamera2:1")
    with connect("picamera2"), pytest.raises(SourceError, match=r"may be in use.*busy"):
        connect("picamera2")


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("import libcamera_absent", "apt install python3-picamera2"),
        ("raise ValueError('numpy.dtype size changed')", "numpy.dtype size changed.*tools/install"),
    ],
)
def test_a_broken_picamera2_is_explained(tmp_path, monkeypatch, text, advice):
    (tmp_path / "picamera2.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "picamera2", raising=False)
    with pytest.raises(SourceError, match=advice):
        connect("picamera2")


@pytest.mark.parametrize(("rotation", "corner"), [(90, (0, -1)), (180, (-1, -1)), (270, (-1, 0))])
def test_a_picture_is_turned_with_its_colour(module, rotation, corner):
    module.scenes.put(flag(640, 360))
    with closing(
        open_source(CameraSettings(source="picamera2", rotation=rotation, timeout_s=0.1)).frames()
    ) as frames:
        frame = next(frames)
    assert frame.image.shape == ((360, 640) if rotation == 180 else (640, 360))
    assert yuv_at(frame, *corner) == BLUE_YUV
    assert yuv_at(frame, 0, 0) == RED_YUV


@pytest.mark.parametrize("stuck", [False, True])
def test_waiting_is_vouched_for_unless_the_driver_is_stuck(monkeypatch, stuck):
    monkeypatch.setattr(live, "WAITING_TICK_S", 0.01)
    monkeypatch.setattr(live, "STUCK_S", -0.2 if stuck else 60.0)
    calls, unstuck = [], threading.Event()

    class Hung:
        def read(self, _):
            if unstuck.is_set():
                return Shot(np.zeros((2, 2), np.uint8), None)
            raise SourceError("it hangs")

        def close(self):
            calls.append(source.state)
            unstuck.wait(0.2)
            unstuck.set()

    source = LiveSource(
        "hung", Hung, CameraSettings(timeout_s=0.1), on_waiting=lambda: calls.append("waiting")
    )
    with closing(source.frames()) as frames:
        next(frames)
    assert "lost" in calls
    assert ("waiting" in calls) != stuck


@pytest.fixture
def launcher(program):
    return program(gstreamer.LAUNCHER)


def children():
    return [
        int(pid) for file in Path("/proc/self/task").glob("*/children") for pid in file.read_text().split()
    ]


def test_gstreamer_plays_a_file_with_every_frame_in_its_place(launcher, tmp_path):
    file = tmp_path / "a clip; $(name).yuv"
    clip = np.random.default_rng(0).integers(0, 256, (12, 72 * 3 // 2, 136), np.uint8)
    clip.tofile(file)
    parse = "rawvideoparse format=i420 width=136 height=72 framerate=200/1"
    source = f"gstreamer:filesrc location={shlex.quote(str(file))} ! {parse}"
    with connect(source, width=141, height=73) as camera:
        shots = [camera.read(None) for _ in clip]
        with pytest.raises(SourceError, match="its pipeline ended"):
            camera.read(None)
    assert [shot.image.tobytes() + shot.chroma.tobytes() for shot in shots] == [
        each.tobytes() for each in clip
    ]


def test_gstreamer_that_hangs_is_ended_and_started_again(launcher, eventually, caplog, capfd, monkeypatch):
    monkeypatch.setattr(gstreamer, "STOP_S", 0.2)
    before, files = set(children()), len(list(Path("/proc/self/fd").iterdir()))
    settings = CameraSettings(source="gstreamer:videotestsrc is-live=true pattern=red", timeout_s=1)
    source = open_source(settings)
    with closing(source.frames()) as frames:
        assert yuv_at(next(frames), 90, 160) == RED_YUV
        [first] = set(children()) - before
        os.kill(first, signal.SIGSTOP)
        eventually(lambda: source.state == "lost")
        eventually(lambda: source.state == "streaming")
        assert len(list(itertools.islice(frames, 2 * live.BACKLOG))) == 2 * live.BACKLOG
        assert first not in children()
    eventually(lambda: set(children()) == before and len(list(Path("/proc/self/fd").iterdir())) == files)
    assert "camera gstreamer: it sent no picture for 1 s" in caplog.text
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("jetson", 'no element "nvarguscamerasrc"'),
        ("gstreamer:filesrc location=/absent", "Resource not found"),
        ("gstreamer:videotestsrc pattern=rtsp://ada:hunter2@cam", "could not set property"),
        ("gstreamer:filesrc location='open", "No closing quotation"),
        ("gstreamer:", "needs a pipeline"),
    ],
)
def test_a_pipeline_that_fails_says_why(launcher, source, cause):
    with pytest.raises(SourceError, match=cause) as refusal, connect(source) as camera:
        camera.read(None)
    assert "hunter2" not in str(refusal.value)


def test_the_jetsons_pipeline_negotiates_with_stock_elements_in_place_of_nvidias(launcher):
    settings = CameraSettings(fps=29.97)
    stock = {
        "nvarguscamerasrc": "videotestsrc",
        "sensor-id=1": "pattern=blue",
        "(memory:NVMM)": "",
        "nvvidconv": "videoscale ! videoconvert",
    }
    text = " ".join(gstreamer.argus_pipeline(settings, 1))
    for nvidias, ours in stock.items():
        assert nvidias in text
        text = text.replace(nvidias, ours)
    with closing(gstreamer.GStreamerCamera(settings, text.split())) as camera:
        shot = camera.read(None)
    assert shot.image.shape == (360, 640)
    assert yuv_at(shot, -1, -1) == BLUE_YUV


PI_CODEC = {"video10": ("bcm2835-codec-decode", "platform", 0)}
WEBCAM = {"video8": ("C270", "usb", 0), "video9": ("C270", "usb", 1), "video12": ("C920", "usb", 0)}


@pytest.mark.parametrize(
    ("nodes", "has_picamera2", "found"),
    [
        ({**WEBCAM, "video0": ("vi-output, imx219 9-0010", "platform", 0)}, False, "jetson"),
        ({**WEBCAM, **PI_CODEC, "v4l-subdev0": ("imx708", "i2c", 0)}, True, "picamera2"),
        ({**WEBCAM, **PI_CODEC}, True, "/dev/video8"),
        (PI_CODEC, True, "picamera2"),
        (PI_CODEC, False, None),
    ],
)
def test_auto_prefers_the_boards_own_camera(tmp_path, monkeypatch, nodes, has_picamera2, found):
    for node, (name, bus, index) in nodes.items():
        (tmp_path / node / "device").mkdir(parents=True)
        (tmp_path / node / "device" / "subsystem").symlink_to(tmp_path / "bus" / bus)
        (tmp_path / node / "name").write_text(f"{name}\n")
        (tmp_path / node / "index").write_text(f"{index}\n")
    monkeypatch.setattr(cameras, "VIDEO_CLASS", tmp_path)
    monkeypatch.setitem(sys.modules, "picamera2", stand_in if has_picamera2 else None)
    if found:
        assert find_camera() == found
    else:
        with pytest.raises(SourceError, match="no camera was found"):
            connect("Auto")


@pytest.mark.parametrize("name", ["auto", "jetson:1", "gstreamer:rtspsrc user-pw=hunter2"])
def test_a_camera_is_no_recording(name):
    with pytest.raises(SourceError, match=r"^(auto|jetson:1|gstreamer) is a camera"):
        open_clip(name)
