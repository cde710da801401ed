"""What the official guidelines for ICD-10-CM say, and the tabular list's data does not."""

import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from fedicd.icd.codes import undotted, within
from fedicd.icd.instructions import block_title
from fedicd.languages.rules import data_lines

HYPERTENSION = "I10"
"""Section I.C.9.a: heart failure and chronic kidney disease are presumed to be due to it."""
SEVERE_SEPSIS = "R65.2"
NEVER_IF_UNCERTAIN = ("B20", "Z21", "U07", "A92.5", "J09", "J10")
"""The exceptions to section II.H, by which a suspicion at discharge is coded as established."""

_OLDEST_INFANT, _CHILDBEARING = 2, (9, 64)
# The diseases that explain each block of symptoms. Any disease explains a general one.
_EXPLAINED_BY = {
    "R0": ("I", "J", "U", "C3", "A1", "A4", "D5", "D6", "S2", "T"),
    "R1": ("K", "A0", "B1", "C", "N", "O", "S3"),
    "R2": ("L", "G", "M", "I", "B", "S", "T", "C"),
    "R3": ("N", "C6", "A4", "E8"),
    "R4": ("F", "G", "I", "S0", "E", "T", "A", "C7", "H8"),
}
_by_code = functools.lru_cache(maxsize=1 << 14)


@_by_code
def is_symptom(code: str) -> bool:
    """Severe sepsis stands among them and is none. Some kinds of pain stand elsewhere."""
    return code.startswith(("R", "M25.5", "M79.6", "N23")) and not code.startswith("R65")


def is_external_cause(code: str) -> bool:
    return code[0] in "VWXY"


@_by_code
def is_organism(code: str) -> bool:
    return within(code, "B95", "B97") or code.startswith("Z16")


def is_status(code: str) -> bool:
    return within(code, "Z66", "Z99") or code.startswith(("Z17", "Z28", "Z37", "Z3A"))


def is_family_history(code: str) -> bool:
    return within(code, "Z80", "Z84")


@_by_code
def is_disease(code: str) -> bool:
    return not (is_symptom(code) or is_external_cause(code) or is_organism(code) or code[0] == "Z")


@_by_code
def is_never_first(code: str) -> bool:
    """An adverse effect and an underdosing follow what they caused, and severe sepsis its cause."""
    of_a_drug = within(code, "T36", "T50") and undotted(code)[4:6].strip("X")[-1:] in ("5", "6")
    return (
        is_external_cause(code)
        or is_organism(code)
        or is_status(code)
        or of_a_drug
        or code.startswith(SEVERE_SEPSIS)
    )


def explaining(symptom: str, diseases: Iterable[str]) -> list[str]:
    starts = _EXPLAINED_BY.get(symptom[:2], "")
    return [disease for disease in diseases if disease.startswith(starts)]


@_by_code
def _who_has(code: str, title: str) -> tuple[bool, bool, bool]:
    """Whether only the pregnant do, only women, and only men."""
    words = f"{title} {block_title(code)}".lower().replace(",", " ").split()
    pregnant = code.startswith(("O", "Z33", "Z34", "Z37", "Z3A"))
    female = pregnant or ("female" in words and "male" not in words)
    return pregnant, female, "male" in words and "female" not in words


def fits(code: str, title: str, sex: str | None, age: float | None) -> bool:
    pregnant, female, male = _who_has(code, title)
    if (female and sex == "male") or (male and sex == "female"):
        return False
    if age is None:
        return True
    youngest, oldest = _CHILDBEARING if pregnant else (0, _OLDEST_INFANT if code[0] == "P" else age)
    return youngest <= age <= oldest


@dataclass(frozen=True)
class Histories:
    family: str | None = None
    personal: str | None = None
    """Only for a disease that ends."""


@functools.cache
def _history_rows() -> list[tuple[str, str, Histories]]:
    """The narrowest first."""
    rows = []
    for line in data_lines(Path(__file__).parents[1] / "icd" / "histories.tsv"):
        diseases, *codes = line.split("\t")
        first, _, last = diseases.partition("-")
        rows.append((first, last or first, Histories(*(c if c != "-" else None for c in codes))))
    return sorted(rows, key=lambda row: (-len(row[0]), int(row[1][:3], 36) - int(row[0][:3], 36)))


@functools.cache
def _history_rows_of(letter: str) -> list[tuple[str, str, Histories]]:
    return [row for row in _history_rows() if row[0][0] <= letter <= row[1][0]]


@_by_code
def histories(code: str) -> Histories:
    found = (own for first, last, own in _history_rows_of(code[0]) if within(code, first, last))
    # A relative's "cáncer de colon intervenido" is worded as the patient's own history would be.
    same = (Histories(own.family) for _, _, own in _history_rows() if own.personal == code)
    return next(itertools.chain(found, same), Histories())
