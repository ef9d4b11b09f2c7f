"""Short clips of one kind of visitor or nuisance, at any camera, with who covers each pixel."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np
from refiner.pools import backgrounds, log_uniform

from edgegait.capture.frame import Frame
from edgegait.sim import Camera, Light
from edgegait.sim.camera import project
from edgegait.sim.chance import pick, stream
from edgegait.sim.paint import Figure
from edgegait.sim.skeleton import Bone
from edgegait.types import U8
from people import actors, effects

SIZES = ((160, 120), (192, 144), (256, 144), (240, 180))
SOLIDS = {
    "animal": (actors.animal, 0.7),
    "vehicle": (actors.vehicle, 2.2),
    "thing": (actors.thing, 1.2),
    "traffic": (actors.vehicle, 2.2),
}
EFFECTS = {
    "insects": effects.insects,
    "rain": effects.rain,
    "lights": effects.lights,
    "leaves": effects.leaves,
}
NOBODY = (*SOLIDS, *EFFECTS, "shadow")
KINDS = ("person", "crowd", *NOBODY)
EMPTY_S = 0.3  # before anything comes, unless it is there from the first frame
PERSON_M = 1.7
SMALLEST_PX = {"crowd": 26, "traffic": 10}
LARGEST = {"person": 1.9, "shadow": 1.5, "vehicle": 0.7, "traffic": 0.35}  # in heights of the picture


@dataclass(frozen=True)
class Shot:
    frame: Frame
    owners: U8  # (height, width): 0, or 1 more than the index of the actor who is seen there
    areas: dict[int, int]  # of each person of whom enough is in the picture to tell, hidden or not


class Footage:
    """`tall_px` is the height of a person or thing in the middle of the picture; by default any."""

    def __init__(self, kind, seed, seconds=2.6, fps=6.0, *, tall_px=None, elevation_deg=None, posture=None):
        rng = self._rng = stream(f"footage of {kind}", seed)
        self.times_s, self.size = np.arange(round(seconds * fps)) / fps, pick(rng, SIZES)
        height = self.size[1]
        tall_px = tall_px or log_uniform(rng, SMALLEST_PX.get(kind, 20), LARGEST.get(kind, 0.9) * height)
        if elevation_deg is None:
            elevation_deg = rng.uniform(*pick(rng, [(0, 15)] * 3 + [(15, 45)] * 3 + [(45, 75)]))
            elevation_deg /= 1 + (kind == "traffic")
        make, tall_m = SOLIDS.get(kind, (actors.person, PERSON_M))
        self._px_per_m = tall_px / tall_m
        range_m = max(
            self.size[0] / 2 / np.tan(np.radians(rng.uniform(10, 50))) / self._px_per_m, 1.1 * tall_m
        )
        fov_deg = 2 * np.degrees(np.arctan(self.size[0] / 2 / (self._px_per_m * range_m)))
        distance_m = range_m * np.cos(np.radians(elevation_deg))
        camera = Camera(self.size, distance_m, elevation_deg, fov_deg, rng.normal(0, pick(rng, (2, 2, 9))))
        self._matrix = camera.matrix
        self._matrix[0] += (self._matrix[0] - self.size[0] / 2 * self._matrix[2]) * rng.normal(0, 0.08)
        self._matrix[1] += (
            self._matrix[2] * (tall_m / 2 - 0.9) * self._px_per_m * np.cos(np.radians(elevation_deg))
        )

        def route():
            spread_m = min(0.13 * height / self._px_per_m, 0.15 * range_m)
            heading = rng.uniform(0, 2 * np.pi) if rng.random() < 0.7 else np.pi / 2 * rng.integers(4)
            return actors.Route(self.times_s, rng.normal(0, spread_m, 2), heading)

        self.actors = []
        if kind == "person":
            self.actors = [make(rng, route(), posture)]
            self.actors += [actors.animal(rng, route())] * (rng.random() < 0.06)
        elif kind == "crowd":
            lead = route()
            for _ in range(rng.integers(2, 6)):
                beside = replace(lead, point_m=lead.point_m + rng.normal(0, (0.6, 1.1)))
                self.actors.append(
                    make(rng, beside if rng.random() < 0.6 else route(), pick(rng, ("walks", None)))
                )
        elif kind == "traffic":  # in lanes, nose to tail
            road, speed_m_s, gap_m = route(), rng.uniform(1, 8), rng.uniform(6, 14)
            road = replace(
                road, heading=pick(rng, (road.heading, rng.normal(np.pi / 2, 0.25) * pick(rng, (-1, 1))))
            )
            for place in rng.permutation(8)[: rng.integers(2, 7)]:
                along, across = gap_m * (place // 2 - 1.5 + rng.normal(0, 0.1)), 3.2 * (place % 2 - 0.5)
                point_m = road.point_m + along * road.direction + across * road.direction[::-1] * (1, -1)
                self.actors.append(make(rng, replace(road, point_m=point_m), speed_m_s))
        elif kind == "shadow":
            self.actors = [replace(make(rng, route()), seen=False)]
        elif kind in SOLIDS:
            self.actors = [make(rng, route()) for _ in range(rng.integers(1, 3))]
        effect = EFFECTS.get(kind) or (pick(rng, list(EFFECTS.values())) if rng.random() < 0.06 else None)
        self._effect = effect and effect(rng, self.size, self.times_s)
        self._empty_s = 0 if effect is effects.leaves or rng.random() < 0.12 else EMPTY_S
        self._shadow = rng.uniform(0.15, 0.7) if kind == "shadow" or rng.random() < 0.4 else 0
        light = Light(azimuth_deg=rng.uniform(-180, 180), elevation_deg=rng.uniform(20, 70))
        self._cast, self._soft_px = light.casts(0)[0], log_uniform(rng, 0.01, 0.08) * self._px_per_m + 0.3
        if rng.random() < 0.25:  # onto a wall
            self._cast = replace(
                light, azimuth_deg=rng.uniform(-60, 60), elevation_deg=rng.uniform(0, 25)
            ).casts(0.7)[1]
        self._hidden = self._obstacle() if kind != "shadow" else np.zeros(self.size[::-1], bool)
        empty = cv2.cvtColor(np.dstack(backgrounds(rng, 1)[0]), cv2.COLOR_YUV2BGR)
        self._empty = cv2.resize(empty, self.size)
        if kind in ("insects", "rain", "lights") and rng.random() < 0.6:  # night
            self._empty = cv2.convertScaleAbs(self._empty, alpha=rng.uniform(0.2, 0.7))

    def _obstacle(self):
        """Where a post, a sign or a low wall stands before everything."""
        rng, (width, height), hidden = self._rng, self.size, np.zeros(self.size[::-1], bool)
        if rng.random() < 0.15:
            left = int(rng.uniform(0.3, 0.7) * width)
            hidden[:, left : left + 1 + int(log_uniform(rng, 0.05, 0.3) * self._px_per_m)] = True
        if rng.random() < 0.1:
            hidden[int(height / 2 + rng.uniform(0, 0.7) * self._px_per_m) :] = True
        return hidden

    def __iter__(self) -> Iterator[Shot]:
        rng = self._rng
        grey, blur_px, exposure = rng.random() < 0.4, log_uniform(rng, 0.3, 1.1), log_uniform(rng, 0.6, 1.3)
        halo, quality, veil = rng.uniform(-0.8, 1), int(rng.uniform(40, 130)), max(rng.uniform(-25, 25), 0)
        noise = (rng.standard_normal(self._empty.size + 999, np.float32) * log_uniform(rng, 0.5, 5)).astype(
            np.int16
        )
        for index, time_s in enumerate(self.times_s):
            picture, owners, areas = self._empty.copy(), np.zeros(self.size[::-1], np.uint8), {}
            if time_s >= self._empty_s:
                areas = self._draw_actors(picture, owners, index)
                if self._effect:
                    self._effect(picture, index)
            picture = cv2.GaussianBlur(
                cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY) if grey else picture, (5, 5), blur_px
            )
            if halo > 0:
                picture = cv2.addWeighted(picture, 1 + halo, cv2.GaussianBlur(picture, (5, 5), 1.2), -halo, 0)
            grain = noise[rng.integers(999) :][: picture.size].reshape(picture.shape)
            picture = cv2.addWeighted(picture, exposure, grain, 1, veil, dtype=cv2.CV_8U)
            if quality < 100:
                packed = cv2.imencode(".jpg", picture, (cv2.IMWRITE_JPEG_QUALITY, quality))[1]
                picture = cv2.imdecode(packed, cv2.IMREAD_UNCHANGED)
            yield Shot(Frame(index, float(time_s), picture), owners, areas)

    def _draw_actors(self, picture, owners, index):
        figures = [Figure(each.solid, each.joints_m[index], each.axes_m[index]) for each in self.actors]
        for figure in figures if self._shadow else ():
            if sprite := figure.shadow(self._matrix @ self._cast, self.size, self._soft_px):
                depth = sprite.alpha[..., None] * np.float32(self._shadow / 255)
                picture[sprite.window] = picture[sprite.window] * (1 - depth)
        areas = {}
        for number in np.argsort([-each.joints_m[index, 0, 1] for each in self.actors]).tolist():
            actor = self.actors[number]
            if actor.seen and (painted := figures[number].picture(self._matrix, self.size, 0.5)):
                sprite, colours = painted
                behind = picture[sprite.window] * (1 - sprite.alpha[..., None] / np.float32(255))
                picture[sprite.window] = (behind + colours).clip(0, 255)
                owners[sprite.window][sprite.alpha > 127] = number + 1
                joints = project(self._matrix, actor.joints_m[index])[0]
                inside = ((joints > 0) & (joints < self.size)).all(1)
                if actor.person and inside.sum() >= (3 if inside[Bone.HEAD] else 8):
                    areas[number] = np.count_nonzero(sprite.alpha > 127)
        picture[self._hidden], owners[self._hidden] = self._empty[self._hidden], 0
        return areas
