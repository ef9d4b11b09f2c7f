"""TOML as people save it, within the limits on size and nesting."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import msgspec

from edgegait.errors import ConfigError
from edgegait.payload import MAX_DEPTH, TOO_DEEP, is_too_deep

MAX_FILE_BYTES = 2**20
BACKSLASH_ADVICE = "put text that has a backslash in single quotes"
# The TOML reader takes memory by the square of a dotted key's parts, so these are found before it runs.
_DEEP_KEY = re.compile(rf"(?:^|[{{,])[^#=,.{{\n]*(?:\.[^#=,.{{\n]+){{{MAX_DEPTH}}}", re.MULTILINE)


def read_tables(file: Path) -> dict[str, Any]:
    """A TOML file as it is written."""
    try:
        with file.open(encoding="utf-8-sig") as opened:
            text = opened.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise ConfigError(f"{file} is no config: one has at most {MAX_FILE_BYTES} bytes")
        return decode_toml(text)
    except OSError as error:
        raise ConfigError(f"cannot read the config {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8 text: save it again with that encoding") from None
    except (msgspec.DecodeError, ValueError) as error:
        advice = f"use straight quotes, plain spaces, and true and false in lower case; {BACKSLASH_ADVICE}"
        raise ConfigError(f"{file} is not valid TOML: {error}; {advice}") from None


def decode_toml(text: str) -> dict[str, Any]:
    with suppress(RecursionError):
        if not _DEEP_KEY.search(text) and not is_too_deep(tables := msgspec.toml.decode(text)):
            return cast(dict[str, Any], tables)
    raise msgspec.DecodeError(TOO_DEEP)
