"""Half-cycles, cut at the troughs of the width sum (Kale's thesis, 2.4.1).

The sum is taken over the legs, where arms and bags do not reach. Its troughs are read from the
phase of its fundamental, which noise and missing frames move far less than they move its minima.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgegait.gait.outline import Outlines
from edgegait.gait.trajectory import Smoother, Trajectory
from edgegait.types import F64

OCTAVE = 64
FREQUENCIES_HZ = 0.55 * 2 ** (np.arange(155) / OCTAVE)  # an octave of strides, then 1.1 to 2.9 steps a second
CADENCES_HZ = FREQUENCIES_HZ[OCTAVE:]
STRIDE_SHARE = 4  # a stride's power counts towards its cadence up to this many times the step's power
LONGEST_STEP = 0.6  # in heights; a frequency that would need longer steps is that of the stride
BOB_WEIGHT = 100  # a bob of 1% of the height counts as much as a swing of 10% of the width
PART_FRAMES = 64
TREND_S = 0.7
PHASE_S = 0.35
OBLIQUE_DEG = (20, 70)


@dataclass(frozen=True, slots=True)
class Rhythm:
    """The beat of a walker's legs."""

    phases: F64  # for each frame, in half-cycles; it is a whole number at each trough
    cadence_hz: float
    swing: float  # amplitude of the width sum, as a share of its mean
    regularity: float  # the share of its variance that the beat explains

    @property
    def steps(self) -> float:
        """How many half-cycles were seen, parts at the ends included."""
        return float(self.phases[-1] - self.phases[0])


def rhythm_of(outlines: Outlines, trajectory: Trajectory) -> Rhythm:
    """At an angle the thighs' spread hides every other step, and only the shins show both."""
    oblique = OBLIQUE_DEG[0] < trajectory.azimuth_deg < OBLIQUE_DEG[1]
    widths = (outlines.shins_width if oblique else outlines.legs_width) / trajectory.height
    bob = (outlines.top - trajectory.top) / trajectory.height
    return _find_rhythm(outlines.time_s, widths / widths.mean(), bob, trajectory.speed)


def _find_rhythm(times_s: F64, widths: F64, bob: F64, speed: float) -> Rhythm:
    """`widths` have a mean of 1, the head's `bob` is in heights, and `speed` in heights a second."""
    times_s = times_s - times_s[0]
    trend, signals = Smoother(times_s, TREND_S), np.array([widths, bob])
    signals -= trend.fit(signals)
    # In parts, since all of a long walk's waves at once would take 2 MiB.
    parts = np.array_split(FREQUENCIES_HZ, 1 + len(times_s) // PART_FRAMES)
    legs, head = np.hstack([_fit_waves(times_s, signals, part, trend).power for part in parts])
    stride = _best_cadence(legs, head, speed, float(np.median(np.diff(times_s))))
    both_hz = FREQUENCIES_HZ[[stride, stride + OCTAVE]]
    cadence_hz, signal = float(both_hz[1]), signals[0]
    _, (a,), (b,), cosines, sines = _fit_waves(times_s, signals[:1], both_hz, trend)
    strides, steps = a[:, None] * cosines + b[:, None] * sines
    if times_s[-1] * cadence_hz > 3:
        signal = signal - strides

    wave, window = np.exp(2j * np.pi * cadence_hz * times_s), Smoother(times_s, PHASE_S).window
    rest = (signal - steps) * wave.conj()
    local = a[1] - 1j * b[1] + 2 * (window @ rest.real + 1j * (window @ rest.imag)) / window.sum(1)
    phases = cadence_hz * times_s + np.unwrap(np.angle(local)) / (2 * np.pi) + 0.5
    beat = (local * wave).real
    unexplained = np.var(signal - beat) / (np.var(signal) + 1e-12)
    return Rhythm(
        np.maximum.accumulate(phases),
        cadence_hz,
        float(np.abs(local).mean()),
        float(1 - unexplained),
    )


class _Waves(NamedTuple):
    """The least-squares fit of `a * cosines + b * sines` to each signal, at each frequency."""

    power: F64  # (signals, frequencies), as are `a` and `b`
    a: F64
    b: F64
    cosines: F64  # (frequencies, frames), as are `sines`
    sines: F64


def _fit_waves(times_s: F64, signals: F64, frequencies_hz: F64, trend: Smoother) -> _Waves:
    """Taking the trend from the waves too keeps a walk of only two steps unbiased."""
    angles = 2 * np.pi * frequencies_hz[:, None] * times_s
    cosines, sines = (wave - trend.fit(wave) for wave in (np.cos(angles), np.sin(angles)))
    cc, ss, cs = (cosines**2).sum(1), (sines**2).sum(1), (cosines * sines).sum(1)
    c, s = signals @ cosines.T, signals @ sines.T
    a, b = np.array([c * ss - s * cs, s * cc - c * cs]) / (cc * ss - cs**2 + 1e-9)
    return _Waves(a * c + b * s, a, b, cosines, sines)


def _best_cadence(legs: F64, bob: F64, speed: float, interval_s: float) -> int:
    """An index into `CADENCES_HZ`, from the power of each signal at `FREQUENCIES_HZ`.

    From the front or at an angle, one step looks unlike the next, so the stride can be the louder beat.
    From the front the legs' beat is also faint, and the head's decides.
    """
    step, stride = legs[OCTAVE:], legs[:-OCTAVE]
    power = step + np.minimum(stride, STRIDE_SHARE * step) / 2 + BOB_WEIGHT * bob[OCTAVE:]
    slowest_hz = min(speed / LONGEST_STEP, CADENCES_HZ[-1] / 2)
    # Above half the frame rate, a frequency fits exactly as well as its alias below.
    fastest_hz = max(0.5 / max(interval_s, 1e-3), CADENCES_HZ[-1] / 1.9)
    return int(np.argmax(power * (slowest_hz <= CADENCES_HZ) * (fastest_hz >= CADENCES_HZ)))
