"""Text as a sequence of stems, each with its place in the text as given."""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.language import SAMPLE_TEXTS, WORD, fold, language_of
from fedicd.corpus.stop_words import is_stop_word
from fedicd.languages.rules import NEUTRAL, SECTION_KINDS, Language
from fedicd.text.cues import CueFinder
from fedicd.text.layout import NO_SECTION, SectionFinder, Sections, unwrapped

_TOKEN = re.compile(rf"{WORD.pattern}|[,.;:!?](?!\w)|\n")
_DOUBLED = re.compile(r"(.)\1")
_BRACKETS = re.compile(r"\([^)]*\)|\[[^]]*\]")
_LONGEST_WORD = 40
_SAMPLE_LETTERS = 2000
_SHORTEST_ROOT = 4
_MOST_SYNONYMS = 100
_fold = functools.lru_cache(maxsize=1 << 17)(fold)


@dataclass(frozen=True, repr=False)
class Words:
    stems: list[str]
    spellings: list[tuple[str, ...]]
    """What is compared, by trigrams, with the words of titles: its own, then its synonyms'."""
    spans: NDArray[np.int32]
    sentences: NDArray[np.int32]
    clauses: NDArray[np.int32]
    """Commas end these too."""
    cues: NDArray[np.float32]
    """For each word and kind of cue, how surely one qualifies it."""
    conditions: NDArray[np.float32]
    """For each word, how surely it is only a condition."""
    sections: NDArray[np.int8]
    """For each word, its section's place in `SECTION_KINDS`."""
    headings: NDArray[np.intp]
    """The first word and the end of each heading that the language's data lacks."""

    @functools.cached_property
    def setbacks(self) -> NDArray[np.float32]:
        """From 0 to 1. Of two like mentions, the one with the less stands for both."""
        stated = self.sections == SECTION_KINDS.index("diagnosis")
        aside = np.isin(self.sections, [SECTION_KINDS.index(kind) for kind in ("family", "plan")])
        by_section = np.where(aside, 0.5, 0.25 * stated.any() * ~stated).astype(np.float32)
        return np.max([self.cues.max(axis=1), self.conditions, by_section], axis=0)


class _Forms(NamedTuple):
    stem: str
    spelling: str


class Reader:
    """Reads by one language's rules."""

    def __init__(self, language: Language) -> None:
        self._language = language
        self.stop_words = frozenset(language.stop_words)
        self._cues = CueFinder(language)
        self._sections = SectionFinder(language.layout) if language.layout else None
        self._replacements = [
            (old, "^" * old.startswith("^") + new + "$" * old.endswith("$"))
            for old, new in map(str.split, language.spellings)
        ]
        fillers = "|".join(map(re.escape, language.fillers))
        self._fillers = re.compile(rf"\b(?:{fillers})\b", re.IGNORECASE)
        self._forms = functools.lru_cache(maxsize=1 << 17)(self._find_forms)
        self._meanings = functools.lru_cache(maxsize=1 << 17)(self._find_meanings)
        self._pieces = functools.lru_cache(maxsize=1 << 17)(self._find_pieces)
        # Built now and bounded, so that no word of a note can set off work that a bundle chose.
        self._synonyms: dict[str, list[str]] = defaultdict(list)
        for group in language.synonyms:
            spellings = self.title(" ".join(group))
            for spelling in spellings:
                own = self._synonyms[spelling]
                own += spellings[: _MOST_SYNONYMS - len(own)]

    def stem(self, folded: str) -> str:
        if len(folded) <= _SHORTEST_ROOT:
            return folded
        rules = self._language
        return _without_ending(folded, rules.stem_endings, 3)[: rules.stem_length]

    def _find_forms(self, word: str) -> _Forms | None:
        rules, folded = self._language, _fold(word[:_LONGEST_WORD])
        if is_stop_word(word, self.stop_words):
            return None
        spelling = folded
        if len(folded) >= _SHORTEST_ROOT and folded.isalpha():
            spelling = f"^{folded}$"
            for old, new in self._replacements:
                if old in spelling:
                    # Cut, so that a bundle's rules cannot make one chosen word fill the memory.
                    spelling = spelling.replace(old, new)[: 2 * _LONGEST_WORD]
            spelling = _DOUBLED.sub(r"\1", spelling.strip("^$"))
            spelling = _without_ending(spelling, rules.endings, _SHORTEST_ROOT)
        return _Forms(self.stem(folded), spelling)

    def _find_meanings(self, word: str, spelling: str) -> tuple[str, ...]:
        own = (spelling, *self.title(self._language.abbreviations.get(word, "")))
        return tuple(dict.fromkeys(chain(own, *(self._synonyms.get(s, ()) for s in own))))

    def _find_pieces(self, piece: str) -> tuple[str, ...]:
        return tuple(f.spelling for f in map(self._forms, WORD.findall(piece)) if f)

    def _without_fillers(self, text: str) -> str:
        # Most titles have none, and this test is far quicker than the search.
        has_one = any(map(text.lower().__contains__, self._language.fillers))
        return self._fillers.sub(" ", text) if has_one else text

    def title(self, text: str) -> tuple[str, ...]:
        """Its distinct spellings."""
        pieces = _BRACKETS.sub(" ", self._without_fillers(text)).split()
        # Titles differ, but the pieces between their spaces recur.
        return tuple(dict.fromkeys(chain.from_iterable(map(self._pieces, pieces))))

    def read(self, text: str) -> Words:
        tokens = list(_TOKEN.finditer(text))
        tokens = unwrapped(text, tokens) if self._sections else tokens
        written = [token[0] for token in tokens]
        if self._sections:
            sections = self._sections.find(written)
        else:
            nowhere = np.full(len(tokens), NO_SECTION, np.int8)
            sections = Sections(nowhere, np.zeros(len(tokens), bool), [])
        is_heading = sections.is_heading.tolist()
        stems, spellings, kept, sentences, clauses = [], [], [], [], []
        sentence = clause = 0
        for place, token in enumerate(tokens):
            if not token[0][0].isalnum():
                sentence, clause = sentence + (token[0] != ","), clause + 1
            elif not is_heading[place] and (forms := self._forms(token[0])):
                stems.append(forms.stem)
                spellings.append(self._meanings(token[0], forms.spelling))
                kept.append(place)
                sentences.append(sentence)
                clauses.append(clause)
        headings = np.searchsorted(kept, np.array(sections.others, np.intp).reshape(-1, 2))
        return Words(
            stems,
            spellings,
            np.array([tokens[place].span() for place in kept], np.int32).reshape(-1, 2),
            np.array(sentences, np.int32),
            np.array(clauses, np.int32),
            self._cues.qualified(list(map(_fold, written)))[kept],
            self._cues.conditional(written)[kept],
            sections.kinds[kept],
            headings[headings[:, 0] < headings[:, 1]],
        )


class Readers:
    def __init__(self, languages: Mapping[str, Mapping[str, Any]], of_notes: Sequence[str]) -> None:
        self._readers = {
            name: Reader(Language.model_validate(rules)) for name, rules in languages.items()
        }
        self._of_notes = of_notes

    def _suited_to(self, texts: Sequence[str], choices: Sequence[str]) -> Reader:
        if NEUTRAL in choices and language_of(texts) not in (None, "Spanish", "English"):
            return self._readers[NEUTRAL]
        words = [_fold(word) for text in texts for word in WORD.findall(text[:_SAMPLE_LETTERS])]
        readers = (self._readers[name] for name in choices)
        return max(readers, key=lambda reader: sum(word in reader.stop_words for word in words))

    def for_titles(self, terms: Collection[list[str]]) -> Reader:
        sample = list(terms)[:: 1 + len(terms) // SAMPLE_TEXTS]
        choices = list(dict.fromkeys([*self._of_notes, *sorted(self._readers)]))
        return self._suited_to([texts[0] for texts in sample], choices)

    def read(self, text: str) -> Words:
        """Its language is told from this text alone, so no note changes how another is read."""
        return self._suited_to([text], self._of_notes).read(text)


def shared_readers(languages: Mapping[str, Mapping[str, Any]], of_notes: Sequence[str]) -> Readers:
    """One for all the models of a process that have these rules."""
    return _readers_of(json.dumps([languages, of_notes], sort_keys=True))


@functools.lru_cache(maxsize=2)
def _readers_of(rules: str) -> Readers:
    return Readers(*json.loads(rules))


def _without_ending(word: str, endings: Sequence[str], shortest: int) -> str:
    fits = (e for e in endings if word.endswith(e) and len(word) - len(e) >= shortest)
    return word.removesuffix(next(fits, ""))
