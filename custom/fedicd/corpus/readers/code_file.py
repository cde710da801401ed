"""Codes that are kept apart from their notes, and joining the two."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedicd.corpus.findings import Findings
from fedicd.corpus.notes import Mention, Note
from fedicd.corpus.readers.cells import Cells, cell_at
from fedicd.corpus.readers.column_names import NAMES
from fedicd.corpus.readers.columns import ROW_NUMBER, Columns, open_table
from fedicd.corpus.readers.diagnoses import CodeReader, Diagnoses
from fedicd.corpus.readers.evidence import at_its_words
from fedicd.corpus.readers.join_key import CONTEXT, KEY_FLAG, key_columns
from fedicd.corpus.readers.qualifiers import detect_qualifiers
from fedicd.corpus.readers.row_codes import RowCodes
from fedicd.corpus.readers.verdicts import FIELD
from fedicd.corpus.source import CODED_ROLES, Source
from fedicd.errors import InputError
from fedicd.icd.spellings import ICD9
from fedicd.tables.table import as_text

UNCODED = "notes without codes, which only pretraining uses"
ORPHANS = "codes without a note"

Key = tuple[str, ...]
_SPANS = re.compile(r"\d{1,9} \d{1,9}(;\d{1,9} \d{1,9})*")
_UNKNOWN = (None, None, None)
_OF_THE_NOTES = ("text", "split", "label", "line", "key")


class Stay(Diagnoses):
    """What the file says of one key."""

    __slots__ = ("about", "context", "joined", "mentions", "row")

    def __init__(self, row: int, context: int) -> None:
        super().__init__()
        self.row, self.joined = row, False
        self.context = context
        """The hash of what all of its rows must share."""
        self.about: tuple[str | None, ...] = _UNKNOWN
        """Its patient, date and service."""
        self.mentions: tuple[tuple[Mention, str], ...] = ()
        """Each with the words that it quotes."""


def key_of(cells: Cells, number: int, row: Sequence[Any], columns: Sequence[int]) -> Key | None:
    dates = cells.columns["date"]
    parts = [
        (cells.date(number, row) if column in dates else None)
        or cells.identifier(number, row, [column])
        for column in columns
    ]
    # OMOP's loaders write these where there is no visit.
    if parts[-1] in ("0", "-1") and cells.columns.plain(columns[-1]) == "visitoccurrenceid":
        return None
    return tuple(part for part in parts if part) if all(parts) else None


def _loose(key: Key) -> Key:
    return tuple(part.casefold().lstrip("0") for part in key)


class CodeFile:
    """Held in memory, which takes about half a kilobyte a note. The notes stream past it."""

    def __init__(self, path: Path, source: Source, findings: Findings, what: str = "Codes") -> None:
        self._path, self._source, self._findings, self._what = path, source, findings, what
        self.columns = columns = self._find_columns()
        self._cells = Cells(columns, findings, month_first=source.month_first)
        self._reader = CodeReader(path, source.system, findings)
        self._codes = RowCodes(self._cells, self._reader)
        self._by_patient = False
        self._stays: dict[Key, Stay] = {}
        self._loose: dict[Key, Key] = {}
        self._near_misses: list[tuple[str, Key]] = []
        self._notes = 0

    def _find_columns(self) -> Columns:
        source, role = self._source, "procedures" if self._what == "Procedures" else "codes"
        # A number is a place in one file, and means nothing in another.
        stated = {
            name: own
            for name, own in source.columns.items()
            if name not in _OF_THE_NOTES
            and (name in CODED_ROLES or source.notes.is_dir() or not any(map(str.isdecimal, own)))
            and (self._what == "Codes" or name not in CODED_ROLES or name == "procedures" == role)
            and own != [ROW_NUMBER]
        }
        keys = [name.rpartition(":")[2] for name in source.columns.get("key", ())]
        dialect = source.codes_dialect() if self._what == "Codes" else source.others_dialect()
        table = open_table(self._path, dialect, stated | {"key": keys}, role, "--codes-sheet")
        first = [as_text(cell).strip() for cell in table.sample[0][1]]
        if not table.header and len(first) > 2 and not re.search(r"\d", "".join(first)):
            # With no id and no code in it, it is a header of unknown names.
            table = replace(table, header=first, header_row=next(table.rows)[0])
        columns = Columns(table, stated)
        columns.take_stated(elsewhere=stated.keys() - {role})
        if table.header:
            # Here a bare `id` is as likely to number the rows as to name the note.
            columns.detect("id", [*NAMES["id"][1:], "id"])
            for other in ("stay", *CONTEXT, "date", "service", "label"):
                columns.detect(other)
            detect_qualifiers(columns, source.system)
            columns.detect_coded()
            if not columns[role] and len(only := columns.unread_codes()) == 1:
                columns.roles["codes"] = only
        else:
            columns.guess_headerless()
        columns.detect_verdicts()
        if role == "procedures":
            columns.roles |= {role: columns[role] or columns["codes"], "codes": [], "principal": []}
        elif self._what == "Codes" and table.header:
            columns.check_unread_codes(self._findings, needed=True)
        if not columns[role] or columns.width < 2:
            raise InputError(
                f"{self._path} has no column of {role} beside an id among: {columns.listing()}. "
                f"Name it with --column {role}=NAME, or the delimiter with --codes-delimiter."
            )
        return columns

    def shared_key(self, notes: Columns | None) -> list[int]:
        """Reads the file. Returns the key's columns in `notes`, which is None for a folder."""
        stated, columns = self._source.columns.get("key", ()), self.columns
        theirs, own = key_columns(notes, columns, stated)
        columns.roles["key"] = own
        self._by_patient = not stated and own[-1] in columns["patient"]
        self._read(own)
        return theirs

    def _read(self, in_key: Sequence[int]) -> None:
        cells, columns, unit = self._cells, self.columns, self.columns.table.unit
        headerless, coded, width = not columns.table.header, columns["codes"], columns.width
        # Where each row is one code, a date may be that diagnosis's own.
        of_stay = len(coded) > 1 or any(
            re.search("alt|disch", columns.plain(c)) for c in columns["date"]
        )
        roles = [*CONTEXT, *(["stay", "date"] if self._by_patient else ["date"] * of_stay)]
        shared = [column for role in roles for column in columns[role]]
        for number, row in cells.rows():
            key = key_of(cells, number, row, in_key)
            if key is None:
                self._findings.leave_out("rows of codes without a key", cells.place(number))
                continue
            if fault := self._codes.fault(row):
                self._findings.leave_out(fault, cells.place(number))
                continue
            key = (*key[:-1], key[-1].removesuffix(".txt"))
            context = hash(tuple(as_text(cell_at(row, c)).strip() for c in shared)) if shared else 0
            if (stay := self._stays.get(key)) is None:
                self._stays[key] = stay = Stay(number, context)
                patient = cells.identifier(number, row, columns["patient"])
                about = patient, cells.date(number, row), cells.word(row, "service")
                stay.about = about if any(about) else _UNKNOWN
            elif stay.context != context:
                raise cells.error(
                    number,
                    f"this has the key of {unit} {stay.row}, but another "
                    f"{columns.listing(shared)}. Export that column with the notes too, or give "
                    f"{KEY_FLAG}.",
                )
            if headerless and len(row) == 5 and _SPANS.fullmatch(str(row[4])):
                self._read_mention(stay, row, f"{unit} {number}")
            elif headerless and coded and not columns[FIELD]:
                # A row may go on with more codes, or with the digits after a decimal comma.
                found = [*(cell_at(row, column) for column in coded), *row[width:]]
                self._reader.add(stay, ",".join(map(as_text, found)), f"{unit} {number}")
            else:
                self._codes.add(stay, number, row)
        self._reader.judge()
        self._loose = {loose: key for key in self._stays if (loose := _loose(key)) != key}

    def _read_mention(self, stay: Stay, row: Sequence[Any], place: str) -> None:
        """CodiEsp's: the note, the kind of code, the code, the words, and their offsets."""
        own = Diagnoses()
        if row[1] == "PROCEDIMIENTO":
            self._reader.add_procedures(own, row[2], place)
            stay.procedures = tuple({*(stay.procedures or ()), *(own.procedures or ())})
        else:
            self._reader.add(own, row[2], place)
            stay.codes += tuple(code for code in own.codes if code not in stay.codes)
        pieces = (piece.split() for piece in row[4].split(";"))
        spans = tuple((int(start), int(end)) for start, end in pieces)
        stay.mentions += tuple((Mention(c, spans), row[3]) for c in own.procedures or own.codes)

    def find(self, key: Key | None, place: str) -> Stay | None:
        self._notes += 1
        if key is None:
            return None
        if stay := self._stays.get(key):
            if stay.joined and self._by_patient:
                raise InputError(
                    f"{place}: this patient has another note, and nothing says which of them the "
                    f"codes in {self._path} are of. Export the episode in both, or give {KEY_FLAG}."
                )
            stay.joined = True
            return stay
        loose = _loose(key)
        if near := (loose if loose in self._stays else self._loose.get(loose)):
            self._near_misses.append((place, near))
        return None

    def complete(self, note: Note, key: Key | None, place: str) -> Note:
        """The note with its codes, and with whatever else only this file says of it."""
        stay = self.find(key, place)
        if stay is None:
            return note
        fields = self._reader.fields(stay, f"{self.columns.table.unit} {stay.row}")
        for name, value in zip(("patient", "date", "service"), stay.about, strict=True):
            if value and not getattr(note, name):
                fields[name] = value
        if stay.mentions:
            fields["evidence"] = note.evidence + tuple(
                checked
                for mention, quote in stay.mentions
                for checked in at_its_words(mention, quote, note.text, self._findings, place)
            )
        return replace(note, **fields)

    def finish(self) -> None:
        table, findings = self.columns.table, self._findings
        findings.detected[self._what] = f"{self._path}: {table.description()}"
        findings.detected[f"{self._what}, columns"] = self.columns.describe()
        for place, key in self._near_misses:
            if not self._stays[key].joined:
                raise InputError(
                    f"The keys in {place} and in {table.place(self._stays[key].row)} differ only "
                    "in leading zeros or in case, as when a spreadsheet has read an id as a "
                    "number. Export both files again, with the ids as text."
                )
        # Few stays may have a procedure, and none of them a note.
        needed = self._what != "Procedures"
        if needed and not self._stays and ICD9 in findings.left_out:
            raise InputError(f"{self._path} has only ICD-9 codes. Export the ICD-10 ones.")
        key_names = self.columns.listing(self.columns["key"])
        if needed and self._notes and not any(stay.joined for stay in self._stays.values()):
            raise InputError(
                f"No code of {self._path} joins a note by the column {key_names}. "
                "Check that the files belong together, or name the key with --column key=NAME."
            )
        for stay in self._stays.values():
            if not stay.joined and (count := len(stay.codes) + len(stay.procedures or ())):
                findings.leave_out(ORPHANS, self._cells.place(stay.row), count)
