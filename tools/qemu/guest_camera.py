"""Installed in the guest as `picamera2`: the tests' stand-in, looking at a video that the host plays."""

import queue
import socket
import sys
import threading
import time
from pathlib import Path

import numpy as np
import picamera2_stand_in as stand_in

HOST = ("10.0.2.100", 9000)  # qemu forwards this address, and no other leads anywhere
SHAPE = (240, 320)
PICTURE, WEDGE = b"P", b"W"

if not np.__file__.startswith("/usr/lib/python3/"):
    raise ValueError("numpy.dtype size changed")  # as the real one does beside another numpy


class Link:
    """The stand-in's queue of scenes, filled one at a time from the host."""

    def __init__(self):
        self._socket = None

    def get(self, timeout):
        # An emulated CPU is too slow for 25 frames a second, so the film runs at the node's pace.
        main = threading.main_thread()
        while (
            threading.current_thread() is not main
            and sys._current_frames()[main.ident].f_code.co_name != "wait"
        ):
            time.sleep(0.01)
        try:
            self._socket = self._socket or socket.create_connection(HOST, timeout)
            self._socket.sendall(b"?")
            answer = self._socket.makefile("rb").read(1 + SHAPE[0] * SHAPE[1])
        except OSError:
            answer = b""
        if answer.startswith(WEDGE):
            threading.Event().wait()
        if not answer:
            self._socket = None
            raise queue.Empty
        return np.frombuffer(answer, np.uint8, offset=1).reshape(SHAPE)


class Picamera2(stand_in.Picamera2):
    module = stand_in.Module(modes=stand_in.IMX219, scenes=Link())

    def __init__(self, camera_num=0):
        # What libcamera opens, here made by the kernel's test driver: the sandbox must let them through.
        for device in ("/dev/video0", "/dev/media0"):
            Path(device).open("r+b", buffering=0).close()
        socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 15).close()  # udev's events
        super().__init__(camera_num)
