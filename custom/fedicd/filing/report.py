"""A note as drafting reads it: its words, each with its statement, section and assertion."""

import bisect
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from fedicd.corpus.language import WORD, fold, language_of
from fedicd.filing.assertions import Asserter
from fedicd.filing.sheet import Assertion, Evidence
from fedicd.filing.statements import StatementFinder
from fedicd.filing.vocabulary import Forms, Vocabulary, plain, vocabulary
from fedicd.languages.filing import Cue, Section, Sex
from fedicd.languages.rules import BUILT_IN, NEUTRAL

DIAGNOSIS_SECTIONS: tuple[Section, ...] = ("principal", "diagnosis")
BACKGROUND_SECTIONS: tuple[Section, ...] = ("history", "medication")
_SAMPLE_LETTERS = 2000
_NEAR_THE_AGE, _LATEST_PERSON = 3, 6


# Not frozen, which would make it five times as slow to build.
@dataclass(slots=True, repr=False)
class Word:
    start: int
    end: int
    written: str
    forms: Forms
    statement: int
    token: int
    """Its place among its statement's tokens."""
    clause: int
    section: Section | None
    cue: Cue | None
    cue_span: tuple[int, int] | None

    @property
    def assertion(self) -> Assertion:
        if self.section == "family" and self.cue != "denied":
            return "family"
        return "past" if self.cue == "ended" else self.cue or "affirmed"


@dataclass(frozen=True, repr=False)
class Said:
    """A statement."""

    tokens: list[str]
    """Plain, with its stop words and marks."""
    words: range
    heading: list[str]


class Report:
    def __init__(self, text: str, languages: Sequence[str]) -> None:
        self.vocabulary = own = vocabulary_of(text, languages)
        self.words: list[Word] = []
        self.statements: list[Said] = []
        finder, asserter = _readers(own)
        clause, conjunctions = 0, own.rules.conjunctions
        for number, statement in enumerate(finder.find(text)):
            tokens, first = statement.tokens, len(self.words)
            written = [token[0] for token in tokens]
            plains = [own.negative if "-" in word else plain(word) for word in written]
            verdicts = asserter.verdicts(plains, statement.section)
            clause += 1
            for place, word in enumerate(written):
                if not word[0].isalnum():
                    clause += place > 0 and word in ",:"
                # A capital on its own is a name, as in "hepatitis A", unless all are capitals.
                elif (forms := own.forms(word)).spelling and not (
                    plains[place] in conjunctions and place + 1 < len(tokens)
                ):
                    (start, end), verdict = tokens[place].span(), verdicts.get(place)
                    self.words.append(
                        Word(
                            start,
                            end,
                            word,
                            forms,
                            number,
                            place,
                            clause,
                            statement.section,
                            verdict.cue if verdict else None,
                            (tokens[verdict.first].start(), tokens[verdict.last].end())
                            if verdict
                            else None,
                        )
                    )
            heading = [plain(token[0]) for token in statement.heading]
            self.statements.append(Said(plains, range(first, len(self.words)), heading))
        self.lists_diagnoses = any(word.section in DIAGNOSIS_SECTIONS for word in self.words)
        self.sides = {word.forms.side for word in self.words} - {None}
        self.by_spelling: dict[str, list[int]] = defaultdict(list)
        self.spellings = [word.forms.spelling for word in self.words]
        for place, spelling in enumerate(self.spellings):
            self.by_spelling[spelling].append(place)
        self._starts = [word.start for word in self.words]
        self._ends = [word.end for word in self.words]

    def places(self, span: Evidence) -> tuple[int, ...]:
        """The words in the span, as far as the end of its first statement."""
        first = bisect.bisect_right(self._ends, span.start)
        if first == len(self.words):
            return ()
        stop = self.said(first).words.stop
        return tuple(range(first, bisect.bisect_left(self._starts, span.end, first, stop)))

    def said(self, place: int) -> Said:
        return self.statements[self.words[place].statement]

    def quote(self, places: Sequence[int]) -> Evidence:
        """With the words that reverse them: "No DM", and not "DM"."""
        first, last = self.words[places[0]], self.words[places[-1]]
        start, end = (first.cue_span if first.cue != "past" else None) or (first.start, last.end)
        return Evidence(min(start, first.start), max(end, last.end))

    @functools.cached_property
    def patient(self) -> tuple[Sex | None, float | None]:
        """The sex and the age in years, from the first words such as "Varón de 70 años"."""
        described = list(self._descriptions())
        sex = next((sex for sex, _ in described if sex), None)
        return sex, next((age for _, age in described if age is not None), None)

    def _descriptions(self) -> Iterator[tuple[Sex | None, float | None]]:
        rules = self.vocabulary.rules
        people: dict[str, Sex | None] = dict.fromkeys(map(fold, rules.patients))
        people |= {fold(word): sex for sex, words in rules.sexes.items() for word in words}
        units = {fold(unit): years for unit, years in rules.ages.items()}
        for said in self.statements:
            # Later in a statement, or beside a relative, it may be someone else: "nace un varón".
            opening = said.tokens[:_LATEST_PERSON]
            if people.keys().isdisjoint(opening) or any(
                self.words[place].assertion == "family" for place in said.words[:_LATEST_PERSON]
            ):
                continue
            for place, token in enumerate(opening):
                if token not in people:
                    continue
                near = said.tokens[max(place - _NEAR_THE_AGE, 0) : place + 1 + _NEAR_THE_AGE]
                ages = [
                    int(number) * units[unit]
                    for number, unit in itertools.pairwise(near)
                    if re.fullmatch("[0-9]{1,3}", number) and unit in units
                ]
                if ages or opening[0] in ("sexo", "sex"):
                    yield people[token], next(iter(ages), None)


@functools.cache
def _readers(own: Vocabulary) -> tuple[StatementFinder, Asserter]:
    return StatementFinder(own), Asserter(own)


def vocabulary_of(text: str, languages: Iterable[str]) -> Vocabulary:
    choices = [name for name in languages if name in BUILT_IN] or [NEUTRAL]
    if NEUTRAL in choices and language_of([text]) not in (None, "Spanish", "English"):
        return vocabulary(NEUTRAL)
    words = list(map(plain, WORD.findall(text[:_SAMPLE_LETTERS])))
    return max(
        map(vocabulary, choices),
        key=lambda own: sum(map(own.telltales.__contains__, words)),
    )
