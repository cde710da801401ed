"""Drafting a sheet: the one way in to this package."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from fedicd.filing import guidelines
from fedicd.filing.completion import Completer
from fedicd.filing.diagnoses import Diagnoses
from fedicd.filing.draft import Draft, Fate
from fedicd.filing.mentions import Mentions
from fedicd.filing.principal import Standing, standings
from fedicd.filing.procedures import ProcedureDrafter
from fedicd.filing.report import BACKGROUND_SECTIONS, Report, vocabulary_of
from fedicd.filing.rules import Rules
from fedicd.filing.sheet import REASONS, Change, Entry, Question, Scored, Sheet
from fedicd.filing.terms import Mention, Source, TermIndex, Texts, builtin_index, index_of
from fedicd.filing.vocabulary import vocabulary
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.codes import System
from fedicd.icd.edition import Edition
from fedicd.icd.instructions import instruction_on, prefixes_named
from fedicd.languages.rules import BUILT_IN, ENGLISH

_SAMPLE_TITLES = 50
_SCORE_SHARE = 0.5

Weigh = Callable[[Sequence[Standing]], Sequence[float]]


def by_rule(found: Sequence[Standing]) -> list[float]:
    return [own.by_rule for own in found]


class Drafter:
    def __init__(self, catalogue: Catalogue, system: System) -> None:
        self._catalogue = catalogue
        self.edition = edition = Edition(catalogue, system)
        sample = " ".join(list(catalogue.titles.values())[:_SAMPLE_TITLES])
        own = (
            vocabulary(ENGLISH)
            if edition.is_clinical_modification
            else vocabulary_of(sample, BUILT_IN)
        )
        self._completer = Completer(edition, own)
        self._rules = Rules(edition, self._completer)
        self.procedures = ProcedureDrafter(catalogue)
        self._indexes = functools.cache(self._find_indexes)

    def _find_indexes(self, language: str) -> list[TermIndex]:
        catalogue, built_in = self._catalogue, self.edition.is_clinical_modification
        # An official table repeats each title for every seventh character.
        titles = {c: [t] for c, t in catalogue.titles.items() if self.edition.stem(c) == c}
        own: dict[Source, Texts] = {"synonym": catalogue.synonyms, "title": titles}
        if built_in:
            return [index_of(language, own), builtin_index(language)]
        return [index_of(language, own | {"wording": catalogue.wordings})]

    def read(self, text: str, ranked: Sequence[Scored]) -> Mentions:
        report = Report(text, self._catalogue.note_languages)
        indexes = self._indexes(report.vocabulary.name)
        return Mentions(
            report, (own for index in indexes for own in index.mentions(report)), ranked
        )

    def read_by_builtin_terms(self, report: Report) -> Mentions:
        """By no word that a job chose."""
        built_in = self.edition.is_clinical_modification
        return Mentions(
            report, builtin_index(report.vocabulary.name).mentions(report) if built_in else (), []
        )

    def read_procedures(self, mentions: Mentions, ranked: Sequence[Scored]) -> Mentions:
        return Mentions(mentions.report, (), ranked)

    def standings(
        self, mentions: Mentions, codes: Sequence[str], allowed: Collection[str] | None
    ) -> list[Standing]:
        """Of the codes that a coder filed."""
        found = {
            code: [own for own in mentions.in_category(code) if mentions.assertion(own) != "denied"]
            for code in codes
        }
        for code in codes:
            later = [other for other in codes if self._comes_first(code, other)]
            found[code] = found[code] or [own for other in later for own in found[other]]
        return standings(mentions.report, found, allowed)

    def draft(
        self,
        mentions: Mentions,
        ranked: Sequence[Scored],
        procedures: Sequence[Scored] = (),
        weigh: Weigh = by_rule,
        describe_procedure: Callable[[str], str] = str,
    ) -> Sheet:
        """`mentions` were read with `ranked`, which is best first."""
        diagnoses = Diagnoses(mentions, ranked, self.edition, self._completer, self._rules)
        draft = diagnoses.draft
        codes = self._in_order(diagnoses, mentions, weigh)
        done = self.procedures.draft(self.read_procedures(mentions, procedures), procedures)
        entries = [
            *(
                Entry(c, self.edition.describe(c), mentions.quotes(draft.lines[c].mentions))
                for c in codes
            ),
            *(Entry(c, describe_procedure(c), evidence) for c, evidence in done.filed.items()),
        ]
        questions = list(diagnoses.questions())
        stated = (
            {mentions.section(own) for own in draft.lines[codes[0]].mentions} if codes else set()
        )
        if codes and mentions.report.lists_diagnoses and stated <= {*BACKGROUND_SECTIONS, "family"}:
            asked = "Which is the principal? None of the note's diagnoses got a code."
            questions.insert(0, Question(codes[0], "principal", asked, [], []))
        return Sheet(
            codes[0] if codes else None,
            codes,
            list(done.filed),
            [*_changes(draft, mentions, ranked, codes), *done.changes],
            [
                *(replace(own, description=self.edition.describe(own.code)) for own in questions),
                *(replace(own, description=describe_procedure(own.code)) for own in done.questions),
            ],
            entries,
        )

    def _comes_first(self, code: str, other: str) -> bool:
        return (
            self.edition.is_clinical_modification
            and code != other
            and instruction_on(other, "codeFirst", code) is not None
            and not guidelines.is_never_first(code)
        )

    def _in_order(self, diagnoses: Diagnoses, mentions: Mentions, weigh: Weigh) -> list[str]:
        lines = {code: diagnoses.draft.lines[code].mentions for code in diagnoses.draft}
        if not lines:
            return []
        weights = weigh(standings(mentions.report, lines))

        def merit(code: str, weight: float) -> tuple[bool, float, bool]:
            named = (code, *(mention.code for mention in lines[code]))
            score = max(map(diagnoses.eligibility.score, named))
            # Of a disease with two complications, that which is stated with it comes first.
            presumed = diagnoses.draft.lines[code].fate.rule == "combination"
            stated = not (presumed and mentions.quotes(lines[code]))
            return not guidelines.is_never_first(code), weight + _SCORE_SHARE * score, stated

        merits = {code: merit(code, weight) for code, weight in zip(lines, weights, strict=True)}
        waiting, placed = sorted(lines, key=merits.__getitem__, reverse=True), list[str]()

        def place(code: str) -> None:
            waiting.remove(code)
            prefixes = (
                prefixes_named(code, "codeFirst") if self.edition.is_clinical_modification else ()
            )
            for other in [own for own in waiting if own[:2] in prefixes] if prefixes else ():
                if other in waiting and self._comes_first(other, code):
                    place(other)
            placed.append(code)

        while waiting:
            place(waiting[0])
        return placed


def _changes(
    draft: Draft, mentions: Mentions, ranked: Sequence[Scored], codes: Sequence[str]
) -> Iterator[Change]:
    accounted = set()
    for scored in (own for own in ranked if own.suggested):
        accounted.add(scored.code)
        if scored.code in draft:
            continue
        named = mentions.of(scored)
        fate = (
            draft.fate(scored.code)
            if scored.code in draft.gone
            else _gave_way(draft, mentions, scored, named)
        )
        accounted.add(str(fate.by) if fate.replaced else "")
        yield Change(
            scored.code,
            fate.rule,
            "replaced" if fate.replaced else "removed",
            fate.by,
            REASONS[fate.rule],
            mentions.quotes(named),
        )
    for code in codes:
        if code not in accounted:
            line = draft.lines[code]
            by = line.fate.by if line.fate.by in draft.lines else None
            yield Change(
                code,
                line.fate.rule,
                "added",
                by,
                REASONS[line.fate.rule],
                mentions.quotes(line.mentions),
            )


def _gave_way(draft: Draft, mentions: Mentions, scored: Scored, named: Sequence[Mention]) -> Fate:
    """Of a suggestion whose words all went to other codes."""
    assertion, _ = mentions.verdict(named)
    if assertion in ("denied", "family", "hypothetical"):
        return Fate(assertion)
    rivals = (mentions.owners[n].code for own in named for n in own.places if n in mentions.owners)
    rival = next(rivals, "")
    if rival not in draft and rival in draft.gone:
        fate = draft.fate(rival)
        if not fate.replaced:
            return fate
        rival = fate.by or ""
    if rival not in draft:
        return Fate("same_words")
    return Fate("same_words", rival, replaced=rival[:3] == scored.code[:3])
