"""When a camera may set its own exposure.

Left to itself it brightens the whole picture for a dark coat, and the background seems to move.
So it is held still, and let go only when the light itself has changed.
"""

import cv2
import numpy as np

from edgegait.types import F32, U8

CELLS = (8, 6)
SAMPLE_STEP = 8
DARK_LEVELS = 16  # added to each cell, so that noise at night is no large ratio
METERING_S = 1.0  # for the camera's own control to settle
HOLDING_DELAY_S = 0.3  # a sensor applies a new exposure some frames late
# A lamp changes nearly every cell the same way, which even a close walker does not.
SUDDEN_RATIO, SUDDEN_SHARE, SUDDEN_S = 1.3, 0.85, 0.15
# Dusk changes most cells a little, for longer than anyone takes to pass.
SLOW_RATIO, SLOW_S = 1.12, 10.0


class ExposureHold:
    """Follows the pictures of one connection, on the camera's clock."""

    def __init__(self) -> None:
        self.held = False
        self._since_s: float | None = None  # when `held` last changed
        self._reference: F32 | None = None
        self._no_lamp_s = self._no_drift_s = 0.0  # when each was last ruled out

    def update(self, luma: U8, time_s: float) -> bool:
        """Take the next picture, and say whether `held` has changed."""
        if self._since_s is None:
            self._since_s = time_s
        elapsed_s = time_s - self._since_s
        if self.held:
            change = elapsed_s >= HOLDING_DELAY_S and self._light_changed(luma, time_s)
        else:
            change = elapsed_s >= METERING_S
        if change:
            self.held, self._since_s, self._reference = not self.held, time_s, None
        return change

    def _light_changed(self, luma: U8, time_s: float) -> bool:
        cells = cv2.resize(luma[::SAMPLE_STEP, ::SAMPLE_STEP], CELLS, interpolation=cv2.INTER_AREA)
        levels = cells.astype(np.float32) + DARK_LEVELS
        if self._reference is None:
            self._reference = levels
        ratios = levels / self._reference
        if max((ratios > SUDDEN_RATIO).mean(), (ratios < 1 / SUDDEN_RATIO).mean()) < SUDDEN_SHARE:
            self._no_lamp_s = time_s
        if max((ratios > SLOW_RATIO).mean(), (ratios < 1 / SLOW_RATIO).mean()) < 0.5:
            self._no_drift_s = time_s
        return time_s - self._no_lamp_s >= SUDDEN_S or time_s - self._no_drift_s >= SLOW_S
