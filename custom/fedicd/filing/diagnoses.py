"""From a note's mentions to the diagnoses on its sheet."""

import functools
from collections.abc import Iterator, Sequence

from fedicd.filing import guidelines
from fedicd.filing.completion import Completer, Context
from fedicd.filing.draft import Draft, Fate
from fedicd.filing.eligibility import Eligibility
from fedicd.filing.mentions import Mentions
from fedicd.filing.report import BACKGROUND_SECTIONS, DIAGNOSIS_SECTIONS
from fedicd.filing.rules import Rules, exclude_each_other
from fedicd.filing.sheet import MOST_OPTIONS, Question, Scored
from fedicd.filing.terms import WORDED, Mention
from fedicd.filing.titles import Need, Title, parse_title
from fedicd.filing.vocabulary import vocabulary
from fedicd.icd.codes import dotted
from fedicd.icd.edition import Edition
from fedicd.icd.instructions import Instruction, instruction_on, instructions
from fedicd.languages.filing import Side
from fedicd.languages.rules import ENGLISH


@functools.cache
def _words_of(sex: str) -> tuple[frozenset[str], frozenset[str]]:
    """Those of titles that it makes true, and false."""
    spell = vocabulary(ENGLISH).spellings
    return frozenset(spell(sex)), frozenset(spell("male female")).difference(spell(sex))


@functools.lru_cache(maxsize=1 << 14)
def _asked_for(code: str) -> list[tuple[Instruction, Title]]:
    """Its "use additional code" notes that name codes, each with what its words assert."""
    notes = (note for note in instructions(code, "useAdditionalCode") if note.ranges)
    titled = ((note, parse_title(note.words, vocabulary(ENGLISH))) for note in notes)
    return [(note, title) for note, title in titled if title.needs]


class Diagnoses:
    """Of one note."""

    def __init__(
        self,
        mentions: Mentions,
        ranked: Sequence[Scored],
        edition: Edition,
        completer: Completer,
        rules: Rules,
    ) -> None:
        self._mentions, self._report = mentions, mentions.report
        self._edition, self._completer, self._title = edition, completer, completer.title
        self.eligibility = Eligibility(mentions, ranked, edition)
        self._rules = rules
        self.draft = Draft()
        self._open: dict[str, tuple[list[str], list[Mention]]] = {}
        """Codes that the note does not settle, with their options."""
        self._sides: dict[str, list[str]] = {}
        self._rescued: set[int] = set()
        self._by_prefix: dict[str, list[Mention]] = {}
        for mention in mentions.all if edition.is_clinical_modification else ():
            self._by_prefix.setdefault(mention.code[:2], []).append(mention)

        waiting = [own for own in mentions.all if not self._take(own)]
        for mention in sorted(mentions.rivalled, key=lambda own: -own.quality):
            self._take_if_wanted(mention)
        self._add_causes(waiting)
        self._add_what_is_asked_for()
        self._rules.add_underlying(self.draft)
        self._drop_misfits()
        self._rules.settle(self.draft, self._strength)
        self._drop_symptoms()
        self._rules.settle(self.draft, self._strength)

    def _strength(self, code: str) -> float:
        sections = set(map(self._mentions.section, self.draft.lines[code].mentions))
        return 2 * len(sections & {*DIAGNOSIS_SECTIONS}) + self.eligibility.score(code)

    def _take(self, mention: Mention) -> bool:
        """Whether it was filed, as itself or as a history."""
        code, eligibility = mention.code, self.eligibility
        if self._mentions.assertion(mention) == "family" and not guidelines.is_family_history(code):
            return self._as_history(mention, "family", guidelines.histories(code).family)
        if rule := eligibility.objection(mention):
            self._leave_off(code, rule)
            return False
        if eligibility.is_over(mention):
            history = None if eligibility.is_current(code) else guidelines.histories(code).personal
            return self._as_history(mention, "past", history)
        self._file(mention, "long_term_drug" if mention.source == "drug" else "stated")
        return True

    def _take_if_wanted(self, mention: Mention) -> None:
        """One whose words went to another code, which asks for it or is of another chapter."""
        code, owners = mention.code, self._mentions.owners
        rivals = {owners[place].code for place in mention.places if place in owners}
        if mention.source == "model":
            wanted = self.eligibility.is_sure(code) and all(own[0] != code[0] for own in rivals)
        else:
            wanted = False
            for own in rivals if self._rescued.isdisjoint(mention.places) else ():
                if own[:3] != code[:3] and own in self.draft:
                    wanted |= self._rules.lacks(self.draft, own, code)
        if wanted:
            self._rescued.update(mention.places)
            self._take(mention)

    def _leave_off(self, code: str, rule: str) -> None:
        """Of several reasons, that of an affirmed mention is the one that decided."""
        if code not in self.draft.gone or rule == "not_stated":
            self.draft.gone[code] = Fate(rule)

    def _as_history(self, mention: Mention, rule: str, history: str | None) -> bool:
        if (
            history
            and self._edition.is_billable(history)
            and self.eligibility.may_become_history(mention)
        ):
            self.draft.add(history, rule, [mention])
            self.draft.gone[mention.code] = Fate(rule, history, replaced=True)
            return True
        self._leave_off(mention.code, rule)
        return False

    def _file(self, mention: Mention, rule: str) -> None:
        code = mention.code
        start, context = self._with_other_mentions(mention)
        trusted = mention.source != "model" or self._agrees_on_the_side(mention)
        start = self._of_the_stated_type(start, context)
        done = self._completer.complete(start, context, trusts_side=trusted)
        for own in done.codes:
            self.draft.add(own, rule, [mention])
            if done.options:
                self._sides[own] = done.options
        if not done.codes:
            self.draft.gone[code] = Fate(
                "not_billable" if self._edition.stems(code[:3]) else "edition"
            )
            self._open.setdefault(code, (done.options, []))[1].append(mention)
        elif code not in done.codes:
            turned = self._title(code).side not in (None, self._title(done.codes[0]).side)
            self.draft.gone[code] = Fate(
                "side" if turned else "complete", done.codes[0], replaced=True
            )

    def _agrees_on_the_side(self, mention: Mention) -> bool:
        """A model repeats the side that it has seen most, so its own counts only if this holds."""
        named = self._report.sides
        return named == {self._title(mention.code).side} or not (named or mention.places)

    def _with_other_mentions(self, mention: Mention) -> tuple[str, Context]:
        """A list of diagnoses is brief. The side or the site may stand in the report's prose."""
        mentions, start = self._mentions, mention.code
        own = mentions.context(mention)
        said, denied, side = own.said, own.denied, own.side
        others = self._of_the_same(mention, side)
        sides = {mentions.context(other).side for other in others} - {None} if others else ()
        if others and len(sides) <= 1:
            side = side or next(iter(sides), None)
            for other in others:
                said = said | (mentions.context(other).said - denied)
            if self._title(start).is_vague or not self._edition.is_billable(start):
                codes = [start, *(other.code for other in others)]
                start = max(codes, key=lambda each: len(self._title(each).needs))
        if sex := self._report.patient[0]:
            true, false = _words_of(sex)
            said, denied = said | true, denied | false
        return start, Context(said, denied, side, own.names_a_cause, own.by_the_term)

    def _of_the_same(self, mention: Mention, side: Side | None) -> list[Mention]:
        """The note's other mentions that say as much as it does, and of no other side."""
        mentions, needs = self._mentions, self._title(mention.code).needs
        return [
            other
            for other in mentions.in_category(mention.code, narrowly=False)
            if other != mention
            and other.source != "model"
            and mentions.assertion(other) == "affirmed"
            and not any(map(self._title(other.code).words.isdisjoint, needs))
            and not self.eligibility.is_over(other)
            and (side is None or mentions.context(other).side in (None, side))
        ]

    def _of_the_stated_type(self, code: str, context: Context) -> str:
        """A term such as "cetoacidosis diabética" assumes type 2, unless the note states type 1."""
        mentions, category = self._mentions, code[:3]
        for other in self._by_prefix.get(code[:2], ()):
            if other.code.startswith(category):
                continue
            family, stated = self._title(category), self._title(other.code[:3])
            twin = other.code[:3] + code[3:]
            if (
                not family.needs.isdisjoint(stated.needs)
                and exclude_each_other(code, other.code)
                and self._title(twin).needs - stated.needs == self._title(code).needs - family.needs
                and mentions.assertion(other) in ("affirmed", "past")
                and not any(map(context.says, family.needs - stated.needs))
                and stated.needs - family.needs
                and all(map(mentions.context(other).says, stated.needs - family.needs))
            ):
                return twin
        return code

    def _add_causes(self, waiting: Sequence[Mention]) -> None:
        """An injury's cause and an infection's organism are seldom listed among the diagnoses."""
        filed = list(self.draft) if self._edition.is_clinical_modification else []
        for mention in waiting:
            code = mention.code
            wanted = (
                guidelines.is_external_cause(code) and any(own[0] in "ST" for own in filed)
            ) or (
                guidelines.is_organism(code)
                and any(instruction_on(own, "useAdditionalCode", code) for own in filed)
            )
            if (
                wanted
                and mention.source in WORDED
                and self._mentions.assertion(mention) == "affirmed"
            ):
                self._file(mention, "use_additional")

    def _add_what_is_asked_for(self) -> None:
        """Such as "dementia without behavioral disturbance (F02.80)" under Alzheimer's disease."""
        draft, title = self.draft, self._title
        if not self._edition.is_clinical_modification:
            return
        on_the_sheet = self._needs_filed()
        for code in draft:
            for note, asked in _asked_for(code):
                if code not in draft:
                    break
                said = [
                    mention
                    for mention in draft.lines[code].mentions
                    if all(map(self._mentions.context(mention).says, asked.needs))
                    and not asked.is_implied_by(title(code))
                ]
                if not (said or asked.needs in on_the_sheet) or draft.answers(note):
                    continue
                same = [
                    own
                    for own in draft
                    if own != code
                    and asked.needs in (title(own).needs, title(own[:3]).needs)
                    and (title(own).is_vague or own[:3] != note.ranges[0][0][:3])
                ]
                if not (same or said):
                    continue
                context = Context(frozenset().union(*(title(own).words for own in same)))
                for added in self._completer.complete(dotted(note.ranges[0][0]), context).codes:
                    draft.add(added, "use_additional", said, code)
                    for other in same:
                        if other != added and other in draft:
                            draft.replace(other, added, "use_additional")
                on_the_sheet = self._needs_filed()

    def _needs_filed(self) -> set[frozenset[Need]]:
        """Of each code of the draft, and of its category."""
        return {self._title(own).needs for code in self.draft.lines for own in (code, code[:3])}

    def _drop_misfits(self) -> None:
        for code in self.draft:
            if not guidelines.fits(code, self._edition.title(code), *self._report.patient):
                self.draft.remove(code, "sex_or_age")

    def _drop_symptoms(self) -> None:
        draft, mentions = self.draft, self._mentions

        def is_background(mention: Mention) -> bool:
            return (
                mentions.section(mention) in BACKGROUND_SECTIONS
                or mentions.assertion(mention) == "past"
            )

        def listed_in(code: str) -> set[int]:
            listed = (
                own
                for own in draft.lines[code].mentions
                if mentions.section(own) in DIAGNOSIS_SECTIONS
            )
            return {self._report.said[own.places[0]].first_token for own in listed}

        current = [
            code for code in draft if not all(map(is_background, draft.lines[code].mentions))
        ]
        diseases = [code for code in current if guidelines.is_disease(code)]
        symptoms = list(filter(guidelines.is_symptom, current))
        strengths = {code: self._strength(code) for code in diseases if symptoms}
        for code in symptoms:
            # One that is listed as a diagnosis of its own is more than part of another.
            listed, causes = listed_in(code), guidelines.explaining(code, diseases)
            causes = [own for own in causes if listed <= listed_in(own)] if listed else causes
            if causes and not self._is_asked_for(code):
                draft.remove(code, "symptom", max(causes, key=strengths.__getitem__))

    def _is_asked_for(self, code: str) -> bool:
        return self._edition.is_clinical_modification and any(
            instruction_on(own, "useAdditionalCode", code) for own in self.draft.lines
        )

    def questions(self) -> Iterator[Question]:
        draft, quotes = self.draft, self._mentions.quotes
        for code in filter(self._sides.__contains__, draft):
            yield Question(
                code, "side", "Which side?", self._sides[code], quotes(draft.lines[code].mentions)
            )
        for code, (options, mentions) in self._open.items():
            if not any(other[:3] == code[:3] for other in draft):
                asked = "Which code is it?" if options else "Which code of this edition is it?"
                yield Question(code, "code", asked, options[:MOST_OPTIONS], quotes(mentions))
        for code in self._rules.lacking_underlying(draft):
            asked = "Which disease underlies it? That is coded first."
            yield Question(code, "code_first", asked, [], quotes(draft.lines[code].mentions))
