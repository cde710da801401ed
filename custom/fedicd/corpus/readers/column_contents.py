"""What the first values of a column look like."""

from collections.abc import Sequence
from typing import Any

from fedicd.corpus.readers.diagnoses import entries_of
from fedicd.errors import InputError
from fedicd.icd import spellings
from fedicd.icd.procedures import read_procedures
from fedicd.tables.table import as_text

_PROSE_WORDS = 8


def holds_codes(values: Sequence[Any]) -> bool:
    """Whether most of the values hold a diagnosis, or an id of that shape such as P001."""
    holding = 0
    for value in values:
        entries = [entry for entry in entries_of(value) if len(entry) < 2000]
        try:
            holding += any(spellings.read_codes(entry, "icd10gm").codes for entry in entries)
        except InputError:
            continue
    return 2 * holding > len(values)


def has_dots(values: Sequence[Any]) -> bool:
    return any("." in entry for value in values for entry in entries_of(value))


def mean_words(values: Sequence[Any]) -> float:
    return sum(len(as_text(value)[:2000].split()) for value in values) / max(len(values), 1)


def is_prose(values: Sequence[Any]) -> bool:
    return mean_words(values) >= _PROSE_WORDS


def only_words(values: Sequence[Any]) -> bool:
    """A diagnosis written out, where even an ICD-9 code or a damaged one would have digits."""
    entries = [entry for value in values for entry in entries_of(value)]
    wordy = sum(
        not any(map(str.isdigit, entry.split()[0])) and not read_procedures(entry).codes
        for entry in entries
        if entry.strip() and not spellings.is_empty(entry.strip())
    )
    return 2 * wordy > len(entries) and not holds_codes(values)
