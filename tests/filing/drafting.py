"""Sheets from given suggestions, with no model."""

import functools

from fedicd.filing.drafter import Drafter
from fedicd.filing.sheet import Evidence, Scored
from fedicd.icd.catalogue import Catalogue
from fedicd.languages.rules import builtin_procedure_wordings


@functools.cache
def builtin():
    wordings = builtin_procedure_wordings(["es"])
    return Drafter(Catalogue({}, {}, procedure_wordings=wordings), "icd10cm")


def suggested(text, found, score=0.8):
    """`found` has the words that are each code's evidence, if any."""
    spans = {
        code: [Evidence(text.index(words), text.index(words) + len(words))] if words else []
        for code, words in found.items()
    }
    return [Scored(code, score, True, evidence) for code, evidence in spans.items()]


def sheet_of(text, codes=None, procedures=None, drafter=None):
    drafter, ranked = drafter or builtin(), suggested(text, codes or {})
    return drafter.draft(drafter.read(text, ranked), ranked, suggested(text, procedures or {}))


def rules_of(sheet):
    return {change.code: (change.rule, change.action, change.by) for change in sheet.changes}
