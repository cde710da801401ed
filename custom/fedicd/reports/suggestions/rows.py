"""A prediction as one list for a coder: the sheet, its questions, and the model's other codes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from fedicd.filing.sheet import Change, Evidence, Question, Sheet
from fedicd.models.suggestion import Prediction, Suggestion, displaced

_OPTIONS_SHOWN = 6

Role = Literal["principal", "diagnosis", "procedure", "question", ""]


@dataclass(frozen=True)
class Row:
    role: Role
    """Empty if it is not on the sheet."""
    code: str
    description: str
    evidence: list[Evidence]
    remark: str
    is_procedure: bool
    ranked: Suggestion | None = None
    question: Question | None = None


def rows_of(prediction: Prediction) -> Iterator[Row]:
    """Each of the model's codes is in just one."""
    sheet = prediction.sheet or Sheet()
    ranked = {
        (is_procedure, own.code): own
        for is_procedure, listed in ((False, prediction.codes), (True, prediction.procedures))
        for own in listed
    }
    for place, entry in enumerate(sheet.entries):
        is_procedure = place >= len(sheet.diagnoses)
        role: Role = "procedure" if is_procedure else "diagnosis" if place else "principal"
        remark = " ".join(dict.fromkeys(_arrival(own, entry.code) for own in sheet.changes)).strip()
        found = ranked.pop((is_procedure, entry.code), None)
        yield Row(role, entry.code, entry.description, entry.evidence, remark, is_procedure, found)
    for question in sheet.questions:
        is_procedure = question.about == "procedure"
        yield Row(
            "question",
            question.code,
            question.description,
            question.evidence,
            _asked(question),
            is_procedure,
            question=question,
        )
    departures = {own.code: _departure(own) for own in sheet.changes if own.action != "added"}
    instead = displaced(prediction.codes)
    for (is_procedure, code), own in ranked.items():
        remark = f"The more specific {instead[code]} is suggested." if code in instead else ""
        remark = departures.get(code, "") if own.suggested else remark
        yield Row("", code, own.description, own.evidence, remark, is_procedure, own)


def _arrival(change: Change, code: str) -> str:
    if change.action == "added" and change.code == code:
        return f"Added. {change.reason}"
    return (
        f"In place of {change.code}." if change.action == "replaced" and change.by == code else ""
    )


def _departure(change: Change) -> str:
    if change.action == "replaced":
        return f"Replaced by {change.by}. {change.reason}"
    return f"{change.reason} See {change.by}." if change.by else change.reason


def _asked(question: Question) -> str:
    more = "…" * (len(question.options) > _OPTIONS_SHOWN)
    return f"{question.question} {', '.join(question.options[:_OPTIONS_SHOWN])}{more}".strip()
