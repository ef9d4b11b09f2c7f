"""Walks and enrolled templates to decisions."""

from collections.abc import Callable

from msgspec import structs

from edgegait.config.stages import INVARIANT, MatchSettings
from edgegait.match.default import DefaultRecogniser
from edgegait.match.parameters import load_parameters
from edgegait.match.recogniser import Recogniser


def load_recogniser(settings: MatchSettings) -> Recogniser:
    """The recogniser that the settings name. A method's code is imported only when it is chosen."""
    return assemble(settings, _shipped)


def default_of(recogniser: Recogniser, settings: MatchSettings) -> DefaultRecogniser:
    """The recogniser itself if it is the default one, or else that with the settings' parameters."""
    if isinstance(recogniser, DefaultRecogniser):
        return recogniser
    return DefaultRecogniser(load_parameters(settings.parameters))


def assemble(settings: MatchSettings, single: Callable[[MatchSettings], Recogniser]) -> Recogniser:
    """As `load_recogniser`, where `single` makes the recogniser of one method."""
    if len(settings.methods) == 1:
        return single(settings)
    from edgegait.match.methods.fusion import FusedRecogniser

    alone = structs.replace(settings, fuse=(), threshold=None)
    return FusedRecogniser(
        [single(structs.replace(alone, method=each)) for each in settings.methods], settings
    )


def _shipped(settings: MatchSettings) -> Recogniser:
    if settings.method == "default":
        return DefaultRecogniser(load_parameters(settings.parameters), settings.threshold)
    if settings.method in INVARIANT:
        from edgegait.match.methods.invariant import load_invariant

        return load_invariant(settings, DefaultRecogniser(load_parameters(settings.parameters)))
    from edgegait.match.methods.calibrated import CalibratedRecogniser, measure_for, shipped_calibration

    measure = measure_for(settings)
    return CalibratedRecogniser(measure, shipped_calibration(measure), settings.threshold)
