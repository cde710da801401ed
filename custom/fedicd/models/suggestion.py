"""A ranked code, with the words that led to it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from fedicd.corpus.notes import Note
from fedicd.filing.sheet import Assertion, Sheet
from fedicd.filing.sheet import Evidence as Evidence
from fedicd.icd.diagnoses import DIAGNOSES
from fedicd.languages.rules import SectionKind

_LONGEST_QUOTE = 200


@dataclass(frozen=True)
class Parent:
    """A category or a letter, with the chance that the note has some code under it."""

    code: str
    score: float
    suggested: bool


@dataclass(frozen=True)
class Suggestion:
    code: str
    score: float
    suggested: bool
    """Whether the score reaches the model's threshold, and no more specific code's score does."""
    description: str
    evidence: list[Evidence]
    """Strongest first."""
    parents: list[Parent] = field(default_factory=list)
    """Nearest first, from a model that was trained with a `hierarchy`."""
    assertion: Assertion = "affirmed"
    billable: bool = False
    section: SectionKind | None = None


@dataclass(frozen=True)
class Prediction:
    codes: list[Suggestion]
    procedures: list[Suggestion] = field(default_factory=list)
    sheet: Sheet | None = None
    """None from a model of classes."""


Predictions = Iterable[tuple[Note, Prediction]]


def quotes(evidence: Iterable[Evidence], text: str) -> str:
    """Its words, on one line."""
    found = (" ".join(text[span.start : span.end].split()) for span in evidence)
    return " | ".join(
        quote if len(quote) <= _LONGEST_QUOTE else f"{quote[:_LONGEST_QUOTE]}…" for quote in found
    )


def displaced(suggestions: Sequence[Suggestion]) -> dict[str, str]:
    """Each ancestor of a suggested code, and the best suggestion that stands in its place."""
    chosen = (each.code for each in reversed(suggestions) if each.suggested)
    return {ancestor: code for code in chosen for ancestor in DIAGNOSES.ancestors(code)}
