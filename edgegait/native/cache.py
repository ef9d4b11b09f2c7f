"""Where built kernels are kept, and under what name."""

import hashlib
import os
import platform
from pathlib import Path

KERNEL_MODULES = (
    "edgegait.capture.kernels",
    "edgegait.native.layer_kernels",
    "edgegait.vision.kernels",
    "edgegait.vision.crop_kernels",
    "edgegait.gait.kernels",
    "edgegait.gait.path_kernels",
    "edgegait.gait.view.kernels",
    "edgegait.match.kernels",
    "edgegait.match.methods.kernels",
)
_BUILD_MODULES = ("edgegait.native.dialect", "edgegait.native.lanes", "edgegait.native.compiler")
_CPU_FIELDS = ("flags", "model name", "Features", "CPU implementer", "CPU part")
_DIGEST_BYTES = 32


def library_path() -> Path:
    """The library for these sources on this CPU. A card that moves to another board gets its own."""
    digest = hashlib.sha256(f"{platform.machine()} {object.__basicsize__}".encode())
    for module in KERNEL_MODULES + _BUILD_MODULES:
        digest.update(Path(__file__).parents[2].joinpath(*module.split(".")).with_suffix(".py").read_bytes())
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    digest.update("".join(sorted({line for line in lines if line.startswith(_CPU_FIELDS)})).encode())
    return _folder() / f"kernels-{digest.hexdigest()[:24]}.so"


def _folder() -> Path:
    if chosen := os.environ.get("EDGEGAIT_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "edgegait"


def store(path: Path, library: bytes) -> None:
    """Put a library in place whole or not at all, with its checksum behind it. Hold the build lock."""
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        file.write(library + hashlib.sha256(library).digest())
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def is_intact(path: Path) -> bool:
    """Whether the library is there and undamaged. Loading a damaged one would crash the process."""
    content = path.read_bytes() if path.is_file() else b""
    return hashlib.sha256(content[:-_DIGEST_BYTES]).digest() == content[-_DIGEST_BYTES:]
