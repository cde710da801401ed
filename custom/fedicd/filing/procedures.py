"""The sheet's procedures: those that were done in this stay, whole, and on the right side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fedicd.filing.mentions import Mentions
from fedicd.filing.sheet import MOST_OPTIONS, REASONS, Change, Evidence, Question, Scored
from fedicd.filing.vocabulary import vocabulary
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.pcs import WHOLE, Axes
from fedicd.languages.filing import Side

_NOT_THIS_STAY = {"history": "past", "medication": "past", "plan": "hypothetical"}


@dataclass
class Procedures:
    filed: dict[str, list[Evidence]] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)


class ProcedureDrafter:
    def __init__(self, catalogue: Catalogue) -> None:
        self._table: Mapping[str, str] = catalogue.procedure_titles
        self._axes = Axes(catalogue.procedure_wordings)

    def is_billable(self, code: str) -> bool:
        return len(code) == WHOLE and (code in self._table or not self._table)

    def draft(self, mentions: Mentions, ranked: Sequence[Scored]) -> Procedures:
        """`mentions` are those of procedures alone."""
        found = Procedures()
        for scored in (own for own in ranked if own.suggested):
            code, named = scored.code, mentions.of(scored)
            objections = [
                assertion
                if (assertion := mentions.assertion(own)) not in ("affirmed", "uncertain")
                else _NOT_THIS_STAY.get(mentions.section(own) or "")
                for own in named
            ]
            done = [own for own, objection in zip(named, objections, strict=True) if not objection]
            evidence = mentions.quotes(done or named)
            if named and not done:
                rule = str(objections[0])
                found.changes.append(Change(code, rule, "removed", None, REASONS[rule], evidence))
                continue
            sides = {mentions.context(own).side for own in done} - {None}
            whole = self._on_side(code, sides.pop()) if len(sides) == 1 else code  # type: ignore[arg-type]
            if whole and self.is_billable(whole):
                found.filed.setdefault(whole, evidence)
                if whole != code:
                    found.changes.append(
                        Change(code, "side", "replaced", whole, REASONS["side"], evidence)
                    )
                continue
            rule = "side" if not whole else "partial" if len(whole) < WHOLE else "edition"
            found.changes.append(Change(code, rule, "removed", None, REASONS[rule], evidence))
            options = [own for own in self._table if whole and own.startswith(whole)]
            if all(own.code != (whole or code) for own in found.questions):
                asked = "Which whole code is it?"
                found.questions.append(
                    Question(whole or code, "procedure", asked, options[:MOST_OPTIONS], evidence)
                )
        found.questions = [
            own
            for own in found.questions
            if not any(code.startswith(own.code) for code in found.filed)
        ]
        return found

    def _on_side(self, code: str, side: Side) -> str | None:
        """None if the code contradicts the note, and no other is known."""

        def side_of(own: str) -> Side | None:
            return vocabulary("es").forms(word).side if (word := self._axes.side(own)) else None

        if side_of(code) in (None, side):
            return code
        twins = [own for own in self._axes.on_other_sides(code) if side_of(own) == side]
        return twins[0] if twins else code if side == "bilateral" else None
