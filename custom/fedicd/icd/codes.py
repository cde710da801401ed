"""How a code is spelt, and where it sits in the hierarchy."""

import re
import string
from collections.abc import Iterable, Iterator
from typing import Literal

Level = Literal["letter", "category", "full"]
# ICD-10-CM, which is also Spain's CIE-10-ES; the WHO's own edition; and the German modification.
System = Literal["icd10cm", "icd10who", "icd10gm"]

ALPHABET = string.digits + string.ascii_uppercase
LONGEST = 7

# QA0 is the one ICD-10-CM category whose second character is a letter.
CATEGORIES = sorted(
    [a + b + c for a in string.ascii_uppercase for b in string.digits for c in ALPHABET]
    + [f"QA{digit}" for digit in string.digits]
)
_CODE = re.compile(r"([A-Z][0-9][0-9A-Z]|QA[0-9])\.?([0-9A-Z]{0,4})")


def parse_code(spelling: str) -> str | None:
    """The code in upper case with its dot, or None if it does not have a code's shape."""
    spelling = spelling.strip()
    match = _CODE.fullmatch(spelling.upper()) if spelling.isascii() else None
    return dotted(match[1] + match[2]) if match else None


def parse_label(spelling: str) -> str | None:
    """A code, or the single letter that stands for its codes at the `letter` level."""
    letter = spelling.strip()
    return letter.upper() if re.fullmatch("[A-Za-z]", letter) else parse_code(spelling)


def is_label(code: str) -> bool:
    """In its exact spelling. Three digits stand for a class."""
    return parse_label(code) == code or re.fullmatch("[0-9]{3}", code) is not None


def dotted(characters: str) -> str:
    return f"{characters[:3]}.{characters[3:]}" if len(characters) > 3 else characters


def undotted(code: str) -> str:
    return code.replace(".", "")


def at_level(code: str, level: Level) -> str:
    return code[: {"letter": 1, "category": 3, "full": None}[level]]


def all_at_level(codes: Iterable[str], level: Level) -> frozenset[str]:
    return frozenset(at_level(code, level) for code in codes)


def lineage(code: str) -> Iterator[str]:
    """The code, then each shorter prefix down to its category."""
    characters = undotted(code)
    yield code
    for length in range(len(characters) - 1, 2, -1):
        yield dotted(characters[:length])


def to_number(code: str) -> int:
    """The code as an integer under 2^37, for use as a key in a sparse sum."""
    number = 0
    for character in undotted(code):
        number = number * 37 + ALPHABET.index(character) + 1
    return number


def from_number(number: int) -> str:
    characters = ""
    while number:
        number, digit = divmod(number, 37)
        characters = ALPHABET[digit - 1] + characters
    return dotted(characters)
