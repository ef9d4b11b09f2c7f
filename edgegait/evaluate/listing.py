"""Reads a CSV list of labelled recordings, as a spreadsheet or a text editor saves it."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, product
from pathlib import Path

from edgegait import files
from edgegait.config.address import without_password
from edgegait.evaluate.entry import ENROLLED_ENDING, PROBED_ENDING, DatasetError, Entry
from edgegait.names import folded, trimmed

REQUIRED = ("person", "path")
OPTIONAL = ("dataset", "condition", "passes", "probe")
DELIMITERS = ",;\t"
MAX_LIST_BYTES = 16 * 2**20  # some 200,000 recordings
MAX_TITLE_ROWS = 1000
MAX_PATH_LENGTH = 4096
UNNAMED = "walks"  # the data set or the condition, in a list without that column

_FLAGS = {"": True, "1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_PASS = re.compile(r"(?<![0-9])([0-9]{1,9}) *[-\N{EN DASH}] *([0-9]{1,9})(?![0-9])")


def read_listing(file: Path, roots: Sequence[Path] = ()) -> list[Entry]:
    """A relative path is looked for beside the file, then under each of `roots`."""
    entries, lines = [], dict[tuple[Path, tuple[tuple[int, int], ...]], int]()
    for line, row in _rows(file):
        try:
            entry = _entry(row, [file.parent, *roots])
            # Enrolled from one line and probed from the other, it would match itself.
            if (first := lines.setdefault((entry.path.resolve(), entry.passes), line)) != line:
                raise DatasetError(f"{row['path']} is on line {first} too")
        except DatasetError as error:
            raise DatasetError(f"{file}, line {line}: {error}") from None
        entries.append(entry)
    if not entries:
        raise DatasetError(f"{file} lists no recordings")
    return entries if len({entry.condition for entry in entries}) > 1 else list(_halved(entries))


def _rows(file: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each line's number and cells. Whatever stands above the header is a title."""
    try:
        text = files.read(file, MAX_LIST_BYTES).decode("utf-8-sig")
        for delimiter in DELIMITERS:
            reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
            rows = ((reader.line_num, [trimmed(cell) for cell in row]) for row in reader if row)
            for _, cells in islice(rows, MAX_TITLE_ROWS + 1):
                if set(REQUIRED) <= set(header := [cell.lower() for cell in cells]):
                    yield from _under(header, rows, file)
                    return
    except UnicodeDecodeError:
        raise DatasetError(f"{file} is not UTF-8 text: save it as 'CSV UTF-8'") from None
    except csv.Error as error:
        raise DatasetError(f"{file} is not a CSV file: {error}") from None
    raise DatasetError(f"{file} has no header line with the columns {' and '.join(REQUIRED)}")


def _under(
    header: list[str], rows: Iterable[tuple[int, list[str]]], file: Path
) -> Iterator[tuple[int, dict[str, str]]]:
    known = [name for name in header if name in REQUIRED + OPTIONAL]
    if len(set(known)) < len(known):
        raise DatasetError(f"{file} has two columns called {Counter(known).most_common(1)[0][0]}")
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise DatasetError(f"{file}, line {line}: there are more cells than columns; quote a comma")
        if any(cells) and [cell.lower() for cell in cells] != header:
            yield line, dict.fromkeys(known, "") | dict(zip(header, cells, strict=False))


def _entry(row: dict[str, str], folders: Sequence[Path]) -> Entry:
    for column in (*REQUIRED, "dataset", "condition"):
        if row.get(column) == "":
            raise DatasetError(f"the {column} is empty")
    if (probe := _FLAGS.get(folded(row.get("probe", "")).removesuffix(".0"))) is None:
        raise DatasetError(f"probe is {row['probe']!r}, and must be 1 or 0")
    dataset, person, condition = (
        _label(row.get(name, UNNAMED)) for name in ("dataset", "person", "condition")
    )
    return Entry(
        dataset, person, condition, _path(row["path"], folders), _passes(row.get("passes", "")), probe
    )


def _label(text: str) -> str:
    """One spelling, or a slip of the shift key would make two people of one."""
    label = folded(text)
    if any(unicodedata.category(letter) == "Cc" for letter in label):
        raise DatasetError(f"{text!r} holds a control character")
    return label


def _path(text: str, folders: Sequence[Path]) -> Path:
    """In either Unicode form, since a Mac's files and a spreadsheet's cells often differ in that."""
    if len(typed := text.replace("\\", "/")) > MAX_PATH_LENGTH:
        raise DatasetError(f"a path has at most {MAX_PATH_LENGTH} characters")
    spellings = typed, unicodedata.normalize("NFC", typed), unicodedata.normalize("NFD", typed)
    for folder, spelling in product(folders, spellings):
        if (path := folder / spelling).exists():
            return path
    places = " or ".join(map(str, folders))
    raise DatasetError(f"there is no {without_password(text)} in {places}; --root adds a folder")


def _passes(text: str) -> tuple[tuple[int, int], ...]:
    passes = tuple((int(first), int(last)) for first, last in _PASS.findall(text))
    if _PASS.sub("", text).strip(" ,;\n\N{NO-BREAK SPACE}") or any(first >= last for first, last in passes):
        raise DatasetError(f"passes is {text!r}, and must be frame ranges such as 0-74 151-224")
    return passes


def _halved(entries: Sequence[Entry]) -> Iterator[Entry]:
    """Makes two conditions of one: the first half of each person's recordings, and the rest."""
    totals, seen = Counter(entry.who for entry in entries), Counter[str]()
    for entry in entries:
        ending = ENROLLED_ENDING if 2 * seen[entry.who] < totals[entry.who] else PROBED_ENDING
        seen[entry.who] += 1
        yield replace(entry, condition=entry.condition + ending)
