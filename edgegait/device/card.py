"""`edgegait.toml` on the boot partition. Edits keep the user's comments and spelling."""

from collections.abc import Mapping
from pathlib import Path

from edgegait import files
from edgegait.config.edit import edited, place_of
from edgegait.config.load import SETTINGS, check_tables, flatten, read_tables
from edgegait.errors import ConfigError

BOOT_FOLDER = Path("/boot/firmware")
NAME = "edgegait.toml"
NOTEPADS_NAME = f"{NAME}.txt"  # what "Save as" makes of it, while Explorer hides the ending
ERROR_NAME = "edgegait-error.txt"
STORED = "(stored)"  # too short to pass for a fleet key, should this file be used as a config
MODE = 0o600  # where the folder is not on FAT


def find(folder: Path) -> Path:
    """The config's path, which need not exist. FAT ignores letter case by itself."""
    proper, notepads = folder / NAME, folder / NOTEPADS_NAME
    if not notepads.exists():
        return proper
    if proper.exists() and any(flatten(read_tables(proper))):
        raise ConfigError(f"both {NAME} and {NOTEPADS_NAME} hold settings: delete one of them")
    return notepads


def read(file: Path, stored: Mapping[str, object] | None) -> dict[str, object]:
    """The checked values under their dotted keys, with the stored one wherever the file asks for it.

    `stored` is None on any machine but the node, and such keys are then left out.
    """
    tables = read_tables(file)
    try:
        hidden = {key for key, value in flatten(tables) if is_stored(value) and key in SETTINGS}
        if stored is not None and (lacking := sorted(hidden - stored.keys())):
            raise ConfigError(
                f"{', '.join(lacking)} says {STORED}, but this node has stored none: "
                "type the value again, or run `edgegait provision`"
            )
        for key in hidden:
            table, name = place_of(tables, key)
            if stored is None:
                del table[name]
            else:
                table[name] = stored[key]
        return check_tables(tables)
    except ConfigError as error:
        raise ConfigError(f"{file}: {error}") from None


def is_stored(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() == STORED


def edit(file: Path, values: Mapping[str, object]) -> None:
    """Set these dotted keys, and remove those whose value is None. The file is made if it is missing."""
    text = file.read_text(encoding="utf-8-sig") if file.exists() else ""
    files.write(file, edited(text, values).encode(), MODE)
