"""Notes from the rows of a table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from fedicd.corpus.findings import Findings
from fedicd.corpus.notes import Mention, Note, Placed
from fedicd.corpus.readers.cells import Cells, cell_at
from fedicd.corpus.readers.code_file import CodeFile, key_of
from fedicd.corpus.readers.columns import ROW_NUMBER, Columns, open_table
from fedicd.corpus.readers.diagnoses import CodeReader, Diagnoses
from fedicd.corpus.readers.join_key import CONTEXT
from fedicd.corpus.source import Source
from fedicd.errors import InputError
from fedicd.icd.spellings import ICD9, read_codes
from fedicd.tables.table import Table, as_text, is_blank

# Excel holds no more in a cell, and cuts the rest without a word.
_EXCEL_CELL = 32_767
_SWALLOWED = "quoted texts that seem to hold other rows, which --no-quotes would part"
_NO_TEXT = {"", "null", "nan", "none", "\\n", "<na>"}


class NoteTable:
    def __init__(self, source: Source, findings: Findings, *, with_codes: bool) -> None:
        self._source, self._findings = source, findings
        self._own_codes = with_codes and source.codes is None
        self._stated = {role: names for role, names in source.columns.items() if role != "key"}
        if not self._own_codes:
            self._stated.pop("codes", None)
        keys = [name.partition(":")[0] for name in source.columns.get("key", ())]
        self.table = open_table(
            source.notes, source, {**self._stated, "key": keys}, "text", "--sheet"
        )
        self._reader = CodeReader(source.notes, source.system, findings)
        self.columns = self._find_columns(self.table)
        self._cells = Cells(self.columns, findings, month_first=source.month_first)

    def _find_columns(self, table: Table) -> Columns:
        columns = Columns(table, self._stated)
        columns.take_stated(list(self._stated))
        columns.detect_text()
        for role in ("id", "stay", *CONTEXT, "date", "service", "split", "label"):
            columns.detect(role)
        if self._own_codes:
            for role in ("version", "certainty", "evidence"):
                columns.detect(role)
            columns.detect_codes()
            columns.detect_verdicts()
            columns.check_unread_codes(self._findings, needed=False)
        columns.check_unread_text(self._findings)
        self._id_columns = self._distinguishing(columns)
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
        table, cells = self.table, self._cells
        keys = [file.shared_key(self.columns) for file in code_files]
        width = len(table.header)
        for number, row in cells.rows():
            if len(table.header) > width:
                # A line of JSON has brought a new field.
                table.sample.append((number, row))
                self.columns = cells.columns = self._find_columns(table)
                width = len(table.header)
            place = cells.place(number)
            if (note := self._note(number, row, place)) is None:
                continue
            for file, columns in zip(code_files, keys, strict=True):
                numbered = (note.id,) if not columns else key_of(cells, number, row, columns)
                note = file.complete(note, numbered, place)
            yield place, note
        self._reader.judge()
        self._findings.detected["Notes"] = f"{table.path}: {table.description()}"
        self._findings.detected["Notes, columns"] = self.columns.describe()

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
        if not (self._own_codes and columns["codes"]):
            return note
        if cells.is_icd9(row):
            self._findings.leave_out(ICD9, place)
            return note
        own = Diagnoses()
        cells.add_codes(self._reader, own, number, row)
        codes = self._reader.codes_of(own, f"{self.table.unit} {number}")
        return replace(note, codes=codes, evidence=self._mentions(row, place))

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
        if self.table.is_json:
            if not any(isinstance(part, str) for part in parts):
                raise self._cells.error(
                    number, "`text` is missing or is not a string. Give each note its text."
                )
            return "\n\n".join(part for part in parts if isinstance(part, str))
        texts = [as_text(part) for part in parts]
        if any(len(text) == _EXCEL_CELL for text in texts):
            self._findings.notice("notes as long as Excel's limit, and so probably cut", place)
        texts = [
            t
            for t in texts
            if (len(t) > 100 and not t.isspace()) or t.strip().lower() not in _NO_TEXT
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

    def _mentions(self, row: Sequence[Any], place: str) -> tuple[Mention, ...]:
        mentions = []
        for cell in filter(None, (cell_at(row, column) for column in self.columns["evidence"])):
            for item in cell if isinstance(cell, list) else [cell]:
                try:
                    (code,) = read_codes(item["code"], self._source.system).codes
                    spans = tuple((start, end) for start, end in item["spans"])
                except (TypeError, KeyError, ValueError, AttributeError, InputError):
                    spans = ()
                if spans and all(type(offset) is int for span in spans for offset in span):
                    mentions.append(Mention(code, spans))
                else:
                    self._findings.leave_out("evidence that is not a code with spans", place)
        return tuple(mentions)
