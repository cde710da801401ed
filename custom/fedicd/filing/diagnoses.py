"""Which of a note's mentions go on the sheet, and as which codes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fedicd.filing import guidelines
from fedicd.filing.completion import Completer, Context
from fedicd.filing.draft import Draft, Fate
from fedicd.filing.mentions import Mentions
from fedicd.filing.report import DIAGNOSIS_SECTIONS
from fedicd.filing.rules import Rules
from fedicd.filing.sheet import Question, Scored
from fedicd.filing.terms import Mention
from fedicd.filing.titles import parse_title
from fedicd.filing.vocabulary import has_any, vocabulary
from fedicd.icd.codes import dotted
from fedicd.icd.edition import Edition
from fedicd.icd.instructions import instructions
from fedicd.languages.rules import ENGLISH

_BACKGROUND = ("history", "medication")
# From this score, a suggestion stands although the note words it as something else or unlisted.
_SURE = 0.9
# Where a note lists no diagnoses, the model must give a term's code at least this.
_PLAUSIBLE = 0.05
_MOST_OPTIONS = 40


class Diagnoses:
    """Of one note."""

    def __init__(
        self, mentions: Mentions, ranked: Sequence[Scored], edition: Edition, completer: Completer
    ) -> None:
        self._mentions, self._report = mentions, mentions.report
        self._edition, self._completer = edition, completer
        self._rules = Rules(edition, completer)
        self._scores: dict[str, float] = {}
        for own in reversed(ranked):
            self._scores |= dict.fromkeys([own.code, own.code[:3] + "*"], own.score)
        self._suggested = {own.code for own in ranked if own.suggested}
        self.draft = Draft()
        self._open: dict[str, tuple[list[str], list[Mention]]] = {}
        """Codes that the note does not settle, with their options."""
        self._sides: dict[str, list[str]] = {}

        waiting = [own for own in mentions.all if not self._take(own)]
        for mention in mentions.rivalled:
            self._give_way(mention)
        self._add_causes(waiting)
        self._add_what_is_asked_for()
        self._rules.add_underlying(self.draft)
        self._drop_misfits()
        self._rules.settle(self.draft, self.strength)
        self._drop_symptoms()
        self._rules.settle(self.draft, self.strength)

    def score(self, code: str) -> float:
        """The best in its category."""
        return self._scores.get(code[:3] + "*", 0.0)

    def strength(self, code: str) -> float:
        sections = set(map(self._mentions.section, self.draft.lines[code].mentions))
        return 2 * ("principal" in sections) + 2 * ("diagnosis" in sections) + self.score(code)

    def _take(self, mention: Mention) -> bool:
        """Whether it was filed, as itself or as a history."""
        code, assertion = mention.code, self._mentions.assertion(mention)
        if assertion == "family" and code[:3] not in ("Z80", "Z81", "Z82", "Z83", "Z84", "Z77"):
            return self._as_history(mention, "family", guidelines.histories(code).family)
        if rule := self._objection(mention):
            self._leave_off(code, rule)
            return False
        if self._is_over(mention):
            return self._as_history(mention, "past", guidelines.histories(code).personal)
        self._file(mention, "long_term_drug" if mention.source == "drug" else "stated")
        return True

    def _leave_off(self, code: str, rule: str) -> None:
        """Of several reasons, that of an affirmed mention is the one that decided."""
        if code not in self.draft.gone or rule == "not_stated":
            self.draft.gone[code] = Fate(rule)

    def _objection(self, mention: Mention) -> str | None:
        code, assertion = mention.code, self._mentions.assertion(mention)
        section, lists = self._mentions.section(mention), self._report.lists_diagnoses
        if assertion in ("denied", "hypothetical"):
            return assertion
        if assertion == "uncertain" and (
            code.startswith(guidelines.NEVER_IF_UNCERTAIN)
            or (section not in DIAGNOSIS_SECTIONS and (lists or self._mentions.is_refuted(mention)))
        ):
            return "uncertain"
        if mention.source == "drug":
            return None if self._is_long_term(mention) else "not_stated"
        if section in (*DIAGNOSIS_SECTIONS, "history", "family"):
            return None
        if code in self._suggested and self._scores[code] >= _SURE and not mention.places:
            return None
        if lists or section == "plan":
            return "not_stated"
        by_a_term = mention.source in ("filing", "synonym", "wording")
        plausible = self.score(code) >= _PLAUSIBLE or mention.source == "filing"
        return None if code in self._suggested or (by_a_term and plausible) else "not_stated"

    def _is_long_term(self, mention: Mention) -> bool:
        rules, section = self._report.vocabulary.rules, self._mentions.section(mention)
        tokens = self._report.said(mention.places[0]).tokens
        place = self._report.words[mention.places[0]].token
        commas = [n for n, token in enumerate(tokens) if token == ","]
        end = min((n for n in commas if n > place), default=len(tokens))
        if has_any(tokens[:end], rules.not_taken):
            return False
        if section == "plan":
            return not has_any(tokens[place:end], rules.brief)
        return section in (*_BACKGROUND, *DIAGNOSIS_SECTIONS) or has_any(
            tokens[:place], rules.taken
        )

    def _is_over(self, mention: Mention) -> bool:
        code, section = mention.code, self._mentions.section(mention)
        if code[0] == "Z" or not mention.places:
            return False
        word = self._report.words[mention.places[0]]
        past, personal = word.assertion == "past", guidelines.histories(code).personal
        if section in DIAGNOSIS_SECTIONS:
            # There, "operated on" and "resolved" tell of this stay.
            own = self._report.text[slice(*word.cue_span or (0, 0))].lower()
            return past and word.cue == "past" and bool(personal) and not own.startswith("res")
        if code[0] == "C" or code.startswith("D0"):
            ongoing = has_any(
                self._report.said(mention.places[0]).tokens, self._report.vocabulary.rules.ongoing
            )
            return past and not ongoing
        acute = code[0] in "OPSTVWXY" or "acute" in self._edition.title(code).lower().split()
        return word.cue == "ended" or ((past or section == "history") and bool(personal or acute))

    def _as_history(self, mention: Mention, rule: str, history: str | None) -> bool:
        code, section = mention.code, self._mentions.section(mention)
        is_current = rule == "past" and any(
            own.code[:3] == code[:3]
            and self._mentions.section(own) in DIAGNOSIS_SECTIONS
            and not self._is_over(own)
            for own in self._mentions.all
        )
        believed = mention.source not in ("model", "english") or self._scores.get(code, 0) >= _SURE
        stated = section not in ("tests", "plan", "examination")
        if (
            history
            and believed
            and stated
            and not is_current
            and self._edition.is_clinical_modification
            and self._edition.is_billable(history)
        ):
            self.draft.add(history, rule, [mention])
            self.draft.gone[code] = Fate(rule, history, replaced=True)
            return True
        self._leave_off(code, rule)
        return False

    def _file(self, mention: Mention, rule: str) -> None:
        code, context = mention.code, self._mentions.context(mention)
        if context.side is None:
            # The side may stand at another mention of the same thing.
            others = (
                own
                for own in self._mentions.in_category(code)
                if self._mentions.assertion(own) == "affirmed"
            )
            sides = {self._mentions.context(own).side for own in others} - {None}
            context = replace(context, side=sides.pop() if len(sides) == 1 else None)
        sex = self._report.patient[0]
        if sex:
            other = "female" if sex == "male" else "male"
            spell = vocabulary(ENGLISH).spellings
            context = replace(
                context, said=context.said | {*spell(sex)}, denied=context.denied | {*spell(other)}
            )
        done = self._completer.complete(code, context, trusts_side=mention.source != "model")
        for own in done.codes:
            self.draft.add(own, rule, [mention])
            if done.options:
                self._sides[own] = done.options
        if not done.codes:
            known = self._edition.stems(code[:3])
            self.draft.gone[code] = Fate("not_billable" if known else "edition")
            self._open.setdefault(code, (done.options, []))[1].append(mention)
        elif code not in done.codes:
            title = self._completer.title
            rule = (
                "side" if title(code).side not in (None, title(done.codes[0]).side) else "complete"
            )
            self.draft.gone[code] = Fate(rule, done.codes[0], replaced=True)

    def _give_way(self, mention: Mention) -> None:
        """A suggestion whose words went to another code."""
        rivals = [self._mentions.owners[n] for n in mention.places if n in self._mentions.owners]
        unrelated = all(own.code[0] != mention.code[0] for own in rivals)
        if unrelated and self._scores[mention.code] >= _SURE:
            self._take(mention)

    def _add_causes(self, waiting: Sequence[Mention]) -> None:
        """An injury's cause and an infection's organism are seldom listed among the diagnoses."""
        injured = any(code[0] in "ST" for code in self.draft)
        for mention in waiting:
            wanted = guidelines.is_organism(mention.code) or (
                injured and guidelines.is_external_cause(mention.code)
            )
            if (
                wanted
                and mention.source in ("filing", "wording", "synonym")
                and self._mentions.assertion(mention) == "affirmed"
            ):
                self._file(mention, "use_additional")

    def _add_what_is_asked_for(self) -> None:
        """Such as "dementia without behavioral disturbance (F02.80)" under Alzheimer's disease."""
        draft, title = self.draft, self._completer.title
        for code in draft if self._edition.is_clinical_modification else ():
            for note in instructions(code, "useAdditionalCode"):
                asked = parse_title(note.words, vocabulary(ENGLISH))
                if (
                    not (note.ranges and asked.needs)
                    or any(map(note.names, draft))
                    or code not in draft
                ):
                    continue
                own = draft.lines[code].mentions
                same = [
                    other for other in draft if other != code and title(other).needs == asked.needs
                ]
                said = [
                    m
                    for m in own
                    if all(map(self._mentions.context(m).says, asked.needs))
                    and not asked.is_implied_by(title(code))
                ]
                found = (
                    self._completer.complete(dotted(note.ranges[0][0]), Context()).codes
                    if same or said
                    else []
                )
                for added in found:
                    draft.add(added, "use_additional", said, code)
                    for other in same:
                        if other in draft and other != added:
                            draft.replace(other, added, "use_additional")

    def _drop_misfits(self) -> None:
        for code in self.draft:
            if not guidelines.fits(code, self._edition.title(code), *self._report.patient):
                self.draft.remove(code, "sex_or_age")

    def _drop_symptoms(self) -> None:
        draft, section = self.draft, self._mentions.section
        current = [
            code
            for code in draft
            if not all(
                section(own) in _BACKGROUND or self._mentions.assertion(own) == "past"
                for own in draft.lines[code].mentions
            )
        ]
        for code in filter(guidelines.is_symptom, draft):
            line = draft.lines[code]
            listed = [own for own in line.mentions if section(own) in DIAGNOSIS_SECTIONS]
            # One that is listed as a diagnosis of its own is more than part of another.
            statements = {self._report.words[own.places[0]].statement for own in listed}
            beside = (
                [
                    other
                    for other in current
                    if not listed
                    or statements
                    <= {
                        self._report.words[own.places[0]].statement
                        for own in draft.lines[other].mentions
                        if own.places
                    }
                    if other in draft
                ]
                if code in current
                else []
            )
            cause = next((other for other in beside if guidelines.explains(other, code)), None)
            asked = self._edition.is_clinical_modification and any(
                note.names(code)
                for other in draft
                for note in instructions(other, "useAdditionalCode")
            )
            if cause and not asked:
                draft.remove(code, "symptom", cause)

    def questions(self) -> Iterator[Question]:
        draft, quotes = self.draft, self._mentions.quotes
        for code in draft:
            if code in self._sides:
                yield Question(
                    code,
                    "side",
                    "Which side?",
                    self._sides[code],
                    quotes(draft.lines[code].mentions),
                )
        for code, (options, mentions) in self._open.items():
            if not any(other[:3] == code[:3] for other in draft):
                asked = "Which code is it?" if options else "Which code of this edition is it?"
                yield Question(code, "code", asked, options[:_MOST_OPTIONS], quotes(mentions))
        for code in self._rules.lacking_underlying(draft):
            asked = "Which disease underlies it? That is coded first."
            yield Question(code, "code_first", asked, [], quotes(draft.lines[code].mentions))
