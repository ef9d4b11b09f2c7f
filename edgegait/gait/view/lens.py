"""A camera's focal length: given, measured on a walk of known azimuth, or learned from passing walks."""

import math
from collections import deque
from dataclasses import replace

import cv2
import numpy as np

from edgegait.config.stages import GaitSettings, PointPair
from edgegait.errors import ConfigError
from edgegait.gait.quality import MIN_SPEED
from edgegait.gait.view.geometry import fit_view, glance
from edgegait.gait.view.optics import GIVEN_DOUBT, USUAL_DOUBT, USUAL_FOCAL, Optics, focal_of
from edgegait.gait.view.straight import straight_segments
from edgegait.gait.walk import Walk

REMEMBERED = 64  # walks; so a new lens or zoom is learned in time
TELLING_DEG, TELLING_STEPS = 15.0, 4.0
LEAST_DOUBT = 0.06  # however many pass, their steps may all be longer than usual
CALIBRATION_ROUNDS = 4
MAX_PAIR_ERROR = 0.03  # of the picture


class Lens:
    """What is known of one camera. The config overrides the camera's own word, and that what is learned."""

    def __init__(self, settings: GaitSettings) -> None:
        self._configured_deg = settings.fov_deg
        self._homography = homography_of(settings.homography)
        self._walks: deque[tuple[float, float]] = deque(maxlen=REMEMBERED)  # log focal length, and weight
        self._learned = Optics()
        self.reported_deg: float | None = None

    @property
    def optics(self) -> Optics:
        fov_deg = self._configured_deg or self.reported_deg
        optics = Optics(focal_of(fov_deg), GIVEN_DOUBT) if fov_deg else self._learned
        return replace(optics, homography=self._homography)

    def learn(self, walk: Walk) -> None:
        """Only the right focal length gives people the same step along the line of sight as across it.

        From a camera that looks down, it must also make them stand at right angles to the floor.
        """
        if self._configured_deg or self.reported_deg or not is_telling(walk):
            return
        view, usual, usual_weight = glance(_through(walk, Optics())), math.log(USUAL_FOCAL), USUAL_DOUBT**-2
        # The fit began from the usual lens, which must count once and not once for each walk.
        if (weight := view.focal_doubt**-2 - usual_weight) > 1:
            self._walks.append((usual + (math.log(view.focal) - usual) * (1 + usual_weight / weight), weight))
            values, weights = np.array(sorted([*self._walks, (usual, usual_weight)])).T
            # A weighted median, since a child or someone who shuffles is far off.
            middle = np.interp(weights.sum() / 2, weights.cumsum() - weights / 2, values)
            self._learned = Optics(math.exp(middle), math.hypot(weights.sum() ** -0.5, LEAST_DOUBT))


def is_telling(walk: Walk) -> bool:
    """Whether a walk says anything of the lens. On a treadmill, steps that go nowhere would mislead."""
    steep, long = walk.trajectory.azimuth_deg >= TELLING_DEG, walk.rhythm.steps >= TELLING_STEPS
    return steep and long and walk.trajectory.speed >= MIN_SPEED and len(straight_segments(walk)) == 1


def calibrated_optics(walk: Walk, azimuth_deg: float) -> Optics:
    """From a straight walk at a known azimuth (Kale, 5.4), whose tangent goes with the focal length."""
    optics = Optics(doubt=GIVEN_DOUBT / 10)
    for _ in range(CALIBRATION_ROUNDS):
        view = fit_view(_through(walk, optics))
        ratio = math.tan(math.radians(azimuth_deg)) / math.tan(math.radians(view.azimuth_deg))
        optics = replace(optics, focal=optics.focal * abs(ratio))
    return replace(optics, doubt=GIVEN_DOUBT)


def _through(walk: Walk, optics: Optics) -> Walk:
    return replace(walk, recording=replace(walk.recording, optics=optics))


def homography_of(pairs: tuple[PointPair, ...]) -> tuple[float, ...]:
    """The least-squares homography through point pairs (Kale, 5.2.5), as `Optics` holds it."""
    if not pairs:
        return ()
    if len(pairs) < 4:
        raise ConfigError(f"gait.homography needs at least 4 pairs of points, and has {len(pairs)}")
    seen, wanted = np.array(pairs, np.float64).transpose(1, 0, 2)
    matrix = cv2.findHomography(seen, wanted)[0]
    if matrix is None or not np.isfinite(matrix).all() or np.linalg.cond(matrix) > 1e4:
        raise ConfigError("gait.homography fixes no view: no three of its points may lie on a line")
    depths = np.insert(seen, 2, 1, axis=1) @ matrix[2]
    error = np.abs(cv2.perspectiveTransform(seen[None], matrix)[0] - wanted).max()
    if error > MAX_PAIR_ERROR or depths.min() * depths.max() <= 0:
        raise ConfigError("gait.homography fits no view of one plane: check that each pair is the same point")
    return tuple(matrix.ravel().tolist())
