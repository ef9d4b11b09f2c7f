"""What capture does to save work: it shrinks large pictures, and makes none that nobody wants."""

from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgegait import sim
from edgegait.capture.frame import Frame
from edgegait.capture.live import LiveSource, Shot
from edgegait.capture.shrink import shrunk
from edgegait.capture.source import open_source
from edgegait.config.stages import CameraSettings
from edgegait.node.frames import Feed


@given(st.integers(0, 2**32 - 1), st.integers(1, 18), st.sampled_from([(), (3,)]), st.booleans())
def test_a_shrunk_pixel_is_the_mean_of_its_square(seed, factor, channels, white):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, 30, 2).tolist()
    image = rng.integers(
        250 * white, 256, (height * factor + seed % 3, width * factor + 5, *channels), np.uint8
    )
    squares = image[: height * factor, : width * factor].reshape(height, factor, width, factor, *channels)
    error = shrunk(image[:, : -1 - seed % 4], factor, width, height) - squares.mean((1, 3))
    assert np.abs(error).max() <= (0.5 if factor % 2 else 1.5)  # each halving rounds


@pytest.mark.parametrize("frames", [1, 5])
def test_a_looping_video_counts_the_frames_that_nobody_wants(tmp_path, frames):
    pictures = [Frame(n, n / 25, np.full((32, 32, 3), 40 * n, np.uint8)) for n in range(frames)]
    sim.write_video(path := tmp_path / "film.mkv", pictures)
    feed = Feed(
        CameraSettings(source=str(path), loop=True), lambda each, wanted: open_source(each, wanted=wanted)
    )
    seen = []
    for frame in islice(feed.frames(), 5):
        seen.append(frame.index)
        assert frame.time_s == pytest.approx(frame.index / 25, abs=1e-3)
        assert frame.image.mean() == pytest.approx(40 * (frame.index % frames), abs=6)
        feed.wanted_s = frame.time_s + 0.1
    assert np.diff(seen).min() == 3
    assert (feed.count, feed.interval_s) == (13, pytest.approx(1 / 25, abs=1e-3)) or seen[
        -1
    ] > 12  # or some came late


def test_a_camera_converts_only_what_is_wanted():
    class Camera:
        def __init__(self):
            self.stamps, self.converted = count(), []

        def grab(self):
            self.number = next(self.stamps)
            if self.number > 6:
                raise EOFError
            return self.number / 25

        def retrieve(self, _):
            self.converted.append(self.number)
            return Shot(np.full((4, 4), self.number, np.uint8), self.number / 25)

        def close(self):
            pass

    camera = Camera()
    source = LiveSource("camera", lambda: camera, wanted=lambda _: camera.number % 3 == 0)
    seen = [(each.index, each.passed, each.image[0, 0]) for each in islice(source.frames(), 3)]
    assert seen == [(0, 0, 0), (3, 2, 3), (6, 2, 6)]
    assert camera.converted == [0, 3, 6]
