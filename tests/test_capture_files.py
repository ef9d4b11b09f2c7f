"""Videos and image folders, read whole and played at their own pace."""

import itertools
import subprocess

import cv2
import numpy as np
import pytest

from edgegait.capture import playback
from edgegait.capture.frame import Frame
from edgegait.capture.source import open_clip, open_source
from edgegait.config.stages import CameraSettings
from edgegait.errors import SourceError
from edgegait.sim import write_video

LEVEL_STEP = 8


def numbered(count, size=(64, 48)):
    """Frames whose brightness tells their number, even after a lossy codec."""
    return [Frame(n, n / 25, np.full((*size[::-1], 3), n * LEVEL_STEP, np.uint8)) for n in range(count)]


def number_of(frame):
    return round(frame.image.mean() / LEVEL_STEP)


def read(path, fps=25):
    return [
        Frame(each.index, each.time_s, each.image.copy())
        for each in open_clip(str(path), CameraSettings(fps=fps)).frames()
    ]


@pytest.fixture
def ffmpeg(program, tmp_path):
    def make(words, name):
        subprocess.run([program("ffmpeg"), "-v", "error", *words.split(), name], cwd=tmp_path, check=True)
        return tmp_path / name

    return make


@pytest.mark.parametrize("ending", [".avi", ".mkv", ".mp4"])
@pytest.mark.parametrize("fps", [10, 60])
def test_a_video_gives_every_frame_at_its_own_time(tmp_path, ending, fps):
    write_video(tmp_path / f"clip{ending}", numbered(20), fps)
    frames = read(tmp_path / f"clip{ending}")
    assert [number_of(frame) for frame in frames] == [frame.index for frame in frames] == list(range(20))
    assert [frame.time_s for frame in frames] == pytest.approx([n / fps for n in range(20)], abs=0.001)


def test_a_video_is_decoded_into_one_buffer(tmp_path):
    write_video(tmp_path / "clip.avi", numbered(5))
    images = [frame.image for frame in open_clip(str(tmp_path / "clip.avi")).frames()]
    assert all(np.shares_memory(images[0], image) for image in images)


def test_a_variable_frame_rate_keeps_its_times(ffmpeg):
    thinned = r"select=lt(n\,10)+not(mod(n\,5))"
    path = ffmpeg(f"-f lavfi -i testsrc=s=64x48:r=50:d=1 -vf {thinned} -vsync vfr -c:v libx264", "phone.mkv")
    kept = [*range(10), *range(10, 50, 5)]
    assert [frame.time_s for frame in read(path)] == pytest.approx([n / 50 for n in kept], abs=0.001)


def test_a_stream_with_no_container_still_has_rising_times(ffmpeg):
    frames = read(ffmpeg("-f lavfi -i testsrc=s=64x48:r=25:d=1 -c:v libx264", "raw.h264"))
    assert np.diff([frame.time_s for frame in frames]) == pytest.approx([0.04] * 24, abs=0.001)


def test_an_odd_size_is_kept(ffmpeg):
    frames = read(ffmpeg("-f lavfi -i testsrc=s=97x61:d=0.2 -c:v libx264 -pix_fmt yuv444p", "odd.mp4"))
    assert {frame.image.shape for frame in frames} == {(61, 97, 3)}


def test_a_truncated_video_gives_what_it_holds(tmp_path, capfd):
    path = tmp_path / "cut.avi"
    write_video(path, numbered(30, (320, 240)))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    numbers = [number_of(frame) for frame in read(path)]
    assert 5 < len(numbers) < open_clip(str(path)).length_hint
    assert numbers[:-1] == list(range(len(numbers) - 1))
    assert capfd.readouterr() == ("", "")


def test_reading_goes_on_past_a_damaged_frame(tmp_path):
    path = tmp_path / "scratched.avi"
    write_video(path, numbered(20))
    parts = path.read_bytes().split(b"\xff\xd8")
    parts[10] = bytes(60) + parts[10][60:].replace(b"\xff", b"\0")
    path.write_bytes(b"\xff\xd8".join(parts))
    frames = read(path)
    assert [number_of(frame) for frame in frames] == [n for n in range(20) if n != 9]
    assert frames[-1].time_s == pytest.approx(19 / 25)


@pytest.mark.parametrize("name", ["08:15.avi", "100%d.avi", "прогулка 1.avi"])
def test_a_name_is_only_a_name(tmp_path, monkeypatch, name):
    write_video(tmp_path / "clip.avi", numbered(3))
    (tmp_path / "clip.avi").rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert len(read(name)) == 3


@pytest.mark.parametrize(
    ("name", "content"),
    [("empty.mp4", b""), ("noise.mp4", bytes(range(256)) * 20), ("notes.txt", b"Walk at noon.\n" * 200)],
    ids=["empty", "noise", "text"],
)
def test_what_is_not_a_video_is_refused_by_name(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SourceError, match=f"{name} is not a video"):
        open_clip(str(tmp_path / name))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing.mp4", "no video or image folder at 'missing.mp4'"),
        ("", "no video or image folder"),
        (".", "holds no readable images"),
        ("caf\udce9.mp4", "not UTF-8"),
        ("rtsp://ada:hunter2@127.0.0.1/1", "^rtsp://ada@127.0.0.1/1 is a camera"),
        ("rstp://ada:hunter2@127.0.0.1/1", "'rstp://ada@127.0.0.1/1'"),
    ],
    ids=["missing", "blank", "empty folder", "latin-1", "camera", "mistyped camera"],
)
def test_a_path_with_no_frames_is_refused(tmp_path, monkeypatch, name, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SourceError, match=cause):
        open_clip(name)


def test_a_folder_is_counted_as_a_person_would_and_strays_are_passed_over(tmp_path):
    for frame in numbered(12):
        cv2.imwrite(str(tmp_path / f"walk{frame.index}.{'PNG' if frame.index % 2 else 'jpg'}"), frame.image)
    cv2.imwrite(str(tmp_path / "thumbnail.jpg"), np.zeros((8, 8), np.uint8))
    for stray in ("walk3 (1).jpg", "background1.png"):
        cv2.imwrite(str(tmp_path / stray), numbered(1)[0].image)
    (tmp_path / "walk12.png").mkdir()
    for stray in ("._walk1.PNG", "Thumbs.db", "notes2.txt"):
        (tmp_path / stray).write_bytes(b"stray")
    frames = read(tmp_path, fps=10)
    assert [number_of(frame) for frame in frames] == list(range(12))
    assert [frame.time_s for frame in frames] == pytest.approx([n / 10 for n in range(12)])


def test_a_damaged_image_is_named_and_leaves_a_gap(tmp_path, caplog):
    for frame in numbered(4):
        cv2.imwrite(str(tmp_path / f"{frame.index}.png"), frame.image)
    (tmp_path / "0.png").write_bytes(b"")
    (tmp_path / "2.png").write_bytes(b"not a picture")
    assert [(frame.index, number_of(frame)) for frame in read(tmp_path)] == [(1, 1), (3, 3)]
    assert "2.png" in caplog.text


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (np.uint8([[0, 1, 200]]), [[0, 1, 200]]),
        (np.uint16([[0, 1, 100 * 257, 65535]]), [[0, 1, 100, 255]]),
        (np.uint8([[[1, 2, 3]]]), [[[1, 2, 3]]]),
        (np.uint8([[[255, 255, 255, 0], [10, 20, 30, 255]]]), [[[0, 0, 0], [10, 20, 30]]]),
        (np.uint16([[[65535, 0, 257, 65535]]]), [[[255, 0, 1]]]),
    ],
    ids=["grey", "16-bit grey", "colour", "alpha", "16-bit alpha"],
)
def test_images_come_in_eight_bits_and_grey_stays_grey(tmp_path, stored, expected):
    cv2.imwrite(str(tmp_path / "0.png"), stored)
    (frame,) = read(tmp_path)
    assert frame.image.dtype == np.uint8
    assert frame.image.tolist() == expected


class Clock:
    """Stands in for the `time` module, so that pacing is checked exactly and at once."""

    now_s = 100.0

    def monotonic(self):
        return self.now_s

    def sleep(self, seconds):
        self.now_s += seconds + 1e-9


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(playback, "time", Clock())
    return playback.time


@pytest.fixture
def video(tmp_path):
    write_video(tmp_path / "clip.avi", numbered(20), 10)
    return str(tmp_path / "clip.avi")


def test_a_file_plays_at_its_own_pace(video, clock):
    source = open_source(CameraSettings(source=video))
    assert (source.name, source.state) == (video, "opening")
    delivered = [(clock.now_s, source.state) for _ in source.frames()]
    assert delivered == [(pytest.approx(100 + n / 10), "streaming") for n in range(20)]
    assert source.state == "ended"


def test_a_loop_keeps_index_and_time_rising(video, clock):
    frames = open_source(CameraSettings(source=video, loop=True)).frames()
    seen = [(frame.index, frame.time_s, number_of(frame)) for frame in itertools.islice(frames, 50)]
    assert seen == [(n, pytest.approx(n / 10), n % 20) for n in range(50)]


def test_a_slow_reader_misses_frames_and_does_not_fall_behind(video, clock):
    numbers = []
    for frame in open_source(CameraSettings(source=video)).frames():
        assert clock.now_s - 100 - frame.time_s <= playback.MAX_LAG_S
        assert frame.index == number_of(frame)
        numbers.append(frame.index)
        clock.sleep(0.4)
    assert 4 <= len(numbers) <= 6


def test_a_decoder_that_is_too_slow_still_delivers(video, clock):
    class SlowClip:
        name, interval_s = "slow", 0.1

        def frames(self, wanted):
            for frame in open_clip(video).frames():
                clock.sleep(0.3)
                yield frame

    assert [frame.index for frame in playback.Playback(SlowClip()).frames()][-1] > 15


def test_close_ends_a_loop(video, clock):
    source = open_source(CameraSettings(source=video, loop=True))
    for frame in source.frames():
        if frame.index == 30:
            source.close()
    assert (frame.index, source.state) == (30, "ended")


def test_a_looped_folder_that_is_emptied_says_so(tmp_path, clock):
    cv2.imwrite(str(tmp_path / "0.png"), numbered(1)[0].image)
    with pytest.raises(SourceError, match="no readable frames any more"):
        for _ in open_source(CameraSettings(source=str(tmp_path), loop=True)).frames():
            (tmp_path / "0.png").unlink()
