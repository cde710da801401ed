"""A note as drafting reads it: its words, each with its statement, section and assertion."""

import functools
import itertools
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedicd.corpus.language import fold, opening_of
from fedicd.filing.assertions import Asserter, Verdict
from fedicd.filing.sheet import Assertion, Evidence
from fedicd.filing.statements import Statement, StatementFinder
from fedicd.filing.vocabulary import Forms, Vocabulary, keys_of, plain, vocabulary
from fedicd.languages.filing import Cue, Section, Sex, Side
from fedicd.languages.rules import BUILT_IN, NEUTRAL

DIAGNOSIS_SECTIONS: tuple[Section, ...] = ("principal", "diagnosis")
BACKGROUND_SECTIONS: tuple[Section, ...] = ("history", "medication")
_NEAR_THE_AGE, _LATEST_PERSON = 3, 6


@dataclass(slots=True, repr=False)
class Said:
    """A statement."""

    tokens: list[str]
    """Plain, with its stop words and marks."""
    first_token: int
    """How many tokens the statements before it have."""
    words: range
    heading: list[str]


class Report:
    """A word is known by its place in these lists. An object for each would take far longer."""

    def __init__(self, text: str, languages: Sequence[str]) -> None:
        self.vocabulary = own = vocabulary_of(text, languages)
        finder, asserter = _readers(own)
        self.statements: list[Said] = []
        self.forms: list[Forms] = []
        self.said: list[Said] = []
        """The statement of each word."""
        self.sections: list[Section | None] = []
        self.assertions: list[Assertion] = []
        self.cues: list[Cue | None] = []
        self._verdicts: list[Verdict | None] = []
        self._at: list[int] = []
        """Which token each word is."""
        self._tokens: list[str] = []
        self._written: list[str] = []
        self._starts: list[int] = []
        for statement in finder.find(text):
            said = self._add(statement)
            first, section = said.first_token, statement.section
            for verdict, scope in asserter.scopes(said.tokens, section):
                self._give(verdict, first + scope.start, first + scope.stop, section)
        meanings = [forms.meanings for forms in self.forms]
        self.meanings = np.frombuffer(b"".join(meanings), np.int64)
        sizes = np.fromiter(map(len, meanings), np.int64, len(meanings)) // self.meanings.itemsize
        self.meant_at = np.arange(len(meanings)).repeat(sizes)
        """The place of each of the `meanings`."""
        self.lists_diagnoses = not set(self.sections).isdisjoint(DIAGNOSIS_SECTIONS)

    def _add(self, statement: Statement) -> Said:
        written, section, heading = statement.tokens, statement.section, statement.heading
        words, at = self.forms, self._at
        first, first_token = len(words), len(self._tokens)
        tokens, last = [], first_token + len(written) - 1
        for token, forms in enumerate(map(self.vocabulary.forms, written), first_token):
            tokens.append(forms.token)
            # A capital on its own is a name, as in "hepatitis A", unless all are capitals.
            if forms.is_word or (token == last and forms.spelling):
                words.append(forms)
                at.append(token)
        said = Said(tokens, first_token, range(first, len(words)), heading)
        size = len(said.words)
        self.statements.append(said)
        self._tokens += tokens
        self._written += written
        self._starts += statement.starts
        self.said += [said] * size
        self.sections += [section] * size
        self.assertions += [_assertion(None, section)] * size
        self.cues += [None] * size
        self._verdicts += [None] * size
        return said

    def _give(self, verdict: Verdict, start: int, stop: int, section: Section | None) -> None:
        """To the words among these tokens."""
        first, last = bisect_left(self._at, start), bisect_left(self._at, stop)
        if first < last:
            self._verdicts[first:last] = [verdict] * (last - first)
            self.cues[first:last] = [verdict.cue] * (last - first)
            self.assertions[first:last] = [_assertion(verdict.cue, section)] * (last - first)

    @functools.cached_property
    def sides(self) -> set[Side]:
        return {own.side for own in self.forms if own.side}

    def repetitions(self, places: Sequence[int]) -> list[tuple[int, ...]]:
        """Each run of words within a statement that is spelt as these are."""
        wanted, size = [self.forms[place].spelling for place in places], len(places)
        key = np.frombuffer(keys_of(wanted[:1]), np.int64)
        return [
            tuple(range(first, first + size))
            for first in self.meant_at[self.meanings == key].tolist()
            if first + size <= self.said[first].words.stop
            and [forms.spelling for forms in self.forms[first : first + size]] == wanted
        ]

    def token(self, place: int) -> int:
        """The word's place among its statement's tokens."""
        return self._at[place] - self.said[place].first_token

    def tokens(self, first: int, last: int) -> list[str]:
        """The plain ones from one word up to another."""
        return self._tokens[self._at[first] : self._at[last]]

    def between(self, place: int) -> list[str]:
        """The marks and stop words that follow a word, up to the next."""
        return self._tokens[self._at[place] + 1 : self._at[place + 1]]

    def _end(self, token: int) -> int:
        return self._starts[token] + len(self._written[token])

    def places(self, span: Evidence) -> tuple[int, ...]:
        """The words in the span, as far as the end of its first statement."""
        token = bisect_right(self._starts, span.start)
        first = bisect_left(self._at, token - (token > 0 and self._end(token - 1) > span.start))
        if first == len(self._at):
            return ()
        after = bisect_left(self._starts, span.end)
        return tuple(range(first, bisect_left(self._at, after, first, self.said[first].words.stop)))

    def is_denied_afterwards(self, place: int) -> bool:
        verdict = self._verdicts[place]
        return verdict is not None and verdict.cue == "denied" and verdict.first > self.token(place)

    def quote(self, places: Sequence[int]) -> Evidence:
        """With the words that reverse them: "No DM", and not "DM"."""
        first, last = self._at[places[0]], self._at[places[-1]]
        if (verdict := self._verdicts[places[0]]) and verdict.cue != "past":
            offset = self.said[places[0]].first_token
            first, last = min(first, offset + verdict.first), max(last, offset + verdict.last)
        return Evidence(self._starts[first], self._end(last))

    @functools.cached_property
    def patient(self) -> tuple[Sex | None, float | None]:
        """The sex and the age in years, from the first words such as "Varón de 70 años"."""
        sex, age = None, None
        for own_sex, own_age in self._descriptions():
            sex, age = sex or own_sex, own_age if age is None else age
            if sex and age is not None:
                break
        return sex, age

    def _descriptions(self) -> Iterator[tuple[Sex | None, float | None]]:
        people, units = _words_for_patients(self.vocabulary)
        for said in self.statements:
            # Later in a statement, or beside a relative, it may be someone else: "nace un varón".
            opening = said.tokens[:_LATEST_PERSON]
            if people.keys().isdisjoint(opening) or any(
                self.assertions[place] == "family" for place in said.words[:_LATEST_PERSON]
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


def _assertion(cue: Cue | None, section: Section | None) -> Assertion:
    if section == "family" and cue != "denied":
        return "family"
    return "past" if cue == "ended" else cue or "affirmed"


@functools.cache
def _words_for_patients(own: Vocabulary) -> tuple[dict[str, Sex | None], dict[str, float]]:
    """Each with the sex that it tells. And the units of an age, in years."""
    people: dict[str, Sex | None] = dict.fromkeys(map(fold, own.rules.patients))
    people |= {fold(word): sex for sex, words in own.rules.sexes.items() for word in words}
    return people, {fold(unit): years for unit, years in own.rules.ages.items()}


@functools.cache
def _readers(own: Vocabulary) -> tuple[StatementFinder, Asserter]:
    return StatementFinder(own), Asserter(own)


def vocabulary_of(text: str, languages: Iterable[str]) -> Vocabulary:
    choices = [name for name in languages if name in BUILT_IN] or [NEUTRAL]
    written, is_foreign = opening_of(text)
    if NEUTRAL in choices and is_foreign:
        return vocabulary(NEUTRAL)
    words = [word.lower() if word.isascii() else plain(word) for word in written]
    return max(
        map(vocabulary, choices),
        key=lambda own: len(list(filter(own.telltales.__contains__, words))),
    )
