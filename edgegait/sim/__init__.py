"""Rendered walkers with known masks and joint angles, for the demo, tests and training."""

from edgegait.sim.backdrop import Backdrop
from edgegait.sim.camera import Camera
from edgegait.sim.motion import ANGLES, JOINTS, Walker
from edgegait.sim.outfit import Cloth, Outfit
from edgegait.sim.person import Build, Gait, Person
from edgegait.sim.scene import Conditions, Light, Scene, Shot, Truth
from edgegait.sim.staging import crossing, walk_across
from edgegait.sim.video import write_video

__all__ = [
    "ANGLES",
    "JOINTS",
    "Backdrop",
    "Build",
    "Camera",
    "Cloth",
    "Conditions",
    "Gait",
    "Light",
    "Outfit",
    "Person",
    "Scene",
    "Shot",
    "Truth",
    "Walker",
    "crossing",
    "walk_across",
    "write_video",
]
