"""The part of picamera2 0.3 that a node uses, with its awkward sides.

A small stream alone picks a cropped sensor mode. Rows are padded. Exposure follows the scene unless it is
fixed. A capture waits for ever unless told otherwise, and one that timed out blocks `close`.
Set `Picamera2.module` to plug a camera in.
"""

import queue
import threading
from collections import deque
from concurrent import futures
from dataclasses import dataclass, field

import cv2
import numpy as np

# The sensor's modes, each with the share of its width that it sees.
IMX219 = {(640, 480): 0.39, (1640, 1232): 1.0, (1920, 1080): 0.585, (3280, 2464): 1.0}
IMX708 = {(1536, 864): 0.667, (2304, 1296): 1.0, (4608, 2592): 1.0}
CONTROLS = {"FrameDurationLimits", "AeExposureMode", "ExposureTime", "AnalogueGain", "AwbEnable"}
ROW_ALIGNMENT = 64
PADDING = 0xFF
NOMINAL_EXPOSURE_US = 10_000  # at which the scene's levels come through unchanged
CONTROL_DELAY_FRAMES = 3
METERING_SPEED = 0.3


@dataclass
class Module:
    """The hardware. Whoever owns it puts what the lens sees into `scenes`; while that is empty, it hangs."""

    modes: dict = field(default_factory=lambda: IMX708)
    controls: set = field(default_factory=lambda: CONTROLS)
    target_level: int | None = None  # the mean that automatic exposure aims at; None leaves scenes alone
    scenes: queue.Queue = field(default_factory=queue.Queue)  # BGR or grey
    user: "Picamera2 | None" = None
    opened: int = 0
    frames: int = 0


class CompletedRequest:
    def __init__(self, camera, planes, metadata):
        self._camera, self._planes, self._metadata = camera, planes, metadata

    def make_array(self, name):
        assert name == "main"
        return self._planes.copy()

    def get_metadata(self):
        return self._metadata

    def release(self):
        self._planes = None
        self._camera.free_buffers += 1


class Picamera2:
    module = None

    @classmethod
    def global_camera_info(cls):
        ribbon = [{"Model": "stand-in", "Id": "/base/soc/i2c0mux/i2c@1/sensor@1a", "Num": 0}]
        webcam = {"Model": "webcam", "Id": "/base/scb/pcie@7d500000/pci@0,0/usb@0,0-1.3:1.0", "Num": 1}
        return [*(ribbon if cls.module else []), webcam]

    def __init__(self, camera_num=0):
        assert self.global_camera_info()[camera_num]["Model"] == "stand-in"
        if self.module.user is not None:
            busy = RuntimeError("Failed to acquire camera: Device or resource busy")
            raise RuntimeError("Camera __init__ sequence did not complete.") from busy
        self.module.user = self
        self.module.opened += 1
        self.sensor_resolution = max(self.module.modes)
        self.camera_controls = dict.fromkeys(self.module.controls)
        self._job_pending = self._started = False
        self._exposure_us = NOMINAL_EXPOSURE_US
        self._delayed = deque([{} for _ in range(CONTROL_DELAY_FRAMES)])

    @property
    def sensor_modes(self):
        raise OSError(12, "Cannot allocate memory")

    def create_video_configuration(self, main={}, raw={}, buffer_count=6, controls={}, sensor={}):  # noqa: B006
        main = {"format": "XBGR8888", "size": (1280, 720), **main}
        controls = {"FrameDurationLimits": (33333, 33333), **controls}
        return {
            "main": main,
            "raw": raw,
            "buffer_count": buffer_count,
            "controls": controls,
            "sensor": sensor,
        }

    def configure(self, camera_config):
        width, height = camera_config["main"]["size"]
        if camera_config["main"]["format"] != "YUV420" or width % 2 or height % 2:
            raise RuntimeError(f"Invalid camera configuration: {camera_config}")
        wanted = camera_config["sensor"].get("output_size", (width, height))
        self.mode = min(self.module.modes, key=lambda size: np.abs(np.subtract(size, wanted)).sum())
        stride = -(-width // ROW_ALIGNMENT) * ROW_ALIGNMENT
        self._config = {**camera_config, "main": {**camera_config["main"], "stride": stride}}
        self.free_buffers = camera_config["buffer_count"]
        self.applied = self._checked(camera_config["controls"])

    def camera_configuration(self):
        return self._config

    def start(self):
        self._started = True

    def set_controls(self, controls):
        self._delayed[-1].update(self._checked(controls))

    def capture_request(self, wait=None):
        self._job_pending = True
        scenes = self.module.scenes if self._started and self.free_buffers else queue.Queue()
        try:
            scene = scenes.get(timeout=None if wait is True else wait)
        except queue.Empty:
            raise futures.TimeoutError from None
        self._job_pending = False
        self.free_buffers -= 1
        self.applied.update(self._delayed.popleft())
        self._delayed.append({})
        self.module.frames += 1
        planes = self._padded(self._exposed(self._seen(scene)))
        metadata = {
            "SensorTimestamp": self.module.frames * self.applied["FrameDurationLimits"][1] * 1000,
            "ExposureTime": round(self._exposure_us),
            "AnalogueGain": 1.0,
        }
        return CompletedRequest(self, planes, metadata)

    def cancel_all_and_flush(self):
        self._job_pending = False

    def close(self):
        if self._job_pending:
            threading.Event().wait()
        self.module.user = None

    def _checked(self, controls):
        for name in controls.keys() - self.camera_controls.keys():
            raise RuntimeError(f"Control {name} is not advertised by libcamera")
        return dict(controls)

    def _seen(self, scene):
        """The middle of the scene that the mode covers, and of that the part with the stream's shape."""
        width, height = self._config["main"]["size"]
        share = self.module.modes[self.mode]
        scale = share * min(scene.shape[1] / width, scene.shape[0] / height)
        left, top = round((scene.shape[1] - width * scale) / 2), round((scene.shape[0] - height * scale) / 2)
        part = scene[top : scene.shape[0] - top, left : scene.shape[1] - left]
        part = cv2.resize(part, (width, height), interpolation=cv2.INTER_AREA)
        return part if part.ndim == 3 else cv2.cvtColor(part, cv2.COLOR_GRAY2BGR)

    def _exposed(self, picture):
        if self.module.target_level is None:
            return picture
        if fixed_us := self.applied.get("ExposureTime"):
            self._exposure_us = fixed_us
        else:
            right_us = NOMINAL_EXPOSURE_US * self.module.target_level / max(picture.mean(), 1)
            self._exposure_us += METERING_SPEED * (right_us - self._exposure_us)
        return cv2.convertScaleAbs(picture, alpha=self._exposure_us / NOMINAL_EXPOSURE_US)

    def _padded(self, picture):
        (height, width, _), stride = picture.shape, self._config["main"]["stride"]
        tight = cv2.cvtColor(picture, cv2.COLOR_BGR2YUV_I420)
        planes = np.full((height * 3 // 2, stride), PADDING, np.uint8)
        planes[:height, :width] = tight[:height]
        planes[height:].reshape(height, stride // 2)[:, : width // 2] = tight[height:].reshape(height, -1)
        return planes
