"""`edgegait prepare`, for the service and the installer. Each step imports only what it needs."""

import importlib
import importlib.util
import pkgutil
from pathlib import Path

import click

from edgegait.errors import EdgegaitError

NODE_PACKAGES = ("native", "capture", "vision", "gait", "match", "gallery", "fleet", "node", "device")

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.group("prepare")
def command() -> None:
    """The steps that edgegait-prepare.service and tools/install run."""


@command.command()
@click.argument("boot", metavar="BOOT_FOLDER", type=click.Path(path_type=Path))
@click.argument("private", metavar="PRIVATE_FOLDER", type=_FOLDER)
@click.argument("profiles", metavar="PROFILES_FOLDER", type=_FOLDER)
def config(boot: Path, private: Path, profiles: Path) -> None:
    """Check the card's config, install it, and move its secrets off the card's boot partition."""
    from edgegait.device.board import Board
    from edgegait.device.boot import install_config

    try:
        install_config(boot, private, profiles, Board.at())
    except OSError as error:
        raise EdgegaitError(f"cannot write {error.filename or boot}: {error.strerror}") from None


@command.command()
def kernels() -> None:
    """Build the kernels for this CPU, unless the cache has them whole."""
    from edgegait import native

    native.load(allow_jit=False)


@command.command()
def imports() -> None:
    """Load all that a node may need, which shows a clash between libraries and leaves their bytecode."""
    from edgegait.capture.pi import load_picamera2

    for name in NODE_PACKAGES:
        package = importlib.import_module(f"edgegait.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    for name in ("edgegait.cli.run", "onnxruntime"):
        importlib.import_module(name)
    if importlib.util.find_spec("picamera2"):
        load_picamera2()
