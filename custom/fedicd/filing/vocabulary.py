"""A language's words, as drafting compares them: by spelling, abbreviation and meaning."""

import functools
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, compress, count
from typing import Generic, NamedTuple, TypeVar

from fedicd.corpus.language import WORD, fold
from fedicd.languages.filing import Side, filing_rules
from fedicd.languages.rules import ENGLISH, Language, builtin_rules, builtin_wordings
from fedicd.public_cache import cached_on_disk
from fedicd.text.memo import Memo
from fedicd.text.spelling import FOLDED, speller_of

T = TypeVar("T")


class Forms(NamedTuple):
    spelling: str
    """Empty for a stop word."""
    expansion: tuple[str, ...]
    """What it abbreviates."""
    meanings: tuple[str, ...]
    """All of those, and their synonyms, sorted."""
    in_titles: frozenset[str]
    """And the English words of titles that it would make true."""
    side: Side | None


class Phrases(Generic[T]):
    """Runs of words, each with a value."""

    def __init__(self, entries: Iterable[tuple[str, T]]) -> None:
        self._values: dict[tuple[str, ...], list[T]] = {}
        for text, value in sorted(entries, key=lambda entry: -len(entry[0])):
            self._values.setdefault(tuple(WORD.findall(plain(text))), []).append(value)
        self._first_words = frozenset(words[0] for words in self._values)
        self._single_words = {own[0]: found for own, found in self._values.items() if len(own) == 1}
        self._sizes: dict[tuple[str, ...], list[int]] = {}
        """Of those that start with these two words, the longest first."""
        for words in sorted(self._values, key=len, reverse=True):
            self._sizes.setdefault(words[:2], []).append(len(words))

    def at(self, words: Sequence[str], start: int) -> tuple[int, list[T]]:
        """The end of the longest that starts there, and its values."""
        for size in self._sizes.get(tuple(words[start : start + 2]), ()):
            own = tuple(words[start : start + size])
            if own in self._values:
                return start + len(own), self._values[own]
        values = self._single_words.get(words[start], [])
        return start + bool(values), values

    def within(self, words: Sequence[str]) -> list[tuple[int, int, list[T]]]:
        found, end, last = [], 0, len(words) - 1
        for start in compress(count(), map(self._first_words.__contains__, words)):
            word = words[start]
            if start >= end and (
                word in self._single_words
                or (start < last and (word, words[start + 1]) in self._sizes)
            ):
                end, values = self.at(words, start)
                if values:
                    found.append((start, end, values))
        return found

    def any_in(self, words: Sequence[str]) -> bool:
        return not self._first_words.isdisjoint(words) and (
            not self._single_words.keys().isdisjoint(words) or bool(self.within(words))
        )


def _plain(word: str) -> str:
    """Without case and accents, but for that of "sí", which is not "si"."""
    return "sí" if word.lower() == "sí" else FOLDED[word]


plain = Memo(_plain).__getitem__


@functools.cache
def _phrases(texts: tuple[str, ...]) -> Phrases[None]:
    return Phrases((text, None) for text in texts)


def has_any(words: Sequence[str], texts: tuple[str, ...]) -> bool:
    return _phrases(texts).any_in(words)


class Vocabulary:
    def __init__(self, name: str) -> None:
        self.name = name
        self.language = language = Language.model_validate(builtin_rules(name))
        self.rules = rules = filing_rules(name)
        self._speller = speller_of(language)
        self.spellings = self._speller.title
        self._synonyms, self._qualifiers = json.loads(_related(name.encode()))
        self._sides = {fold(word): side for side, words in rules.sides.items() for word in words}
        headings = [*rules.sections.values(), *(own.before for own in language.cues.values())]
        self.telltales = frozenset(fold(" ".join(chain(language.stop_words, *headings))).split())
        """By which a note is told to be in this language, however brief it is."""
        self.negative = next(iter(rules.results), "-")
        """What a minus sign after a word says."""
        self.empty_in_titles = frozenset(self.spellings(" ".join(rules.titles.empty)))
        self.never_alone = frozenset(map(plain, rules.never_alone))
        self.ends_a_clause = _phrases(rules.turns + rules.conjunctions).any_in
        self.accompanies = _phrases(rules.turns + rules.titles.without).any_in
        self._fillers = frozenset(language.fillers)
        self.forms = Memo(self._find_forms, 1 << 16).__getitem__

    def _find_forms(self, word: str) -> Forms:
        short = self.language.abbreviations.get(word, "")
        if word.isalnum() and not short and word.lower() not in self._fillers:
            return self._of_a_whole_word(word)
        own = self.spellings(word)
        expansion = self.spellings(short) if short else ()
        meanings, in_titles = set[str](), set[str]()
        for each in own + expansion:
            meanings.update((each,), self._synonyms.get(each, ()))
            in_titles.update(self._qualifiers.get(each, ()))
        sides = filter(None, map(self._sides.get, f"{FOLDED[word]} {FOLDED[short]}".split()))
        return Forms(
            "".join(own),
            expansion,
            tuple(sorted(meanings)),
            frozenset(meanings | in_titles),
            next(sides, None),
        )

    def _of_a_whole_word(self, word: str) -> Forms:
        """Nearly every word is one, and each note brings dozens that are new."""
        spelt, side = self._speller.forms[word], self._sides.get(FOLDED[word])
        if spelt is None:
            return Forms("", (), (), frozenset(), side)
        spelling = spelt.spelling
        meanings: tuple[str, ...] = (spelling,)
        if spelling in self._synonyms:
            meanings = tuple(sorted({spelling, *self._synonyms[spelling]}))
        in_titles = frozenset((*meanings, *self._qualifiers.get(spelling, ())))
        return Forms(spelling, (), meanings, in_titles, side)


@cached_on_disk
def _related(language: bytes) -> bytes:
    """For each spelling: its synonyms, and the English words of titles that it would make true."""
    name = language.decode()
    rules, of_english = (Language.model_validate(builtin_rules(own)) for own in (name, ENGLISH))
    spell, in_english = speller_of(rules).title, speller_of(of_english).title
    synonyms: dict[str, set[str]] = defaultdict(set)
    for group in map(" ".join, rules.synonyms):
        spellings = {*spell(group), *in_english(group)}
        for spelling in spell(group):
            synonyms[spelling] |= spellings
    qualifiers: dict[str, set[str]] = defaultdict(set)
    for word, own in (builtin_wordings(name, "qualifiers") | filing_rules(name).qualifiers).items():
        for spelling in spell(" ".join(own)):
            qualifiers[spelling].update(in_english(word))
    return json.dumps([synonyms, qualifiers], default=sorted).encode()


@functools.cache
def vocabulary(name: str) -> Vocabulary:
    return Vocabulary(name)
