"""`hmm-indirect`: a Gaussian HMM of each frame's distances to a walk's exemplars (Kale, 3.2.2)."""

import numpy as np

from edgegait.config.stages import MatchSettings
from edgegait.gait.walk import ROWS, Walk
from edgegait.match.columns import Fields
from edgegait.match.methods import hmm, sequence
from edgegait.types import F32, F64

# Widths are compared by their ratios, or the swing of the feet would drown the head and the trunk.
SLACK, GAIN = 1.0, 8.0  # cells; a change in a row as wide as the trunk then counts about as in cells
GROUND = ROWS - 4  # the rows from here down hold as much shadow as shoe
FLOOR = 0.04  # the least deviation of a distance, in any direction
BATCH = 128  # models that are scored at once; this bounds the memory of a search


class IndirectHmm:
    variant = ""
    probe_only: tuple[str, ...] = ("frames",)

    def __init__(self, settings: MatchSettings, top: int = 0) -> None:
        """Rows above `top` are left out."""
        self._top = top
        self._states = states = settings.exemplars
        self.name = f"hmm-indirect {states}"
        values = GROUND - top
        self.layout = np.dtype(
            [
                ("frames", np.float32, (sequence.POOLED_FRAMES, values)),
                ("exemplars", np.float32, (states, values)),
                ("whitening", np.float32, (states * states, states + 1)),
                ("peaks", np.float32, (states, 1)),
                ("transitions", np.float64, (states, states)),
            ]
        )

    def describe(self, walk: Walk) -> Fields:
        weights, phases = sequence.pooled(walk)
        frames = weights @ features(walk, self._top)
        occupancy, transitions = hmm.equal_parts(phases, self._states), hmm.cyclic(self._states)
        exemplars = hmm.centroids(frames, occupancy)
        observed = frame_to_exemplar(frames, exemplars[None])
        for _ in range(hmm.ITERATIONS):
            whitening, peaks = gaussians(observed[0], occupancy)
            occupancy, transitions = hmm.baum_welch(log_densities(observed, whitening, peaks)[0], transitions)
        whitening, peaks = gaussians(observed[0], occupancy)
        model: Fields = {
            "exemplars": exemplars,
            "whitening": whitening,
            "peaks": peaks,
            "transitions": transitions,
        }
        return {"frames": frames, **model}

    def distances(self, probe: Fields, enrolled: Fields) -> F64:
        """Minus the log-likelihood of a frame."""
        likelihoods = []
        for start in range(0, len(enrolled["peaks"]), BATCH):
            some = {field: values[start : start + BATCH] for field, values in enrolled.items()}
            observed = frame_to_exemplar(probe["frames"], some["exemplars"])
            densities = log_densities(observed, some["whitening"], some["peaks"])
            likelihoods.append(hmm.score(densities, some["transitions"]))
        return -np.concatenate(likelihoods) / len(probe["frames"])


def features(walk: Walk, top: int = 0) -> F32:
    """(frames, GROUND - top): each pair of rows' width, and its mass, which leaves out any gap."""
    rows = np.hstack(
        [each[:, top:GROUND] for each in (sequence.widths(walk), walk.widths[:, 2] / sequence.CELL)]
    )
    logs = GAIN * np.log1p(np.maximum(rows, 0) / SLACK, dtype=np.float32)
    return np.asarray((logs[:, ::2] + logs[:, 1::2]) / 2, np.float32)


def frame_to_exemplar(frames: F32, exemplars: F32) -> F32:
    """Equation 3.2 as a root mean square: (models, states, frames), from (models, states, values)."""
    centre = frames.mean(0)  # smaller values lose less to rounding
    frames, flat = frames - centre, exemplars.reshape(-1, len(centre)) - centre
    squares = np.einsum("ij,ij->i", flat, flat)[:, None] - 2 * flat @ frames.T + (frames**2).sum(1)
    return np.asarray(np.sqrt(np.maximum(squares, 0) / len(centre))).reshape(*exemplars.shape[:2], -1)


def gaussians(observed: F32, occupancy: F64) -> tuple[F32, F32]:
    """Each state's density of observations (values, frames), in the form that `log_densities` takes.

    The whitening is (states * values, values + 1), and its last column takes off the mean. A peak is the
    log-density at the mean, less that of the narrowest allowed, so that no likelihood exceeds 1.
    """
    shares = (occupancy + 1e-9) / (occupancy + 1e-9).sum(1, keepdims=True)
    means = (shares @ observed.T)[:, :, None]
    deviations = (observed - means) / FLOOR
    roots = np.linalg.cholesky(
        deviations * shares[:, None] @ deviations.swapaxes(1, 2) + np.eye(len(observed))
    )
    whiten = np.linalg.inv(roots) / FLOOR
    whitening = np.concatenate([whiten, -whiten @ means], axis=2).reshape(-1, len(observed) + 1)
    peaks = -np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(1, keepdims=True)
    return whitening.astype(np.float32), peaks.astype(np.float32)


def log_densities(observed: F32, whitening: F32, peaks: F32) -> F64:
    """(models, states, frames), from observations (models, values, frames)."""
    models, values, frames = observed.shape
    white = whitening @ np.concatenate([observed, np.ones((models, 1, frames), np.float32)], axis=1)
    white = white.reshape(models, -1, values, frames)
    return np.asarray(peaks - 0.5 * np.einsum("msvt,msvt->mst", white, white), np.float64)


measure = IndirectHmm
