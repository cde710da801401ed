"""What every kind of table is read as, and how its header is found."""

import codecs
import datetime
import decimal
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from fedicd.documents import Document
from fedicd.tables.text import TextFile

SAMPLE_ROWS = 200
# Titles and export details may stand above the header.
ROWS_ABOVE_HEADER = 50

Row = tuple[int, list[Any]]
"""A row's number, as a spreadsheet shows it, and its cells."""
Merit = Callable[[Sequence[str]], int]
"""How well a row would serve as the header. 0 if it would not."""


def _check_encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except (LookupError, ValueError):
        raise ValueError("should be an encoding such as utf-8, cp1252 or cp850") from None


def _check_delimiter(text: str) -> str:
    character = "\t" if text.lower() in ("tab", "\\t") else text
    if len(character) != 1 or character in '"\r\n':
        raise ValueError("should be one character, or `tab`")
    return character


Encoding = Annotated[str, AfterValidator(_check_encoding)]
Delimiter = Annotated[str, AfterValidator(_check_delimiter)]


class Dialect(Document):
    """Whatever is not stated is detected."""

    encoding: Encoding | None = None
    delimiter: Delimiter | None = None
    quotes: bool = True
    sheet: str | None = None


@dataclass(repr=False)
class Table:
    path: Path
    kind: str
    header: list[str]
    """Empty if no row would serve. That of JSON Lines grows as new keys appear."""
    rows: Iterator[Row]
    """Those below the header that hold anything."""
    text_file: TextFile | None = None
    header_row: int = 1
    is_delimited: bool = False
    is_json: bool = False
    sample: list[Row] = field(init=False)

    def __post_init__(self) -> None:
        self.sample = list(itertools.islice(self.rows, SAMPLE_ROWS))
        self.rows = itertools.chain(self.sample, self.rows)

    @property
    def unit(self) -> str:
        return "line" if self.is_json else "row"

    def place(self, number: int) -> str:
        return f"{self.path}, {self.unit} {number}"

    def values(self, column: int) -> list[Any]:
        """The sample's cells of one column that hold anything."""
        cells = (row[column] for _, row in self.sample if column < len(row))
        return [cell for cell in cells if not is_blank(cell)]

    def description(self) -> str:
        """The encoding is certain only once all rows are read."""
        parts = [self.kind]
        if self.text_file:
            parts.append(self.text_file.decoder.name)
        if not self.header or self.header_row > 1:
            parts.append(f"header in row {self.header_row}" if self.header else "no header")
        return ", ".join(parts)


def is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell or cell.isspace()
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def as_text(cell: Any) -> str:
    """A cell as its user sees it."""
    if isinstance(cell, str):
        return cell
    if is_blank(cell):
        return ""
    if isinstance(cell, float) and abs(cell) >= 1e15:
        return f"{cell:E}"
    if isinstance(cell, float | decimal.Decimal) and cell % 1 == 0:
        return str(int(cell))
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)


def filled(rows: Iterator[Row]) -> Iterator[Row]:
    return (row for row in rows if not all(map(is_blank, row[1])))


def best_header(rows: Sequence[Row], merit: Merit) -> tuple[int, int]:
    """The highest merit among the first rows, and the position of the first row that has it."""
    merits = [merit([as_text(c).strip() for c in row]) for _, row in rows[:ROWS_ABOVE_HEADER]]
    best = max(merits, default=0)
    return best, merits.index(best) if best else 0


def below_header(rows: Iterator[Row], merit: Merit) -> tuple[list[str], int, Iterator[Row]]:
    """The header, its number and the rows after it."""
    rows = filled(rows)
    first = list(itertools.islice(rows, ROWS_ABOVE_HEADER))
    best, position = best_header(first, merit)
    if not best:
        return [], 0, itertools.chain(first, rows)
    number, cells = first[position]
    header = [as_text(cell).strip() for cell in cells]
    return header, number, itertools.chain(first[position + 1 :], rows)
