"""A row's cells as a note's fields."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from fedicd.corpus.findings import Findings
from fedicd.corpus.notes import SplitName
from fedicd.corpus.readers.columns import Columns
from fedicd.corpus.readers.dates import read_date
from fedicd.corpus.readers.signed_sheets import SIGNED_BY
from fedicd.corpus.readers.verdicts import FIELD
from fedicd.errors import InputError
from fedicd.icd.spellings import EMPTY
from fedicd.tables.table import Row, as_text, is_blank

DAY_FIRST = "dates read with the day first, which --month-first changes"
NO_TEXT = {"", "null", "nan", "none", "\\n", "<na>"}

_SPLITS: dict[str, SplitName] = {
    **dict.fromkeys(("train", "training", "entrenamiento"), "train"),
    **dict.fromkeys(
        ("validation", "val", "valid", "dev", "validacion", "validación"), "validation"
    ),
    **dict.fromkeys(("test", "testing", "prueba"), "test"),
}
# How Excel is made to keep zeros, and how pandas writes whole numbers beside a gap.
_WRAPPED = re.compile(r'="(.*)"|(\d+)\.0')
_FAILED_FORMULA = re.compile(r"#N/[AD]|#[¡¿]?[A-Z/0]+[!?]")
_RULE_OR_TOTAL = re.compile(r"[-=]{2,}|(sub)?total(es)?:?", re.I)
_ROUNDED = re.compile(r"\d(?:[.,]\d+)?E\+\d+", re.I)


def cell_at(row: Sequence[Any], column: int) -> Any:
    return row[column] if column < len(row) else None


class Cells:
    """Errors name the row."""

    def __init__(self, columns: Columns, findings: Findings, *, month_first: bool) -> None:
        self.columns = columns
        self._table, self.findings, self._month_first = columns.table, findings, month_first

    def place(self, number: int) -> str:
        return f"{self._table.path.name} {self._table.unit} {number}"

    def error(self, number: int, text: object) -> InputError:
        return InputError(f"{self._table.place(number)}: {text}")

    def rows(self) -> Iterator[Row]:
        """Those whose cells line up with the header."""
        table, footer = self._table, []
        width, header = len(table.header), table.header
        # Of D1 to D20, some programs leave out the empty ones at the end.
        needed = 1 + max(
            max(own[:1] if role == "codes" else own, default=0)
            for role, own in self.columns.roles.items()
            if role != "procedures" and not (role in ("version", "certainty") and own[1:])
        )
        for number, row in table.rows:
            if table.is_delimited and header:
                if len(row) < needed and sum(not is_blank(cell) for cell in row) == 1:
                    footer.append((number, len(row)))
                    continue
                if footer or len(row) < needed or not all(map(is_blank, row[width:])):
                    raise self._misaligned(*(footer or [(number, len(row))])[0])
            if header and not table.is_json and _same_names(row, header):
                self.findings.leave_out("repeats of the header", self.place(number))
                continue
            if (
                header
                and _RULE_OR_TOTAL.fullmatch(as_text(row[0])[:200])
                and not table.is_json
                and sum(len(as_text(c).strip("-= ")) for c in row) < 40
            ):
                self.findings.leave_out("rules and totals", self.place(number))
                continue
            yield number, row
        for number, _ in footer:
            self.findings.leave_out("stray lines below the table", self.place(number))
        if table.text_file and table.text_file.decoder.guessed:
            self.findings.warn(guessed_encoding(table.path.name))

    def _misaligned(self, number: int, cells: int) -> InputError:
        return self.error(
            number,
            f"this has {cells} cells and the header {len(self._table.header)}, as when a cell with "
            "a delimiter or a line break is not in quotation marks. Export the file again with "
            "quotes, or name the delimiter with --delimiter.",
        )

    def identifier(self, number: int, row: Sequence[Any], columns: Sequence[int]) -> str | None:
        """Of several columns, their values joined. None if any is missing."""
        parts = [self._identifier(number, cell_at(row, column), column) for column in columns]
        return "-".join(parts) if parts and all(parts) else None

    def _identifier(self, number: int, cell: Any, column: int) -> str:
        text = unicodedata.normalize("NFKC", as_text(cell)).strip().strip("\0")
        fraction = isinstance(cell, float) and text and not text.lstrip("-").isdigit()
        if fraction or isinstance(cell, bool | list | dict) or _ROUNDED.fullmatch(text):
            raise self.error(
                number,
                f"`{self.columns.name(column)}` is neither text nor an exact whole number, as when "
                "a spreadsheet has rounded it. Export it as text.",
            )
        if (self.columns[FIELD] or SIGNED_BY in self._table.header) and not self._table.is_json:
            # `predict` and `review export` put it before an id that Excel would convert.
            text = text.removeprefix("'")
        if not self._table.is_json and (wrapped := _WRAPPED.fullmatch(text)):
            return wrapped[1] or wrapped[2] or ""
        return "" if _is_missing(text) and not self._table.is_json else text

    def word(self, row: Sequence[Any], role: str) -> str | None:
        if not self.columns[role]:
            return None
        words = " ".join(as_text(cell_at(row, c)) for c in self.columns[role]).split()
        text = unicodedata.normalize("NFKC", " ".join(words))
        return None if _is_missing(text) else text

    def date(self, number: int, row: Sequence[Any]) -> str | None:
        if (text := self.word(row, "date")) is None:
            return None
        try:
            date, doubtful = read_date(text, month_first=self._month_first)
        except InputError as error:
            raise self.error(number, error) from None
        if date is None:
            self.findings.leave_out("dates that cannot be read", self.place(number))
        if doubtful:
            self.findings.notice(DAY_FIRST, self.place(number))
        return date

    def split(self, number: int, row: Sequence[Any]) -> SplitName | None:
        name = (self.word(row, "split") or "").lower()
        if name and name not in _SPLITS:
            raise self.error(
                number,
                "`split` is not train, validation or test. Correct it, or give --column split= "
                "to ignore it.",
            )
        return _SPLITS.get(name)


def _is_missing(text: str) -> bool:
    return text.lower() in EMPTY or _FAILED_FORMULA.fullmatch(text) is not None


def _same_names(row: Sequence[Any], header: Sequence[str]) -> bool:
    return all(isinstance(c, str) and c.strip() == n for c, n in zip(row, header, strict=False))


def guessed_encoding(name: str) -> str:
    return (
        f"{name} is not UTF-8, and was read as Windows-1252 (cp1252). If accents are wrong, "
        "name its encoding with --encoding."
    )
