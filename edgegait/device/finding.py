"""The result of one of the doctor's checks."""

from typing import Literal

import msgspec


class Finding(msgspec.Struct, frozen=True):
    """`warning` means that the node works, but worse than it could."""

    check: str
    result: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    advice: str | None = None
