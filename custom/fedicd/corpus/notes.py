"""Notes in JSON Lines. Errors name the file and line, and are for the local user only."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fedicd.errors import InputError
from fedicd.files import is_unicode, read_lines
from fedicd.icd.codes import parse_code

SplitName = Literal["train", "validation", "test"]

_SPLITS: dict[str, SplitName] = {
    "train": "train",
    "validation": "validation",
    "dev": "validation",
    "test": "test",
}

# Ignoring one of these would silently leave a note uncoded, or count one patient many times.
_MISNAMED = {
    "codes": ("code", "labels", "codigos", "códigos"),
    "patient": ("patient_id", "patientid", "subject_id", "paciente", "nhc"),
}


@dataclass(frozen=True, order=True)
class Mention:
    """The characters that a coder marked for a code. A mention may be in several pieces."""

    code: str
    spans: tuple[tuple[int, int], ...]


@dataclass(frozen=True, repr=False)
class Note:
    """One clinical note. It has no repr, so that a traceback or a log cannot show it."""

    id: str
    text: str
    codes: tuple[str, ...] | None = None
    patient: str | None = None
    split: SplitName | None = None
    date: str | None = None
    """As YYYY-MM-DD, or just YYYY-MM or YYYY."""
    service: str | None = None
    label: str | None = None
    """Its one class, for single-label classification."""
    evidence: tuple[Mention, ...] = ()

    @property
    def subject(self) -> str:
        """Whom the note is about. A note with no patient counts as a patient of its own."""
        return f"note:{self.id}" if self.patient is None else f"patient:{self.patient}"


def is_patient(subject: str) -> bool:
    return subject.startswith("patient:")


def read_notes(path: Path) -> Iterator[Note]:
    first_lines: dict[str, int] = {}
    for number, line in read_lines(path):
        if not line.strip():
            continue
        try:
            note = _parse(line)
            if first_lines.setdefault(note.id, number) != number:
                raise InputError(
                    f"the id {note.id[:40]!r} is also on line {first_lines[note.id]}. "
                    "Give each note its own id."
                )
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
        yield note
    if not first_lines:
        raise InputError(f"{path} holds no notes. Write one JSON object on each line.")


def _parse(line: str) -> Note:
    try:
        row = json.loads(line, object_pairs_hook=_fields)
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict):
        raise InputError(
            'this is not a JSON object. Write each note on one line: {"id": "n1", "text": "..."}.'
        )
    for field, spellings in _MISNAMED.items():
        for spelling in spellings:
            if spelling in row and field not in row:
                raise InputError(f"found `{spelling}` but no `{field}`. Rename it to `{field}`.")
    identifier, text = _identifier(row, "id"), row.get("text")
    if identifier is None:
        raise InputError("`id` is missing. Give each note an id.")
    if not isinstance(text, str):
        raise InputError("`text` is missing or is not a string. Give each note its text.")
    if not is_unicode(identifier + text):
        raise InputError("a \\u escape is half of a character. Export the notes again as UTF-8.")
    return Note(identifier, text, _codes(row), _identifier(row, "patient"), _split(row))


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {key.strip().lower(): value for key, value in pairs}
    if len(fields) != len(pairs):
        raise InputError("a field appears twice in one object. Keep one.")
    return fields


def _identifier(row: dict[str, Any], field: str) -> str | None:
    value = row.get(field)
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise InputError(f"`{field}` is neither a string nor a whole number. Export it as text.")
    # " p1" and "p1" must be one patient, while a note's id is echoed back exactly as given.
    return str(value).strip() if field == "patient" else str(value)


def _codes(row: dict[str, Any]) -> tuple[str, ...] | None:
    spellings = row.get("codes")
    if spellings is None:
        return None
    if not isinstance(spellings, list):
        raise InputError('`codes` is not a list. Write it as ["E11.9", "I10"].')
    codes = set()
    for position, spelling in enumerate(spellings, 1):
        code = parse_code(spelling) if isinstance(spelling, str) else None
        if code is None:
            raise InputError(
                f"code {position}, {str(spelling)[:12]!r}, is not an ICD-10 diagnosis code "
                "such as E11.9. Correct or remove it."
            )
        codes.add(code)
    return tuple(sorted(codes))


def _split(row: dict[str, Any]) -> SplitName | None:
    name = str(row["split"] if row.get("split") is not None else "").strip().lower()
    if name and name not in _SPLITS:
        raise InputError("`split` is not train, validation or test. Correct or remove it.")
    return _SPLITS.get(name)
