"""What one row says of its note's diagnoses and procedures."""

from collections.abc import Sequence
from typing import Any

from fedicd.corpus.readers import qualifiers
from fedicd.corpus.readers.cells import Cells, cell_at
from fedicd.corpus.readers.diagnoses import PROBLEM_LIST, CodeReader, Diagnoses, Said
from fedicd.corpus.readers.verdicts import FIELD
from fedicd.icd.notation import Certainty
from fedicd.icd.spellings import ICD9, is_empty
from fedicd.tables.table import as_text

# OMOP's concepts for an entry of the problem list: today's, and the one before it.
_PROBLEM_LIST_TYPES = ("32840", "38000245")


class RowCodes:
    def __init__(self, cells: Cells, reader: CodeReader) -> None:
        self._cells, self._reader, self._columns = cells, reader, cells.columns
        columns = cells.columns
        self._unit, self._verdicts = columns.table.unit, columns[FIELD]
        self._qualified = any(columns[role] for role in ("version", "certainty", "rank"))
        self._procedures, self._versions = columns["procedures"], columns["version"]
        self._types = columns.find("condition_type_concept_id")
        self._by_name = {
            # A column named for ICD-10 may still hold the older codes of older stays.
            c: Said(c in columns["principal"], 9 if qualifiers.edition_named(name) == 9 else None)
            for c in columns["codes"]
            for name in [columns.plain(c)]
        }
        self._about = {
            (role, column): qualifiers.about(columns, role, column)
            for role in ("version", "certainty")
            for column in columns["codes"]
        }
        # Where a flag stands beside a number, the flag decides.
        flags = [c for c in columns["rank"] if qualifiers.marks_principal(columns.plain(c))]
        self._first_ranks = {
            column: "0" if "0" in map(as_text, columns.table.values(column)) else "1"
            for column in (flags or columns["rank"] if not columns["principal"] else ())
        }

    def fault(self, row: Sequence[Any]) -> str | None:
        """Why the row's own columns rule out all of its codes."""
        if self._types and _text(row, self._types[0]) in _PROBLEM_LIST_TYPES:
            return PROBLEM_LIST
        if self._versions and all(self._edition(row, [c]) == 9 for c in self._versions):
            return ICD9
        return None

    def add(self, own: Diagnoses, number: int, row: Sequence[Any]) -> None:
        reader, place = self._reader, f"{self._unit} {number}"
        for column, said in self._by_name.items():
            cell = cell_at(row, column)
            if self._verdicts:
                reader.add_suggestion(own, cell, cell_at(row, self._verdicts[0]), place)
            elif not self._qualified:
                reader.add(own, cell, place, said)
            elif any("pcs" in _text(row, c).lower() for c in self._about["version", column]):
                reader.add_procedures(own, cell, place)
            else:
                first = column == self._columns["codes"][0]
                said = Said(
                    said.principal or (first and self._is_principal(row)),
                    self._edition(row, self._about["version", column]) or said.edition,
                    self._certainty(number, row, self._about["certainty", column]),
                )
                reader.add(own, cell, place, said)
        for column in self._procedures:
            reader.add_procedures(own, cell_at(row, column), place)

    def _edition(self, row: Sequence[Any], columns: Sequence[int]) -> int | None:
        found = (qualifiers.edition_of(self._columns.plain(c), _text(row, c)) for c in columns)
        return min(filter(None, found), default=None)

    def _is_principal(self, row: Sequence[Any]) -> bool:
        return any(
            qualifiers.is_principal(self._columns.plain(column), _text(row, column), first)
            for column, first in self._first_ranks.items()
        )

    def _certainty(self, number: int, row: Sequence[Any], columns: Sequence[int]) -> Certainty:
        said = set()
        for column in columns:
            name, written = self._columns.plain(column), _text(row, column)
            said.add(found := qualifiers.certainty(name, written))
            strict = qualifiers.is_all_certainty(name) or "certainty" in self._columns.stated
            if found is None and strict and not is_empty(written):
                raise self._cells.error(
                    number,
                    f"`{self._columns.name(column)}` does not say whether the diagnosis is "
                    "confirmed, suspected or excluded. Write one of those words, or G, V, Z or A. "
                    "To ignore the column, give --column certainty=.",
                )
        return (
            "excluded" if "excluded" in said else "doubtful" if "doubtful" in said else "confirmed"
        )


def _text(row: Sequence[Any], column: int) -> str:
    return as_text(cell_at(row, column)).strip()
