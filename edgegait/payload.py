"""A JSON payload from outside, as a checked value. Every topic's payload is read here."""

import math
from collections.abc import Iterable
from typing import Any, TypeVar, overload

import msgspec

from edgegait.errors import EdgegaitError

MAX_DEPTH = 32  # of lists and tables inside each other; our own deepest message has 8
TOO_DEEP = f"lists and tables are nested at most {MAX_DEPTH} deep"

T = TypeVar("T")


class MessageError(EdgegaitError):
    """A payload is not what its topic carries."""


@overload
def decode(payload: bytes, kind: type[T], max_bytes: float = ..., *, strict: bool = ...) -> T: ...
@overload
def decode(payload: bytes, kind: object, max_bytes: float = ..., *, strict: bool = ...) -> Any: ...
def decode(payload: bytes, kind: Any, max_bytes: float = math.inf, *, strict: bool = True) -> Any:
    """Unless it is `strict`, 4.0 and "4" are 4, as a template in Home Assistant writes it."""
    if len(payload) > max_bytes:
        raise MessageError(f"it may have at most {max_bytes} bytes")
    try:
        text = payload.decode("utf-8-sig")  # `mosquitto_pub -f` sends a file as Notepad saved it
        if text.count("[") + text.count("{") > MAX_DEPTH and is_too_deep(msgspec.json.decode(text)):
            raise MessageError(TOO_DEEP)
        return msgspec.json.decode(text, type=kind, strict=strict)
    except UnicodeDecodeError:
        raise MessageError("it is not UTF-8 text: save or send it in that encoding") from None
    except RecursionError:
        raise MessageError(TOO_DEEP) from None
    except msgspec.DecodeError as error:
        raise MessageError(str(error)) from None


def is_too_deep(value: object) -> bool:
    """Of decoded JSON or TOML."""
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [item for each in level for item in _items(each) if isinstance(item, list | dict)]
    return bool(level)


def _items(value: object) -> Iterable[object]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
