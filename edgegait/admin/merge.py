"""Brings a file of a fleet's folder up to date, and keeps what its owner has added to it or changed."""

import re
from collections.abc import Collection
from pathlib import Path

from edgegait.config.edit import edited
from edgegait.config.load import decode_toml, flatten, read_tables

_USER = re.compile(r"^(?=user\s)", re.MULTILINE)
_HOME = re.compile(r"^persistence_location (.*)[/\\]$", re.MULTILINE)
_KEY, _EPOCH = "fleet.key", "fleet.key_epoch"


def config(file: Path, before: str, after: str, fleet_keys: Collection[str]) -> str:
    """The file, with whatever differs between the two texts that were generated for it.

    A setting that its owner has deleted stays deleted. So a node that was given no fleet key, or a key of
    its own, stays out of the shared gallery.
    """
    held = dict(flatten(read_tables(file)))
    old, new = (dict(flatten(decode_toml(text))) for text in (before, after))
    old = old if held else {}  # an empty file is a save that failed
    changes = {
        key: new.get(key)
        for key in old | new
        if old.get(key) != new.get(key) and (key in held or key not in old)
    }
    if _KEY in old and _KEY in new:
        # By what the file holds, and not by what has changed, in case an earlier run was cut short.
        changes = {key: value for key, value in changes.items() if key not in (_KEY, _EPOCH)}
        if str(held.get(_KEY)).strip() in fleet_keys:
            changes |= {_KEY: new[_KEY], _EPOCH: new.get(_EPOCH)}
    changes = {key: value for key, value in changes.items() if held.get(key) != value}
    return edited(file.read_text("utf-8-sig"), changes)


def without_secrets(file: Path, generated: str) -> str | None:
    """A revoked node's config, for its next card. None if its owner changed nothing."""
    held = dict(flatten(read_tables(file)))
    if (text := file.read_text("utf-8-sig")) == generated:
        return None
    return edited(text, {key: "" for key in ("mqtt.password", _KEY, "fleet.node_key") if key in held})


def passwords(text: str, generated: str, our_users: Collection[str]) -> str:
    """A password file keeps the logins that were added to it."""
    others = (f"{line}\n" for line in text.splitlines() if line and line.partition(":")[0] not in our_users)
    return generated + "".join(others)


def rules(text: str, before: str, after: str, revoked: Collection[str]) -> str:
    """An `acl_file` keeps the lines that were added to it, each for the user whose it was."""
    held, old, new = map(_rules_by_user, (text, before, after))
    for user, lines in held.items():
        if user not in revoked:
            ours = {*old.get(user, ()), *new.get(user, ())}
            if added := [line for line in lines if line not in ours]:
                new.setdefault(user, []).extend(added)
    sections = ([f"user {user}", *lines] if user else lines for user, lines in new.items())
    return "\n".join("".join(f"{line}\n" for line in lines) for lines in sections if lines)


def broker_config(text: str, before: str, after: str) -> str:
    """Mosquitto's config follows a new address, and a folder that was moved. All else stays."""
    for old, new in zip(before.splitlines(), after.splitlines(), strict=False):
        text = _with_line(text, re.escape(old), new)
    was, now = _HOME.search(text), _HOME.search(after)
    if was and now and was[1] != now[1] and Path(was[1]).name == Path(now[1]).name:
        user = next(line for line in after.splitlines() if line.startswith("user "))
        text = _with_line(text.replace(was[1], now[1]), "user .*", user)
    return text


def _with_line(text: str, pattern: str, line: str) -> str:
    return re.sub(f"^{pattern}$", lambda _: line, text, count=1, flags=re.MULTILINE)


def _rules_by_user(text: str) -> dict[str, list[str]]:
    """The lines before the first user's are under the empty name."""
    users: dict[str, list[str]] = {"": []}
    for section in _USER.split(text):
        lines = [line.rstrip() for line in section.splitlines() if line.strip()]
        user = lines.pop(0).removeprefix("user").strip() if _USER.match(section) else ""
        users.setdefault(user, []).extend(lines)
    return users
