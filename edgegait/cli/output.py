"""Files that a command writes when its work is done."""

import os
import tempfile
from pathlib import Path

from edgegait.errors import EdgegaitError


def check_writable(path: Path, ending: str) -> None:
    """Call before the work. The ending is fixed so that a slip cannot overwrite a recording or a gallery."""
    if path.suffix.lower() != ending:
        raise EdgegaitError(f"cannot write {path}: its name must end in {ending}")
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise EdgegaitError(f"cannot write {path}: it must be a file in a folder that exists and is writable")


def write(path: Path, content: str | bytes) -> None:
    """Whole or not at all, and for its owner's eyes only, whatever the mode of the file that it replaces."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            partial = Path(folder, path.name)
            partial.touch(mode=0o600)
            partial.write_bytes(
                content.encode(errors="backslashreplace") if isinstance(content, str) else content
            )
            partial.replace(path)
    except OSError as error:
        raise EdgegaitError(f"cannot write {path}: {error.strerror}") from None
