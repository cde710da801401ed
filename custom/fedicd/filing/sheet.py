"""A coding sheet: what to file for a note, what the rules changed, and what they ask the coder."""

from dataclasses import dataclass, field
from typing import Literal

Assertion = Literal["affirmed", "uncertain", "past", "family", "hypothetical", "denied"]

MOST_OPTIONS = 40
REASONS = {
    "denied": "The note denies it.",
    "family": "It is a relative's.",
    "hypothetical": "The note names it only as something that might happen.",
    "past": "It is over.",
    "uncertain": "It is only suspected, and not a diagnosis at discharge that may be coded so.",
    "not_stated": "The note lists its diagnoses, and this is not among them.",
    "same_words": "Another code stands for the same words.",
    "stated": "The note states it.",
    "long_term_drug": "The patient takes this for the long term.",
    "not_long_term": "The note does not have the patient on this for the long term.",
    "complete": "It lacked characters, or the note is more specific.",
    "side": "The note names another side, or none.",
    "not_billable": "The note does not settle a billable code for it.",
    "edition": "This edition does not have it.",
    "sex_or_age": "It does not fit the patient's sex or age.",
    "combination": "One code covers it together with another diagnosis.",
    "excludes1": "An Excludes1 note forbids it beside another code.",
    "sibling": "A more specific code says the same.",
    "symptom": "It is a symptom that a diagnosis explains.",
    "use_additional": "Another code asks for it: “use additional code”.",
    "code_first": "Another code asks for it: “code first”.",
    "partial": "It is not a whole procedure code.",
}


@dataclass(frozen=True)
class Evidence:
    """Characters of the text as given: `text[start:end]`."""

    start: int
    end: int


@dataclass(frozen=True)
class Entry:
    code: str
    description: str
    evidence: list[Evidence]


@dataclass(frozen=True)
class Change:
    """How the sheet differs from what the model suggests."""

    code: str
    rule: str
    action: Literal["removed", "replaced", "added"]
    by: str | None
    """The code on the sheet that replaces it, or because of which it went or came."""
    reason: str
    evidence: list[Evidence]


@dataclass(frozen=True)
class Question:
    code: str
    about: Literal["side", "code", "code_first", "principal", "procedure"]
    question: str
    options: list[str]
    """Whole codes that would answer it, if they are known."""
    evidence: list[Evidence]
    description: str = ""


@dataclass(frozen=True)
class Sheet:
    principal: str | None = None
    diagnoses: list[str] = field(default_factory=list)
    """The principal comes first."""
    procedures: list[str] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    """The title and evidence of each diagnosis, and then of each procedure."""


@dataclass(frozen=True)
class Scored:
    """A code as the model ranks it."""

    code: str
    score: float
    suggested: bool
    evidence: list[Evidence]
