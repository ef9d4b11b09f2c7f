"""What changes a picture and is no solid thing on the floor: insects, rain, lights and leaves.

Each maker gives a function that draws one instant into a BGR picture.
"""

import cv2
import numpy as np
from refiner.pools import log_uniform

from edgegait.sim.chance import mottle, pick, wander
from edgegait.sim.outfit import random_colour


def _blend(picture, cover, colour, blur_px, opacity=1.0):
    share = cv2.GaussianBlur(cover, (0, 0), blur_px) * np.float32(opacity / 255)
    picture[:] = cv2.blendLinear(
        np.broadcast_to(np.uint8(colour), picture.shape).copy(), picture, share, 1 - share
    )


def insects(rng, size, times_s):
    """Moths in the camera's own light, birds against the sky, or a spider on the lens."""
    kind = pick(rng, ("blob", "blob", "wings", "rod", "spider"))
    luma = rng.uniform(170, 255) if rng.random() < 0.7 else rng.uniform(5, 70)
    blur_px, opacity = log_uniform(rng, 0.5, 4), rng.uniform(0.5, 1)
    flights = [
        (
            np.multiply(size, 0.5 + 0.27 * np.column_stack([wander(rng, times_s, period_s) for _ in "xy"])),
            log_uniform(rng, 4, 0.22 * size[1]) * np.exp(0.2 * wander(rng, times_s, 1.5)),
            rng.uniform(0.25, 1),
            rng.uniform(0, 2 * np.pi) + wander(rng, times_s, 2.0),
        )
        for period_s in rng.uniform(2, 14, rng.integers(1, 5))
    ]

    def draw(picture, index):
        cover = np.zeros(size[::-1], np.uint8)
        for places, radii, slimness, angles in flights:
            place, radius, angle = places[index], radii[index], angles[index]
            cv2.ellipse(
                cover,
                (place, (2 * radius, 2 * radius * slimness / (1 + (kind == "rod"))), np.degrees(angle)),
                255,
                -1,
            )
            for limb in range({"blob": 0, "wings": 2, "rod": 4, "spider": 8}[kind]):
                turn = angle + (-1) ** limb * (
                    rng.uniform(0.4, 2.6) if kind != "wings" else rng.uniform(1, 2)
                )
                reach = radius * np.array([np.cos(turn), np.sin(turn)])
                if kind == "spider":
                    cv2.line(
                        cover, place.astype(int), (place + 2.2 * reach).astype(int), 255, 1 + int(radius / 7)
                    )
                else:
                    wing = (radius * (2 if kind == "wings" else 1), radius * rng.uniform(0.3, 1))
                    cv2.ellipse(cover, (place + 0.7 * reach, wing, np.degrees(turn)), 220, -1)
        _blend(picture, cover, luma, blur_px, opacity)

    return draw


def rain(rng, size, times_s):
    """Streaks, flakes, or drops that run down the glass."""
    length, width = log_uniform(rng, 4, 0.6 * size[1]), log_uniform(rng, 1, 6)
    count, slant = int(log_uniform(rng, 4, 130) / np.sqrt(width)) + 1, rng.normal(0, 0.22)
    luma, blur_px, opacity = rng.uniform(170, 255), log_uniform(rng, 0.4, 1.8), rng.uniform(0.3, 1)
    starts, fall = rng.uniform(0, size, (count, 2)), log_uniform(rng, 0.1, 12) * size[1]
    sizes = np.exp(rng.normal(0, 0.3, (count, 3)))

    def draw(picture, index):
        cover = np.zeros(size[::-1], np.uint8)
        tops = (starts + times_s[index] * fall * sizes[:, :1] * (slant, 1)) % size - (0, length / 2)
        for top, (long, wide, bright) in zip(tops, sizes, strict=True):
            end = top + length * long * np.array([slant + rng.normal(0, 0.04), 1])
            cv2.line(
                cover, top.astype(int), end.astype(int), min(200 * bright, 255), max(round(width * wide), 1)
            )
        _blend(picture, cover, luma, blur_px, opacity)

    return draw


def lights(rng, size, times_s):
    """Headlights, a torch, sun through a gap, or the shadow of a cloud or a post, sweeping over the scene."""
    gain = log_uniform(rng, 1.3, 4) if rng.random() < 0.65 else rng.uniform(0.3, 0.75)
    sides = log_uniform(rng, 0.05, 0.6) * size[1], log_uniform(rng, 0.2, 1.3) * size[1]
    pace, angle = rng.normal(0, (0.25, 0.08)) * size, pick(rng, (0, 90, rng.uniform(0, 180)))
    middle, blur_px = rng.uniform(0.3, 0.7, 2) * size, log_uniform(rng, 0.5, 7)
    beams = [np.zeros(2), *rng.normal(0, sides[0] * 1.5, (rng.integers(3), 2))]
    round_, turn = rng.random() < 0.6, rng.normal(0, 12)
    lit = (mottle(rng, size[::-1], (log_uniform(rng, 8, 60),)) > rng.uniform(-3, 0.2)).astype(np.uint8)

    def draw(picture, index):
        cover, time_s = np.zeros(size[::-1], np.uint8), times_s[index] - times_s.mean()
        for beam in beams:
            box = (middle + beam + pace * time_s, sides, angle + turn * time_s)
            if round_:
                cv2.ellipse(cover, box, 255, -1)
            else:
                cv2.fillConvexPoly(cover, cv2.boxPoints(box).astype(np.int32), 255)
        share = cv2.GaussianBlur(cover * lit, (0, 0), blur_px) / np.float32(255)
        picture[:] = (picture * (1 + (gain - 1) * share)[..., None]).clip(0, 255)

    return draw


def leaves(rng, size, times_s):
    """A bush, a branch, a flag or washing in the wind. It is in the picture from the first frame."""
    rows, columns = np.indices(size[::-1], np.float32)
    x, y = rng.uniform(0.15, 0.85, 2) * size
    across, down = log_uniform(rng, 0.08, 0.4) * size[1], log_uniform(rng, 0.15, 0.6) * size[1]
    ragged = mottle(rng, size[::-1], (log_uniform(rng, 3, 10), 20)) * log_uniform(rng, 0.05, 0.8)
    cover = (((columns - x) / across) ** 2 + ((rows - y) / down) ** 2 + ragged < 1).astype(np.float32)
    grain = mottle(rng, size[::-1], (2, log_uniform(rng, 3, 20)))[..., None] * log_uniform(rng, 3, 45)
    colours = (grain + random_colour(rng, rng.uniform(25, 220), 15)).clip(0, 255).astype(np.uint8)
    sways, bend = log_uniform(rng, 3, 16) * wander(rng, times_s, 1.5), rng.uniform(8, 50)

    def draw(picture, index):
        shifted = columns + np.float32(sways[index]) * np.sin(rows / np.float32(bend) + np.float32(index / 3))
        share, moved = (cv2.remap(each, shifted, rows, cv2.INTER_LINEAR) for each in (cover, colours))
        picture[:] = cv2.blendLinear(moved, picture, share, 1 - share)

    return draw
