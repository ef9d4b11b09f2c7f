"""Lays templates out for search: one contiguous array for each of their fields."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgegait.types import I32

Fields = Mapping[str, NDArray[Any]]


def columns(
    templates: Iterable[tuple[str, bytes]], layout: np.dtype[np.void], skipped: Collection[str] = ()
) -> tuple[list[str], I32, Fields]:
    """The people, each template's place among them, and the fields. No second copy is ever in memory.

    A template of the wrong length, which another node or a backup may send, is passed over.
    """
    fields = {name: field for name, field in (layout.fields or {}).items() if name not in skipped}
    packed = {name: bytearray() for name in fields}
    spans = [(packed[name], slice(at, at + kind.itemsize)) for name, (kind, at, *_) in fields.items()]
    numbers: dict[str, int] = {}
    owners = []
    for person, template in templates:
        if len(template) != layout.itemsize:
            continue
        owners.append(numbers.setdefault(person, len(numbers)))
        for column, span in spans:
            column += template[span]
    arrays = {name: np.frombuffer(packed[name], field[0]) for name, field in fields.items()}
    return list(numbers), np.array(owners, np.int32), arrays
