"""A note, whichever file it came from."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

from fedicd.icd.label_system import LabelSystem

SplitName = Literal["train", "validation", "test"]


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
    principal: str | None = None
    """One of its `codes`."""
    procedures: tuple[str, ...] | None = None

    @property
    def subject(self) -> str:
        """Whom the note is about. A note with no patient counts as a patient of its own."""
        return f"note:{self.id}" if self.patient is None else f"patient:{self.patient}"

    @property
    def has_text(self) -> bool:
        return any(map(str.isalnum, self.text))


Placed = tuple[str, Note]
"""A note, after the file and row that it came from."""


def is_patient(subject: str) -> bool:
    return subject.startswith("patient:")


def labelled(notes: Iterable[Note], system: LabelSystem) -> Iterator[Note]:
    """With the system's labels as their `codes`, which is all that training and scoring read."""
    for note in notes:
        gold = system.gold(note)
        marked = {*(gold or ()), *(note.procedures or ())}
        evidence = tuple(mention for mention in note.evidence if mention.code in marked)
        # Unlike `replace`, a copy leaves on disk a text that is there.
        own = copy.copy(note)
        object.__setattr__(own, "codes", gold)
        object.__setattr__(own, "evidence", evidence)
        yield own


class _OfAPatient(Protocol):
    @property
    def subject(self) -> str: ...


Own = TypeVar("Own", bound=_OfAPatient)


def in_parts(notes: Iterable[Own], patients: int) -> list[list[Own]]:
    """Each has all the notes of so many patients."""
    parts: list[list[Own]] = []
    numbers: dict[str, int] = {}
    for note in notes:
        number = numbers.setdefault(note.subject, len(numbers)) // patients
        if number == len(parts):
            parts.append([])
        parts[number].append(note)
    return parts
