"""Walks and enrolled templates to decisions."""

from dataclasses import replace

from edgegait.match.default import DefaultRecogniser
from edgegait.match.parameters import load_parameters
from edgegait.match.recogniser import Recogniser
from edgegait.match.settings import MatchSettings


def load_recogniser(settings: MatchSettings) -> Recogniser:
    """The recogniser that the settings name."""
    parameters = load_parameters(settings.parameters)
    return DefaultRecogniser(replace(parameters, threshold=settings.threshold or parameters.threshold))
