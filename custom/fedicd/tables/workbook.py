"""Excel and OpenDocument workbooks."""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from fedicd.errors import InputError
from fedicd.tables import limits
from fedicd.tables.table import Merit, Row, Table, below_header

_DAMAGE = (
    CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
)
_COLUMN, _ROW = re.compile(rb'c r="([A-Z]+)\d'), re.compile(rb'c r="[A-Z]+(\d+)')


def read_sheets(path: Path, wanted: str | None, merit: Merit) -> Iterator[Table]:
    """The `wanted` sheet, or else every visible one that holds anything."""
    try:
        if zipfile.is_zipfile(path):
            _require_modest(path)
        # As a stream, since the library would otherwise trust the file's suffix.
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        names = [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet
            and (sheet.name == wanted if wanted else sheet.visible == SheetVisibleEnum.Visible)
        ]
        if wanted and not names:
            raise InputError(
                f"{path} has no sheet {wanted!r}. Name one of: {', '.join(book.sheet_names)}."
            )
        for name in names:
            header, number, rows = below_header(_rows(book.get_sheet_by_name(name)), merit)
            table = Table(path, f"sheet {name!r}", header, rows, header_row=number)
            if table.header or table.sample:
                yield table
    except BaseException as error:
        # A panic in the library's Rust is no Exception, and its class cannot be imported.
        if not isinstance(error, _DAMAGE) and type(error).__name__ != "PanicException":
            raise
        raise InputError(
            f"{path} is not a workbook, or is damaged or protected by a password. "
            "Unpack it if it is an archive, or save it again as .xlsx or CSV."
        ) from None


def _rows(sheet: CalamineSheet) -> Iterator[Row]:
    if sheet.start is None:
        return
    # A cell merged over several rows shows in each, and is stored in the first.
    below: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        below[top + 1].append((left - sheet.start[1], bottom + 1))
    merged: dict[int, tuple[int, Any]] = {}
    for number, cells in enumerate(sheet.iter_rows(), 1):
        merged = {column: own for column, own in merged.items() if own[0] >= number}
        merged |= {c: (last, cells[c]) for c, last in below.pop(number, ()) if 0 <= c < len(cells)}
        for column, (_, value) in merged.items():
            cells[column] = value
        # Excel's spelling of a carriage return.
        yield number, [c.replace("_x000D_", "\r") if isinstance(c, str) else c for c in cells]


def _require_modest(path: Path) -> None:
    """The library lays a sheet out in full, so one stray cell far away would exhaust memory."""
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if any(member.flag_bits & 1 for member in members):
            raise zipfile.BadZipFile
        unpacked = sum(member.file_size for member in members)
        limits.require_modest_expansion(path, path.stat().st_size, unpacked)
        if unpacked > limits.WHOLE_BYTES:
            raise InputError(
                f"{path} unpacks to more than the limit of {limits.WHOLE_BYTES / 1e9:g} GB for a "
                "workbook. Export it as CSV."
            )
        for member in members:
            columns, rows, tail = 0, 0, b""
            # Reading every member to its end also shows that its stated size is true.
            with archive.open(member) as file:
                while chunk := file.read(1 << 20):
                    text, tail = tail + chunk, chunk[-20:]
                    columns = max([columns, *map(_column_number, set(_COLUMN.findall(text)))])
                    rows = max([rows, *(int(row[:9]) for row in set(_ROW.findall(text)))])
            if columns * rows > limits.SHEET_CELLS:
                raise InputError(
                    f"{path}: a sheet spans {rows:,} rows and {columns:,} columns, past the limit "
                    f"of {limits.SHEET_CELLS:,} cells. Delete stray cells, or export it as CSV."
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters[:5])))
