"""Training batches. Each person is warped into another, each walk a little, and all at one camera alike."""

import numpy as np
import torch
from gait_network.samples import CHANNELS
from numba import njit
from population.walks import GROUP, PLAN
from torch.nn import functional

from edgegait.gait.normalise import MARGIN
from edgegait.gait.walk import COLUMNS, ROWS
from edgegait.match import network
from edgegait.match.average import STRIDE, UNIT

LEFT, WIDTH = network.COLUMNS.start, network.COLUMNS.stop - network.COLUMNS.start
PATH_NOISE = np.array([0.01, 0.005, 0.02, 0.02, 0.15, 0.035, 0.1], np.float32)
FIELDS, HEAD_ROWS = 2000, 12
WRONG_FOOT = 0.1  # how often the nearer foot is taken for the further
FULL = np.float32(127)  # a covered cell
SHADOW_SHIFT = 4  # the most, in columns


class Batches:
    def __init__(self, samples, seed):
        self._samples, self._rng = samples, np.random.default_rng(seed)
        walks = 0.3 * _noise(2, 7, 4) + 0.15 * _noise(2, 16, 10) + 0.25 * _noise(2, 1, 1)
        walks[:, :HEAD_ROWS] *= 1.4  # real heads turn, and real hair moves
        people = 0.5 * _noise(2, 9, 5) + 0.18 * _noise(2, 20, 12)
        y, x = np.mgrid[:ROWS, :WIDTH] - np.array([MARGIN, (WIDTH - 1) / 2])[:, None, None]
        down, still = y / (ROWS - 2 * MARGIN), 0 * y
        bow = y * (1 - down)
        optical = [[x, still], [still, y], [still, bow], [bow, still], [x * (down - 0.5), still]]
        # How far each cell is read from, across and down; and how much of each cell is lost.
        shifts = np.concatenate([walks, people, np.moveaxis(optical, 1, 3)], dtype=np.float32)
        self._shifts = shifts.reshape(len(shifts), -1)
        faint = (0.3 * _noise(1, 9, 4) - 0.2).clip(0, 0.8)
        patches = (0.7 * _noise(1, 8, 2) - 0.7).clip(0, 1)
        stripes = (0.35 * _noise(1, 24, 2) + 0.25 * _noise(1, 5, 3) - 0.4).clip(0, 0.8)
        self._masks = np.concatenate([faint, patches, stripes]).reshape(3 * FIELDS, -1)
        self._spoilt = 3 * np.sqrt(np.square(self._masks).mean(1))

    def __call__(self, groups, walks):
        """The images, paths and conditions of so many walks of each person in so many groups, by person."""
        rng, samples = self._rng, self._samples
        firsts = GROUP * rng.choice(len(samples.images) // GROUP, groups, replace=False)
        people = (firsts[:, None] + np.arange(GROUP)).reshape(-1, 1)
        picked = (people * len(PLAN) + rng.random((len(people), len(PLAN))).argsort(1)[:, :walks]).ravel()
        images, paths, cameras, conditions = (each.reshape(-1, *each.shape[2:]) for each in samples)
        paths, conditions, count = paths[picked], conditions[picked], len(picked)
        distinct, camera = np.unique(cameras[picked], return_inverse=True)

        def by_camera(share, spread, draw=rng.standard_normal):
            return (spread * draw(len(distinct)) * (rng.random(len(distinct)) < share))[camera]

        def any_of(kind, size):
            return kind * FIELDS + rng.integers(FIELDS, size=size)

        aspect, cut = by_camera(0.15, 0.22) + by_camera(1, 0.02), by_camera(0.06, 0.35, rng.random)
        bend, skew, taper = by_camera(0.1, 0.2), by_camera(0.08, 0.1), by_camera(0.1, 0.35)
        ripple, stretch = by_camera(0.08, 1.7), (1 - cut) * np.exp(aspect)
        optical = [stretch - 1, -cut, (1 - cut) * bend, skew, taper]
        shifts = [
            (any_of(0, count), 1),
            (any_of(1, len(people)).repeat(walks), 1),
            (any_of(1, len(distinct))[camera], ripple + by_camera(1, 0.25)),
            *enumerate(optical, 2 * FIELDS),
        ]
        lost, shadow = ((any_of(1, len(distinct))[camera], by_camera(0.06, 1, np.ones)) for _ in range(2))
        stripes = any_of(2, count), by_camera(0.15, 1, np.ones) * rng.random(count)
        gains = np.tile(np.append(UNIT * network.IMAGE_GAINS, np.float32(0)), (count, 1))
        gains[rng.random(count) < WRONG_FOOT, STRIDE] *= -1
        out = np.empty((count, ROWS, WIDTH, CHANNELS), np.float32)
        _draw(
            images.reshape(len(images), -1),
            picked,
            (self._shifts, *_columns(shifts, count)),
            (self._masks, *_columns([(any_of(0, count), rng.random(count)), lost, stripes, shadow], count)),
            by_camera(0.3, 0.5).clip(-1, 1).astype(np.float32),
            rng.choice(np.array([-2, -1, 1, 2]) * SHADOW_SHIFT // 2, len(distinct))[camera],
            gains,
            out.reshape(count, -1),
        )

        paths[:, 0] /= stretch
        conditions[:, -2] += aspect
        spoilt = (self._spoilt[mask] * size for mask, size in (lost, shadow))
        sizes = [cut / 0.15, bend / 0.2, skew / 0.15, taper / 0.4, ripple / 2.5, *spoilt]
        conditions[:, -1] = np.linalg.norm(sizes, axis=0).clip(0, 1.5)
        paths = network.standard(paths + PATH_NOISE * rng.standard_normal(paths.shape, np.float32))
        return torch.from_numpy(out).bfloat16().permute(0, 3, 1, 2), *map(
            torch.from_numpy, (paths, conditions)
        )


def _noise(channels, rows, columns):
    coarse = torch.randn(FIELDS, channels, rows, columns)
    fine = functional.interpolate(coarse, (ROWS, WIDTH), mode="bilinear", align_corners=True)
    return fine.permute(0, 2, 3, 1).numpy()


def _columns(pairs, count):
    """(walks, pairs) which field, and the same for how much of it."""
    return (
        np.column_stack([np.broadcast_to(each, count) for each in side]).astype(kind)
        for side, kind in zip(zip(*pairs, strict=True), (np.int32, np.float32), strict=True)
    )


@njit(cache=True, fastmath=True, error_model="numpy")
def _draw(images, picked, shifts, masks, fatness, shadow_shifts, gains, out):
    """Bilinear, and faster than PyTorch's. The last mask is a shadow's, and the others lose cells."""
    (fields, field, size), (masks, mask, depth) = shifts, masks
    shift, zero, one = np.empty(ROWS * WIDTH * 2, np.float32), np.float32(0), np.float32(1)
    values = np.empty(CHANNELS, np.float32)
    right, below = np.uint64(CHANNELS), np.uint64(CHANNELS * COLUMNS)
    for n in range(len(picked)):
        source, drawn = images[picked[n]], out[n]
        shift[:] = 0
        for k in np.flatnonzero(size[n]):
            part, much = fields[field[n, k]], size[n, k]
            for j in range(len(shift)):
                shift[j] += much * part[j]
        gain, fat, drawn[:] = gains[n], fatness[n], 0
        for cell in range(ROWS * WIDTH):
            x, y = (
                shift[2 * cell] + np.float32(LEFT + cell % WIDTH),
                shift[2 * cell + 1] + np.float32(cell // WIDTH),
            )
            kept = min(max(min(y + one, np.float32(ROWS) - y), zero), one)
            x, y = min(max(x, zero), np.float32(COLUMNS - 1.01)), min(max(y, zero), np.float32(ROWS - 1.01))
            column, row = np.uint32(x), np.uint32(y)
            at, x, y = row * below + column * right, x - np.float32(column), y - np.float32(row)
            if (source[at] | source[at + right] | source[at + below] | source[at + below + right]) == 0:
                continue
            for k in range(3):
                kept *= one - depth[n, k] * masks[mask[n, k], cell]
            weights = (one - x) * (one - y) * kept, x * (one - y) * kept, (one - x) * y * kept, x * y * kept
            for channel in range(CHANNELS):
                tap = at + np.uint64(channel)
                value = weights[0] * np.float32(source[tap]) + weights[1] * np.float32(source[tap + right])
                value += weights[2] * np.float32(source[tap + below])
                values[channel] = value + weights[3] * np.float32(source[tap + below + right])
            mean = values[0] / FULL  # a fatter mask covers more where this is partial
            for channel in range(CHANNELS):
                drawn[cell * CHANNELS + channel] = (
                    gain[channel] * (one + fat * (one - mean - mean)) * values[channel]
                )
            drawn[cell * CHANNELS] = gain[0] * values[0] * (one + fat * (one - mean))
        if depth[n, 3]:
            means = drawn[::CHANNELS].copy()
            for cell in range(SHADOW_SHIFT, ROWS * WIDTH - SHADOW_SHIFT):
                drawn[cell * CHANNELS] = max(
                    means[cell], means[cell + shadow_shifts[n]] * masks[mask[n, 3], cell]
                )
