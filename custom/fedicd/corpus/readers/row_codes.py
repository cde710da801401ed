"""What one row says of its note's diagnoses and procedures."""

from collections.abc import Sequence
from typing import Any

from fedicd.corpus.readers import qualifiers
from fedicd.corpus.readers.cells import Cells, cell_at
from fedicd.corpus.readers.diagnoses import CodeReader, Diagnoses, Said
from fedicd.corpus.readers.verdicts import FIELD
from fedicd.icd.notation import Certainty
from fedicd.icd.spellings import is_empty
from fedicd.tables.table import as_text


class RowCodes:
    def __init__(self, cells: Cells, reader: CodeReader) -> None:
        self._cells, self._reader, self._columns = cells, reader, cells.columns
        columns = cells.columns
        self._unit, self._verdicts = columns.table.unit, columns[FIELD]
        self._qualified = any(columns[role] for role in ("version", "certainty", "rank"))
        self._procedures = columns["procedures"]
        self._by_name = {
            column: Said(
                principal=column in columns["principal"],
                edition=9 if "icd9" in (name := columns.plain(column)) or "cie9" in name else None,
            )
            for column in columns["codes"]
        }
        self._first_ranks = {
            column: "0" if "0" in map(as_text, columns.table.values(column)) else "1"
            for column in columns["rank"]
        }

    def is_icd9(self, row: Sequence[Any]) -> bool:
        """By the row's own column, as MIMIC-IV has."""
        version = self._qualified and self._columns["version"]
        return bool(version) and all(
            qualifiers.declares_icd9(_text(row, column)) for column in self._columns["version"]
        )

    def add(self, own: Diagnoses, number: int, row: Sequence[Any]) -> None:
        reader, place = self._reader, f"{self._unit} {number}"
        for column, said in self._by_name.items():
            cell = cell_at(row, column)
            if self._verdicts:
                reader.add_suggestion(own, cell, cell_at(row, self._verdicts[0]), place)
            elif not self._qualified:
                reader.add(own, cell, place, said)
            elif "pcs" in (version := self._beside("version", column, row)).lower():
                reader.add_procedures(own, cell, place)
            else:
                said = Said(
                    principal=said.principal or self._is_principal(row),
                    edition=qualifiers.edition_of(version) or said.edition,
                    certainty=self._certainty(number, row, column),
                )
                reader.add(own, cell, place, said)
        for column in self._procedures:
            reader.add_procedures(own, cell_at(row, column), place)

    def _beside(self, role: str, coded: int, row: Sequence[Any]) -> str:
        column = qualifiers.beside(self._columns, role, coded)
        return "" if column is None else _text(row, column)

    def _is_principal(self, row: Sequence[Any]) -> bool:
        """Where a flag stands beside a number, the flag decides."""
        said = {
            name: qualifiers.is_principal(name, _text(row, column), first)
            for column, first in self._first_ranks.items()
            for name in [self._columns.plain(column)]
        }
        flags = [value for name, value in said.items() if qualifiers.is_flag_name(name)]
        return len(self._by_name) == 1 and any(flags or said.values())

    def _certainty(self, number: int, row: Sequence[Any], coded: int) -> Certainty:
        if (column := qualifiers.beside(self._columns, "certainty", coded)) is None:
            return "confirmed"
        written = _text(row, column)
        found = qualifiers.certainty(self._columns.plain(column), written)
        if found is None and not is_empty(written):
            raise self._cells.error(
                number,
                f"`{self._columns.name(column)}` does not say whether the diagnosis is confirmed, "
                "suspected or excluded. Write one of those words, or G, V, Z or A. To ignore the "
                "column, give --column certainty=.",
            )
        return found or "confirmed"


def _text(row: Sequence[Any], column: int) -> str:
    return as_text(cell_at(row, column)).strip()
