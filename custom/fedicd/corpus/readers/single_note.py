"""Whether a text file is one note, since spreadsheets also save their tables as .txt."""

import contextlib
import csv
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from fedicd.corpus.readers.column_names import SURELY_TEXT, is_text_name
from fedicd.corpus.readers.columns import header_merit
from fedicd.errors import InputError
from fedicd.tables.delimited import DELIMITERS
from fedicd.tables.names import plain_name
from fedicd.tables.opening import is_plain_text
from fedicd.tables.table import ROWS_ABOVE_HEADER
from fedicd.tables.text import TextFile

_SUFFIXES = (".txt", ".text", ".md", "")
# Under one of these, each line is a row. Under a title such as "Informe", it is not.
_LONE_COLUMNS = ("id", *SURELY_TEXT)
_LONGEST_NAME_WORDS = 4
_IDENTIFIER = re.compile(r"\S*\d\S*")


def is_single_note(path: Path, encoding: str | None) -> bool:
    if path.suffix.lower() not in _SUFFIXES or not path.is_file():
        return False
    # Reading it as a table then names the fault.
    with contextlib.suppress(InputError):
        if is_plain_text(path, encoding):
            lines = list(itertools.islice(TextFile(path, encoding), 4 * ROWS_ABOVE_HEADER))
            if plain_name(lines[0]) in _LONE_COLUMNS:
                return False
            return not any(_is_table(_rows(lines, delimiter)) for delimiter in DELIMITERS)
    return False


def _rows(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    rows = []
    with contextlib.suppress(csv.Error):
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            rows += [[cell.strip() for cell in row]] if any(map(str.strip, row)) else []
    return rows


def _is_table(rows: Sequence[Sequence[str]]) -> bool:
    """A note may hold a table of results, or a form's fields, but is not one to its end."""
    for position, row in enumerate(rows[:ROWS_ABOVE_HEADER]):
        if len(row) < 2 or any(cell.endswith(":") for cell in row):
            continue
        below, merit = rows[position + 1 :], header_merit(row, {})
        even = bool(below) and all(len(other) == len(row) for other in below)
        if merit > 1 and (even or any(map(is_text_name, row))):
            return True
        named = all(len(cell.split()) <= _LONGEST_NAME_WORDS for cell in row)
        identified = even and all(_IDENTIFIER.fullmatch(other[0]) for other in below)
        if identified and not position and (named or _IDENTIFIER.fullmatch(row[0])):
            return True
    return False
