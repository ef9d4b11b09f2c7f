"""The history as CSV and as lines of JSON, a part at a time."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, tzinfo
from functools import lru_cache

import msgspec
from msgspec.structs import asdict

from edgegait.console.history.store import Entry

COLUMNS = (
    *("time", "local_time", "node", "result", "person", "person_id", "score", "answer", "reason"),
    *("zones", "direction", "height_px", "visit", "id"),
)
# Where a spreadsheet would start a formula: in a cell, and in what it may take for the next one, since in
# many countries it splits at semicolons.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")


@lru_cache(maxsize=4096)  # names and nodes come again and again
def as_text(cell: str | None) -> str | None:
    """With an apostrophe wherever a formula could start."""
    return cell and _FORMULA.sub(r"\1'", cell)


def as_csv(parts: Iterable[Sequence[Entry]], zone: tzinfo | None = None) -> Iterator[str]:
    """`local_time` is in that time zone, or this machine's, and in the form that spreadsheets read."""
    yield _lines([COLUMNS])
    for part in parts:
        yield _lines(_row(entry, zone) for entry in part)


def as_json_lines(parts: Iterable[Sequence[Entry]]) -> Iterator[str]:
    encoder = msgspec.json.Encoder()
    for part in parts:
        entries = list(map(asdict, part))
        for each in entries:
            del each["key"]
        yield encoder.encode_lines(entries).decode()


def _row(entry: Entry, zone: tzinfo | None) -> Sequence[object]:
    return (
        entry.time,
        datetime.fromtimestamp(entry.time_s, zone).isoformat(" ")[:19],
        as_text(entry.node),
        entry.result,
        as_text(entry.person),
        entry.person_id,
        entry.score,
        entry.answer,
        as_text(entry.reason),
        as_text(", ".join(entry.zones)),
        as_text(entry.direction),
        entry.height_px,
        *(each if not each or each.isalnum() else as_text(each) for each in (entry.visit, entry.id)),
    )


def _lines(rows: Iterable[Sequence[object]]) -> str:
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()
