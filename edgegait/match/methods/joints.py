"""`joints`: rectified joint angles and the trunk's movement, by nearest neighbours (Goffredo, III-C)."""

import hashlib
import math
from dataclasses import dataclass
from importlib import resources

import numpy as np

from edgegait.config.stages import MatchSettings
from edgegait.events import Unfit
from edgegait.gait.joints import fourier
from edgegait.gait.joints.stride import CROWN, HIP, KNEE, TOES, Stride, find_stride
from edgegait.gait.walk import Walk
from edgegait.match.columns import Fields
from edgegait.types import F32, F64

SELECTION = resources.files(__package__) / "joints.npy"
SAMPLES = 32  # of a cycle
ANGLE_TERMS = fourier.ORDERS <= 4
TRUNK_TERMS = np.isin(fourier.ORDERS, (0, 2, 4))  # the trunk repeats at every step
FEATURES = int(3 * ANGLE_TERMS.sum() + 3 * TRUNK_TERMS.sum() + 2)


def features(stride: Stride) -> F64:
    """Harmonics of the limbs' angles and the trunk's displacement; the pace; the thigh's length."""
    series, length = stride.cycle()
    cycles = np.arange(SAMPLES) / SAMPLES
    # A cycle starts where the thigh's fundamental rises through 0, which no view moves.
    cosine, sine = series[1:3, KNEE, 0] - series[1:3, HIP, 0]
    points = np.tensordot(fourier.waves(cycles - math.atan2(cosine, sine) / (2 * math.pi)), series, 1) @ [
        1,
        1j,
    ]
    limbs = np.diff(points[:, : TOES + 1])
    trunk = points[:, CROWN] - points[:, HIP]
    curves = [*np.angle(limbs * [1j, 1j, 1]).T, points[:, HIP].real, points[:, CROWN].imag, trunk.real]
    terms = np.array(curves) @ fourier.waves(cycles) / SAMPLES
    pace = np.log([length, stride.rectified.period_s])
    thigh = np.abs(limbs[:, 0]).mean()
    # The hip's mean is the origin, so it is left out.
    return np.concatenate([terms[:3, ANGLE_TERMS].ravel(), terms[3:, TRUNK_TERMS].ravel()[1:], pace, [thigh]])


@dataclass(frozen=True, slots=True)
class Joints:
    selection: F32  # (chosen, features): each row makes one of the features that were selected
    name = "joints"
    neighbours = 5

    @property
    def variant(self) -> str:
        return hashlib.sha256(self.selection.tobytes()).hexdigest()

    @property
    def layout(self) -> np.dtype[np.void]:
        return np.dtype([("features", np.float32, (len(self.selection),))])

    def view(self, walk: Walk) -> tuple[Fields, float] | Unfit:
        stride = find_stride(walk)
        if isinstance(stride, Unfit):
            return stride
        return {"features": self.selection @ features(stride)}, float(stride.view.slants.mean())

    def distances(self, probe: Fields, enrolled: Fields) -> F64:
        return np.asarray(np.linalg.norm(enrolled["features"] - probe["features"], axis=1), np.float64)


def measure(_: MatchSettings) -> Joints:
    with SELECTION.open("rb") as file:
        return Joints(np.load(file))
