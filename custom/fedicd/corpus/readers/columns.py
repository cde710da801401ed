"""Which columns of a table hold what. Names decide; content can only veto, or suggest a flag."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedicd.corpus.findings import Findings
from fedicd.corpus.readers.column_contents import (
    has_dots,
    holds_codes,
    is_prose,
    mean_words,
    only_words,
)
from fedicd.corpus.readers.column_names import (
    KNOWN,
    NAMES,
    SURELY_TEXT,
    is_codes_name,
    is_principal_name,
    is_procedures_name,
    is_text_name,
    number_in_codes_name,
)
from fedicd.corpus.readers.verdicts import FIELD, holds_verdicts, is_verdict_name
from fedicd.errors import InputError
from fedicd.icd.codes import parse_code
from fedicd.tables.names import plain_name
from fedicd.tables.opening import open_tables
from fedicd.tables.table import Dialect, Table, as_text

ROW_NUMBER = "#"
# Where `predict` puts the code and the verdict, for a sheet that has lost its header.
_SUGGESTED_CODE, _VERDICT = 2, 5

_IDENTIFIER = re.compile(r"\S*\d\S*")

Stated = Mapping[Any, Sequence[str]]


class NoRows(InputError):
    """A table has at most a header."""


class UnclearColumn(InputError):
    """A stated name fits no column, or several."""

    def __init__(self, problem: str, flag: str, columns: str) -> None:
        super().__init__(f"{problem} for {flag}. Give a name or number from: {columns}.")
        self._problem, self._columns = problem, columns

    def stated_by(self, flag: str) -> "UnclearColumn":
        return UnclearColumn(self._problem, flag, self._columns)


def header_merit(names: Sequence[str], stated: Stated) -> int:
    """The roles that a row names. Export details above a table name one at most."""
    named = {
        plain_name(name): role
        for role, own in stated.items()
        for name in own
        if not name.isdecimal()
    }
    roles = set()
    # D10 is both a column of Spain's minimum data set and a code, but never comes without D1.
    numbered = bool({"d1", "c1", "d01", "c01"} & set(map(plain_name, names)))
    for name in filter(None, names):
        plain = plain_name(name)
        if plain in named:
            roles |= {named[plain], plain}
        elif is_text_name(name):
            roles.add("text" if "text" not in roles else plain)
        elif KNOWN.get(plain, "line") not in ("line", "rank"):
            roles.add(KNOWN[plain])
        elif is_codes_name(name) and (numbered or not holds_codes([name])):
            roles.add("codes")
    # CodiEsp's evidence has the word DIAGNOSTICO or PROCEDIMIENTO beside each code.
    if roles and any(map(is_procedures_name, names)):
        roles.add("procedures")
    return 0 if len(roles) == 1 and not numbered and any(map(parse_code, names)) else len(roles)


def open_table(path: Path, dialect: Dialect, stated: Stated, wanted: str, flag: str) -> Table:
    """Of a workbook, the one sheet with a column for `wanted`: `text`, `codes` or `procedures`."""
    tables = list(open_tables(path, dialect, lambda names: header_merit(names, stated)))
    if not tables or not any(table.sample for table in tables):
        raise NoRows(f"{path} holds no {'notes' if wanted == 'text' else wanted}. Export it again.")
    recognises = {"text": is_text_name, "procedures": is_procedures_name}.get(wanted, is_codes_name)
    names = set(map(plain_name, stated.get(wanted, ())))
    fitting = [
        table
        for table in tables
        if table.sample
        and header_merit(table.header, stated) > 1
        and any(recognises(name) or plain_name(name) in names for name in table.header)
    ]
    if len(tables) > 1 and len(fitting) != 1:
        sheets = ", ".join(table.kind.removeprefix("sheet ") for table in fitting or tables)
        raise InputError(
            f"{path}: {'several' if fitting else 'none'} of the sheets {sheets} have a column of "
            f"{wanted}. Name one with {flag}."
        )
    return (fitting or tables)[0]


@dataclass
class Columns:
    table: Table
    stated: Stated
    roles: dict[str, list[int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._names = [plain_name(name) for name in self.table.header]

    def __getitem__(self, role: str) -> list[int]:
        return self.roles.get(role, [])

    def find(self, name: str) -> list[int]:
        """By its exact name, by its plain name, or by its number from 1."""
        header = self.table.header
        found = [n for n, own in enumerate(header) if own == name] or [
            n for n, own in enumerate(self._names) if own and own == plain_name(name)
        ]
        if not found and name.isdecimal() and 0 < int(name[:6]) <= self.width:
            return [int(name) - 1]
        return found

    @property
    def width(self) -> int:
        return len(self.table.header) or max(len(row) for _, row in self.table.sample)

    def name(self, column: int) -> str:
        header = self.table.header
        return header[column][:40] if column < len(header) and header[column] else f"{column + 1}"

    def plain(self, column: int) -> str:
        return self._names[column] if column < len(self._names) else ""

    def listing(self, columns: Sequence[int] | None = None) -> str:
        shown = range(self.width) if columns is None else columns
        return ", ".join(map(self.name, shown[:40])) + ", ..." * (len(shown) > 40)

    def named(self, role: str, names: Sequence[str]) -> list[int]:
        columns = []
        for name in names:
            found = self.find(name)
            if len(found) != 1:
                fault = "several columns" if found else "no column"
                raise UnclearColumn(
                    f"{self.table.path} has {fault} {name!r}", f"--column {role}", self.listing()
                )
            columns += found
        return columns

    def take_stated(self, elsewhere: Collection[str] = ()) -> None:
        """The roles in `elsewhere` may be another file's."""
        for role, stated in self.stated.items():
            names = [name for name in stated if name != ROW_NUMBER]
            if role not in elsewhere or self.has(role):
                self.roles[role] = self.named(role, names)

    def has(self, role: str) -> bool:
        """Whether the columns that the user has named for it are here."""
        return all(name == ROW_NUMBER or self.find(name) for name in self.stated[role])

    def unused(self) -> list[int]:
        used = {column for columns in self.roles.values() for column in columns}
        return [column for column in range(self.width) if column not in used]

    def _free(self) -> list[int]:
        """A column that is part of the id may also be the patient, the date or the episode."""
        of_id = self["id"] if "id" in self.stated else []
        return sorted(c for c in {*self.unused(), *of_id} if c < len(self._names))

    def _choose(self, role: str, columns: list[int]) -> None:
        if len(columns) > 1:
            raise InputError(
                f"{self.table.path}: the columns {self.listing(columns)} could each be the "
                f"{role}. Choose with --column {'id' if role == 'stay' else role}=NAME or NUMBER"
                + (", and repeat the flag to join several." if role == "text" else ".")
            )
        if columns:
            self.roles[role] = columns

    def detect_text(self) -> None:
        if "text" in self.roles:
            return
        free, values = self._free(), self.table.values
        sure = [column for column in free if self._names[column] in SURELY_TEXT]
        likely = [
            c for c in free if is_text_name(self.table.header[c]) and mean_words(values(c)) > 1
        ]
        # Beside a report, a column named `nota` or `historia` is a remark or a number.
        prose = [column for column in likely if is_prose(values(column))]
        if prose and not self.table.is_json and not any(is_prose(values(c)) for c in sure):
            sure += [column for column in prose if column not in sure]
        self._choose("text", sure or prose or likely)
        if "text" not in self.roles and self._holds_suggestions():
            raise InputError(
                f"{self.table.path} holds suggestions, and not the notes' texts. Give the file of "
                "notes that they were made from, and a reviewed copy of this one with --codes."
            )
        if "text" not in self.roles:
            prose = [c for c in range(self.width) if is_prose(values(c))]
            flag = self.flags("text", prose) if len(prose) == 1 else "--column text=NAME"
            raise InputError(
                f"{self.table.path} has no column of text among: {self.listing()}. "
                f"Name it with {flag}."
                + " If the columns are run together, give --delimiter."
                * (self.width == 1)
            )

    def detect(self, role: str, names: Sequence[str] = ()) -> None:
        if role in self.roles:
            return
        free = [c for c in self._free() if role == "evidence" or not is_prose(self.table.values(c))]
        if role == "id":
            free = [c for c in free if not is_text_name(self.table.header[c]) or self._is_id(c)]
        present = {self._names[column] for column in free}
        if name := next((name for name in names or NAMES[role] if name in present), None):
            self._choose(role, [column for column in free if self._names[column] == name])

    def _is_id(self, column: int) -> bool:
        """`Informe` may be a report's number, or its words."""
        return all(_IDENTIFIER.fullmatch(as_text(v).strip()) for v in self.table.values(column))

    def detect_coded(self) -> None:
        """The diagnoses, the principal one among them, and the procedures."""
        header, values = self.table.header, self.table.values
        if "procedures" not in self.roles:
            named = [c for c in self._free() if is_procedures_name(header[c])]
            self.roles["procedures"] = [c for c in named if not only_words(values(c))] or named
        self._detect_codes()
        if "principal" not in self.roles and (self["codes"] or "codes" not in self.stated):
            pool = self["codes"] if "codes" in self.stated else [*self["codes"], *self._free()]
            named = [c for c in pool if c < len(header) and not only_words(values(c))]
            principal = [c for c in named if is_principal_name(header[c])]
            self.roles["principal"] = principal or self._first_numbered()
        if self["principal"]:
            self.roles["codes"] = sorted({*self["codes"], *self["principal"]})

    def _first_numbered(self) -> list[int]:
        """D1, or dx0. Beside a plain `diagnostico`, `diag1` may be the first or the second."""
        numbers = [(number_in_codes_name(self.name(c)), c) for c in self["codes"] if self.plain(c)]
        first, column = min(((n, c) for n, c in numbers if n is not None), default=(None, 0))
        zero = re.search(r"\D0+$", self.plain(column))
        return [column] if first == 1 or (first == 0 and zero) else []

    def _detect_codes(self) -> None:
        if "codes" in self.roles:
            return
        header, values = self.table.header, self.table.values
        named = [column for column in self._free() if is_codes_name(header[column])]
        exact = [column for column in named if self._names[column] == "codes"]
        named = exact or [column for column in named if not only_words(values(column))]
        if not exact and any(holds_codes(values(column)) for column in named):
            # Beside real diagnoses, a `codigo` without any is the code of something else.
            named = [
                column
                for column in named
                if self._names[column] not in ("codigo", "code", "cod")
                or holds_codes(values(column))
            ]
        if labels := [c for c in self["label"] if not named and holds_codes(values(c))]:
            named = labels
        if named:
            self.roles["codes"] = named

    def detect_verdicts(self) -> None:
        """Of a sheet of suggestions, which has a row for each rejected code too."""
        header, values = self.table.header, self.table.values
        if not self["codes"]:
            return
        if header:
            named = [column for column in self.unused() if is_verdict_name(header[column])]
            # The first notes may have no suggestion at all.
            blank = not any(map(values, self["codes"]))
            if len(found := [c for c in named if blank or holds_verdicts(values(c))]) > 1:
                raise InputError(
                    f"{self.table.path}: the columns {self.listing(found)} could each tell which "
                    "codes were rejected. Delete all but one."
                )
            self.roles[FIELD] = found
        elif self["codes"][:1] == [_SUGGESTED_CODE] and holds_verdicts(values(_VERDICT)):
            self.roles |= {"codes": [_SUGGESTED_CODE], FIELD: [_VERDICT]}
        if not self[FIELD] and self._is_ranking():
            raise InputError(
                f"{self.table.path} ranks a model's suggestions, but has no column `{FIELD}` of "
                "true and false to tell the rejected ones. Restore it or, once only the right "
                "codes are left, delete the columns `rank` and `score`."
            )

    def _is_ranking(self) -> bool:
        return {"code", "rank", "score"} <= set(self._names)

    def _holds_suggestions(self) -> bool:
        cells = (cell for _, row in self.table.sample for cell in row if isinstance(cell, list))
        items = (item for cell in cells for item in cell)
        return self._is_ranking() or any(isinstance(i, dict) and FIELD in i for i in items)

    def flags(self, role: str, columns: Sequence[int]) -> str:
        return " ".join(f"--column {shlex.quote(f'{role}={self.name(c)}')}" for c in columns)

    def unread_codes(self) -> list[int]:
        return [column for column in self.unused() if holds_codes(self.table.values(column))]

    def check_unread_codes(self, findings: Findings, *, needed: bool) -> None:
        values, unread = self.table.values, self.unread_codes()
        # Beside a model's suggestions stands its sheet, which no coder has checked.
        if "codes" in self.stated or not unread or (self["codes"] and self._is_ranking()):
            return
        found = f"{self.table.path} seems to have diagnoses in {self.listing(unread)}"
        flags = self.flags("codes", sorted([*self["codes"], *unread]))
        if not self["codes"] and (needed or any(has_dots(values(column)) for column in unread)):
            none = "" if needed else ", or --column codes= for none"
            raise InputError(f"{found}. Give {flags} to read them{none}.")
        findings.leave_out("columns that seem to hold diagnoses", self.listing(unread), len(unread))
        findings.warn(f"{found}, which were not read. To read them, give {flags}.")

    def check_unread_text(self, findings: Findings) -> None:
        unread = [column for column in self.unused() if is_prose(self.table.values(column))]
        if unread and "text" not in self.stated and not self.table.is_json:
            findings.leave_out("columns with more text", self.listing(unread), len(unread))
            findings.warn(
                f"{self.table.path} has more text in {self.listing(unread)}, which was not read. "
                f"To read it too, give {self.flags('text', sorted([*self['text'], *unread]))}."
            )

    def guess_headerless(self) -> None:
        """A file of codes: an id first, unless the codes come first."""
        coded = [c for c in range(self.width) if holds_codes(self.table.values(c))]
        key = 1 if coded == [0] and self.width > 1 else 0
        self.roles["id"] = [key]
        first = min((column for column in coded if column != key), default=self.width - 1)
        later = range(max(first, key) + 1, self.width)
        ragged = len({len(row) for _, row in self.table.sample}) > 1
        more = [c for c in later if ragged or c in coded or not self.table.values(c)]
        self.roles.setdefault("codes", [first, *more])

    def describe(self) -> str:
        roles = (f"{role} = {self.listing(own)}" for role, own in self.roles.items() if own)
        unused = [c for c in self.unused() if self.table.values(c)]
        return "; ".join([*roles, *([f"not read: {self.listing(unused)}"] if unused else [])])
