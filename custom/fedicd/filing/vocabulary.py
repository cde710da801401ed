"""A language's words, as drafting compares them: by spelling, abbreviation and meaning."""

import functools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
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
        self._by_first_word: dict[str, dict[tuple[str, ...], list[T]]] = defaultdict(dict)
        for text, value in sorted(entries, key=lambda entry: -len(entry[0])):
            words = tuple(WORD.findall(plain(text)))
            self._by_first_word[words[0]].setdefault(words, []).append(value)
        self.first_words = frozenset(self._by_first_word)

    def at(self, words: Sequence[str], start: int) -> tuple[int, list[T]]:
        """The end of the longest that starts there, and its values."""
        for own, values in self._by_first_word.get(words[start], {}).items():
            if tuple(words[start : start + len(own)]) == own:
                return start + len(own), values
        return start, []

    def within(self, words: Sequence[str]) -> Iterator[tuple[int, int, list[T]]]:
        end = 0
        for start in compress(count(), map(self.first_words.__contains__, words)):
            if start >= end:
                end, values = self.at(words, start)
                if values:
                    yield start, end, values


def _plain(word: str) -> str:
    """Without case and accents, but for that of "sí", which is not "si"."""
    return "sí" if word.lower() == "sí" else FOLDED[word]


plain = Memo(_plain).__getitem__


@functools.cache
def _phrases(texts: tuple[str, ...]) -> Phrases[None]:
    return Phrases((text, None) for text in texts)


def has_any(words: Sequence[str], texts: tuple[str, ...]) -> bool:
    phrases = _phrases(texts)
    return not phrases.first_words.isdisjoint(words) and any(phrases.within(words))


class Vocabulary:
    def __init__(self, name: str) -> None:
        self.name = name
        self.language = language = Language.model_validate(builtin_rules(name))
        self.rules = rules = filing_rules(name)
        self.spellings = speller_of(language).title
        self._synonyms, self._qualifiers = json.loads(_related(name.encode()))
        self._sides = {fold(word): side for side, words in rules.sides.items() for word in words}
        headings = [*rules.sections.values(), *(own.before for own in language.cues.values())]
        self.telltales = frozenset(fold(" ".join(chain(language.stop_words, *headings))).split())
        """By which a note is told to be in this language, however brief it is."""
        self.negative = next(iter(rules.results), "-")
        """What a minus sign after a word says."""
        self.empty_in_titles = frozenset(self.spellings(" ".join(rules.titles.empty)))
        self.never_alone = frozenset(map(plain, rules.never_alone))
        self.forms = Memo(self._find_forms, 1 << 16).__getitem__

    def _find_forms(self, word: str) -> Forms:
        own = self.spellings(word)
        short = self.language.abbreviations.get(word, "")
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
