"""What the benchmarks share."""

import time
from pathlib import Path

import cv2
import numpy as np

KERNEL = np.ones((3, 3), np.uint8)


def least_seconds(*jobs, rounds=5):
    """Each job's best CPU time. They take turns, so a busy spell on the machine meets them all."""
    times = np.empty((rounds, len(jobs)))
    for turn in times:
        for number, job in enumerate(jobs):
            began = time.thread_time()
            job()
            turn[number] = time.thread_time() - began
    return times.min(0)


def peak_mib(pid):
    """The most that a process has had resident."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


def mog2_chain(images):
    """OpenCV's usual way from frames to blobs, at its defaults."""
    model = cv2.createBackgroundSubtractorMOG2()
    for image in images:
        cv2.connectedComponentsWithStats(cv2.morphologyEx(model.apply(image), cv2.MORPH_OPEN, KERNEL))
