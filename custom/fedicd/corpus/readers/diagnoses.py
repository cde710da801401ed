"""Gathering a note's codes from its cells, and judging a file's codes as a whole."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from fedicd.corpus.findings import Findings
from fedicd.corpus.readers import verdicts
from fedicd.errors import InputError
from fedicd.icd import spellings
from fedicd.icd.catalogue import is_billable
from fedicd.icd.codes import System
from fedicd.icd.notation import Certainty
from fedicd.icd.procedures import read_procedures
from fedicd.tables.limits import CODES_OF_A_NOTE, too_many_codes
from fedicd.tables.table import as_text, is_blank

UNKNOWN = "codes that are not in the catalogue, and may be retired or newer, kept"
PROBLEM_LIST = "conditions of the problem list, which are no stay's"
TWO_PRINCIPALS = "the principal diagnosis of notes that name several, whose codes are kept"

Codes = tuple[str, ...]


class Diagnoses:
    """One note's, and its procedures. There may be millions, so they have slots."""

    __slots__ = ("codes", "has_icd9", "maybe_icd9", "principals", "procedures", "stated")

    def __init__(self) -> None:
        self.codes: Codes = ()
        self.maybe_icd9: Codes = ()
        self.principals: Codes = ()
        self.procedures: Codes | None = None
        self.stated = False
        """Whether it was coded, even if with no diagnosis."""
        self.has_icd9 = False

    @property
    def surely_icd10(self) -> bool:
        return len(self.codes) > len(self.maybe_icd9)


class Said(NamedTuple):
    """What its column or row says of a cell."""

    principal: bool = False
    edition: int | None = None
    certainty: Certainty = "confirmed"


_NOTHING_SAID = Said()


def entries_of(cell: Any) -> list[str]:
    """A cell of JSON or Parquet may be a list, of codes or of objects with a `code`."""
    items = cell if isinstance(cell, list) else [cell]
    return [as_text(item.get("code", "?") if isinstance(item, dict) else item) for item in items]


def one_principal(principals: Codes, findings: Findings, place: str) -> str | None:
    if len(set(principals)) > 1:
        findings.leave_out(TWO_PRINCIPALS, place)
    return principals[0] if len(set(principals)) == 1 else None


class CodeReader:
    def __init__(self, path: Path, system: System, findings: Findings) -> None:
        self._path, self._system, self._findings = path, system, findings
        self._tally: Counter[str] = Counter()
        self._shared: dict[str, str] = {}
        self._unknown: set[str] = set()

    def add(self, own: Diagnoses, cell: Any, place: str, said: Said = _NOTHING_SAID) -> None:
        if cell in ([], "[]", "{}"):
            own.stated = True
        was_icd9, was_icd10, principal = own.has_icd9, own.surely_icd10, said.principal
        for entry in self._accepted(own, cell, place):
            try:
                found = spellings.read_codes(entry, self._system, said.edition)
            except InputError as error:
                raise InputError(f"{self._path}, {place}: {error}") from None
            if said.certainty != "confirmed":
                found = found.with_certainty(said.certainty)
            if found.codes:
                self._keep(own, found, place)
                if principal:
                    # Of a dagger code and its asterisk code, the first.
                    own.principals, principal = (*own.principals, found.codes[0]), False
            if found.left_out or found.notices:
                self._report(own, found, place)
        if (own.has_icd9, own.surely_icd10) != (was_icd9, was_icd10):
            self._tally["ICD-10 notes"] += own.surely_icd10 - was_icd10
            self._tally["ICD-9 notes"] += (own.has_icd9 > own.surely_icd10) - (was_icd9 > was_icd10)

    def _report(self, own: Diagnoses, found: spellings.CellCodes, place: str) -> None:
        for reason in found.left_out:
            self._findings.leave_out(reason, f"{self._path.name} {place}")
            self._tally[reason] += reason != spellings.NOT_A_CODE or not found.codes
        for notice in found.notices:
            self._findings.notice(notice, f"{self._path.name} {place}")
        own.has_icd9 |= spellings.ICD9 in found.left_out
        own.stated |= spellings.EXCLUDED in found.left_out

    def add_procedures(self, own: Diagnoses, cell: Any, place: str) -> None:
        """A note whose procedures cannot be read is not one that had none."""
        procedures, unread = dict.fromkeys(own.procedures or ()), False
        for found in map(read_procedures, self._accepted(own, cell, place)):
            procedures |= dict.fromkeys(found.codes)
            unread |= bool(found.left_out)
            self._report(own, found, place)
        if len(procedures) > CODES_OF_A_NOTE:
            raise too_many_codes(f"{self._path}, {place}")
        if procedures or (cell is not None and not unread):
            own.procedures = tuple(procedures)

    def add_suggestion(self, own: Diagnoses, cell: Any, verdict: Any, place: str) -> None:
        """From a row of `predict`'s CSV. A note with no suggestion has a row without a code."""
        suggestion = {"code": cell, verdicts.FIELD: verdict}
        self.add(own, [] if is_blank(cell) else suggestion, place)

    def _accepted(self, own: Diagnoses, cell: Any, place: str) -> list[str]:
        """The cell's entries, without the suggestions that were rejected."""
        if isinstance(cell, str) and verdicts.FIELD not in cell:
            return [cell]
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
        return entries_of(accepted)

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
                own.codes += (self._shared[code],)
                if code in found.maybe_icd9:
                    own.maybe_icd9 += (code,)
            if len(own.codes) > CODES_OF_A_NOTE:
                raise too_many_codes(f"{self._path}, {place}")
        self._tally["codes"] += len(found.codes)

    def fields(self, own: Diagnoses, place: str) -> dict[str, Any]:
        """Those of a `Note`. An uncoded note is not the same as one with no diagnosis."""
        if own.has_icd9 and own.maybe_icd9:
            # Beside 401.9, V27.0 is a birth and not a motorcyclist.
            lost = [c for c in own.maybe_icd9 if not (own.surely_icd10 and is_billable(c))]
            if lost:
                self._findings.leave_out(spellings.ICD9, f"{self._path.name} {place}", len(lost))
            own.codes, own.maybe_icd9 = tuple(c for c in own.codes if c not in lost), ()
        found: dict[str, Any] = (
            {"codes": tuple(sorted(own.codes))} if own.codes or own.stated else {}
        )
        if principals := tuple(code for code in own.principals if code in own.codes):
            found["principal"] = one_principal(
                principals, self._findings, f"{self._path.name} {place}"
            )
        if own.procedures or (found and own.procedures is not None):
            found["procedures"] = tuple(sorted(own.procedures or ()))
        return found

    def judge(self) -> None:
        """Once all are read, so that the order of the rows does not decide."""
        tally = self._tally
        useful = tally["codes"] + tally[spellings.EXCLUDED]
        if tally[spellings.SNOMED] > tally["ICD-10 notes"] and tally[spellings.SNOMED] > 2 * useful:
            raise InputError(
                f"{self._path}: most of its codes are not ICD-10, and may be SNOMED CT, which "
                "fedicd does not map. Export the ICD-10 codes, or name their column with "
                "--column codes=NAME."
            )
        if tally["ICD-9 notes"] > tally["ICD-10 notes"]:
            raise InputError(
                f"{self._path}: most of its codes are ICD-9, such as 401.9 or 25000, and fedicd "
                "needs ICD-10. Export the ICD-10 codes, or name their column with "
                "--column codes=NAME."
            )
        others = (spellings.NOT_A_CODE, spellings.PROCEDURE, spellings.MORPHOLOGY, spellings.RANGE)
        if tally[spellings.NOT_A_CODE] > useful or (not useful and any(tally[k] for k in others)):
            raise InputError(
                f"{self._path}: most of its codes are not ICD-10 diagnoses such as E11.9. Name "
                "their column with --column codes=NAME, or give --column codes= for none."
            )
