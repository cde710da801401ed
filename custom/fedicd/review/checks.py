"""The rules on a coder's sheet. Only what could not be filed at all stops a signature."""

import functools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus

from fedicd.filing import guidelines
from fedicd.filing.completion import Completer
from fedicd.filing.draft import Draft
from fedicd.filing.report import Report
from fedicd.filing.rules import Rules
from fedicd.filing.vocabulary import vocabulary
from fedicd.icd.codes import parse_code
from fedicd.icd.instructions import instruction_on
from fedicd.icd.procedures import parse_procedure
from fedicd.languages.rules import ENGLISH
from fedicd.reports.translation import translatable
from fedicd.review.codebook import Codebook, Kind, bare
from fedicd.review.refusal import Refusal, worded
from fedicd.review.sheet import Line, Worksheet

# The rules between codes take the square of their number.
_MOST_COMPARED = 60
# A note gives the patient's sex and age in its first words.
_OPENING = 1500
# Of the notes that coders have open. Most edits change neither the codes nor the patient.
_REMEMBERED = 256

_WARNINGS = {
    "empty": translatable("The sheet has no diagnosis."),
    "no_principal": translatable("No diagnosis is the principal."),
    "never_first": translatable("%(code)s cannot be the principal diagnosis."),
    "order": translatable("%(other)s is coded before %(code)s, so %(code)s is not the principal."),
    "not_billable": translatable("%(code)s is not a whole code of this edition."),
    "sex_or_age": translatable("%(code)s does not fit the patient's sex or age."),
    "excludes1": translatable("An Excludes1 note forbids %(code)s beside %(other)s."),
    "sibling": translatable("%(other)s already says all that %(code)s does."),
    "combination": translatable("%(other)s covers %(code)s together with another diagnosis."),
    "code_first": translatable("%(code)s needs the disease that underlies it."),
}


@dataclass(frozen=True)
class Doubt:
    rule: str
    code: str | None = None
    other: str | None = None

    def as_fields(self, language: str) -> dict[str, str | None]:
        return vars(self) | {
            "message": worded(language, _WARNINGS[self.rule], code=self.code, other=self.other)
        }


def spelt(kind: Kind, typed: str) -> str:
    code = (parse_code if kind == "diagnosis" else parse_procedure)(bare(typed))
    if code is None:
        raise _unfit(
            translatable("%(code)s is not a diagnosis code, such as E11.9.")
            if kind == "diagnosis"
            else translatable("%(code)s is not a procedure code, such as 0QS636Z."),
            typed,
        )
    return code


def tidied(sheet: Worksheet, text: str, codebook: Codebook, known: set[str]) -> Worksheet:
    """With each code in its one spelling. The `known` ones were on the sheet before."""

    def lines(kind: Kind, given: list[Line]) -> list[Line]:
        found = [line.model_copy(update={"code": spelt(kind, line.code)}) for line in given]
        for code, count in Counter(line.code for line in found).items():
            if count > 1:
                raise _unfit(translatable("%(code)s is on the sheet twice. Give it once."), code)
            if code not in known and not codebook.exists(kind, code):
                raise _unfit(translatable("This edition has no code %(code)s. Check it."), code)
        for line in found:
            if not all(span.start < span.end <= len(text) for span in line.evidence):
                message = translatable("The evidence for %(code)s is not within the note's text.")
                raise _unfit(message, line.code)
        return found

    diagnoses = lines("diagnosis", sheet.diagnoses)
    principal = sheet.principal and spelt("diagnosis", sheet.principal)
    if principal and principal not in {line.code for line in diagnoses}:
        raise _unfit(translatable("The principal, %(code)s, must be among the codes."), principal)
    procedures = None if sheet.procedures is None else lines("procedure", sheet.procedures)
    return Worksheet(
        diagnoses=diagnoses, principal=principal, procedures=procedures, answered=sheet.answered
    )


def doubts(sheet: Worksheet, text: str, codebook: Codebook) -> list[Doubt]:
    return list(dict.fromkeys(_doubts(sheet, text, codebook)))


def prepare(codebook: Codebook) -> None:
    """Loads the rules, so that the first edit need not wait for them."""
    # Or they would keep an earlier model's catalogue in memory.
    _patient.cache_clear()
    _between.cache_clear()
    doubts(Worksheet(diagnoses=[Line(code="I10"), Line(code="E11.9")]), "Varón.", codebook)


def _doubts(sheet: Worksheet, text: str, codebook: Codebook) -> Iterator[Doubt]:
    edition, codes, principal = codebook.edition, sheet.codes[:_MOST_COMPARED], sheet.principal
    if principal is None:
        yield Doubt("no_principal" if codes else "empty")
    elif edition.is_clinical_modification:
        if guidelines.is_never_first(principal):
            yield Doubt("never_first", principal)
        for other in codes[1:]:
            if instruction_on(principal, "codeFirst", other) and not guidelines.is_never_first(
                other
            ):
                yield Doubt("order", principal, other)
    yield from (Doubt("not_billable", c) for c in sheet.codes if not edition.is_billable(c))
    for code in sheet.procedure_codes or ():
        if not codebook.is_billable("procedure", code):
            yield Doubt("not_billable", code)
    patient = _patient(text[:_OPENING], codebook)
    for code in codes:
        if not guidelines.fits(code, edition.title(code), *patient):
            yield Doubt("sex_or_age", code)
    if edition.is_clinical_modification:
        yield from _between(tuple(codes), codebook)


@functools.lru_cache(_REMEMBERED)
def _patient(opening: str, codebook: Codebook) -> tuple[str | None, float | None]:
    return Report(opening, codebook.catalogue.note_languages).patient


@functools.lru_cache(_REMEMBERED)
def _between(codes: tuple[str, ...], codebook: Codebook) -> list[Doubt]:
    return list(_by_rules(codes, _rules(codebook)))


def _by_rules(codes: tuple[str, ...], rules: Rules) -> Iterator[Doubt]:
    """What the rules would change, had the model suggested these codes."""
    draft = Draft()
    for code in codes:
        draft.add(code, "stated", [])
    yield from (Doubt("code_first", code) for code in rules.lacking_underlying(draft))
    for code in codes:
        for other in codes:
            if other != code and instruction_on(code, "excludes1", other):
                yield Doubt("excludes1", *sorted([code, other], key=codes.index, reverse=True))
    rules.settle(draft, lambda code: 1.0)
    for code in codes:
        if code not in draft and (fate := draft.fate(code)).replaced:
            yield Doubt("sibling" if fate.rule == "sibling" else "combination", code, fate.by)


@functools.lru_cache(maxsize=2)
def _rules(codebook: Codebook) -> Rules:
    return Rules(codebook.edition, Completer(codebook.edition, vocabulary(ENGLISH)))


def _unfit(message: str, code: str) -> Refusal:
    return Refusal(HTTPStatus.UNPROCESSABLE_ENTITY, message, code=code)
