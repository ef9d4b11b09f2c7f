"""Half-cycles, cut at the troughs of the width sum (Kale's thesis, 2.4.1).

The sum is taken over the legs, where arms and bags do not reach. Its troughs are read from the
phase of its fundamental, which noise and missing frames move far less than they move its minima.

At an angle every other step looks narrower, and at about 65 degrees the sum beats only once a stride. From
the front it hardly beats at all. So the stride and the bob of head and feet count as far as they are clearer.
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
STRIDE_SHARES = np.array([0.8, 0, 0.5])  # of a stride's power, for its cadence: in the widths, head and feet
USUAL_HZ, USUAL_PULL = 1.8, 0.25  # the second is in shares of the variance, for each squared log away
LONGEST_STEP = 0.6  # in heights; a frequency that would need longer steps is that of the stride
# A beat's weight is the cube of its amplitude in the width sum, or that of this amplitude for a bob.
HEAD_CLARITY, FEET_CLARITY = 0.25, 0.22
HEAD_LAG, FEET_LAG = 0.05, 0.06  # steps after the legs are widest, at which each is lowest
FULL_FEET_BOB = 0.02  # in heights; from the side they stay on one line
PART_FRAMES = 64
TREND_S = 0.7
PHASE_S = 0.4
STRIDE_RIDGE = 0.2  # keeps the stride of a very short walk from standing in for its trend
OBLIQUE_DEG = 20


@dataclass(frozen=True, slots=True)
class Rhythm:
    """The beat of a walker's legs."""

    phases: F64  # for each frame, in half-cycles; it is a whole number where the legs pass each other
    cadence_hz: float
    swing: float  # amplitude of the width sum, as a share of its mean
    regularity: float  # the share of its variance that the beat explains

    @property
    def steps(self) -> float:
        """How many half-cycles were seen, parts at the ends included."""
        return float(self.phases[-1] - self.phases[0])


def rhythm_of(outlines: Outlines, trajectory: Trajectory) -> Rhythm:
    """At an angle the thighs' spread hides every other step, and only the shins show both."""
    oblique = trajectory.azimuth_deg > OBLIQUE_DEG
    widths = (outlines.shins_width if oblique else outlines.legs_width) / trajectory.height
    head = (outlines.top - trajectory.top) / trajectory.height
    feet = head + outlines.height / trajectory.height
    return _find_rhythm(outlines.time_s, np.array([widths / widths.mean(), head, feet]), trajectory.speed)


def _find_rhythm(times_s: F64, signals: F64, speed: float) -> Rhythm:
    """From widths with a mean of 1, and the rows of head and feet. Those and `speed` are in heights."""
    times_s = times_s - times_s[0]
    trend = Smoother(times_s, TREND_S)
    signals = signals - trend.fit(signals)
    # In parts, since all of a long walk's waves at once would take 2 MiB.
    parts = np.array_split(FREQUENCIES_HZ, 1 + len(times_s) // PART_FRAMES)
    powers = np.hstack([_fit_waves(times_s, signals, part, trend).power for part in parts])
    shares = powers / (np.square(signals).sum(1, keepdims=True) + 1e-9)
    cadence_hz = float(CADENCES_HZ[_best_cadence(shares, speed, float(np.median(np.diff(times_s))))])

    # Each signal's stride and step together, and then how the two change along the walk.
    waves = np.exp(2j * np.pi * cadence_hz * np.outer([0.5, 1], times_s))
    basis = np.vstack([waves.real, waves.imag])
    basis -= trend.fit(basis)
    ridge = np.diag(np.tile([STRIDE_RIDGE, 1e-6], 2)) * len(times_s) / (times_s[-1] * cadence_hz + 1e-6) ** 2
    fitted = np.linalg.solve(basis @ basis.T + ridge, basis @ signals.T).T
    rest, window = (signals - fitted @ basis)[:, None] * waves.conj(), Smoother(times_s, PHASE_S).window
    local = (fitted[:, :2] - 1j * fitted[:, 2:])[..., None]
    local = local + 2 * (rest.real @ window + 1j * (rest.imag @ window)) / window.sum(1)
    (stride, step), (_, head), (_, feet) = local

    beat = step * np.abs(step) ** 2 + stride**2 * np.abs(stride)
    for bob, clarity, lag in (head, HEAD_CLARITY, HEAD_LAG), (feet, FEET_CLARITY, FEET_LAG):
        full = np.abs(bob).mean() + 1e-9 if bob is head else max(np.abs(bob).mean(), FULL_FEET_BOB)
        beat += bob * (clarity**3 / full * np.exp(2j * np.pi * lag))
    phases = cadence_hz * times_s + np.unwrap(np.angle(beat)) / (2 * np.pi) + 0.5
    strides = fitted[0, ::2] @ basis[::2]
    unexplained = np.var(signals[0] - strides - (step * waves[1]).real) / (np.var(signals[0]) + 1e-12)
    swing = max(np.abs(step).mean(), np.abs(stride).mean() / 2)
    return Rhythm(np.maximum.accumulate(phases), cadence_hz, float(swing), float(1 - unexplained))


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


def _best_cadence(shares: F64, speed: float, interval_s: float) -> int:
    """An index into `CADENCES_HZ`, from the share of each signal's variance at `FREQUENCIES_HZ`."""
    power = (shares[:, OCTAVE:] + STRIDE_SHARES[:, None] * shares[:, :-OCTAVE]).mean(0)
    power += 1 - USUAL_PULL * np.log(CADENCES_HZ / USUAL_HZ) ** 2
    slowest_hz = min(speed / LONGEST_STEP, CADENCES_HZ[-1] / 2)
    # Above half the frame rate, a frequency fits exactly as well as its alias below.
    fastest_hz = max(0.5 / max(interval_s, 1e-3), CADENCES_HZ[-1] / 1.9)
    return int(np.argmax(power * (slowest_hz <= CADENCES_HZ) * (fastest_hz >= CADENCES_HZ)))
