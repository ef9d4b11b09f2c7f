"""What the camera drills and the soak share: rendered pictures, two enrolled people, and a gauge."""

import ctypes
import gc
import itertools
import re
from functools import cache
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from edgegait import sim
from edgegait.api import Images, open_gallery
from edgegait.capture.frame import Frame
from edgegait.config.load import load_config

FPS = 25
ENROLLED = {"Ada": 1, "Bob": 2}  # seeds of rendered people
STRANGER = 3
MAX_GROWTH_MIB = 2.0
REFILL_READINGS = 5  # after a trim, the heap's working room comes back during the first few
QUICK_GROWTH_MIB = 6.0  # the tests share their process, and a short warm-up leaves its heap unsettled


def render(person, **options):
    """The pictures of one pass, with an empty view before and after it."""
    return (frame.image for frame in sim.crossing(sim.Person.from_seed(person), **options).frames())


@cache
def passing(person, **options):
    return list(render(person, **options))


@cache
def _empty():
    return [frame.image for frame in sim.Scene([], duration_s=1).frames()]


def nobody(seconds):
    return itertools.islice(itertools.cycle(_empty()), round(seconds * FPS))


@cache
def _gallery():
    with TemporaryDirectory() as folder:
        with open_gallery(path := Path(folder, "gallery.db")) as engine:
            for name, person in ENROLLED.items():
                engine.enroll(name, *(Images(render(person, take=take)) for take in (1, 2)))
        return path.read_bytes()


def site(folder, *settings):
    """The config of a node whose gallery holds the enrolled people."""
    (folder / "gallery.db").write_bytes(_gallery())
    return load_config(None, ["node.id=gate", f"gallery.path={folder / 'gallery.db'}", *settings])


class Reel:
    """A source that plays pictures as fast as the node takes them."""

    name, state = "reel", "streaming"

    def __init__(self, pictures):
        self._pictures = pictures

    def frames(self):
        for index, image in enumerate(self._pictures):
            if self.state == "ended":
                return
            yield Frame(index, index / FPS, image)

    def close(self):
        self.state = "ended"


class Gauge:
    """This process's resident memory, threads and descriptors.

    A leak could hide in anything that shrinks. So the heap is trimmed of what rendering has freed, and the
    pages of libraries are left out, since the kernel drops those whenever it likes.
    """

    def __init__(self, quick):
        self._allowed_mib = QUICK_GROWTH_MIB if quick else MAX_GROWTH_MIB
        self._readings = []

    def read(self):
        if not self._readings:
            gc.collect()
            ctypes.CDLL(None).malloc_trim(0)
        own_kib = re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]
        counts = (len(list(Path("/proc/self", each).iterdir())) for each in ("task", "fd"))
        self._readings.append((int(own_kib) / 1024, *counts))

    def flat(self):
        """Holds the last three readings to the first three, and says how they compare."""
        assert len(self._readings) >= 6
        readings = self._readings[min(REFILL_READINGS, len(self._readings) // 4) :]
        before, after = (
            [median(column) for column in zip(*each, strict=True)] for each in (readings[:3], readings[-3:])
        )
        before[0] = min(mib for mib, *_ in readings)  # nor may a later fall hide a leak
        grown, threads, descriptors = (late - early for early, late in zip(before, after, strict=True))
        outcome = f"memory {grown:+.1f} MiB, threads {threads:+}, descriptors {descriptors:+}"
        assert grown < self._allowed_mib and threads <= 0 and descriptors <= 0, outcome
        return outcome
