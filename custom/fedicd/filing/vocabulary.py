"""A language's words, as drafting compares them: by spelling, abbreviation and meaning."""

import functools
import json
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Generic, TypeVar

from fedicd.corpus.language import WORD, fold
from fedicd.languages.filing import Side, filing_rules
from fedicd.languages.rules import ENGLISH, Language, builtin_rules, builtin_wordings
from fedicd.public_cache import cached_on_disk
from fedicd.text.memo import Memo
from fedicd.text.spelling import FOLDED, speller_of

T = TypeVar("T")

_SI = "sí"


# Not frozen, which would make it five times as slow to build.
@dataclass(slots=True, repr=False)
class Forms:
    """Of a word or a mark."""

    written: str
    token: str
    """Plain. A minus sign is the word that it stands for."""
    spelling: str
    """Empty for a stop word."""
    expansion: tuple[str, ...]
    """What it abbreviates."""
    meanings: bytes
    """The `keys_of` all of those and their synonyms, in alphabetical order."""
    in_titles: tuple[str, ...]
    """Those meanings, and the English words of titles that it would make true."""
    side: Side | None
    denies: bool
    is_word: bool
    """Whether it is no mark, no stop word and no conjunction."""


def keys_of(spellings: Iterable[str]) -> bytes:
    """Eight bytes for each, by which NumPy can compare them. They hold only in this process."""
    return array("q", map(hash, spellings)).tobytes()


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
        for start, word in enumerate(words):
            if word not in self._first_words or start < end:
                continue
            if start < last and (word, words[start + 1]) in self._sizes:
                end, values = self.at(words, start)
            elif word in self._single_words:
                end, values = start + 1, self._single_words[word]
            else:
                continue
            if values:
                found.append((start, end, values))
        return found

    def any_in(self, words: Sequence[str]) -> bool:
        return not self._first_words.isdisjoint(words) and (
            not self._single_words.keys().isdisjoint(words) or bool(self.within(words))
        )


def _plain(word: str) -> str:
    """Without case and accents, but for that of "sí", which is not "si"."""
    return _SI if word.lower() == _SI else FOLDED[word]


plain = Memo(_plain).__getitem__


@functools.cache
def phrases_of(texts: tuple[str, ...]) -> Phrases[None]:
    return Phrases((text, None) for text in texts)


def has_any(words: Sequence[str], texts: tuple[str, ...]) -> bool:
    return phrases_of(texts).any_in(words)


class Vocabulary:
    def __init__(self, name: str) -> None:
        self.name = name
        self.language = language = Language.model_validate(builtin_rules(name))
        self.rules = rules = filing_rules(name)
        self._speller = speller_of(language)
        self.spellings = self._speller.title
        self._synonyms, self._qualifiers = json.loads(_related(name.encode()))
        self._related = frozenset([*self._synonyms, *self._qualifiers])
        self._sides = {fold(word): side for side, words in rules.sides.items() for word in words}
        headings = [*rules.sections.values(), *(own.before for own in language.cues.values())]
        self.telltales = frozenset(fold(" ".join(chain(language.stop_words, *headings))).split())
        """By which a note is told to be in this language, however brief it is."""
        self.negative = next(iter(rules.results), "-")
        """What a minus sign after a word says."""
        self.empty_in_titles = frozenset(self.spellings(" ".join(rules.titles.empty)))
        self.never_alone = frozenset(map(plain, rules.never_alone))
        self.has_a_turn = phrases_of(rules.turns).any_in
        self.has_a_conjunction = phrases_of(rules.conjunctions).any_in
        self.names_a_cause = phrases_of(rules.causes).any_in
        self.ends_a_clause = phrases_of(rules.turns + rules.conjunctions).any_in
        self.accompanies = phrases_of(rules.turns + rules.titles.without).any_in
        self._fillers = frozenset(language.fillers)
        self.forms = Memo(self._find_forms, 1 << 16).__getitem__

    def _find_forms(self, word: str) -> Forms:
        lower, folded = word.lower(), FOLDED[word]
        side = self._sides.get(folded)
        expansion: tuple[str, ...] = ()
        # Most are whole words, for which this is quicker, and each note brings dozens of new ones.
        if word.isalnum() and lower not in self._fillers:
            spelt = self._speller.forms[word]
            own: tuple[str, ...] = (spelt.spelling,) if spelt else ()
        else:
            own = self.spellings(word)
        if short := self.language.abbreviations.get(word):
            expansion = self.spellings(short)
            side = side or next(filter(None, map(self._sides.get, FOLDED[short].split())), None)
        meanings = in_titles = spellings = own + expansion
        if len(spellings) > 1 or not self._related.isdisjoint(spellings):
            meanings = _with(spellings, spellings, self._synonyms)
            in_titles = _with(meanings, spellings, self._qualifiers)
        token = self.negative if "-" in word else _SI if lower == _SI else folded
        denies = lower in self.rules.simple_denials
        is_word = any(own) and token not in self.rules.conjunctions
        return Forms(
            word,
            token,
            "".join(own),
            expansion,
            keys_of(meanings),
            in_titles,
            side,
            denies,
            is_word,
        )


def _with(
    words: Iterable[str], spellings: Iterable[str], related: Mapping[str, list[str]]
) -> tuple[str, ...]:
    return tuple(sorted(set(words).union(*[related.get(each, ()) for each in spellings])))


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
