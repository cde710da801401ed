"""Whether a mention is one to code: affirmed, of this patient, now, and where diagnoses stand."""

from collections.abc import Sequence

from fedicd.filing import guidelines
from fedicd.filing.mentions import Mentions
from fedicd.filing.report import BACKGROUND_SECTIONS, DIAGNOSIS_SECTIONS
from fedicd.filing.sheet import Scored
from fedicd.filing.terms import WORDED, Mention
from fedicd.filing.vocabulary import has_any
from fedicd.icd.edition import Edition

# From this score a disease stands, although the note does not list it or words it as another.
_SURE = 0.9
# Where a note lists no diagnoses, the model must give a term's category at least this.
_PLAUSIBLE = 0.05
# Painkillers are mostly prescribed at discharge for some days.
_SELDOM_LONG_TERM = ("Z79.1", "Z79.891")


class Eligibility:
    def __init__(self, mentions: Mentions, ranked: Sequence[Scored], edition: Edition) -> None:
        self._mentions, self._report, self._edition = mentions, mentions.report, edition
        self._rules = mentions.report.vocabulary.rules
        self._suggested = {own.code: own.score for own in ranked if own.suggested}
        self._by_category = {own.code[:3]: own.score for own in reversed(ranked)}

    def score(self, code: str) -> float:
        """The best in its category."""
        return self._by_category.get(code[:3], 0.0)

    def is_sure(self, code: str) -> bool:
        return self._suggested.get(code, 0) >= _SURE

    def objection(self, mention: Mention) -> str | None:
        """The rule that keeps it off the sheet."""
        code, assertion = mention.code, self._mentions.assertion(mention)
        section, lists = self._mentions.section(mention), self._report.lists_diagnoses
        if assertion in ("denied", "hypothetical"):
            return assertion
        if assertion == "uncertain":
            final = section in DIAGNOSIS_SECTIONS or not (
                lists or self._mentions.is_refuted(mention)
            )
            if not final or code.startswith(guidelines.NEVER_IF_UNCERTAIN):
                return "uncertain"
        # Its only evidence is a word that says too little.
        if (
            mention.places
            and not mention.quality
            and not (self.is_sure(code) and guidelines.is_disease(code))
        ):
            return "not_stated"
        if mention.source == "drug":
            return None if self._is_long_term(mention) else "not_long_term"
        if section in (*DIAGNOSIS_SECTIONS, "history", "family"):
            return None
        # As in "con antecedentes de HTA", where the history has no heading of its own.
        if assertion == "past" and section in ("course", None) and mention.source in WORDED:
            return None
        if lists or section == "plan":
            # A finding is no diagnosis until a doctor states it: section III.B of the guidelines.
            told = section in ("course", None) and guidelines.is_disease(code)
            return None if self.is_sure(code) and (told or not mention.places) else "not_stated"
        by_a_term = mention.source in ("synonym", "wording") and self.score(code) >= _PLAUSIBLE
        return (
            None
            if code in self._suggested or by_a_term or mention.source == "filing"
            else "not_stated"
        )

    def _is_long_term(self, mention: Mention) -> bool:
        section, first = self._mentions.section(mention), mention.places[0]
        tokens, place = self._report.said[first].tokens, self._report.token(first)
        end = next((n for n in range(place, len(tokens)) if tokens[n] == ","), len(tokens))
        if has_any(tokens[:end], self._rules.not_taken):
            return False
        if section in BACKGROUND_SECTIONS:
            return True
        if has_any(tokens[place:end], self._rules.brief):
            return False
        if section == "plan":
            return mention.code not in _SELDOM_LONG_TERM
        return section in DIAGNOSIS_SECTIONS or has_any(tokens[:place], self._rules.taken)

    def is_over(self, mention: Mention) -> bool:
        """A chronic disease is not, however long ago it began."""
        code, report = mention.code, self._report
        if code[0] == "Z" or not mention.places:
            return False
        first = mention.places[0]
        section, cue = report.sections[first], report.cues[first]
        past = report.assertions[first] == "past"
        if section in DIAGNOSIS_SECTIONS:
            # There, "operated on" and "resolved" tell of this stay.
            return cue == "past" and bool(guidelines.histories(code).personal)
        if code.startswith(("C", "D0")):
            return past and not has_any(report.said[first].tokens, self._rules.ongoing)
        if code[0] == "F":
            # A habit that the history names goes on, unless it is said to have ended.
            return cue == "ended"
        return cue == "ended" or ((past or section == "history") and self._ends(code))

    def _ends(self, code: str) -> bool:
        return (
            code[0] in "OPSTVWXY"
            or bool(guidelines.histories(code).personal)
            or "acute" in self._edition.title(code).lower().split()
        )

    def may_become_history(self, mention: Mention) -> bool:
        believed = mention.source not in ("model", "english") or self.is_sure(mention.code)
        stated = self._mentions.section(mention) not in ("tests", "plan", "examination")
        tokens = self._report.said[mention.places[0]].tokens if mention.places else []
        stated &= (
            not has_any(tokens, self._rules.partners)
            or self._mentions.assertion(mention) != "family"
        )
        return believed and stated and self._edition.is_clinical_modification

    def is_current(self, code: str) -> bool:
        """Whether the note lists its category among this stay's diagnoses."""
        return any(
            self._mentions.section(own) in DIAGNOSIS_SECTIONS and not self.is_over(own)
            for own in self._mentions.in_category(code)
        )
