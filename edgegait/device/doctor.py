"""Whether this machine can be a node, found by trying each part."""

import importlib.util
import resource
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgegait import native
from edgegait.capture.address import is_camera, without_password
from edgegait.capture.pi import load_picamera2
from edgegait.capture.source import connector, open_clip
from edgegait.config.load import Config
from edgegait.config.stages import CameraSettings
from edgegait.device import card
from edgegait.device.board import Board
from edgegait.device.finding import Finding
from edgegait.device.network import check_broker, check_clock
from edgegait.errors import EdgegaitError, SourceError
from edgegait.gait.finder import WalkFinder
from edgegait.sim import Person, crossing

APTS_PICAMERA2 = Path("/usr/lib/python3/dist-packages/picamera2")
CONTROLLERS = Path("/sys/fs/cgroup/cgroup.controllers")
WARM_UP_S, SAMPLE_S = 1.0, 2.0
MIN_FPS = 5  # rendered walks are still found at this rate
MIN_SHARE_OF_FPS = 0.8
DARKEST_LEVEL = 20
MAX_LOAD = 0.7  # of one core; matching and a second walker need the rest
SPARE_MIB = 24
LIGHTER = 'Set vision.refiner = "none", or lower camera.width and camera.height.'


@dataclass(frozen=True, slots=True)
class _Sample:
    """A few seconds of a camera."""

    size: tuple[int, int]
    fps: float
    level: float


def examine(config: Config, board: Board, boot: Path = card.BOOT_FOLDER) -> Iterator[Finding]:
    """Each finding as soon as it is known."""
    if (note := boot / card.ERROR_NAME).exists():
        yield Finding("config", "failed", f"{card.NAME} was refused at the last start", f"{note} says why.")
    yield _check_numpy()
    kernels = _check_kernels()
    yield kernels
    size, fps = (config.camera.width, config.camera.height), config.camera.fps
    try:
        sample = _sample(config.camera)
    except SourceError as error:
        advice = "Mend that or camera.source. If a node has the camera open, use `sudo edgegait doctor`."
        yield Finding("camera", "failed", f"{without_password(config.camera.source)}: {error}", advice)
        yield Finding("frame rate", "skipped", "there are no pictures")
    else:
        yield _check_picture(config.camera, sample)
        yield _check_rate(config.camera, sample)
        size, fps = sample.size, sample.fps
    if kernels.result == "ok":
        yield _check_speed(config, size, fps)
    else:
        yield Finding("speed", "skipped", "there are no kernels")
    yield _check_memory(board)
    yield check_clock()
    yield from check_broker(config.mqtt)


def _check_numpy() -> Finding:
    if importlib.util.find_spec("picamera2") is None:
        if APTS_PICAMERA2.exists():
            detail = "apt's picamera2 is installed, but this environment cannot see it"
            return Finding("numpy", "warning", detail, "For a camera module, install with tools/install.")
        return Finding("numpy", "ok", f"{np.__version__}, and no picamera2 to clash with")
    try:
        load_picamera2()
    except SourceError as error:
        advice = "Do not let pip replace apt's numpy in this environment."
        return Finding("numpy", "failed", f"with {np.__version__}, {error}", advice)
    return Finding("numpy", "ok", f"{np.__version__}, and picamera2 loads with it")


def _check_kernels() -> Finding:
    try:
        native.load(allow_jit=False)
    except EdgegaitError as error:
        advice = "The build needs binutils, a writable cache and some 300 MiB of memory and swap."
        return Finding("kernels", "failed", str(error), advice)
    return Finding("kernels", "ok", "built for this CPU, and loaded")


def _sample(settings: CameraSettings) -> _Sample:
    if not is_camera(settings.source):
        clip = open_clip(settings.source, settings)
        image, fps = next(clip.frames()).image, 1 / clip.interval_s
    else:
        with closing(connector(settings)()) as camera:
            camera.read(None)
            # A stream's first pictures come in a burst, and a sensor's while its exposure settles.
            start_s = time.monotonic()
            while time.monotonic() - start_s < WARM_UP_S:
                camera.read(None)
            start_s, count = time.monotonic(), 0
            while not count or time.monotonic() - start_s < SAMPLE_S:
                image, count = camera.read(None).image, count + 1
            fps = count / (time.monotonic() - start_s)
    return _Sample((image.shape[1], image.shape[0]), fps, float(image.mean()))


def _check_picture(settings: CameraSettings, sample: _Sample) -> Finding:
    detail = "{} gives {}x{}".format(without_password(settings.source), *sample.size)
    if sample.level < DARKEST_LEVEL:
        return Finding("camera", "warning", f"{detail}, but nearly black", "Uncover the lens, or add light.")
    return Finding("camera", "ok", detail)


def _check_rate(settings: CameraSettings, sample: _Sample) -> Finding:
    detail = f"{sample.fps:.1f} frames a second"
    advice = "Add light, since cameras slow down in the dark, or choose a smaller picture or a faster mode."
    if sample.fps < MIN_FPS:
        return Finding("frame rate", "failed", f"{detail}, too few to follow a step", advice)
    if is_camera(settings.source) and sample.fps < MIN_SHARE_OF_FPS * settings.fps:
        return Finding("frame rate", "warning", f"{detail}, and camera.fps asks for {settings.fps:g}", advice)
    return Finding("frame rate", "ok", detail)


def _check_speed(config: Config, size: tuple[int, int], fps: float) -> Finding:
    """One rendered walker through vision and gait. The rendering itself is not counted."""
    shrink = max(1.0, (size[0] * size[1] / config.vision.max_pixels) ** 0.5)  # drawing 1080p takes minutes
    width, height = (round(side / shrink) & ~1 for side in size)
    scene = crossing(Person.from_seed(1), size=(width, height))
    try:
        finder = WalkFinder(config.vision, config.gait)
    except EdgegaitError as error:
        return Finding("speed", "failed", str(error), "Mend the [vision] table of the config.")
    spent_s = 0.0
    for frame in scene.frames():
        before_s = time.process_time()
        finder.feed(frame)
        spent_s += time.process_time() - before_s
    frame_s = spent_s / len(scene)
    load = frame_s * fps
    detail = f"{1000 * frame_s:.1f} ms a frame with one walker at {width}x{height}, {load:.0%} of a core"
    if load > MAX_LOAD:
        return Finding("speed", "failed" if load > 1 else "warning", detail, LIGHTER)
    return Finding("speed", "ok", detail)


def _check_memory(board: Board) -> Finding:
    """By now this process has loaded all that a node would."""
    used_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    detail = f"these checks took {used_mib} MiB, of the {board.available_mib} that were free"
    if used_mib + SPARE_MIB > board.available_mib:
        return Finding("memory", "failed", detail, f"Stop other programs. {LIGHTER}")
    if CONTROLLERS.exists() and "memory" not in CONTROLLERS.read_text().split():
        advice = "Reboot, if tools/install has just added cgroup_enable=memory to cmdline.txt."
        return Finding("memory", "warning", f"{detail}, but the kernel enforces no limits", advice)
    return Finding("memory", "ok", detail)
