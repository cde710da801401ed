"""A ranked code, with the words that led to it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from fedicd.corpus.notes import Note
from fedicd.icd.diagnoses import DIAGNOSES

_LONGEST_QUOTE = 200


@dataclass(frozen=True)
class Evidence:
    """Characters of the text as given: `text[start:end]`."""

    start: int
    end: int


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

    def quotes(self, text: str) -> str:
        """The evidence's words, on one line."""
        quotes = (" ".join(text[span.start : span.end].split()) for span in self.evidence)
        return " | ".join(
            quote if len(quote) <= _LONGEST_QUOTE else f"{quote[:_LONGEST_QUOTE]}…"
            for quote in quotes
        )


Predictions = Iterable[tuple[Note, Sequence[Suggestion]]]


def displaced(suggestions: Sequence[Suggestion]) -> dict[str, str]:
    """Each ancestor of a suggested code, and the best suggestion that stands in its place."""
    chosen = (each.code for each in reversed(suggestions) if each.suggested)
    return {ancestor: code for code in chosen for ancestor in DIAGNOSES.ancestors(code)}
