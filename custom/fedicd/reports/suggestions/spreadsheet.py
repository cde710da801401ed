"""Suggestions as RFC 4180 CSV that Excel opens on a double click, with no cell changed or run."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import IO

from fedicd.corpus.notes import Note
from fedicd.filing.sheet import Sheet
from fedicd.models.suggestion import Prediction, Predictions, quotes
from fedicd.printable import printable
from fedicd.reports.suggestions.rows import rows_of

EXCEL_ROWS = 1 << 20

_COLUMNS = ("id", "rank", "code", "description", "score", "suggested", "evidence", "start", "end")
# After the others, which programs may read by their place. Four are in a note's first row only.
_SHEET_COLUMNS = (
    *("sheet_first", "sheet_all", "sheet_pcs", "sheet_questions"),
    *("on_sheet", "assertion", "billable", "section", "remark"),
)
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
    identifier, sheet = as_cell(note.id, other), prediction.sheet or Sheet()
    listed = list(rows_of(prediction))
    questions = [f"{row.code}: {row.remark}" for row in listed if row.role == "question"]
    texts = (
        sheet.principal or "",
        " ".join(sheet.diagnoses),
        " ".join(sheet.procedures),
        " | ".join(questions),
    )
    of_the_note = [as_cell(text, other) for text in texts]
    remarks = {row.code: row.remark for row in listed if row.ranked and not row.is_procedure}
    if not prediction.codes:
        cells = [identifier, *[""] * (len(_COLUMNS) - 1), *of_the_note]
        yield [*cells, *[""] * (len(_COLUMNS + _SHEET_COLUMNS) - len(cells))]
    for rank, each in enumerate(prediction.codes, 1):
        by_rules = [
            _flag(each.code in sheet.diagnoses),
            each.assertion,
            _flag(each.billable),
            each.section or "",
        ]
        yield [
            identifier,
            rank,
            as_cell(each.code, other),
            as_cell(each.description, other),
            f"{each.score:.4f}".replace(".", "," if semicolon else "."),
            _flag(each.suggested),
            as_cell(quotes(each.evidence, note.text), other),
            *((each.evidence[0].start, each.evidence[0].end) if each.evidence else ("", "")),
            *(cell if rank == 1 else "" for cell in of_the_note),
            *(cell if prediction.sheet else "" for cell in by_rules),
            as_cell(remarks[each.code], other),
        ]


def _flag(holds: bool) -> str:
    return "true" if holds else "false"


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
