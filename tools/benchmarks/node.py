"""Peak memory and start-up of `edgegait run`, with 100 people enrolled and a Mosquitto on loopback."""

import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
from benchmarks.frames import footage
from benchmarks.timing import peak_mib

from edgegait import sim
from edgegait.gait.finder import WalkFinder
from edgegait.gallery.store import Gallery
from edgegait.match import load_recogniser
from edgegait.node.config import Config
from edgegait.node.roster import Roster

WALKS_EACH = 4
MEMORY_TARGETS = {"none": "75 MiB", "builtin": "103 MiB"}  # 9 less than with sharing


def run(quick, videos):
    people, seconds = (10, 3) if quick else (100, 20)
    with TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        _enrol(folder / "gallery.db", people)
        film, read = footage(videos)[0]
        small = (replace(frame, image=cv2.resize(frame.image, (320, 240))) for frame in read())
        sim.write_video(folder / "raw.avi", itertools.islice(small, 25 * seconds), 25)
        h264 = ["ffmpeg", "-v", "error", "-i", folder / "raw.avi", "-pix_fmt", "yuv420p", folder / "clip.mp4"]
        subprocess.run(h264, check=True)
        port = _broker(stack)
        for refiner, target in MEMORY_TARGETS.items():
            start_s, mib = _measure(folder, port, refiner, seconds)
            yield (
                f"Peak memory, {people} people, {film} at 320x240, refiner {refiner}",
                f"{mib:.1f} MiB",
                target,
            )
            yield f"Start to first frame, refiner {refiner}", f"{start_s:.2f} s", "1 s"


def _enrol(path, people):
    config = Config()
    finder = WalkFinder(config.vision, config.gait, masks=True)
    news = [each for frame in sim.crossing(sim.Person.from_seed(1)).masks() for each in finder.feed(frame)]
    with Gallery(path) as gallery:
        sample = Roster(gallery, load_recogniser(config.match)).sample(news[-1].walk, camera="bench")
        for number in range(people):
            gallery.enrol(f"Person {number}", [sample] * WALKS_EACH)


def _start(stack, words, **options):
    process = stack.enter_context(subprocess.Popen(words, stderr=subprocess.DEVNULL, **options))
    stack.callback(process.terminate)
    return process


def _broker(stack):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    _start(stack, [shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin"), "-p", str(port)])
    time.sleep(0.5)
    return port


def _measure(folder, port, refiner, seconds):
    """The time until a subscriber hears that the camera streams, which is after its first frame."""
    with ExitStack() as stack:
        listen = [
            "mosquitto_sub",
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
            "-W",
            "60",
            "-t",
            f"+/node/{refiner}/status",
        ]
        statuses = _start(stack, listen, stdout=subprocess.PIPE).stdout
        words = ["--source", folder / "clip.mp4", "--loop", "--db", folder / "gallery.db", "--node", refiner]
        command = [sys.executable, "-m", "edgegait", f"--set=vision.refiner={refiner}", "run", *words]
        began_s = time.monotonic()
        node = _start(stack, [*command, "--broker", f"mqtt://127.0.0.1:{port}"])
        next(line for line in statuses if json.loads(line)["camera"] == "streaming")
        start_s = time.monotonic() - began_s
        time.sleep(seconds)
        return start_s, peak_mib(node.pid)
