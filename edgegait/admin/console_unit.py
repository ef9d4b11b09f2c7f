"""The console's systemd unit, filled in for one fleet's folder, this user and this installation."""

import getpass
import os
import sys
from pathlib import Path

from edgegait import files
from edgegait.errors import FleetError

NAME = "edgegait-console.service"


def write(folder: Path) -> Path:
    """One that is there stays, with its owner's edits."""
    path, home = folder / NAME, folder.resolve()
    config = _quoted(home / "operator.toml").replace("$", "$$")  # only arguments have variables
    text = (Path(__file__).with_name(NAME).read_text("utf-8")).format(
        user=getpass.getuser(),
        command=f"{_quoted(Path(sys.executable))} -m edgegait --config {config} console",
        folder=_quoted(home),
    )
    try:
        if not path.exists():
            files.write(path, os.fsencode(text), 0o600)
    except OSError as error:
        raise FleetError(f"cannot write {path}: {error.strerror}") from None
    return path


def _quoted(path: Path) -> str:
    """As one word of a unit."""
    escapes = {"\\": "\\\\", '"': '\\"', "%": "%%", "\n": "\\n", "\r": "\\r"}
    return '"' + "".join(escapes.get(each, each) for each in str(path)) + '"'
