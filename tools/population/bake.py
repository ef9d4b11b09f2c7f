"""Writes model.npz. Usage: python -m population.bake FOLDER, where FOLDER holds ansur-ii/ and cmu-mocap/."""

import sys
from pathlib import Path

import numpy as np

from population.bake_bodies import bake_bodies
from population.bake_motion import bake_motion
from population.rig import MODEL

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    np.savez_compressed(MODEL, **bake_motion(folder / "cmu-mocap"), **bake_bodies(folder / "ansur-ii"))
