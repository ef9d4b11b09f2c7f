"""Which board this is."""

import hashlib
import socket
from dataclasses import dataclass
from pathlib import Path

LEAN_BELOW_MIB = 768
PROFILES = {
    "lean": ("Raspberry Pi Zero", "Raspberry Pi 3", "Raspberry Pi Compute Module 3"),
    "pi4": ("Raspberry Pi 4", "Raspberry Pi Compute Module 4"),
}
ID_DIGITS = 8


@dataclass(frozen=True, slots=True)
class Board:
    """The model, serial number and memory, as the firmware and the kernel report them."""

    model: str
    serial: str
    memory_mib: int
    available_mib: int

    @classmethod
    def at(cls, root: Path = Path("/")) -> "Board":
        tree = root / "sys/firmware/devicetree/base"
        memory = dict(line.split()[:2] for line in (root / "proc/meminfo").read_text().splitlines())
        return cls(
            model=_text(tree / "model"),
            # The board's serial first, since cards that were cloned after a boot share a machine id.
            serial=_text(tree / "serial-number") or _text(root / "etc/machine-id") or socket.gethostname(),
            memory_mib=int(memory["MemTotal:"]) // 1024,
            available_mib=int(memory["MemAvailable:"]) // 1024,
        )

    @property
    def profile(self) -> str:
        """The name of a file in `firmware_config/profiles`."""
        if self.memory_mib < LEAN_BELOW_MIB:
            return "lean"
        return next((name for name, models in PROFILES.items() if self.model.startswith(models)), "standard")

    @property
    def node_id(self) -> str:
        """For a card that names no node. It is the same at each boot, and does not give the serial away."""
        return f"node-{hashlib.sha256(f'edgegait {self.serial}'.encode()).hexdigest()[:ID_DIGITS]}"


def _text(file: Path) -> str:
    return file.read_text().strip("\0\n ") if file.exists() else ""
