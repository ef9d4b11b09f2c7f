"""The thesis's recognisers beside the default, and their HMM scoring beside hmmlearn, on rendered walkers."""

import time
import tracemalloc
from collections.abc import Callable

import numpy as np
from hmmlearn.hmm import GaussianHMM

from edgegait import sim
from edgegait.evaluate.measures import OPTIONS
from edgegait.gait.finder import WalkFinder
from edgegait.gait.walk import Walk
from edgegait.match import load_recogniser
from edgegait.match.methods import hmm
from edgegait.match.methods.hmm_indirect import FLOOR, frame_to_exemplar, log_densities
from edgegait.match.settings import MatchSettings
from edgegait.node.config import Config

PEOPLE, WALKS_EACH = 100, 4
MOST_TIMES_DEFAULT, LEAST_TIMES_HMMLEARN = 20, 10


def run(quick, _videos):
    """A quick run enrols ten rendered people ten times over."""
    rendered, repeats = (10, 5) if quick else (PEOPLE, 25)
    walks = [_walk(seed, take) for seed in range(rendered) for take in range(WALKS_EACH)]
    probes = [_walk(seed, WALKS_EACH) for seed in range(5)]
    default = _decider(MatchSettings(), walks, probes)[0]
    for method in OPTIONS:
        decide, mib = _decider(MatchSettings(method), walks, probes)
        ours_s, default_s = (each / len(probes) for each in _times(repeats, decide, default))
        measured = (
            f"{1000 * ours_s:.2f} ms, {ours_s / default_s:.1f}x the default; index and search {mib:.1f} MiB"
        )
        yield f"{method}: a decision among {PEOPLE} people", measured, f"at most {MOST_TIMES_DEFAULT}x"
    yield _beside_hmmlearn(walks, probes[0], repeats)


def _walk(seed: int, take: int) -> Walk:
    finder = WalkFinder(Config().vision, Config().gait, masks=True)
    frames = sim.crossing(sim.Person.from_seed(seed), take=take).masks()
    sightings = [each for frame in frames for each in finder.feed(frame)] + finder.finish()
    return next(each.walk for each in sightings if each.ended and each.walk)


def _times(repeats: int, *works: Callable[[], object]) -> list[float]:
    """The median of each, taken in turns so that a busy machine slows them alike."""
    times = np.empty((repeats, len(works)))
    for row in times:
        for place, work in enumerate(works):
            began_s = time.thread_time()
            work()
            row[place] = time.thread_time() - began_s
    return np.median(times, axis=0).tolist()


def _decider(
    settings: MatchSettings, walks: list[Walk], probes: list[Walk]
) -> tuple[Callable[[], object], float]:
    """What a node does with each probe, and the most memory that its index and that work take."""
    recogniser = load_recogniser(settings)
    templates = [recogniser.template(walk) for walk in walks]
    tracemalloc.start()
    index = recogniser.index(
        (str(n // WALKS_EACH), templates[n % len(templates)]) for n in range(PEOPLE * WALKS_EACH)
    )

    def decide() -> object:
        return [index.rank(recogniser.template(probe)) for probe in probes]

    decide()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return decide, peak / 2**20


def _beside_hmmlearn(walks: list[Walk], probe: Walk, repeats: int) -> tuple[str, str, str]:
    """Both get each model's observations, and work out the densities and the forward pass."""
    recogniser = load_recogniser(MatchSettings("hmm-indirect"))
    models = recogniser.index(
        ("", recogniser.template(walks[n % len(walks)])) for n in range(PEOPLE)
    ).enrolled
    observed = frame_to_exemplar(recogniser.measure.describe(probe)["frames"], models["exemplars"])
    _, states, frames = observed.shape
    peers = []
    for whitening, transitions in zip(models["whitening"], models["transitions"], strict=True):
        forms = whitening.reshape(states, states, states + 1).astype(np.float64)
        roots = np.linalg.inv(forms[..., :-1])
        peers.append(peer := GaussianHMM(states, "full"))
        peer.startprob_, peer.transmat_ = np.full(states, 1 / states), transitions
        peer.means_, peer.covars_ = -(roots @ forms[..., -1:])[..., 0], roots @ roots.swapaxes(1, 2)

    def ours() -> np.ndarray:
        return hmm.score(log_densities(observed, models["whitening"], models["peaks"]), models["transitions"])

    def theirs() -> list[float]:
        return [peer.score(each.T) for peer, each in zip(peers, observed, strict=True)]

    best = ours().argmax()
    expected = ours()[best] - frames * states * np.log(FLOOR * np.sqrt(2 * np.pi))
    np.testing.assert_allclose(theirs()[best], expected, rtol=1e-3, atol=0.1)
    ours_s, theirs_s = _times(repeats, ours, theirs)
    measured = f"{1000 * ours_s:.2f} ms, {theirs_s / ours_s:.0f}x hmmlearn"
    return f"HMM scoring of {PEOPLE} models", measured, f"at least {LEAST_TIMES_HMMLEARN}x"
