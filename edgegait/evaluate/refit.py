"""Recognisers in which all that is fitted has been fitted anew."""

from collections.abc import Sequence
from functools import cache

from edgegait.config.stages import INVARIANT, MatchSettings
from edgegait.evaluate.example import Example, labels_of
from edgegait.evaluate.extraction import Passage, labelled_walks
from edgegait.evaluate.invariant import refit
from edgegait.evaluate.measures import calibrate
from edgegait.evaluate.site import adapt
from edgegait.match import assemble
from edgegait.match.default import DefaultRecogniser
from edgegait.match.features import describe
from edgegait.match.methods.calibrated import CalibratedRecogniser, Calibration, measure_for
from edgegait.match.methods.invariant import InvariantRecogniser
from edgegait.match.parameters import Parameters, load_parameters
from edgegait.match.recogniser import Recogniser


class Refitter:
    """Its recognisers have seen nobody but the people of `passages`. Each fit is made once."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        self._passages = passages
        self._parameters = cache(self._fit_default)
        self._calibrations: dict[str, Calibration] = {}

    def recogniser(self, settings: MatchSettings) -> Recogniser:
        return assemble(settings, self._single)

    def _single(self, settings: MatchSettings) -> Recogniser:
        if settings.method == "default":
            return DefaultRecogniser(self._parameters(), settings.threshold)
        if settings.method in INVARIANT:
            fitted = refit(settings, self._passages)
            return InvariantRecogniser(*fitted, self._single(MatchSettings()), settings.threshold)
        measure = measure_for(settings)
        if measure.name not in self._calibrations:
            self._calibrations[measure.name] = calibrate(measure, self._passages)
        return CalibratedRecogniser(measure, self._calibrations[measure.name], settings.threshold)

    def _fit_default(self) -> Parameters:
        """The `rendered` parameters, which have seen no real person, adapted to these."""
        examples = [
            Example(*labels_of(entry), describe(walk)) for entry, walk in labelled_walks(self._passages)
        ]
        start = load_parameters("rendered")
        return adapt(start, examples) if examples else start
