"""`hmm-direct`: an HMM whose emissions fall with a silhouette's distance from an exemplar (Kale, 3.2.3)."""

import numpy as np

from edgegait.config.stages import MatchSettings
from edgegait.gait.walk import COLUMNS, ROWS, Walk
from edgegait.match.columns import Fields
from edgegait.match.methods import hmm, sequence
from edgegait.native import kernels
from edgegait.types import F32, F64, U8

VALUES = ROWS * COLUMNS // 4
FULL = 127  # a covered cell; a sum of VALUES squares then stays below 2**24
# Alpha of equation 3.4: the neighbouring stance is then a few times less likely than the right one.
ALPHAS = {"inner-product": 200.0, "euclidean": 100.0, "absolute": 400.0}


class DirectHmm:
    variant = ""
    probe_only = ("frames",)

    def __init__(self, settings: MatchSettings) -> None:
        self._states, self._distance = settings.exemplars, settings.distance
        self.name = f"hmm-direct {self._distance} {self._states}"
        self.layout = np.dtype(
            [
                ("frames", np.uint8, (sequence.POOLED_FRAMES, VALUES)),
                ("exemplars", np.uint8, (self._states, VALUES)),
                ("energies", np.float32, (self._states,)),
                ("transitions", np.float64, (self._states, self._states)),
            ]
        )

    def describe(self, walk: Walk) -> Fields:
        weights, phases = sequence.pooled(walk)
        frames = (weights @ sequence.small_silhouettes(walk) * (FULL / 255)).round().astype(np.uint8)
        exemplars = np.array(
            [self._centre(frames[part > 0]) for part in hmm.equal_parts(phases, self._states)]
        )
        transitions = hmm.cyclic(self._states)
        emissions = self._log_emissions(frames, exemplars, _energies(exemplars))
        for _ in range(hmm.ITERATIONS):
            path = hmm.viterbi(emissions, transitions)
            for state in set(path.tolist()):
                exemplars[state] = self._centre(frames[path == state])
            emissions = self._log_emissions(frames, exemplars, _energies(exemplars))
            transitions = hmm.baum_welch(emissions, transitions)[1]
        model = {"exemplars": exemplars, "energies": _energies(exemplars), "transitions": transitions}
        return {"frames": frames, **model}

    def distances(self, probe: Fields, enrolled: Fields) -> F64:
        """Minus the log-likelihood of a frame, with beta 1."""
        frames, exemplars = probe["frames"], enrolled["exemplars"].reshape(-1, VALUES)
        emissions = self._log_emissions(frames, exemplars, enrolled["energies"].ravel())
        return -hmm.score(emissions.reshape(-1, self._states, len(frames)), enrolled["transitions"]) / len(
            frames
        )

    def _centre(self, frames: U8) -> U8:
        """The exemplar with the least summed distance to these frames (equations 3.6 and 3.8)."""
        if self._distance == "absolute":
            return np.asarray(np.sort(frames, axis=0)[len(frames) // 2])
        shares = np.ones(len(frames), np.float32)
        if self._distance == "inner-product":
            shares /= np.sqrt(_energies(frames))
        return np.asarray((shares / shares.sum() @ frames).round(), np.uint8)

    def _log_emissions(self, frames: U8, exemplars: U8, energies: F32) -> F64:
        """(exemplars, frames)."""
        if self._distance == "absolute":
            sums = np.empty((len(exemplars), len(frames)), np.int32)
            kernels.absolute_differences(exemplars, frames, sums)
            return np.asarray(sums * (-ALPHAS[self._distance] / (FULL * VALUES)), np.float64)
        products = np.empty((len(exemplars), len(frames)), np.int32)
        kernels.inner_products(exemplars, frames, products)
        if self._distance == "inner-product":
            distances = 1 - products / np.sqrt(energies[:, None] * _energies(frames))
        else:
            squares = energies[:, None] + _energies(frames) - 2 * products
            distances = np.sqrt(np.maximum(squares, 0) / VALUES) / FULL
        return np.asarray(-ALPHAS[self._distance] * distances, np.float64)


def _energies(frames: U8) -> F32:
    """Each one's inner product with itself, which a float32 holds exactly. An empty frame counts as 1."""
    values = frames.astype(np.float32)
    return np.asarray(np.maximum(np.einsum("ij,ij->i", values, values), 1), np.float32)


measure = DirectHmm
