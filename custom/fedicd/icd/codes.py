"""How a diagnosis code is spelt."""

import re
from typing import Literal

Level = Literal["letter", "category", "full"]
# ICD-10-CM, which is also Spain's CIE-10-ES; the WHO's own edition; and the German modification.
System = Literal["icd10cm", "icd10who", "icd10gm"]

LONGEST = 7

# QA0 is the one ICD-10-CM category whose second character is a letter.
CATEGORY = "[A-Z][0-9][0-9A-Z]|QA[0-9]"
_CODE = re.compile(rf"({CATEGORY})\.?([0-9A-Z]{{0,4}})")


def parse_code(spelling: str) -> str | None:
    """The code in upper case with its dot, or None if it does not have a code's shape."""
    spelling = spelling.strip()
    match = _CODE.fullmatch(spelling.upper()) if spelling.isascii() else None
    return dotted(match[1] + match[2]) if match else None


def dotted(characters: str) -> str:
    return f"{characters[:3]}.{characters[3:]}" if len(characters) > 3 else characters


def undotted(label: str) -> str:
    return label.replace(".", "")


def within(code: str, first: str, last: str) -> bool:
    """A range has every code under either of its ends."""
    return first <= code[: len(first)] and code[: len(last)] <= last
