"""The sheet's procedures: those that were done in this stay, whole, and on the right side."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from fedicd.filing.mentions import Mentions
from fedicd.filing.sheet import MOST_OPTIONS, REASONS, Change, Evidence, Question, Scored
from fedicd.filing.terms import Mention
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
        suggested = {own.code for own in ranked if own.suggested}
        for scored in (own for own in ranked if own.suggested):
            code, named = scored.code, mentions.of(scored)
            objections = [_objection(mentions, own) for own in named]
            done = [own for own, objection in zip(named, objections, strict=True) if not objection]
            evidence = mentions.quotes(done or named)
            if named and not done:
                rule = str(objections[0])
                found.changes.append(Change(code, rule, "removed", None, REASONS[rule], evidence))
                continue
            sides = list({side for own in done if (side := mentions.context(own).side)})
            whole = self._on_side(code, sides[0]) if len(sides) == 1 else code
            if not sides and (twins := self._in_doubt(code, suggested, mentions.report.sides)):
                found.changes.append(
                    Change(code, "side", "removed", None, REASONS["side"], evidence)
                )
                if all(own.options != twins for own in found.questions):
                    found.questions.append(
                        Question(code, "procedure", "Which side?", twins, evidence)
                    )
                continue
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

    def _side_of(self, code: str) -> Side | None:
        return vocabulary("es").forms(word).side if (word := self._axes.side(code)) else None

    def _on_side(self, code: str, side: Side) -> str | None:
        """None if the code contradicts the note, and no other is known."""
        if self._side_of(code) in (None, side):
            return code
        twins = [own for own in self._axes.on_other_sides(code) if self._side_of(own) == side]
        return twins[0] if twins else code if side == "bilateral" else None

    def _in_doubt(
        self, code: str, suggested: set[str], named: Collection[Side | None]
    ) -> list[str]:
        """The code on each side, if the model wants two of them or the note names only another."""
        side = self._side_of(code)
        twins = self._axes.on_other_sides(code) if side else []
        doubted = len(suggested.intersection(twins)) > 1 or (named and side not in named)
        return twins if doubted and len(twins) > 1 else []


def _objection(mentions: Mentions, mention: Mention) -> str | None:
    assertion = mentions.assertion(mention)
    # Outside the history, "intervenido mediante" tells of this stay.
    operated = assertion == "past" and mentions.report.cues[mention.places[0]] == "ended"
    if assertion in ("affirmed", "uncertain") or (operated and mentions.section(mention)):
        return _NOT_THIS_STAY.get(mentions.section(mention) or "")
    return assertion
