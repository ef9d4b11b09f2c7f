"""Fourier statistics of the bones' angles over a gait cycle, from the CMU walks."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.signal import find_peaks
from scipy.spatial.transform import Rotation

from edgegait.types import F64
from population.rig import ARM, CHEST, FOOT, HEAD, NECK, PITCH, RIGHT, ROLL, YAW, fourier

FPS = 120
AXES = np.array([[0, 1, 0], [0, 0, 1], [1, 0, 0.0]])  # from CMU's, where y is up and z forward
LIMBS = ("humerus", "radius", "femur", "tibia")
COMPONENTS = 24


def read_walk(skeleton: Path, motion: Path) -> tuple[dict[str, F64], dict[str, F64]]:
    """Where each bone ends, and how it is turned from rest, in each frame."""
    bones, hierarchy = skeleton.read_text().split(":bonedata")[1].split(":hierarchy")
    fields = {}
    for block in re.findall(r"begin(.*?)\n\s*end", bones, re.DOTALL):
        lines = {words[0]: words[1:] for words in map(str.split, block.splitlines()) if words}
        fields[lines["name"][0]] = lines
    rows: dict[str, list[list[str]]] = {}
    for name, *values in map(str.split, motion.read_text().splitlines()):
        rows.setdefault(name, []).append(values)
    root = np.array(rows["root"], float)
    ends, turns = {"root": root[:, :3]}, {"root": Rotation.from_euler("xyz", root[:, 3:], degrees=True)}
    for parent, *children in map(str.split, hierarchy.strip().splitlines()):
        for name in children:
            bone, angles = fields[name], np.zeros((len(root), 3))
            if "dof" in bone:
                angles[:, ["xyz".index(dof[1]) for dof in bone["dof"]]] = np.array(rows[name], float)
            axis = Rotation.from_euler("xyz", np.array(bone["axis"][:3], float), degrees=True)
            turns[name] = turns[parent] * axis * Rotation.from_euler("xyz", angles, degrees=True) * axis.inv()
            offset = np.array(bone["direction"], float) * float(bone["length"][0])
            ends[name] = ends[parent] + turns[name].apply(offset)
    return {n: v @ AXES for n, v in ends.items()}, {
        n: AXES.T @ t.as_matrix() @ AXES for n, t in turns.items()
    }


def cycles(ends: dict[str, F64], turns: dict[str, F64], side: str) -> list[tuple[F64, float, float]]:
    """From each heel strike of this side: coefficients, log speed and log cadence. The right is mirrored."""
    travel = np.gradient(ends["root"][:, :2], axis=0)
    ahead = ((ends[side + "tibia"] - ends["root"])[:, :2] * travel.mean(0)).sum(1)
    found = []
    for first, last in pairwise(find_peaks(ahead, prominence=np.ptp(ahead) / 8, distance=FPS * 0.6)[0]):
        stride = (ends["root"][last] - ends["root"][first])[:2]
        facing = Rotation.from_euler("z", np.arctan2(stride[1], stride[0])).as_matrix()
        angles = np.zeros((last - first, ARM + RIGHT, 3))
        for bone, name in enumerate(("root", "upperback", "thorax", "upperneck", "head")):
            angles[:, bone] = Rotation.from_matrix(facing.T @ turns[name][first:last]).as_euler("ZYX")[
                :, [1, 2, 0]
            ]
        for bone, name, parent in zip(
            range(ARM, FOOT), LIMBS, ("clavicle", "humerus", "hipjoint", "femur"), strict=True
        ):
            x, y, z = ((ends[side + name] - ends[side + parent])[first:last] @ facing).T
            angles[:, bone, PITCH], angles[:, bone, ROLL] = np.arctan2(-x, -z), np.arctan2(y, np.hypot(x, z))
        x, y, z = ((ends[side + "foot"] - ends[side + "tibia"])[first:last] @ facing).T
        pitch = np.unwrap(np.arctan2(-z, x))
        angles[:, FOOT, PITCH] = pitch - np.median(pitch[len(pitch) // 6 : len(pitch) // 3])  # flat in stance
        if side == "r":
            angles[..., [ROLL, YAW]] *= -1
        terms = fourier(np.arange(last - first) / (last - first))
        fitted = np.linalg.lstsq(terms, angles.reshape(len(angles), -1), rcond=None)[0].reshape(
            -1, ARM + RIGHT, 3
        )
        # The markers' placing hides the true posture, so the means of these are drawn, not learned.
        fitted[0, :ARM] = fitted[0, :, ROLL] = 0
        fitted[:, NECK] = (fitted[:, CHEST] + fitted[:, HEAD]) / 2
        cadence = 2 * FPS / (last - first)
        found.append(
            (fitted.astype(float), float(np.log(np.hypot(*stride) * cadence)), float(np.log(cadence)))
        )
    return found


def components(deviations: F64) -> F64:
    """Rows whose sum, with standard normal weights, has the covariance of `deviations`."""
    _, sizes, axes = np.linalg.svd(deviations.reshape(len(deviations), -1), full_matrices=False)
    scaled = (sizes[:, None] * axes)[:COMPONENTS] / np.sqrt(len(deviations))
    return np.asarray(scaled.reshape(-1, *deviations.shape[1:]), np.float32)


def bake_motion(folder: Path) -> dict[str, NDArray[Any]]:
    """Coefficients are (terms, the trunk's and the left side's bones, 3), from a left heel strike."""
    means, lopsided, within = [], [], []
    for skeleton in sorted(folder.glob("*/*.asf")):
        walks = [read_walk(skeleton, motion) for motion in sorted(skeleton.parent.glob("*.amc"))]
        sides = []
        for side in "lr":
            found = [cycle for walk in walks for cycle in cycles(*walk, side)]
            columns = [np.array(column) for column in zip(*found, strict=True)]
            sides.append(columns[0].mean(0))
            if len(found) > 3:
                within.append([column - column.mean(0) for column in columns])
        means.append((sides[0] + sides[1]) / 2)
        lopsided.append((sides[0] - sides[1]) / 2)
    changes, speeds, cadences = (np.concatenate(column) for column in zip(*within, strict=True))
    by_speed = np.tensordot(speeds, changes, 1) / (speeds @ speeds)
    return {
        "gait_mean": np.mean(means, 0),
        "gait_between": components(np.array(means) - np.mean(means, 0)),
        "gait_lopsided": components(np.array(lopsided)),
        "gait_within": components(changes - np.multiply.outer(speeds, by_speed)),
        "gait_by_speed": by_speed,
        "cadence_by_speed": np.array(speeds @ cadences / (speeds @ speeds)),
    }
