"""A language's words, as drafting compares them: by spelling, abbreviation and meaning."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Generic, TypeVar

from fedicd.corpus.language import WORD, fold
from fedicd.languages.filing import Side, filing_rules
from fedicd.languages.rules import ENGLISH, Language, builtin_rules, builtin_wordings
from fedicd.text.words import Reader

T = TypeVar("T")


@dataclass(frozen=True)
class Forms:
    spelling: str
    """Empty for a stop word."""
    expansion: tuple[str, ...]
    """What it abbreviates."""
    meanings: frozenset[str]
    """All of those, and their synonyms."""
    in_titles: frozenset[str]
    """And the English words of titles that it would make true."""
    side: Side | None


class Phrases(Generic[T]):
    """Runs of words, each with a value."""

    def __init__(self, entries: Iterable[tuple[str, T]]) -> None:
        self._by_first_word: dict[str, dict[tuple[str, ...], list[T]]] = defaultdict(dict)
        for text, value in sorted(entries, key=lambda entry: -len(entry[0])):
            words = tuple(WORD.findall(plain(text)))
            self._by_first_word[words[0]].setdefault(words, []).append(value)

    def at(self, words: Sequence[str], start: int) -> tuple[int, list[T]]:
        """The end of the longest that starts there, and its values."""
        for own, values in self._by_first_word.get(words[start], {}).items():
            if tuple(words[start : start + len(own)]) == own:
                return start + len(own), values
        return start, []

    def within(self, words: Sequence[str]) -> Iterator[tuple[int, int, list[T]]]:
        end = 0
        for start, word in enumerate(words):
            if start >= end and word in self._by_first_word:
                end, values = self.at(words, start)
                if values:
                    yield start, end, values


@functools.lru_cache(maxsize=1 << 16)
def plain(word: str) -> str:
    """Without case and accents, but for that of "sí", which is not "si"."""
    return "sí" if word.lower() == "sí" else fold(word)


@functools.cache
def _phrases(texts: tuple[str, ...]) -> Phrases[None]:
    return Phrases((text, None) for text in texts)


def has_any(words: Sequence[str], texts: tuple[str, ...]) -> bool:
    return any(_phrases(texts).within(words))


class Vocabulary:
    def __init__(self, name: str) -> None:
        self.name = name
        self.language = language = Language.model_validate(builtin_rules(name))
        self.rules = rules = filing_rules(name)
        self._reader = Reader(language.model_copy(update={"synonyms": ()}))
        english = self if name == ENGLISH else vocabulary(ENGLISH)
        self._synonyms: dict[str, set[str]] = defaultdict(set)
        for group in map(" ".join, language.synonyms):
            spellings, in_english = self.spellings(group), english.spellings(group)
            for spelling in spellings:
                self._synonyms[spelling].update(spellings, in_english)
        self._qualifiers: dict[str, set[str]] = defaultdict(set)
        for word, own in (builtin_wordings(name, "qualifiers") | rules.qualifiers).items():
            for spelling in self.spellings(" ".join(own)):
                self._qualifiers[spelling].update(english.spellings(word))
        self._sides = {fold(word): side for side, words in rules.sides.items() for word in words}
        headings = [*rules.sections.values(), *(own.before for own in language.cues.values())]
        self.telltales = frozenset(fold(" ".join(chain(language.stop_words, *headings))).split())
        """By which a note is told to be in this language, however brief it is."""
        self.negative = next(iter(rules.results), "-")
        """What a minus sign after a word says."""
        self.empty_in_titles = frozenset(self.spellings(" ".join(rules.titles.empty)))
        self.never_alone = frozenset(map(plain, rules.never_alone))
        self.forms = functools.lru_cache(maxsize=1 << 16)(self._find_forms)

    def spellings(self, text: str) -> tuple[str, ...]:
        return self._reader.title(text)

    def _find_forms(self, word: str) -> Forms:
        own = self.spellings(word)
        short = self.language.abbreviations.get(word, "")
        expansion = self.spellings(short)
        meanings = {*own, *expansion}
        in_titles = meanings.union(*(self._qualifiers.get(each, ()) for each in meanings))
        meanings = meanings.union(*(self._synonyms.get(each, ()) for each in meanings))
        sides = filter(None, map(self._sides.get, fold(f"{word} {short}").split()))
        return Forms(
            "".join(own),
            expansion,
            frozenset(meanings),
            frozenset(meanings | in_titles),
            next(sides, None),
        )


@functools.cache
def vocabulary(name: str) -> Vocabulary:
    return Vocabulary(name)
