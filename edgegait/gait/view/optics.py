"""What is known of a camera. A recording carries it, so a stored walk needs nothing else."""

import math
from dataclasses import dataclass

USUAL_FOCAL, USUAL_DOUBT = 1.05, 0.25  # two doubts either way span 32 to 76 degrees of view
GIVEN_DOUBT = 0.02


@dataclass(frozen=True, slots=True)
class Optics:
    focal: float = USUAL_FOCAL  # over the picture's longer side, so it holds at any resolution
    doubt: float = USUAL_DOUBT  # the standard deviation of its logarithm
    homography: tuple[float, ...] = ()  # 3 by 3, from the picture to a side view, in shares of the picture

    @property
    def fov_deg(self) -> float:
        """Along the picture's longer side."""
        return math.degrees(2 * math.atan(0.5 / self.focal))


def focal_of(fov_deg: float) -> float:
    return 0.5 / math.tan(math.radians(fov_deg) / 2)
