"""Each recognition method in a small and a large gallery, and the HMMs' scoring beside hmmlearn."""

import tracemalloc
from itertools import chain
from unittest.mock import patch

import numpy as np
from benchmarks.inputs import WALKS_EACH
from benchmarks.timing import least_seconds
from hmmlearn.hmm import GaussianHMM

from edgegait.config.stages import INVARIANT, MatchSettings
from edgegait.evaluate.measures import OPTIONS
from edgegait.gait.normalise import to_walk
from edgegait.gallery import codec
from edgegait.match import columns, load_recogniser
from edgegait.match.methods import hmm
from edgegait.match.methods.hmm_indirect import FLOOR, frame_to_exemplar, log_densities

HEADINGS = "Method", "Deriving a stored walk", "A decision", "In ten times the gallery", "Memory", "Ten times"
MODELS = 100


def run(inputs):
    walks = inputs.walks(3 if inputs.quick else 10)
    enrolled, probes = walks[:-WALKS_EACH], walks[-WALKS_EACH:]
    for method in ("default", *OPTIONS, *INVARIANT):
        recogniser = load_recogniser(MatchSettings(method))
        # Only the default's search prunes, so only its cost depends on the people all being different.
        if method == "default":
            templates = [each.template for each in chain(*inputs.samples)]
        else:
            templates = [recogniser.template(walk) for walk in enrolled]
        stored = [codec.encode(probe.recording) for probe in probes]
        (small, small_mib), (large, large_mib) = (
            _decider(recogniser, templates, people, probes) for people in inputs.people
        )
        times = least_seconds(
            lambda r=recogniser, stored=stored: [r.template(to_walk(codec.decode(each))) for each in stored],
            small,
            large,
            rounds=3,
        )
        cells = (f"{1000 * seconds / len(probes):.1f} ms" for seconds in times)
        yield f"`{method}`", *cells, f"{small_mib:.1f} MiB", f"{large_mib:.1f} MiB"
    yield f"Scoring {MODELS} Gaussian HMMs", "", _beside_hmmlearn(enrolled, probes[0]), "", "", ""


def _decider(recogniser, templates, people, probes):
    """What a node does with each probe, and the most memory that its index and that work take."""
    mapped, plain = [], columns._Column.array

    def counted(*arguments):  # tracemalloc does not see the pages of a large index
        array = plain(*arguments)
        mapped.append(0 if array.flags.owndata else array.nbytes)
        return array

    tracemalloc.start()
    with patch.object(columns._Column, "array", counted):
        index = recogniser.index(
            (str(n // WALKS_EACH), templates[n % len(templates)]) for n in range(people * WALKS_EACH)
        )

    def decide():
        return [index.rank(recogniser.template(probe)) for probe in probes]

    decide()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return decide, (peak + sum(mapped)) / 2**20


def _beside_hmmlearn(walks, probe):
    """Both get each model's observations, and work out the densities and the forward pass."""
    recogniser = load_recogniser(MatchSettings("hmm-indirect"))
    models = recogniser.index(
        ("", recogniser.template(walks[n % len(walks)])) for n in range(MODELS)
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

    def ours():
        return hmm.score(log_densities(observed, models["whitening"], models["peaks"]), models["transitions"])

    def theirs():
        return [peer.score(each.T) for peer, each in zip(peers, observed, strict=True)]

    best = ours().argmax()
    expected = ours()[best] - frames * states * np.log(FLOOR * np.sqrt(2 * np.pi))
    np.testing.assert_allclose(theirs()[best], expected, rtol=1e-3, atol=0.1)
    ours_s, theirs_s = least_seconds(ours, theirs)
    return f"{1000 * ours_s:.2f} ms, {theirs_s / ours_s:.0f}x hmmlearn's speed"
