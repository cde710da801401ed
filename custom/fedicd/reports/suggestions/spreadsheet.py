"""Suggestions as RFC 4180 CSV that Excel opens on a double click, with no cell changed or run."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import IO

from fedicd.corpus.notes import Note
from fedicd.models.suggestion import Prediction, Predictions, quotes
from fedicd.printable import printable
from fedicd.reports.suggestions.rows import rows_of

EXCEL_ROWS = 1 << 20

_COLUMNS = ("id", "rank", "code", "description", "score", "suggested", "evidence", "start", "end")
# After the others, which programs may read by their place.
_SHEET_COLUMNS = ("sheet", "assertion", "billable", "section", "remark")
# Without it Excel assumes the system's code page. A `sep=` line would make Excel ignore it.
_BYTE_ORDER_MARK = "\ufeff"

_FORMULA = re.compile(r"""[\s"]*[-=+@\u2212]""")
# Excel shows a longer number as 1.23E+11, and saves it so.
_KEPT_NUMBER = re.compile(r"0|[1-9][0-9]{0,10}")
_MONTH = (
    r"(?:jan(?:uary)?|ene(?:ro)?|feb(?:ruary|rero)?|mar(?:ch|zo)?|a[pb]r(?:il)?|mayo?"
    r"|jun(?:e|io)?|jul(?:y|io)?|aug(?:ust)?|ago(?:sto)?|sep(?:t|ti?embre|tember)?"
    r"|oct(?:ober|ubre)?|nov(?:ember|iembre)?|dec(?:ember)?|dic(?:iembre)?)"
)
# What English or Spanish Excel reads as a number, date, time, truth value or error, even in quotes.
_VALUE = re.compile(
    rf"(?=.*\d)(?:[-+\d\s.,:/%()$€£]|(?<=[\d.,])e(?=[-+\d])|{_MONTH}|[ap]m$|(?<= )[ap]$)+"
    r"|true|false|verdadero|falso|#.*[a!?]",
    re.IGNORECASE,
)


def as_cell(text: str, other_delimiter: str) -> str:
    """With an apostrophe before whatever Excel would run or convert."""
    # Excel in the other locale ignores our quotes: it starts a cell at each of its own
    # delimiters, and a row at each line break.
    first, *rest = printable(text).replace("\n", "\\n").split(other_delimiter)
    cell = other_delimiter.join([first, *(f"'{p}" if _is_formula(p) else p for p in rest)])
    converted = _VALUE.fullmatch(_narrow(cell).strip()) and not _KEPT_NUMBER.fullmatch(cell)
    return f"'{cell}" if converted or _is_formula(cell) or cell.startswith("'") else cell


def _narrow(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _is_formula(text: str) -> bool:
    return _FORMULA.match(_narrow(text)) is not None


def _rows(note: Note, prediction: Prediction, semicolon: bool) -> Iterator[list[object]]:
    other = "," if semicolon else ";"
    identifier = as_cell(note.id, other)
    rows = [row for row in rows_of(prediction) if not row.is_procedure or row.role]
    if not any(row.ranked for row in rows if not row.is_procedure):
        yield [identifier, *[""] * (len(_COLUMNS + _SHEET_COLUMNS) - 1)]
    for row in rows:
        ranked = row.ranked
        yield [
            identifier,
            "" if row.is_procedure else row.rank or "",
            as_cell(row.code, other),
            as_cell(row.description, other),
            f"{ranked.score:.4f}".replace(".", "," if semicolon else ".") if ranked else "",
            # It marks the diagnoses that count when the file is read back as codes.
            "true" if ranked and ranked.suggested and not row.is_procedure else "false",
            as_cell(quotes(row.evidence, note.text), other),
            *((row.evidence[0].start, row.evidence[0].end) if row.evidence else ("", "")),
            row.role,
            *(
                (ranked.assertion, str(ranked.billable).lower(), ranked.section or "")
                if ranked
                else ("", str(bool(row.role != "question")).lower(), "")
            ),
            as_cell(row.remark, other),
        ]


def render(predictions: Predictions, *, semicolon: bool) -> Iterator[str]:
    """`semicolon` is for the locales that write a decimal comma."""
    delimiter = ";" if semicolon else ","
    yield _header(delimiter)
    for note, prediction in predictions:
        rows = io.StringIO()
        csv.writer(rows, delimiter=delimiter).writerows(_rows(note, prediction, semicolon))
        yield rows.getvalue()


def _header(delimiter: str, columns: Sequence[str] = _COLUMNS + _SHEET_COLUMNS) -> str:
    return f"{_BYTE_ORDER_MARK}{delimiter.join(columns)}\r\n"


def recognises(file: IO[bytes]) -> bool:
    """Also a file that has no sheet's columns."""
    layouts = (_COLUMNS, _COLUMNS + _SHEET_COLUMNS)
    return file.readline(1024) in [_header(d, own).encode() for d in ",;" for own in layouts]
