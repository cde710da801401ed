"""A list of patients' identifiers, from any table, with a header or without."""

import datetime
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from fedicd.corpus.findings import Findings
from fedicd.corpus.readers.cells import Cells, cell_at
from fedicd.corpus.readers.column_names import KNOWN
from fedicd.corpus.readers.columns import Columns, UnclearColumn
from fedicd.errors import InputError
from fedicd.tables.delimited import BY_SPACES
from fedicd.tables.names import plain_name
from fedicd.tables.opening import open_tables
from fedicd.tables.table import Dialect, Table, as_text

COLUMN_FLAG = "--opt-out-column"

IsPatient = Callable[[str], bool]


def read_patient_list(
    path: Path, column: str | None, is_patient: IsPatient, findings: Findings
) -> list[tuple[str, str]]:
    """Each identifier after its row. `is_patient` knows the site's, and so tells columns apart."""
    table = _one_table(path, column, is_patient)
    if table is None or not table.sample:
        return []
    if table.kind == BY_SPACES and column is None:
        table = Table(path, table.kind, [], _whole_lines(table, is_patient), table.text_file)
    if table.header and table.header_row > 1:
        findings.warn(f"{path}: row {table.header_row} is the header, and none above it is read.")
    columns = Columns(table, {})
    own = columns.roles["patient"] = [_choose_column(columns, column, is_patient)]
    cells, listed = Cells(columns, findings, month_first=False), []
    for number, row in cells.rows():
        if isinstance(cell_at(row, own[0]), datetime.date):
            raise cells.error(
                number, "a spreadsheet has made a date of this identifier. Export it as text."
            )
        if identifier := cells.identifier(number, row, own):
            listed.append((cells.place(number), identifier))
        else:
            findings.leave_out("rows without an identifier", cells.place(number))
    return listed


def _one_table(path: Path, column: str | None, is_patient: IsPatient) -> Table | None:
    def merit(names: Sequence[str]) -> int:
        """Of a title that names the patients and a header that does, the header is the wider."""
        if any(name.isdecimal() or is_patient(name) for name in filter(None, names)):
            return 0
        plain = set(map(plain_name, names))
        roles = {KNOWN.get(name) for name in plain}
        stated = column and not column.isdecimal() and plain_name(column) in plain
        rank = 3 if stated else 2 if "patient" in roles else 1 if "id" in roles else 0
        return rank and 1000 * rank + min(len(plain - {""}), 999)

    tables = list(open_tables(path, Dialect(), merit))
    fitting = [table for table in tables if table.header] or tables
    if len(fitting) > 1:
        sheets = ", ".join(table.kind.removeprefix("sheet ") for table in fitting)
        raise InputError(
            f"{path}: each of the sheets {sheets} could be the list. Save the right one alone."
        )
    return next(iter(fitting), None)


def _whole_lines(table: Table, is_patient: IsPatient) -> Iterator[tuple[int, list[str]]]:
    """A space may be part of an identifier, or come before a name or a remark."""
    for number, row in table.rows:
        line = " ".join(row)
        yield number, [row[0] if is_patient(row[0]) and not is_patient(line) else line]


def _choose_column(columns: Columns, stated: str | None, is_patient: IsPatient) -> int:
    if stated:
        try:
            return columns.named("patient", [stated])[0]
        except UnclearColumn as error:
            raise error.stated_by(COLUMN_FLAG) from None
    table = columns.table
    every = [column for column in range(columns.width) if table.values(column)]
    options = [c for c in every if KNOWN.get(columns.plain(c)) == "patient"] or every
    if len(options) == 1:
        return options[0]
    values = {c: [as_text(cell).strip() for cell in table.values(c)] for c in options}
    matching = [c for c in options if any(map(is_patient, values[c]))]
    # Row numbers are also the identifiers of some patients, where those are small numbers.
    if len(matching) == 1 and not _counts_rows(values[matching[0]]):
        return matching[0]
    raise InputError(
        f"{table.path}: it is not clear which of the columns {columns.listing(options)} holds the "
        f"patients' identifiers. Name it with {COLUMN_FLAG} NAME or NUMBER, and give each "
        "patient a row."
    )


def _counts_rows(values: list[str]) -> bool:
    numbers = [value for value in values if value.isdecimal()]
    return bool(numbers) and any(
        numbers == [str(n + first) for n in range(len(numbers))] for first in (0, 1)
    )
