"""Finds the labelled recordings in a folder that is laid out as one of the CASIA gait databases."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from edgegait.evaluate.entry import ENROLLED_ENDING, PROBED_ENDING, DatasetError, Entry
from edgegait.evaluate.listing import read_listing

MAX_WRAPPERS = 2  # the archives unpack into folders such as GaitDatasetA-silh/silhouettes
CASIA_B = "casia-b"

_A_VIEWS = {"00": "side", "45": "oblique", "90": "front"}
_B_KINDS = {"nm": "normal", "bg": "bag", "cl": "coat"}
_C_KINDS = {"fn": "normal", "fs": "slow", "fq": "fast", "fb": "bag"}


def _half(enrolled: bool) -> str:
    return ENROLLED_ENDING if enrolled else PROBED_ENDING


def _casia_a(view: str, take: str) -> str:
    return _A_VIEWS[view] + _half(int(take) <= 2)


def _casia_b(kind: str, take: str, angle: str) -> str:
    return f"{angle}-{_B_KINDS[kind]}" + (_half(int(take) <= 4) if kind == "nm" else "")


def _casia_c(kind: str, take: str) -> str:
    return _C_KINDS[kind] + (_half(int(take) <= 1) if kind == "fn" else "")


# For each data set: the path of a recording under its person's folder, and the condition that this names.
_LAYOUTS: dict[str, tuple[str, Callable[..., str]]] = {
    "casia-a": (r"(00|45|90)_([0-9])", _casia_a),
    CASIA_B: (r"(nm|bg|cl)-([0-9]{2})/([0-9]{3})", _casia_b),
    "casia-c": (r"(fn|fs|fq|fb)([0-9]{2})", _casia_c),
}


def read_entries(source: Path, roots: Sequence[Path] = ()) -> list[Entry]:
    """The recordings in a CASIA folder or a CSV list. A list's paths may also be relative to `roots`."""
    try:
        if not source.is_dir():
            return read_listing(source, roots)
        for wrappers in range(MAX_WRAPPERS + 1):
            if entries := list(_recordings(source, wrappers)):
                return entries
    except OSError as error:
        raise DatasetError(f"cannot read {error.filename or source}: {error.strerror}") from None
    raise DatasetError(
        f"{source} is not laid out as CASIA-A (PERSON/00_1), CASIA-B (PERSON/nm-01/090) or CASIA-C "
        "(PERSON/fn00): list its recordings in a CSV file with the columns person and path"
    )


def _recordings(source: Path, wrappers: int) -> Iterator[Entry]:
    for dataset, (pattern, condition) in _LAYOUTS.items():
        for path in sorted(source.glob("*/" * (wrappers + 1 + pattern.count("/")) + "*")):
            person, *inside = path.relative_to(source).parts[wrappers:]
            if (found := re.fullmatch(pattern, "/".join(inside))) and path.is_dir():
                if not person.isprintable():  # as are the bytes of a name in another encoding
                    raise DatasetError(f"the folder {person!a} has no printable UTF-8 name: rename it")
                yield Entry(dataset, person, condition(*found.groups()), path)
