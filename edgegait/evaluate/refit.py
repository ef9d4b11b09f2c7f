"""The configured recogniser, with all that is fitted in it fitted anew."""

from collections.abc import Sequence
from dataclasses import replace

from edgegait.evaluate import fit
from edgegait.evaluate.extraction import Passage, labelled_walks, setting_of
from edgegait.match.default import DefaultRecogniser
from edgegait.match.features import describe
from edgegait.match.recogniser import Recogniser
from edgegait.match.settings import MatchSettings


def refit(settings: MatchSettings, passages: Sequence[Passage]) -> Recogniser:
    """It has seen nobody but the people of `passages`."""
    examples = [
        fit.Example(entry.who, setting_of(entry, walk), describe(walk))
        for entry, walk in labelled_walks(passages)
    ]
    parameters = fit.fit_parameters(examples)
    return DefaultRecogniser(replace(parameters, threshold=settings.threshold or parameters.threshold))
