"""Which settings may be pushed, how pushed values lie over the local ones, and what is told of them."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import msgspec

from edgegait.config.alerts import BY_ID, digest_of
from edgegait.config.load import SETTINGS, Config, as_tables, check_tables, from_tables
from edgegait.errors import ConfigError
from edgegait.types import Tables

# A new setting is local until it is in one of these tables, and free text stays local even there:
# it may be a path, an address or a command.
PUSHED_TABLES = {"camera", "vision", "gait", "match", "enroll", "alerts"}
PUSHED_KEYS = {"mqtt.status_interval_s", "homeassistant.discovery"}
LOCAL_KEYS = {"camera.loop"}
BUILT_IN_MODELS = {"vision.refiner": ("builtin", "none"), "match.parameters": ("builtin", "rendered")}
LOCAL_FILE = "(a local file)"
HIDDEN_NAME = "(hidden)"


@cache
def is_pushable(key: str) -> bool:
    setting = SETTINGS[key]
    if setting.key in PUSHED_KEYS or setting.key in BUILT_IN_MODELS:
        return True
    return setting.table in PUSHED_TABLES and not setting.is_text and setting.key not in LOCAL_KEYS


def pushed_values(tables: Tables) -> dict[str, object]:
    """A layer as plain checked values under their dotted keys. Every local key in it is refused by name."""
    values = check_tables(tables)
    if local := [key for key in values if not is_pushable(key)]:
        raise ConfigError(f"{', '.join(local)} can be set only in a node's local config")
    for key, names in BUILT_IN_MODELS.items():
        if key in values:
            values[key] = str(values[key]).lower()
            if values[key] not in names:
                raise ConfigError(f"{key} may be pushed only as {' or '.join(names)}: a file is local only")
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(values))
    for rule in plain.get("alerts.rules", ()):
        if "people" in rule:
            rule["people"] = list(map(digest_of, rule["people"]))
    return plain


def storable(tables: Tables) -> Tables | None:
    """A layer in its one spelling, with no names in its rules. None if it is not valid."""
    try:
        return as_tables(pushed_values(tables))
    except ConfigError:
        return None


def people_in(tables: Tables) -> list[str]:
    """Whom the rules of a valid layer list, each once."""
    rules = tables.get("alerts", {}).get("rules", ())
    return list(dict.fromkeys(person for rule in rules for person in rule.get("people", ())))


def with_people(tables: Tables, instead: Mapping[str, Sequence[str]]) -> Tables:
    """A valid layer, with others in the place of some of its rules' people."""
    if instead.keys().isdisjoint(people_in(tables)):
        return tables
    tables = copy.deepcopy(tables)
    for rule in tables["alerts"]["rules"]:
        if "people" in rule:
            rule["people"] = list(
                dict.fromkeys(new for old in rule["people"] for new in instead.get(old, [old]))
            )
    return tables


def ids_by_digest(names: Mapping[str, str]) -> dict[str, list[str]]:
    """For `with_people`, from each person's name by id."""
    ids: dict[str, list[str]] = {}
    for id_, name in sorted(names.items()):
        ids.setdefault(digest_of(name), []).append(f"{BY_ID}{id_}")
    return ids


def overlay(local: Config, layers: Iterable[Tables]) -> Config:
    """The local config under each layer in turn. A list is replaced whole."""
    tables = msgspec.to_builtins(local)
    for layer in layers:
        for table, values in as_tables(pushed_values(layer)).items():
            tables[table].update(values)
    return from_tables(tables)


def reportable(config: Config) -> Tables:
    """The pushable values, less the paths of model files and the names in rules, since it is retained."""
    tables = msgspec.to_builtins(config)
    values = {key: tables[each.table][each.name] for key, each in SETTINGS.items() if is_pushable(key)}
    for key, names in BUILT_IN_MODELS.items():
        values[key] = values[key] if values[key] in names else LOCAL_FILE
    for rule in values["alerts.rules"]:
        if "people" in rule:  # such a rule is often called after them
            rule |= {"name": HIDDEN_NAME, "people": [HIDDEN_NAME] * len(rule["people"])}
    return as_tables(values)
