"""The columns that say something of a row's codes: their edition, certainty and rank."""

import re
from collections.abc import Callable

from fedicd.corpus.readers.column_names import NAMES
from fedicd.corpus.readers.columns import Columns
from fedicd.corpus.readers.verdicts import FIELD, verdict_of
from fedicd.errors import InputError
from fedicd.icd.codes import System
from fedicd.icd.notation import Certainty, certainty_of
from fedicd.icd.spellings import EMPTY
from fedicd.tables.names import plain_name
from fedicd.tables.table import as_text

_ICD9_OID = r"2\.16\.840\.1\.113883\.6\.(?:2|42|103)"
_AN_EDITION = re.compile(
    rf"(?:\S*\W)?(?:(?:icd|cie|cim|cid)\W?(?:0?9|10)(?:\W?[a-z]+){{0,2}}|i9|{_ICD9_OID})", re.I
)
_NINE = re.compile(rf"(?:\S*\W)?{_ICD9_OID}|(?:\S*/)?[^\d/]*0?9(?:\.0)?\D*")
_ABOUT_EDITIONS = re.compile(
    r"icd|^ci[em]|ci[em]$|vers|vrsn|revis|^edi[ct]i|(cod|dx|diag)\w*(type|sys|set|ind)"
    r"|(tipo|sistema)(cod|diag)"
)
_NAMES_AN_EDITION = re.compile(r"(?:icd|cie|cim)(9|10)")

_ABOUT_CERTAINTY = re.compile("sicher|certain|certez|certit|zusatzkennz")
_ABOUT_STATUS = re.compile("status|estado|statut|verific")
_EXCLUDES = re.compile("ruled?out|negat|negad|descartad|exclu|ausschl|ausgeschl|refut")

# The last are OMOP's: the primary diagnosis, and the primary one at discharge.
_PRINCIPAL = {
    *["principal", "primary", "primario", "main", "hauptdiagnose", "hd", "h", "p", "dp"],
    *["principaldiagnosis", "primarydiagnosis", "diagnosticoprincipal", "32902", "32903"],
}
_SECONDARY = {"secondary", "secundario", "secundaria", "nebendiagnose", "nd", "n", "s", "ds"}
_MARKS_PRINCIPAL = re.compile(
    r"(is|es|ist)?(diag\w*|dx)?(principal|primary|haupt|main)(diag\w*|dx)?(yn|flag|ind|sn)?"
)


def _flag(written: str) -> bool | None:
    return written in ("x", "X") or verdict_of(written)


def edition_named(column_name: str) -> int | None:
    return int(found[1]) if (found := _NAMES_AN_EDITION.search(column_name)) else None


def edition_of(column_name: str, written: str) -> int | None:
    if (named := edition_named(column_name)) and (flag := _flag(written)) is not None:
        return 9 if flag == (named == 9) else 10
    return 9 if _NINE.fullmatch(written) else 10 if "10" in written else None


def is_all_certainty(column_name: str) -> bool:
    """Any other column, such as a status, also holds words that say nothing of it."""
    return _ABOUT_CERTAINTY.search(column_name) is not None


def certainty(column_name: str, written: str) -> Certainty | None:
    """None for a word that is not understood."""
    if written.lower() in EMPTY:
        return "confirmed"
    if _EXCLUDES.search(column_name) and (flag := _flag(written)) is not None:
        return "excluded" if flag else "confirmed"
    return certainty_of(written)


def marks_principal(column_name: str) -> bool:
    return _MARKS_PRINCIPAL.fullmatch(column_name) is not None


def is_principal(column_name: str, written: str, first: str) -> bool:
    """`first` is the number from which the column counts."""
    if plain_name(written) in _PRINCIPAL:
        return True
    if marks_principal(column_name):
        return bool(_flag(written))
    return "concept" not in column_name and (written.lstrip("0") or written[:1]) == first


def detect_qualifiers(columns: Columns, system: System) -> None:
    """Before the codes are found, since `CIE` and `principal` name either kind of column."""

    def certainties(column: int, values: set[str]) -> bool:
        name = columns.plain(column)
        if is_all_certainty(name):
            return True
        if _EXCLUDES.search(name):
            return all(_flag(value) is not None for value in values)
        if any(len(value) > 1 for value in values):
            said = {certainty_of(value) for value in values if 1 < len(value) < 30}
            return "excluded" in said or bool(_ABOUT_STATUS.search(name) and "concept" not in name)
        if system != "icd10gm" or not values or not values <= set("GVZA"):
            return False
        # A and G may also be a status, or two wards.
        if "A" in values and not (values & set("VZ") or ("G" in values and "stat" not in name)):
            flag = columns.flags("certainty", [column])
            raise InputError(
                f"{columns.table.path}: the A in the column {columns.name(column)} may mark "
                f"excluded diagnoses. If so give {flag}, and if not --column certainty=."
            )
        return True

    def holding(fits: Callable[[int, set[str]], bool]) -> list[int]:
        written = {c: map(as_text, columns.table.values(c)) for c in columns.unused()}
        values = {
            c: {v.strip() for v in own if v.strip().lower() not in EMPTY}
            for c, own in written.items()
        }
        return [column for column, own in values.items() if fits(column, own)]

    for role, fits in (
        ("version", lambda column, values: _holds_editions(columns.plain(column), values)),
        ("certainty", certainties),
        ("rank", lambda column, values: _holds_ranks(columns.plain(column), values)),
    ):
        if role not in columns.roles and (found := holding(fits)):
            columns.roles[role] = found
    if "rank" not in columns.stated and columns.find(FIELD):
        columns.roles.pop("rank", None)


def _holds_editions(name: str, values: set[str]) -> bool:
    if name in NAMES["version"] or any(map(_AN_EDITION.fullmatch, values)):
        return True
    if edition_named(name) and any(map(_flag, values)):
        return all(_flag(value) is not None for value in values)
    numbers = {value.removesuffix(".0").lstrip("0") for value in values} - {""}
    return bool(numbers and numbers <= {"9", "10"} and _ABOUT_EDITIONS.search(name))


def _holds_ranks(name: str, values: set[str]) -> bool:
    if marks_principal(name):
        return bool(values) and all(_flag(value) is not None for value in values)
    words, is_kind = set(map(plain_name, values)), re.search("typ|tipo|art|clas|status", name)
    worded = is_kind and words & _PRINCIPAL and words <= _PRINCIPAL | _SECONDARY
    return name in NAMES["rank"] or bool(worded)


def about(columns: Columns, role: str, coded: int) -> list[int]:
    """The role's columns that speak of one column of codes. Where there are several, or they are
    numbered, each speaks of the codes with its number, or else of those before it."""
    own, codes = columns[role], columns["codes"]

    def number(column: int) -> str:
        return re.sub(r"^(.*(icd|cie)(9|10)|.*\D)0*", "", columns.plain(column))

    def subject(column: int) -> int | None:
        numbered = [other for other in codes if number(other) == number(column) != ""]
        before = [other for other in codes if other < column and (own[1:] or number(column))]
        return numbered[0] if numbered else max(before, default=None)

    return [column for column in own if subject(column) in (None, coded)]
