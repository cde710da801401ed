"""ICD-10-PCS codes with their titles, from CMS's files, the Spanish ministry's, or any table."""

import re
from collections.abc import Iterator
from pathlib import Path

from fedicd.errors import InputError
from fedicd.icd.code_columns import TITLE, code_and_words, merit
from fedicd.icd.code_tables import NO_ENTRY, ORDER_LINE, SECOND_TITLE, Entry, LeaveOut, unquoted
from fedicd.icd.pcs import PROCEDURES, WHOLE
from fedicd.tables.delimited import BY_SPACES
from fedicd.tables.opening import open_tables
from fedicd.tables.table import Dialect, Table, as_text


def _whole_code(cell: str) -> str | None:
    """A shorter one may be a diagnosis, or a code whose first zeros a spreadsheet has taken."""
    code = PROCEDURES.parse(cell)
    return code if code and len(code) == WHOLE else None


def _entries(table: Table) -> Iterator[Entry]:
    code, words = code_and_words(table, (TITLE,), _whole_code)
    width = len(table.header) or max(2, min((len(row) for _, row in table.sample), default=0))
    for number, row in table.rows:
        place = f"{table.unit} {number}"
        if table.kind == BY_SPACES and row[0].isdigit() and (found := ORDER_LINE.match(row[-1])):
            # The order file also has a heading for each table of codes.
            if len(found[1]) == WHOLE:
                yield place, found[1], found[2].strip()
            continue
        cells = dict(enumerate(" ".join(as_text(cell).split()) for cell in row))
        if table.is_delimited and any(map(cells.get, range(width, len(row)))):
            raise InputError(
                f"{table.place(number)}: the title holds the delimiter. Put it in quotation marks."
            )
        yield place, cells.get(code, ""), "" if words is None else unquoted(cells.get(words, ""))


def read_procedure_titles(path: Path, leave_out: LeaveOut = lambda *_: None) -> dict[str, str]:
    tables = list(open_tables(path, Dialect(), lambda row: merit(row, (TITLE,))))
    headed = [table for table in tables if merit(table.header, (TITLE,)) == 2] or tables[:1]
    titles: dict[str, str] = {}
    entries = max((list(_entries(table)) for table in headed), key=len, default=[])
    for place, written, title in entries:
        if re.fullmatch(r"\d{5,6}(\.0)?", written) and not titles:
            raise InputError(
                f"{path}, {place}: {written} is not an ICD-10-PCS code of seven characters. If a "
                "spreadsheet took its first zeros off, save the table with that column as text."
            )
        if not (title and (code := _whole_code(written))):
            leave_out(NO_ENTRY, f"{path.name} {place}")
        elif titles.setdefault(code, title) != title:
            leave_out(SECOND_TITLE, f"{path.name} {place}")
    if 2 * len(titles) < max(len(entries), 1):
        raise InputError(
            f"{path} is not a table of ICD-10-PCS. Give each row a code of seven characters, and "
            "then its title."
        )
    return titles
