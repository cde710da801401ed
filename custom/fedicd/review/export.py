"""Signed sheets on their way out: as a table to file, or as notes to learn from."""

import csv
import io
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from sqlite3 import Row

from fedicd.corpus.readers.signed_sheets import SIGNED_BY
from fedicd.corpus.writing import write_notes
from fedicd.digest import digest_all
from fedicd.errors import InputError
from fedicd.files import atomic_file
from fedicd.reports.suggestions.spreadsheet import as_cell
from fedicd.review.sheet import Presence, Worksheet
from fedicd.review.store import access_log
from fedicd.review.store.database import Database
from fedicd.review.training_notes import signed_sheets

# As Spain's register of hospital discharges, RAE-CMBD, has them.
_COLUMNS_OF_A_KIND = 20
_PRESENCE: dict[Presence | None, str] = {
    "yes": "S",
    "no": "N",
    "unknown": "D",
    "undetermined": "I",
    "exempt": "E",
    None: "",
}
_FILED = "FROM notes JOIN sheets ON note = number WHERE state = 'signed' AND edited >= ?"


def export(database: Database, out: Path, since: float | None, *, comma: bool) -> int:
    """Returns how many sheets. Only its owner can read the file."""
    suffix = out.suffix.lower()
    if suffix not in (".csv", ".jsonl"):
        raise InputError(f"{out}: unknown format. End the name in .csv or .jsonl.")
    if comma and suffix != ".csv":
        raise InputError("--comma is for CSV. Leave it out, or give --out a .csv file.")
    _require_replaceable(database, out)
    if suffix == ".jsonl":
        count = write_notes(out, (own.note for own in signed_sheets(database, since)))
    else:
        count = 0
        with atomic_file(out, private=True) as file:
            for count, line in enumerate(cmbd_lines(database, since, comma=comma)):  # noqa: B007
                file.write(line.encode())
    with database.writing() as connection:
        connection.execute("INSERT OR IGNORE INTO exports VALUES (?)", [_digest(out)])
        detail = f"{count} to {suffix}"
        access_log.record(connection, access_log.local_account(), "exported", detail=detail)
    return count


def cmbd_lines(database: Database, since: float | None, *, comma: bool) -> Iterator[str]:
    """The heading, then a row for each sheet that was signed here. No code is cut off."""
    delimiter, other = (",", ";") if comma else (";", ",")

    def line(cells: list[str]) -> str:
        csv.writer(text := io.StringIO(), delimiter=delimiter).writerow(cells)
        return text.getvalue()

    with database.reading() as connection:
        longest = connection.execute(
            "SELECT max(json_array_length(filed, '$.codes')),"
            f" max(json_array_length(filed, '$.procedures')) {_FILED}",
            [since or 0],
        ).fetchone()
        diagnoses, procedures = (max(own or 0, _COLUMNS_OF_A_KIND) for own in longest)
        # A sheet with no principal leaves D1 empty, so its last diagnosis may need one more.
        diagnoses += longest[0] == diagnoses
        numbered = [("D", diagnoses), ("POAD", diagnoses), ("PROC", procedures)]
        names = [f"{kind}{n}" for kind, count in numbered for n in range(1, count + 1)]
        yield "\ufeff" + line(
            ["EPISODIO", "HISTORIA", "FECALT", "SERVICIO", *names, SIGNED_BY, "FIRMADO_EL"]
        )
        for row in connection.execute(f"SELECT * {_FILED} ORDER BY number", [since or 0]):
            yield line(_cells(row, diagnoses, procedures, other))


def _cells(row: Row, diagnoses: int, procedures: int, other_delimiter: str) -> list[str]:
    def text(cell: str | None) -> str:
        return as_cell(cell or "", other_delimiter)

    def padded(cells: list[str], count: int) -> list[str]:
        return cells + [""] * (count - len(cells))

    sheet = Worksheet.model_validate_json(row["sheet"])
    codes = [""] * (sheet.principal is None) + sheet.codes
    present = {line.code: _PRESENCE[line.present] for line in sheet.diagnoses}
    return [
        *(text(row["id"]), text(row["patient"]), row["date"] or "", text(row["service"])),
        *padded([*map(text, codes)], diagnoses),
        *padded([present.get(code, "") for code in codes], diagnoses),
        *padded([*map(text, sheet.procedure_codes or ())], procedures),
        text(row["editor"]),
        f"{datetime.fromtimestamp(row['edited']):%Y-%m-%d %H:%M}",
    ]


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return digest_all(iter(lambda: file.read(1 << 20), b""))


def _require_replaceable(database: Database, out: Path) -> None:
    """An export looks just like the hospital's own file of notes, so only its digest tells."""
    if out.resolve().is_relative_to(database.folder):
        raise InputError(f"{out} is inside the state folder. Choose a place outside it.")
    if not out.exists() or (out.is_file() and not out.stat().st_size):
        return
    with database.reading() as connection:
        query = "SELECT 1 FROM exports WHERE digest = ?"
        if not (out.is_file() and connection.execute(query, [_digest(out)]).fetchone()):
            raise InputError(
                f"{out} exists, and is not an unchanged export of this service. Choose another."
            )
