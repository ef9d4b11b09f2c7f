"""Half-cycles, cut at the troughs of the width sum (Kale's thesis, 2.4.1).

The sum is taken over the legs, where arms and bags do not reach. Its troughs are read from the
phase of its fundamental, which noise and missing frames move far less than they move its minima.
"""

from dataclasses import dataclass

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
    waves = np.exp(2j * np.pi * FREQUENCIES_HZ[:, None] * times_s)
    # Taking the trend from the waves too keeps a walk of only two steps unbiased.
    rows = np.vstack([widths, bob, waves.real, waves.imag])
    rows -= Smoother(times_s, TREND_S).fit(rows)
    signals, (cosines, sines) = rows[:2], np.split(rows[2:], 2)
    cc, ss, cs = (cosines**2).sum(1), (sines**2).sum(1), (cosines * sines).sum(1)
    c, s = signals @ cosines.T, signals @ sines.T
    a, b = np.array([c * ss - s * cs, s * cc - c * cs]) / (cc * ss - cs**2 + 1e-9)
    power = a * c + b * s
    stride = _best_cadence(power[0], power[1], speed, float(np.median(np.diff(times_s))))
    best, signal, a, b = stride + OCTAVE, signals[0], a[0], b[0]
    if times_s[-1] * FREQUENCIES_HZ[best] > 3:
        signal = signal - a[stride] * cosines[stride] - b[stride] * sines[stride]

    amplitude = a[best] - 1j * b[best]
    rest = signal - a[best] * cosines[best] - b[best] * sines[best]
    window = Smoother(times_s, PHASE_S).window
    local = amplitude + 2 * (window @ (rest * waves[best].conj())) / window.sum(1)
    phases = FREQUENCIES_HZ[best] * times_s + np.unwrap(np.angle(local)) / (2 * np.pi) + 0.5
    beat = (local * waves[best]).real
    unexplained = np.var(signal - beat) / (np.var(signal) + 1e-12)
    return Rhythm(
        np.maximum.accumulate(phases),
        float(FREQUENCIES_HZ[best]),
        float(np.abs(local).mean()),
        float(1 - unexplained),
    )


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
