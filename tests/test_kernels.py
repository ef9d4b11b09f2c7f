"""The kernels of the networks and their crops, against plain numpy and OpenCV."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgegait.gait import rectify
from edgegait.gait.outline import Outlines, measure
from edgegait.gait.trajectory import Smoother
from edgegait.native import kernels
from edgegait.native.linear import Linear
from edgegait.native.network import Kind, Network, Step
from edgegait.vision import classifier, refiner
from edgegait.vision.silhouette import Silhouette

seeds = st.integers(0, 2**32 - 1)


def convolved(maps, step):
    padded = np.pad(maps, [(int(step.side > 1),) * 2] * 2 + [(0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (step.side, step.side, maps.shape[2]))
    windows = windows[:: step.stride, :: step.stride]
    return windows.reshape(*windows.shape[:2], -1) @ step.layer.weights.T + step.layer.bias


@settings(max_examples=25)
@given(seeds, st.integers(2, 21), st.integers(2, 21))
def test_a_network_is_its_layers_in_numpy_at_any_size(seed, rows, columns):
    rng = np.random.default_rng(seed)

    def layer(inputs, outputs):
        return Linear.quantise(rng.normal(0, inputs**-0.5, (outputs, inputs)), rng.normal(size=outputs))

    steps = [
        Step(Kind.RECTIFIED, layer(4 * 4 * 3, 16), 4, 2),
        Step(Kind.RECTIFIED, layer(9 * 16, 32), 3, 2),
        Step(Kind.CONVOLUTION, layer(32, 16), 1),
        Step(Kind.SUM, onto=1),
        Step(Kind.RESIDUAL, layer(9 * 16, 16)),
    ]
    image = rng.normal(size=(rows, columns, 3)).astype(np.float32)
    first = np.maximum(convolved(image, steps[0]), 0)
    narrow = convolved(np.maximum(convolved(first, steps[1]), 0), steps[2])
    both = first + narrow.repeat(2, 0).repeat(2, 1)[: len(first), : first.shape[1]]
    assert Network(steps)(image) == pytest.approx(np.maximum(both + convolved(both, steps[4]), 0), abs=1e-4)


@settings(max_examples=25)
@given(seeds, st.floats(-60, 70), st.floats(-60, 50), st.floats(0.3, 1.4))
def test_a_crop_is_a_linear_resample_that_repeats_the_frames_edge(seed, left, top, size):
    rng, crop = np.random.default_rng(seed), np.empty((22, 18, 4), np.float32)
    (luma, picture), chroma = rng.integers(0, 256, (2, 40, 60), "u1"), rng.integers(0, 256, (2, 20, 30), "u1")
    usual, place = np.full(chroma.shape, 100 * 128, np.int16), np.float32([left, top, size])
    kernels.cut_crop(luma, picture, chroma, usual, place, np.empty((3, 40), "f4"), np.empty(16, "i4"), crop)
    planes = [*(each / 255 - refiner.GREY for each in (luma, picture)), *((chroma - 100.0) / 255)]
    for found, plane, shrunk in zip(crop[1:-1, 1:-1].transpose(2, 0, 1), planes, (1, 1, 2, 2), strict=True):
        x, y = ((start + (np.arange(n) + 0.5) * size) / shrunk - 0.5 for start, n in ((left, 16), (top, 20)))
        rows = np.array([np.interp(x, np.arange(len(row)), row) for row in plane])
        expected = np.transpose([np.interp(y, np.arange(len(rows)), column) for column in rows.T])
        assert found == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("size", [1, 3])
def test_a_pasted_mask_is_where_the_enlarged_logits_are_above_0(size):
    logits = cv2.blur(np.random.default_rng(0).normal(size=(16, 12)).astype(np.float32), (3, 3))
    blocks, mask = np.zeros((6, 5, 16), np.float32), np.zeros((16 * size, 12 * size), np.uint8)
    blocks[1:-1, 1:-1] = logits.reshape(4, 4, 3, 4).swapaxes(1, 2).reshape(4, 3, 16)
    kernels.paste_mask(blocks, np.float32([0, 0, size]), np.empty((3, 12), np.float32), mask)
    assert np.array_equal(mask, cv2.resize(logits, mask.shape[::-1]) > 0)


def test_the_classifiers_crop_is_shrunk_by_area():
    luma, picture = np.random.default_rng(0).integers(0, 256, (2, 200, 160), np.uint8)
    crop = classifier.crop_of(
        Silhouette(0, 0, 50, 10, np.ones((180, 60), np.uint8)), (160, 200), (luma, picture)
    )
    expected = cv2.resize(np.dstack([luma, picture]), crop.shape[1::-1], interpolation=cv2.INTER_AREA)
    assert np.abs(crop[..., 1:].astype(int) - expected).max() <= 1


@settings(max_examples=25)
@given(seeds)
def test_frames_are_warped_as_opencv_warps_them(seed):
    rng = np.random.default_rng(seed)
    frame = cv2.blur(rng.integers(0, 256, (64, 48), np.uint8), (3, 3))
    warp = np.eye(3) + rng.normal(size=(3, 3)) * [[0.1, 0.1, 5], [0.1, 0.1, 5], [0.001, 0.001, 0]]
    expected = cv2.warpPerspective(frame, warp, (48, 64), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    assert np.abs(rectify._warped(frame[None], warp[None])[0].astype(int) - expected).max() <= 6


@settings(max_examples=25)
@given(seeds, st.integers(10, 60), st.integers(1, 40))
def test_an_outline_has_the_masks_area_centre_and_widths(seed, height, width):
    mask = (np.random.default_rng(seed).random((height, width)) < 0.4).astype(np.uint8)
    mask[0, 0] = 1
    found = Outlines.of([measure(Silhouette(0, 0, 7, 3, mask))])
    widths = np.array([np.ptp(np.flatnonzero(row)) + 1 if row.any() else 0 for row in mask])
    assert found.area == mask.sum()
    assert found.centre == pytest.approx(7.5 + mask[: height // 2].nonzero()[1].mean())
    assert found.legs_width == pytest.approx(widths[int(0.55 * height) :].mean())


def test_the_smoother_fits_a_weighted_line_about_each_time():
    rng = np.random.default_rng(0)
    times_s, values = np.sort(rng.uniform(1000, 1006, 40)), rng.normal(size=40)
    gaps = times_s - times_s[:, None]
    expected = [np.polyfit(gap, values, 1, w=np.exp(-((gap / 0.7) ** 2) / 4))[1] for gap in gaps]
    assert Smoother(times_s, 0.7).fit(values) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("dx", "dy"), [(1, 0), (0, -1), (-3, 2), (6, -6)])
def test_the_background_follows_a_shake_but_for_what_stays_put(dx, dy):
    rng = np.random.default_rng(0)
    planes, (model, chroma) = (
        rng.integers(0, 256, (4, 20, 30), "u1"),
        rng.integers(0, 999, (2, 2, 20, 30), "i2"),
    )
    luma, chroma = rng.integers(0, 256, (20, 30), "u1"), chroma[:, ::2, ::2].copy()
    luma[:5] = planes[2, :5]

    def moved(plane, dx, dy):
        return np.pad(plane, 6, "edge")[6 - dy :, 6 - dx :][: len(plane), : plane.shape[1]]

    follows = (cv2.absdiff(luma, planes[2]) > 3) | (cv2.absdiff(luma, moved(planes[2], dx, dy)) <= 9)
    expected = [np.where(follows, moved(each, dx, dy), each) for each in (planes[2], *model)]
    expected += [np.where(follows[::2, ::2], moved(each, int(dx / 2), int(dy / 2)), each) for each in chroma]
    kernels.follow_shake(luma, planes, model, chroma, dx, dy, np.empty(30, np.int16))
    assert all(map(np.array_equal, (planes[2], *model, *chroma), expected))
