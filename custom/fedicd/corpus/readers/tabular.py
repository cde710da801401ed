"""Notes from the rows of a table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from fedicd.corpus.findings import Findings
from fedicd.corpus.notes import Mention, Note, Placed
from fedicd.corpus.readers.cells import NO_TEXT, Cells, cell_at
from fedicd.corpus.readers.code_file import CodeFile, key_of
from fedicd.corpus.readers.column_names import OF_THE_NOTE
from fedicd.corpus.readers.columns import ROW_NUMBER, Columns, open_table
from fedicd.corpus.readers.diagnoses import CodeReader, Diagnoses
from fedicd.corpus.readers.evidence import at_its_words
from fedicd.corpus.readers.join_key import CONTEXT
from fedicd.corpus.readers.pieces import detect_line, whole_rows
from fedicd.corpus.readers.qualifiers import detect_qualifiers
from fedicd.corpus.readers.row_codes import RowCodes
from fedicd.corpus.source import CODED_ROLES, OF_A_STAY, Source
from fedicd.errors import InputError
from fedicd.icd.spellings import read_codes
from fedicd.tables.table import Table, as_text, is_blank

# Excel holds no more in a cell, and cuts the rest without a word.
_EXCEL_CELL = 32_767
_SWALLOWED = "quoted texts that seem to hold other rows, which --no-quotes would part"


class NoteTable:
    def __init__(self, source: Source, findings: Findings, *, with_codes: bool) -> None:
        self._source, self._findings = source, findings
        self._own_codes = with_codes and source.codes is None
        self._stated: dict[str, list[str]] = {
            role: names
            for role, names in source.columns.items()
            if role != "key"
            and (self._own_codes or role not in CODED_ROLES)
            and not (role == "procedures" and source.procedures)
        }
        self._reader = CodeReader(source.notes, source.system, findings)
        self.table = self._open()
        self._use(self._find_columns(self.table))

    def _open(self) -> Table:
        source = self._source
        keys = [name.partition(":")[0] for name in source.columns.get("key", ())]
        return open_table(source.notes, source, {**self._stated, "key": keys}, "text", "--sheet")

    def _use(self, columns: Columns) -> None:
        self.columns = columns
        self._cells = Cells(columns, self._findings, month_first=self._source.month_first)
        self._codes = RowCodes(self._cells, self._reader)

    def _find_columns(self, table: Table) -> Columns:
        columns = Columns(table, self._stated)
        columns.take_stated(elsewhere=OF_A_STAY if self._source.codes else ())
        columns.detect_text()
        for role in OF_THE_NOTE:
            columns.detect(role)
        self._id_columns = self._distinguishing(columns)
        if self._id_columns:
            detect_line(columns, self._id_columns)
        if self._own_codes:
            columns.detect("evidence")
            detect_qualifiers(columns, self._source.system)
            columns.detect_coded()
            columns.detect_verdicts()
            columns.check_unread_codes(self._findings, needed=False)
        columns.check_unread_text(self._findings)
        if not self._id_columns and self._stated.get("id") != [ROW_NUMBER]:
            raise InputError(
                f"{table.path} has no column that gives each note an id among: "
                f"{columns.listing()}. Name it with --column id=NAME, or number the rows with "
                f"--column 'id={ROW_NUMBER}'."
            )
        return columns

    def _distinguishing(self, columns: Columns) -> list[int]:
        """A table with a row for each patient, or for each patient and day, needs no other id."""
        if columns["id"] or self.table.is_json:
            return columns["id"] or columns["stay"]
        base = columns["stay"] or (columns["patient"] and columns["patient"] + columns["date"])
        options = [base, *(columns[role] + base for role in CONTEXT if columns[role] != base[:1])]

        def distinct(own: Sequence[int]) -> int:
            return len(
                {tuple(as_text(cell_at(row, c)) for c in own) for _, row in self.table.sample}
            )

        return max(options, key=distinct) if base else []

    def notes(self, code_files: Sequence[CodeFile]) -> Iterator[Placed]:
        table, width = self.table, len(self.table.header)
        keys = [file.shared_key(self.columns) for file in code_files]
        rows = self._cells.rows()
        if self.columns["line"]:
            rows = whole_rows(self._cells, self._open().rows, self._id_columns)
        above: list[Any] = []
        for number, row in rows:
            if len(table.header) > width:
                # A line of JSON has brought a new field.
                table.sample.append((number, row))
                self._use(self._find_columns(table))
                width = len(table.header)
            place = self._cells.place(number)
            above = row = self._continuing(row, above, place)
            if (note := self._note(number, row, place)) is None:
                continue
            for file, columns in zip(code_files, keys, strict=True):
                key = (note.id,) if not columns else key_of(self._cells, number, row, columns)
                note = file.complete(note, key, place)
            yield place, note
        self._reader.judge()
        self._findings.detected["Notes"] = f"{table.path}: {table.description()}"
        self._findings.detected["Notes, columns"] = self.columns.describe()

    def _continuing(self, row: list[Any], above: list[Any], place: str) -> list[Any]:
        """A report names a note once, and lists its other codes in the rows below."""
        columns = self.columns
        if self.table.is_json or not is_blank(cell_at(row, columns["text"][0])):
            return row
        naming = {c for role in ("text", "line", *OF_THE_NOTE) for c in columns[role]}
        coded = (*columns["codes"], *columns["procedures"])
        filled = [c for c in (*naming, *coded) if not is_blank(cell_at(row, c))]
        differs = any(cell_at(row, c) != cell_at(above, c) for c in filled if c in naming)
        if (
            differs
            or not above
            or is_blank(cell_at(above, columns["text"][0]))
            or naming >= {*filled}
        ):
            return row
        self._findings.notice("rows with only codes, read as those of the note above", place)
        return [cell_at(above if c in naming else row, c) for c in range(columns.width)]

    def _note(self, number: int, row: Sequence[Any], place: str) -> Note | None:
        cells, columns = self._cells, self.columns
        if (text := self._text(number, row, place)) is None:
            return None
        identifier = self._id(number, row)
        note = Note(
            identifier,
            text,
            None,
            cells.identifier(number, row, columns["patient"]),
            cells.split(number, row),
            cells.date(number, row),
            cells.word(row, "service"),
            cells.word(row, "label"),
        )
        if not (columns["codes"] or columns["procedures"]):
            return note
        if fault := self._codes.fault(row):
            self._findings.leave_out(fault, place)
            return note
        own = Diagnoses()
        self._codes.add(own, number, row)
        note = replace(note, **self._reader.fields(own, f"{self.table.unit} {number}"))
        return (
            replace(note, evidence=self._mentions(note, row, place))
            if columns["evidence"]
            else note
        )

    def _id(self, number: int, row: Sequence[Any]) -> str:
        if self._stated.get("id") == [ROW_NUMBER]:
            return str(number)
        identifier = self._cells.identifier(number, row, self._id_columns)
        if identifier is None:
            raise self._cells.error(
                number,
                f"`{self.columns.listing(self._id_columns)}` is missing. Give each note an id, or "
                "name another column with --column id=NAME.",
            )
        given = cell_at(row, self._id_columns[0])
        # In the product's own format an id is echoed back exactly as given.
        exact = self.table.is_json and len(self._id_columns) == 1 and isinstance(given, str)
        return given if exact else identifier

    def _text(self, number: int, row: Sequence[Any], place: str) -> str | None:
        parts = [cell_at(row, column) for column in self.columns["text"]]
        if self.table.is_json and not all(map(_is_null, parts)):
            if not any(isinstance(part, str) for part in parts):
                raise self._cells.error(number, "`text` is not a string. Give each note its text.")
            return "\n\n".join(part for part in parts if isinstance(part, str))
        texts = [as_text(part) for part in parts]
        if any(len(text) == _EXCEL_CELL for text in texts):
            self._findings.notice("notes as long as Excel's limit, and so probably cut", place)
        texts = [
            t
            for t in texts
            if (len(t) > 100 and not t.isspace()) or t.strip().lower() not in NO_TEXT
        ]
        if not texts:
            coded = any(not is_blank(cell_at(row, column)) for column in self.columns["codes"])
            self._findings.leave_out(f"rows without text{', and their codes' * coded}", place)
            return None
        if "tabs" in self.table.kind and any(
            "\n" in t and t.count("\t") >= len(row) - 1 > 0 for t in texts
        ):
            self._findings.notice(_SWALLOWED, place)
        return "\n\n".join(texts)

    def _mentions(self, note: Note, row: Sequence[Any], place: str) -> tuple[Mention, ...]:
        mentions: list[Mention] = []
        for cell in filter(None, (cell_at(row, column) for column in self.columns["evidence"])):
            for item in cell if isinstance(cell, list) else [cell]:
                try:
                    code = item["code"].strip().upper()
                    if code not in (note.procedures or ()):
                        (code,) = read_codes(code, self._source.system).codes
                    spans = tuple((start, end) for start, end in item["spans"])
                except (TypeError, KeyError, ValueError, AttributeError, InputError):
                    spans = ()
                if spans and all(type(offset) is int for span in spans for offset in span):
                    mention, quote = Mention(code, spans), as_text(item.get("text"))
                    mentions += at_its_words(mention, quote, note.text, self._findings, place)
                else:
                    self._findings.leave_out("evidence that is not a code with spans", place)
        return tuple(mentions)


def _is_null(cell: Any) -> bool:
    return not isinstance(cell, str) and is_blank(cell)
