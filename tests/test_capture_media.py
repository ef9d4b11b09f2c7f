"""One rendered walk, saved as users' devices save it. Each form must give the clean form's answer."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from node_rig import cli
from walking import crossing, endings

from edgegait import sim
from edgegait.capture.source import open_clip
from edgegait.config.stages import CameraSettings
from edgegait.errors import SourceError

H264 = "-c:v libx264 -preset ultrafast -crf 18 -pix_fmt yuv420p"
H265 = "-c:v libx265 -preset ultrafast -crf 18 -x265-params log-level=none -tag:v hvc1 -pix_fmt yuv420p10le"
UNEVEN = r"select=lt(mod(n\,30)\,12)+not(mod(n\,3))"
SHORT = slice(10, 95)  # frames


def answer(path, fps=25, masks=False, **camera):
    """The one walk's direction and cadence, and its mean silhouette."""
    (sighting,) = endings(
        open_clip(str(path), CameraSettings(fps=fps, **camera)).frames(), masks, refiner="none"
    )
    walk = sighting.walk
    return walk.trajectory.sideways > 0, walk.rhythm.cadence_hz, walk.silhouettes.mean(0)


def assert_same(found, clean):
    assert found[:2] == pytest.approx(clean[:2], rel=0.03)
    assert np.abs(found[2] - clean[2]).sum() < 0.1 * clean[2].sum()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("media") / "original.avi"
    sim.write_video(path, list(crossing().frames())[SHORT])
    return path


@pytest.fixture(scope="module")
def clean(original):
    return answer(original)


@pytest.fixture
def convert(program, original, tmp_path):
    def run(words, name, source=original):
        command = [program("ffmpeg"), "-v", "error", "-i", source, *words.split(), "-threads", "1", name]
        subprocess.run(command, cwd=tmp_path, check=True)
        return tmp_path / name

    return run


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("h264.mp4", H264),
        ("h265.mov", H265),
        ("odd.avi", "-vf scale=427:321 -c:v mjpeg -q:v 3"),
        ("uneven.mp4", f"-vf {UNEVEN} -vsync vfr {H264}"),
        ("narrow.mp4", f"-vf scale=iw*3/4:ih,setsar=4/3 {H264}"),
        ("flat.mkv", f"-vf scale=iw:ih*3/4,setsar=3/4 {H264}"),
        ("late.ts", f"{H264} -output_ts_offset 5000"),
        ("4k.mp4", f"-vf fps=10,scale=2880:2160:flags=fast_bilinear,pad=3840:2160 {H264}"),
    ],
)
def test_a_video_gives_the_same_walk_in_any_form(convert, clean, name, words, capfd, caplog):
    assert_same(answer(convert(words, name)), clean)
    assert (*capfd.readouterr(), caplog.text) == ("", "", "")


@pytest.mark.parametrize(
    ("stored", "turn"), [("transpose=2", 90), ("hflip,vflip", 180), ("transpose=1", 270)]
)
def test_a_phone_may_be_held_any_way_up(convert, clean, stored, turn):
    path = convert(f"-vf {stored},scale=iw*3/4:ih,setsar=4/3,{UNEVEN} -vsync vfr {H264}", "phone.mov")
    content = bytearray(path.read_bytes())
    cos, sin = (round(65536 * part(np.radians(turn))) for part in (np.cos, np.sin))
    matrix = content.rindex(b"tkhd") + 44  # written by hand, since ffmpeg's option for it has changed
    content[matrix : matrix + 20] = np.array([cos, sin, 0, -sin, cos], ">i4").tobytes()
    path.write_bytes(content)
    assert_same(answer(path), clean)


@pytest.mark.parametrize(
    ("stored", "camera"),
    [
        ("hflip,vflip", {"rotation": 180}),
        ("scale=iw*3/4:ih,setsar=1", {"pixel_aspect": 4 / 3}),
        ("setsar=2", {"pixel_aspect": 1}),
        ("transpose=2,scale=iw*3/4:ih,setsar=4/3", {"rotation": 90}),
    ],
)
def test_the_settings_turn_and_stretch_a_recording(convert, clean, stored, camera):
    assert_same(answer(convert(f"-vf {stored} {H264}", "stored.mp4"), **camera), clean)


def test_recordings_from_a_camera_that_hangs_upside_down_can_be_enrolled(convert, original, tmp_path):
    path, gallery = convert(f"-vf hflip,vflip {H264}", "hanging.mp4"), ("--db", tmp_path / "gallery.db")
    assert "camera.rotation" in cli("enroll", "Ada", path, *gallery, code=1)
    cli("--set", "camera.rotation=180", "enroll", "Ada", path, *gallery)
    assert json.loads(cli("identify", original, "--json", *gallery))["person"] == "Ada"


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
def test_accented_names_are_read_and_written_under_a_latin_1_locale(program, original, tmp_path, encoding):
    subprocess.run([program("localedef"), "-i", "en_US", "-f", "ISO-8859-1", tmp_path / "latin"], check=True)
    folder = tmp_path / os.fsdecode("Zoë".encode(encoding))
    folder.mkdir()
    video, model = (
        shutil.copy(original, folder),
        shutil.copy(Path(__file__).with_name("difference.onnx"), folder),
    )
    words = "--set", f"vision.refiner={model}", "render", video, "--out", folder / "side.mp4"
    locale = {"LOCPATH": str(tmp_path), "LC_ALL": "latin", "PYTHONUTF8": "0", "TMPDIR": str(folder)}
    script = (
        "import sys; from edgegait.cli import main; assert sys.getfilesystemencoding() != 'utf-8'; main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *words], env=os.environ | locale, capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert len(list(open_clip(str(shutil.copy(folder / "side.mp4", tmp_path))).frames())) > 40


@pytest.mark.parametrize(("name", "words"), [("raw.h264", H264), ("raw.mjpeg", "-q:v 3")])
def test_a_stream_with_no_container_has_the_rate_that_is_given(convert, clean, name, words):
    assert_same(answer(convert(f"-r 40 {words}", name), fps=40), clean)


def test_times_that_jump_in_a_file_neither_stall_it_nor_spoil_its_pace(convert, tmp_path):
    parts = [
        convert(f"-vf {UNEVEN} -vsync vfr {H264} -output_ts_offset {start_s}", f"{start_s}.ts").read_bytes()
        for start_s in (100, 9000, 200)
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    times_s = np.array([frame.time_s for frame in open_clip(str(tmp_path / "joined.ts")).frames()])
    first, *later = np.diff(times_s.reshape(3, -1))
    assert np.array(later) == pytest.approx(np.array([first, first]), abs=0.002)
    assert times_s[-1] < 20


@pytest.mark.parametrize(("name", "words"), [("cut.mp4", "-movflags faststart"), ("cut.mkv", "")])
def test_a_video_that_is_cut_short_gives_its_walk_and_says_so(convert, clean, name, words, capfd, caplog):
    path = convert(f"{H264} {words}", name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 4 // 5])
    assert_same(answer(path), clean)
    (said,) = caplog.messages
    assert said.startswith(f"{path} ends after 2.") and said.endswith("of its 3.4 s: it may be cut short")
    assert capfd.readouterr() == ("", "")


def test_a_video_that_has_lost_its_index_is_refused(convert, capfd):
    path = convert(H264, "cut.mp4")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 4 // 5])
    with pytest.raises(SourceError, match=r"cut\.mp4 is not a video, or is damaged or unfinished"):
        answer(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("ending", ["PNG", "JPG"])
def test_a_folder_with_strays_and_damage_gives_the_same_walk_quietly(convert, clean, tmp_path, ending, capfd):
    convert("-q:v 2 -compression_level 1", f"Walk%d.{ending}")
    shutil.copy(tmp_path / f"Walk40.{ending}", tmp_path / f"cover1.{ending}")
    cut, scratched = tmp_path / f"Walk40.{ending}", tmp_path / f"Walk85.{ending}"
    cut.write_bytes(cut.read_bytes()[:5000])
    scratched.write_bytes(scratched.read_bytes()[:-100] + bytes(200) + scratched.read_bytes()[-2:])
    assert_same(answer(tmp_path), clean)
    assert capfd.readouterr() == ("", "")


@pytest.fixture(scope="module")
def masks():
    return list(crossing().masks())[SHORT]


@pytest.mark.parametrize("label", [np.uint8(1), np.uint16(1), np.uint8(15), np.uint8([0, 0, 128])], ids=str)
def test_a_mask_may_be_of_any_level_or_colour(masks, tmp_path, label):
    for frame in masks:
        cv2.imwrite(str(tmp_path / f"{frame.index}.png"), (frame.image[..., None] > 0) * label)
    (expected,) = endings(masks, masks=True)
    assert np.array_equal(answer(tmp_path, masks=True)[2], expected.walk.silhouettes.mean(0))
