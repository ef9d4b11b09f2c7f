"""`edgegait.toml` on the boot partition. Edits keep the user's comments and spelling."""

from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

import msgspec
import tomlkit

from edgegait import files
from edgegait.config.load import SETTINGS, check_tables, flatten, read_tables, tidy_key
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
            table, name = _place(tables, key)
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
    document = tomlkit.parse(text)
    for key, value in values.items():
        table, name = _place(document, key)
        if value is None:
            table.pop(name, None)
        elif isinstance(value, str) and "\n" in value:
            table[name] = tomlkit.string(value, multiline=True)
        else:
            table[name] = as_toml(value)
    files.write(file, tomlkit.dumps(document).encode(), MODE)


def as_toml(value: object) -> object:
    """A checked value in TOML's own types, which have no null for an unset field of an alert rule."""
    value = msgspec.to_builtins(value)
    if isinstance(value, dict):
        return {name: as_toml(each) for name, each in value.items() if each is not None}
    return [as_toml(each) for each in value] if isinstance(value, list | tuple) else value


def _place(tables: MutableMapping[str, Any], key: str) -> tuple[MutableMapping[str, Any], str]:
    """The table and the name under which the file has this setting, or else under which it should."""
    setting, home = SETTINGS[key], None
    for title, table in tables.items():
        if tidy_key(title) == key:  # the whole key, in quotes
            return tables, title
        if tidy_key(title) == setting.table and isinstance(table, MutableMapping):
            home = table
            for name in table:
                if tidy_key(name) == setting.name:
                    return table, name
    if home is None:
        tables[setting.table] = {}
        home = tables[setting.table]
    return home, setting.name
