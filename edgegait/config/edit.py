"""Edits of a config file that keep the user's comments and spelling. A running node never imports this."""

from collections.abc import Mapping, MutableMapping
from typing import Any

import msgspec
import tomlkit
from tomlkit.items import Comment, Table, Whitespace

from edgegait.config.load import SETTINGS, tidy_key


def edited(text: str, values: Mapping[str, object]) -> str:
    """TOML text with these dotted keys set, and without those whose value is None."""
    document = tomlkit.parse(text)
    for key, value in values.items():
        table, name = place_of(document, key)
        if value is None:
            table.pop(name, None)
            continue
        # The comments at a table's end are about the next table, so a new key goes above them.
        body = table.value.body if isinstance(table, Table) and table and name not in table else []
        end = []
        while body and isinstance(body[-1][1], Comment | Whitespace):
            end.append(body.pop())
        has_lines = isinstance(value, str) and "\n" in value
        table[name] = tomlkit.string(str(value), multiline=True) if has_lines else as_toml(value)
        body.extend(reversed(end))
    return tomlkit.dumps(document)


def as_toml(value: object) -> object:
    """A checked value in TOML's own types, which have no null for an unset field of an alert rule."""
    value = msgspec.to_builtins(value)
    if isinstance(value, dict):
        return {name: as_toml(each) for name, each in value.items() if each is not None}
    return [as_toml(each) for each in value] if isinstance(value, list | tuple) else value


def place_of(tables: MutableMapping[str, Any], key: str) -> tuple[MutableMapping[str, Any], str]:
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
