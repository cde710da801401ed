"""Patients' identifiers, compared in a form that survives typing and spreadsheets."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from fedicd.corpus.reading import read_notes
from fedicd.corpus.source import Source

_FHIR_REFERENCE = re.compile(r"^(?:(?:.*/)?patient/|urn:uuid:|(?:https?|urn):.*\||\|)")
_WHOLE_NUMBER = re.compile(r"(\d+)[.,]0{1,2}")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:[.,' ]\d{3})+")
# Between digits it may part a centre from a number, and 1-23 is not 12-3.
_IDLE_HYPHEN = re.compile(r"(?<!\d)-|-(?!\d)")


def identifier_of(subject: str) -> str:
    """That of a note which names no patient is the note's id."""
    return subject.partition(":")[2]


def plain_identifier(identifier: str) -> str:
    """Without its case, leading zeros and punctuation."""
    text = _FHIR_REFERENCE.sub("", unicodedata.normalize("NFKC", identifier).strip().casefold())
    if number := _WHOLE_NUMBER.fullmatch(text):
        text = number[1]
    parts = re.findall(r"[^\W_]+", text)
    plain = "".join(parts) if _THOUSANDS.fullmatch(text) else _IDLE_HYPHEN.sub("", "-".join(parts))
    return plain.lstrip("0") or plain[:1] or text


def subjects_by_identifier(sources: Iterable[Source]) -> dict[str, set[str]]:
    """Everyone in these datasets, by their plain identifier."""
    found: dict[str, set[str]] = defaultdict(set)
    for subject in {note.subject for source in sources for note in read_notes(source)}:
        found[plain_identifier(identifier_of(subject))].add(subject)
    return dict(found)
