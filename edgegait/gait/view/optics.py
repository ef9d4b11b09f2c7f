"""What is known of a camera. A recording carries it, so a stored walk needs nothing else."""

import math
from dataclasses import dataclass

USUAL_FOCAL, USUAL_DOUBT = 1.05, 0.25  # two doubts either way span 32 to 76 degrees of view
GIVEN_DOUBT = 0.02


@dataclass(frozen=True, slots=True)
class Hang:
    """How a camera hangs. Angles are tangents, lengths are in the picture's longer side.

    Each doubt is the standard deviation of the value before it.
    """

    roll: float  # positive where the picture is turned clockwise
    roll_doubt: float
    keystone: float  # how verticals lean outwards, for each length from the middle
    keystone_doubt: float
    horizon: float  # above the middle
    horizon_doubt: float
    floor: float  # the ground's own slope across the picture

    @property
    def roll_deg(self) -> float:
        return math.degrees(math.atan(self.roll))

    def tilt_deg(self, focal: float) -> float:
        """How steeply the camera looks down, as the horizon and the keystone both show."""
        weights = (focal / self.horizon_doubt) ** 2, (focal * self.keystone_doubt) ** -2
        tangent = weights[0] * self.horizon / focal + weights[1] * self.keystone * focal
        return math.degrees(math.atan(tangent / sum(weights)))


@dataclass(frozen=True, slots=True)
class Optics:
    focal: float = USUAL_FOCAL  # over the picture's longer side, so it holds at any resolution
    doubt: float = USUAL_DOUBT  # the standard deviation of its logarithm
    homography: tuple[float, ...] = ()  # 3 by 3, from the picture to a side view, in shares of the picture
    hang: Hang | None = None  # as learned from earlier passers, like the next
    pixel_aspect: float = 1.0  # a pixel's width over its height, where the stream did not say
    placement: int = 0  # the same for walks between which the camera was not moved; 0 if that is not known

    @property
    def fov_deg(self) -> float:
        """Along the picture's longer side."""
        return math.degrees(2 * math.atan(0.5 / self.focal))


def focal_of(fov_deg: float) -> float:
    return 0.5 / math.tan(math.radians(fov_deg) / 2)
