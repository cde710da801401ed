"""ICD-10-PCS codes with their titles, from CMS's files, the Spanish ministry's, or any table."""

import re
from collections.abc import Iterator
from pathlib import Path

from fedicd.errors import InputError
from fedicd.icd.code_columns import TITLE, code_and_words
from fedicd.icd.code_tables import (
    NO_ENTRY,
    SECOND_TITLE,
    Entry,
    LeaveOut,
    entries_in,
    headed_tables,
)
from fedicd.icd.pcs import PROCEDURES, WHOLE
from fedicd.tables.table import Dialect, Table


def _whole_code(cell: str) -> str | None:
    """A shorter one may be a diagnosis, or a code whose first zeros a spreadsheet has taken."""
    code = PROCEDURES.parse(cell)
    return code if code and len(code) == WHOLE else None


def _entries(table: Table) -> Iterator[Entry]:
    code, words = code_and_words(table, (TITLE,), _whole_code)
    # The order file also has a heading for each table of codes.
    return entries_in(table, code, words, shortest_ordered=WHOLE)


def read_procedure_titles(path: Path, leave_out: LeaveOut = lambda *_: None) -> dict[str, str]:
    headed = headed_tables(path, Dialect(), (TITLE,))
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
