"""The columns that say something of a row's codes: their edition, certainty and rank."""

import re
from collections.abc import Callable

from fedicd.corpus.readers.column_names import EXCLUDES, NAMES
from fedicd.corpus.readers.columns import Columns
from fedicd.corpus.readers.verdicts import FIELD, verdict_of
from fedicd.errors import InputError
from fedicd.icd.codes import System
from fedicd.icd.notation import Certainty, certainty_of
from fedicd.tables.names import plain_name
from fedicd.tables.table import as_text

_EDITION = re.compile(r"(?:.*\W)?(?:(?:icd|cie|cim|cid)\W?(?:0?9|10)[\w -]{0,10}|snomed.*)", re.I)
_ABOUT_EDITIONS = re.compile("icd|cie|cim|vers|vrsn|edi|cod|typ|tipo|sys|sist|set|dx|diag")
_NINE = re.compile(r"(?<!\d)0?9(?!\d)")
# The last are OMOP's: the primary diagnosis, and the primary one at discharge.
_PRINCIPAL = {
    *["principal", "primary", "primario", "main", "hauptdiagnose", "hd", "h", "p", "dp"],
    *["principaldiagnosis", "primarydiagnosis", "diagnosticoprincipal", "32902", "32903"],
}
_FLAG_NAME = re.compile(
    r"(is|es|ist)?(diag\w*|dx)?(principal|primary|haupt|main)(diag\w*|dx)?(yn|flag|ind|sn)?"
)
_SECONDARY = {"secondary", "secundario", "secundaria", "nebendiagnose", "nd", "n", "s", "ds"}


def declares_icd9(written: str) -> bool:
    return _NINE.search(written.rpartition("/")[2]) is not None


def edition_of(written: str) -> int | None:
    return 9 if declares_icd9(written) else 10 if "10" in written else None


def certainty(column_name: str, written: str) -> Certainty | None:
    """None for a word that is not understood."""
    if not written:
        return "confirmed"
    if column_name in EXCLUDES and (flag := _flag(written)) is not None:
        return "excluded" if flag else "confirmed"
    return certainty_of(written)


def is_flag_name(plain: str) -> bool:
    return re.search("princ|prim|haupt|main", plain) is not None


def _flag(written: str) -> bool | None:
    return written in ("x", "X") or verdict_of(written)


def is_principal(column_name: str, written: str, first: str) -> bool:
    """`first` is the number from which the column counts."""
    if is_flag_name(column_name):
        return bool(_flag(written)) or plain_name(written) in _PRINCIPAL
    return plain_name(written) in _PRINCIPAL or (written.lstrip("0") or written[:1]) == first


def detect_qualifiers(columns: Columns, system: System) -> None:
    """Before the codes are found, since `CIE` and `principal` name either kind of column."""

    def holding(fits: Callable[[int, set[str]], object]) -> list[int]:
        values = {
            c: {as_text(v).strip() for v in columns.table.values(c)} for c in columns.unused()
        }
        return [column for column, own in values.items() if own and fits(column, own)]

    def editions(column: int, values: set[str]) -> bool:
        numbers = values <= {"9", "09", "10"} and _ABOUT_EDITIONS.search(columns.plain(column))
        return bool(numbers) or all(map(_EDITION.fullmatch, values))

    def certainties(column: int, values: set[str]) -> bool:
        name = columns.plain(column)
        if name in NAMES["certainty"] or not all(certainty(name, value) for value in values):
            return name in NAMES["certainty"]
        if name in EXCLUDES or any(len(value) > 1 for value in values):
            return True
        if system == "icd10gm" and values == {"A"}:
            flag = columns.flags("certainty", [column])
            raise InputError(
                f"{columns.table.path}: the A in the column {columns.name(column)} may mark "
                f"excluded diagnoses. If so give {flag}, and if not --column certainty=."
            )
        return system == "icd10gm"

    def ranks(column: int, values: set[str]) -> bool:
        name, words = columns.plain(column), set(map(plain_name, values))
        if name in NAMES["rank"]:
            return True
        if _FLAG_NAME.fullmatch(name):
            return all(_flag(value) is not None for value in values)
        kind = re.search("typ|tipo|art|class|clase|status", name)
        return bool(kind and words & _PRINCIPAL and words <= _PRINCIPAL | _SECONDARY)

    columns.detect("version")
    for role, fits in (("version", editions), ("certainty", certainties), ("rank", ranks)):
        if role not in columns.roles and (found := holding(fits)):
            columns.roles[role] = found
    # A column of certainties may be empty in the first rows.
    columns.detect("certainty")
    if "rank" not in columns.stated and columns.find(FIELD):
        columns.roles.pop("rank", None)


def beside(columns: Columns, role: str, coded: int) -> int | None:
    """The column of `role` that is about one column of codes: the only one, or the next."""
    own = columns[role]
    if len(own) <= 1:
        return next(iter(own), None)
    if len(own) == len(columns["codes"]) and coded in columns["codes"]:
        return sorted(own)[sorted(columns["codes"]).index(coded)]
    return min((column for column in own if column > coded), default=own[0])
