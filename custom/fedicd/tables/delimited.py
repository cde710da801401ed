"""CSV and its relatives."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from fedicd.errors import InputError
from fedicd.tables import limits
from fedicd.tables.table import (
    ROWS_ABOVE_HEADER,
    Dialect,
    Merit,
    Row,
    Table,
    below_header,
    best_header,
    filled,
)
from fedicd.tables.text import TextFile

DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
BY_SPACES = "text divided by spaces"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[;,\t|]*', re.I)
_AFTER_FIRST_CELL = re.compile(r'\s*(?:"[^"]*"|[^\s;|,]*) *([\t;|,])')

csv.field_size_limit(max(csv.field_size_limit(), limits.NOTE_CHARACTERS))


def read_delimited(path: Path, dialect: Dialect, merit: Merit) -> Table:
    file = TextFile(path, dialect.encoding)
    lines = iter(file)
    first = list(itertools.islice(lines, 2 * ROWS_ABOVE_HEADER))
    hint = _EXCEL_HINT.fullmatch(first[0].rstrip("\r\n")) if first else None
    first = first[bool(hint) :]
    stated = dialect.delimiter or (hint[1] if hint else None)
    merits = {option: _merit_with(option, first, merit) for option in stated or DELIMITERS}
    delimiter = max(merits, key=merits.__getitem__)
    every, quotes = itertools.chain(first, lines), dialect.quotes
    if not merits[delimiter]:
        # With no header to go by, the first cell is an id or a code, and holds no delimiter.
        openings = [line for line in first if line.strip()][:3] or [""]
        # The first may be a title.
        opening = next(filter(_AFTER_FIRST_CELL.match, openings), openings[0])
        found = _AFTER_FIRST_CELL.match(opening)
        if not (stated or found):
            cut = ((number, line.split(maxsplit=1)) for number, line in enumerate(every, 1))
            return Table(path, BY_SPACES, [], filled(cut), file)
        delimiter = stated or (found[1] if found else delimiter)
        # Corpora quote the notes' words in such files, stray quotation marks and all.
        quotes &= delimiter != "\t" or opening.startswith('"')
    header, number, rows = below_header(_parse(path, every, delimiter, quotes), merit)
    if not dialect.quotes and header and all(name.startswith('"') for name in header):
        raise InputError(f"{path} quotes its header. Leave out --no-quotes, or export it again.")
    kind = f"text divided by {DELIMITERS.get(delimiter, repr(delimiter))}"
    return Table(path, kind, header, rows, file, number, is_delimited=True)


def _merit_with(delimiter: str, lines: list[str], merit: Merit) -> int:
    rows = []
    with contextlib.suppress(csv.Error):
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            rows.append(row)
    return best_header(list(filled(enumerate(rows))), merit)[0]


def _parse(path: Path, lines: Iterable[str], delimiter: str, quotes: bool) -> Iterator[Row]:
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    number, line = 0, 0
    try:
        for number, row in enumerate(reader, 1):
            line = reader.line_num
            yield number, row
    except csv.Error as error:
        place = f"{path}, row {number + 1} (line {line + 1})"
        if "field limit" in str(error):
            raise InputError(
                f"{limits.note_too_long(place)} Or a quotation mark there is never closed."
            ) from None
        raise InputError(
            f"{place}: a quotation mark is not closed, or is not doubled inside a cell. The file "
            "may be cut short, or escape with backslashes: export it again as standard CSV. If it "
            "does not quote its cells, give --no-quotes."
        ) from None
