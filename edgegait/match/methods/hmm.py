"""Hidden Markov models of a half-cycle, whose states are stances (Kale, chapter 3; Rabiner, 1989).

Log-emissions are (states, frames), and every state is equally likely to be the first.
"""

import numpy as np

from edgegait.native import kernels
from edgegait.types import F32, F64, I32

ITERATIONS = 3
PRIOR_MOVES = 1.0  # from each state, as at the start, so that a few steps cannot forbid a change of pace
KNEE = 0.03  # of the distortion with one exemplar; a further exemplar must gain this much


def cyclic(states: int) -> F64:
    """The first transitions: each stance lasts, or gives way to the next."""
    return (np.eye(states) + np.roll(np.eye(states), 1, axis=1)) / 2


def equal_parts(phases: F64, states: int) -> F64:
    """(states, frames): 1 where a frame lies in that one of the equal parts of its half-cycle."""
    parts = (phases % 1 * states).astype(int) == np.arange(states)[:, None]
    # At a quick pace the frames can pass over a part. It then takes the frame nearest to its middle.
    middles = (np.arange(states)[:, None] + 0.5) / states
    parts[np.arange(states), np.abs((phases - middles + 0.5) % 1 - 0.5).argmin(1)] = True
    return np.asarray(parts, np.float64)


def centroids(frames: F32, occupancy: F64) -> F32:
    """(states, values): each state's mean frame."""
    return np.asarray(occupancy / occupancy.sum(1, keepdims=True), np.float32) @ frames


def distortion(frames: F32, phases: F64, states: int) -> float:
    """A point of the rate-distortion curve: the mean squared distance to the nearest exemplar (3.2.2)."""
    exemplars = centroids(frames, equal_parts(phases, states))
    return float(((frames - exemplars[:, None]) ** 2).mean(2).min(0).mean())


def knee(distortions: F64) -> int:
    """The number of exemplars beyond which a curve, which starts at one exemplar, stops falling rapidly."""
    slow = -np.diff(distortions) < KNEE * distortions[0]
    return 1 + int(np.append(slow, True).argmax())


def score(log_emissions: F64, transitions: F64) -> F64:
    """Each model's log-likelihood by the forward algorithm. Both arguments have a first axis of models."""
    likelihoods = np.empty(len(transitions))
    kernels.hmm_score(log_emissions, transitions, np.empty((2, *log_emissions.shape[1:])), likelihoods)
    return likelihoods


def baum_welch(log_emissions: F64, transitions: F64) -> tuple[F64, F64]:
    """One step: each state's probability in each frame, and the re-estimated transitions."""
    occupancy, moves = np.empty_like(log_emissions), PRIOR_MOVES * cyclic(len(transitions))
    kernels.hmm_expect(log_emissions, transitions, np.empty_like(log_emissions), occupancy, moves)
    return occupancy, moves / moves.sum(1, keepdims=True)


def viterbi(log_emissions: F64, transitions: F64) -> I32:
    """The likeliest state of each frame."""
    path = np.empty(log_emissions.shape[1], np.int32)
    with np.errstate(divide="ignore"):
        logs = np.log(transitions)
    kernels.hmm_decode(log_emissions.copy(), logs, np.empty(log_emissions.shape, np.int32), path)
    return path
