"""Runs in the emulator: LIBRARY GALLERY FRAMES FPS. It calls getppid around each job, for `count.c`."""

import os
import sys

import cv2
import numpy as np
from benchmarks.timing import mog2_chain

from edgegait.api import Images, open_gallery
from edgegait.native import kernels, loader

PEER_FRAMES, WARM_UP_FRAMES = 12, 2  # the peer's work hardly depends on the picture

library, gallery, frames, fps = sys.argv[1:]
cv2.setNumThreads(1)
vars(kernels).update(loader._open(library))
images = list(np.load(frames))


def marked(some):
    """What comes before the first few frames is start-up."""
    yield from some[:WARM_UP_FRAMES]
    os.getppid()
    yield from some[WARM_UP_FRAMES:]


mog2_chain(marked(images[-PEER_FRAMES:]))
os.getppid()
with open_gallery(gallery) as engine:
    list(engine.identify(Images(images, float(fps))))  # loads the weights
    events = list(engine.identify(Images(marked(images), float(fps))))
    os.getppid()
print(PEER_FRAMES - WARM_UP_FRAMES, len(images) - WARM_UP_FRAMES, sum(e.result != "unusable" for e in events))
