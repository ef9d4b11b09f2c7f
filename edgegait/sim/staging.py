"""Ready-made passes in front of a camera."""

from collections.abc import Sequence

import numpy as np

from edgegait.sim.backdrop import Backdrop
from edgegait.sim.camera import Camera
from edgegait.sim.motion import Walker
from edgegait.sim.outfit import Outfit
from edgegait.sim.person import Person
from edgegait.sim.scene import Conditions, Light, Scene

EMPTY_LEAD_S = 0.5
CLEARANCE_M = 0.7  # from the pelvis to beyond the farthest toe or bag
# A path that does not leave by the picture's sides ends at these multiples of the camera's distance.
NEAREST, FARTHEST = 0.45, 2.0


def walk_across(
    person: Person,
    camera: Camera,
    *,
    take: int = 0,
    direction: int = 1,
    azimuth_deg: float = 0.0,
    speed: float = 1.0,
    outfit: Outfit | None = None,
    pockets: bool = False,
    pauses: Sequence[tuple[float, float]] = (),
    start_s: float = EMPTY_LEAD_S,
    behind_m: float = 0.0,
) -> Walker:
    """A walk from edge to edge of the camera's view, through the point `behind_m` beyond the origin.

    Direction 1 goes to the right at azimuth 0 and towards the camera at azimuth 90; -1 is the way back.
    """
    if direction not in (1, -1):
        raise ValueError(f"direction is 1 or -1, not {direction}")
    azimuth, half_fov, tilt = np.radians([azimuth_deg, camera.fov_deg / 2, camera.elevation_deg])
    heading = direction * np.array([np.cos(azimuth), -np.sin(azimuth)])
    # The view is widest at the feet, which are deepest for a camera that looks down.
    spread = np.tan(half_fov) * np.cos(tilt)
    half_width_m = np.tan(half_fov) * camera.matrix[2, 3] + CLEARANCE_M
    # The stage is where normal . point <= limit, for each of its four sides.
    normals = np.array([[1, -spread], [-1, -spread], [0, 1], [0, -1]])
    limits = np.array(
        [half_width_m, half_width_m, (FARTHEST - 1) * camera.distance_m, (1 - NEAREST) * camera.distance_m]
    )
    middle = np.array([0.0, behind_m])
    room = limits - normals @ middle
    if room.min() <= 0:
        raise ValueError(f"behind_m={behind_m} is too near to the camera or too far from it")
    start, end = (middle + way / (normals @ way / room).max() for way in (-heading, heading))
    return Walker(
        person,
        start_m=(float(start[0]), float(start[1])),
        end_m=(float(end[0]), float(end[1])),
        start_s=start_s,
        take=take,
        speed=speed,
        outfit=outfit,
        pockets=pockets,
        pauses=pauses,
    )


def crossing(
    person: Person,
    *,
    take: int = 0,
    direction: int = 1,
    azimuth_deg: float = 0.0,
    speed: float = 1.0,
    outfit: Outfit | None = None,
    pockets: bool = False,
    pauses: Sequence[tuple[float, float]] = (),
    size: tuple[int, int] = (320, 240),
    fps: float = 25.0,
    distance_m: float = Camera.distance_m,
    elevation_deg: float = Camera.elevation_deg,
    fov_deg: float = Camera.fov_deg,
    backdrop: Backdrop | None = None,
    light: Light | None = None,
    conditions: Conditions | None = None,
) -> Scene:
    """One pass of one person, with an empty scene before and after it.

    The camera and the backdrop do not depend on the person or the take, so passes can be played in a row.
    """
    camera = Camera(size, distance_m, elevation_deg, fov_deg)
    walker = walk_across(
        person,
        camera,
        take=take,
        direction=direction,
        azimuth_deg=azimuth_deg,
        speed=speed,
        outfit=outfit,
        pockets=pockets,
        pauses=pauses,
    )
    backdrop = backdrop or Backdrop(wall_m=Backdrop.wall_m * distance_m / Camera.distance_m)
    return Scene([walker], camera, backdrop, light or Light(), conditions or Conditions(), fps, seed=take)
