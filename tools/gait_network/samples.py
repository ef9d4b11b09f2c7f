"""Rendered walks as the network takes them, and what is done to them at random while it trains."""

import math

import numpy as np
import torch
from population.outfit import TOPS
from population.walks import walks_of
from torch.nn import functional

from edgegait.gait.normalise import MARGIN, to_walk
from edgegait.gait.walk import COLUMNS, ROWS
from edgegait.match import network
from edgegait.match.features import IMAGE_GAINS, average, standard_path

HALVED = np.array([2, 1, 1, 1, 1], np.float32)[
    :, None, None
]  # so that the mean fits int8, as the harmonics do
PATH_NOISE = torch.tensor([0.01, 0.005, 0.02, 0.02, 0.15, 0.04])
FIELDS, HEAD_ROWS = 2000, 12


def samples_of(person):
    """The images, paths, cameras and true conditions of one person's walks."""
    rows = []
    for recording, truth in walks_of(person):
        found, slant = average(to_walk(recording)), math.radians(truth.azimuth_deg)
        conditions = network.Conditions(
            view=math.copysign(slant, found.path[1]),
            slant=slant,
            coat=60 * TOPS[truth.top][1],
            backpack=truth.bag == "backpack",
            log_aspect=math.log(truth.pixel_aspect),
            distortion=0,
        )
        image = (found.cells / HALVED).round().clip(-127, 127).astype(np.int8)
        rows.append((image, found.path, truth.camera, np.array(conditions, np.float32)))
    return [np.array(column) for column in zip(*rows, strict=True)]


class Augmenter:
    """Warps each person into another, each walk a little, and everyone at some cameras alike."""

    def __init__(self):
        self._y, self._x = torch.meshgrid(
            torch.arange(ROWS), torch.arange(COLUMNS)[network.COLUMNS], indexing="ij"
        )
        self._walks = 0.35 * self._field(2, 7, 4) + 0.18 * self._field(2, 16, 10) + 0.3 * self._field(2, 1, 1)
        self._walks[:, :, :HEAD_ROWS] *= 1.4  # real heads turn, and real hair moves
        self._people = 0.57 * self._field(2, 9, 5) + 0.2 * self._field(2, 20, 12)
        self._faint = (0.3 * self._field(1, 9, 4) - 0.2).clamp(0, 0.8) * torch.rand(FIELDS, 1, 1, 1)
        self._patches = (0.7 * self._field(1, 8, 2) - 0.7).clamp(0, 1)

    def __call__(self, images, paths, cameras, conditions):
        """Each has the axes (people, walks, ...), and comes back with one axis of walks."""
        people, walks = cameras.shape
        distinct, camera = cameras.flatten().unique(return_inverse=True)

        def by_camera(share, spread, draw=torch.randn):
            return (spread * draw(len(distinct)) * (torch.rand(len(distinct)) < share))[camera, None, None]

        def some(fields, count):
            return fields[torch.randint(FIELDS, (count,))]

        aspect, cut = by_camera(0.15, 0.22) + by_camera(1, 0.02), by_camera(0.05, 0.35, torch.rand)
        bend, skew, ripple = by_camera(0.08, 0.15), by_camera(0.08, 0.1), by_camera(0.08, 1.5)
        down, middle = (self._y - MARGIN) / (ROWS - 2 * MARGIN), (COLUMNS - 1) / 2
        bow = (ROWS - 2 * MARGIN) * down * (1 - down)
        x = middle + (self._x - middle) * (1 - cut) * aspect.exp() + skew * bow
        y = MARGIN + (1 - cut) * (self._y - MARGIN + bend * bow)
        places = torch.stack([x, y], 1) + some(self._people, len(distinct))[camera] * ripple[:, None]
        places += some(self._walks, people * walks) + some(self._people, people).repeat_interleave(walks, 0)
        grid = places.permute(0, 2, 3, 1) * torch.tensor([2 / (COLUMNS - 1), 2 / (ROWS - 1)]) - 1
        images = functional.grid_sample(images.flatten(0, 1).float(), grid, align_corners=True)

        lost, shadow = (
            some(self._patches, len(distinct))[camera] * by_camera(0.06, 1, torch.ones)[:, None] for _ in "12"
        )
        shaded = images[:, :1].roll(int(np.random.choice([-4, -2, 2, 4])), 3) * shadow
        images *= (1 - some(self._faint, len(images))) * (1 - lost)
        images[:, :1] = torch.maximum(images[:, :1], shaded)
        images *= torch.from_numpy(HALVED * IMAGE_GAINS)

        paths, conditions = paths.flatten(0, 1), conditions.flatten(0, 1)
        paths[:, 0] /= (aspect.exp() * (1 - cut)).flatten()
        paths = torch.from_numpy(standard_path((paths + PATH_NOISE * torch.randn(paths.shape)).numpy()))
        conditions[:, -2] += aspect.flatten()
        spoilt = 3 * (lost + shadow).square().mean((1, 2, 3)).sqrt()
        sizes = torch.stack([cut / 0.15, bend / 0.2, skew / 0.15, ripple / 2.5]).flatten(1)
        conditions[:, -1] = torch.vstack([sizes, spoilt]).norm(dim=0).clamp(max=1.5)
        return images.contiguous(memory_format=torch.channels_last), paths, conditions

    def _field(self, channels, rows, columns):
        coarse = torch.randn(FIELDS, channels, rows, columns)
        return functional.interpolate(coarse, self._y.shape, mode="bilinear", align_corners=True)
