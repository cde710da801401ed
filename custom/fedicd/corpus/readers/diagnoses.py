"""Gathering a note's codes from its cells, and judging a file's codes as a whole."""

from collections import Counter
from pathlib import Path
from typing import Any

from fedicd.corpus.findings import Findings
from fedicd.corpus.readers import verdicts
from fedicd.errors import InputError
from fedicd.icd import spellings
from fedicd.icd.codes import System
from fedicd.tables.limits import CODES_OF_A_NOTE, too_many_codes
from fedicd.tables.table import as_text, is_blank

UNKNOWN = "codes that are not in the catalogue, and may be retired or newer, kept"


class Diagnoses:
    """One note's. There may be millions, so they have slots."""

    __slots__ = ("codes", "has_icd9", "stated", "surely_icd10")

    def __init__(self) -> None:
        self.codes: list[str] = []
        self.stated = False
        """Whether it was coded, even if with no diagnosis."""
        self.has_icd9 = self.surely_icd10 = False


def entries_of(cell: Any) -> list[str]:
    """A cell of JSON or Parquet may be a list, of codes or of objects with a `code`."""
    items = cell if isinstance(cell, list) else [cell]
    return [as_text(item.get("code", "?") if isinstance(item, dict) else item) for item in items]


class CodeReader:
    def __init__(self, path: Path, system: System, findings: Findings) -> None:
        self._path, self._system, self._findings = path, system, findings
        self._tally: Counter[str] = Counter()
        self._shared: dict[str, str] = {}
        self._unknown: set[str] = set()

    def add(self, own: Diagnoses, cell: Any, place: str, certainty: str = "") -> None:
        """`certainty` is ICD-10-GM's marker, where it has a column of its own."""
        if cell in ([], "[]", "{}"):
            own.stated = True
        for entry in entries_of(self._accepted(own, cell, place)):
            try:
                found = spellings.read_codes(entry, self._system).with_certainty(certainty)
            except InputError as error:
                raise InputError(f"{self._path}, {place}: {error}") from None
            if found.codes:
                self._keep(own, found, place)
            for reason in found.left_out:
                self._findings.leave_out(reason, f"{self._path.name} {place}")
                self._tally[reason] += reason != spellings.NOT_A_CODE or not found.codes
            for notice in found.notices:
                self._findings.notice(notice, f"{self._path.name} {place}")
            own.has_icd9 |= spellings.ICD9 in found.left_out
            own.stated |= spellings.EXCLUDED in found.left_out

    def add_suggestion(self, own: Diagnoses, cell: Any, verdict: Any, place: str) -> None:
        """From a row of `predict`'s CSV. A note with no suggestion has a row without a code."""
        suggestion = {"code": cell, verdicts.FIELD: verdict}
        self.add(own, [] if is_blank(cell) else suggestion, place)

    def _accepted(self, own: Diagnoses, cell: Any, place: str) -> list[Any]:
        """The cell's items, without the suggestions that were rejected."""
        accepted = []
        for item in cell if isinstance(cell, list) else [cell]:
            try:
                verdict = verdicts.verdict_on(item)
            except InputError as error:
                raise InputError(f"{self._path}, {place}: {error}") from None
            if verdict is not None:
                self._findings.warn(verdicts.unreviewed(self._path.name))
            if verdict is False:
                self._findings.leave_out(verdicts.REJECTED, f"{self._path.name} {place}")
                own.stated = True
            else:
                accepted.append(item)
        return accepted

    def _keep(self, own: Diagnoses, found: spellings.CellCodes, place: str) -> None:
        known = self._findings.in_catalogue
        for code in found.codes:
            if code not in self._shared:
                self._shared[code] = code
                if known and not known(code):
                    self._unknown.add(code)
            if code in self._unknown:
                self._findings.notice(UNKNOWN, f"{code} in {self._path.name} {place}")
            if code not in own.codes:
                own.codes.append(self._shared[code])
            if len(own.codes) > CODES_OF_A_NOTE:
                raise too_many_codes(f"{self._path}, {place}")
        own.surely_icd10 |= not found.maybe_icd9
        self._tally["codes"] += len(found.codes)
        self._tally["surely"] += 0 if found.maybe_icd9 else len(found.codes)

    def codes_of(self, own: Diagnoses, place: str) -> tuple[str, ...] | None:
        """None for an uncoded note, which is not the same as one with no diagnosis."""
        if own.has_icd9 and own.codes and not own.surely_icd10:
            # Beside 401.9, V27.0 is a birth and not a motorcyclist.
            self._findings.leave_out(spellings.ICD9, f"{self._path.name} {place}", len(own.codes))
            own.codes = []
        return tuple(sorted(own.codes)) if own.codes or own.stated else None

    def judge(self) -> None:
        """Once all are read, so that the order of the rows does not decide."""
        tally = self._tally
        if tally[spellings.ICD9] > tally["surely"]:
            raise InputError(
                f"{self._path}: most of its codes are ICD-9, such as 401.9 or 25000, and fedicd "
                "needs ICD-10. Export the ICD-10 codes, or name their column with "
                "--column codes=NAME."
            )
        others = (spellings.NOT_A_CODE, spellings.PROCEDURE, spellings.MORPHOLOGY)
        useful = tally["codes"] + tally[spellings.EXCLUDED]
        if tally[spellings.NOT_A_CODE] > useful or (not useful and any(tally[k] for k in others)):
            raise InputError(
                f"{self._path}: most of its codes are not ICD-10 diagnoses such as E11.9. Name "
                "their column with --column codes=NAME, or give --column codes= for none."
            )
