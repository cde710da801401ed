"""Text as a sequence of stems, each with its place in the text as given."""

import functools
import json
import re
import struct
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.language import SAMPLE_TEXTS, WORD, opening_of
from fedicd.digest import digest
from fedicd.languages.rules import NEUTRAL, SECTION_KINDS, Language
from fedicd.text.cues import CueFinder
from fedicd.text.layout import NO_SECTION, SectionFinder, Sections, wraps
from fedicd.text.memo import Memo
from fedicd.text.spelling import FOLDED, speller_of

_TOKEN = re.compile(rf"({WORD.pattern}|[,.;:!?](?!\w)|\n)")
_MOST_SYNONYMS = 100
# The kinds of token, of which the last two are marks.
_KEPT, _STOP_WORD, _COMMA, _END = range(4)
_HASHES = Memo[str, bytes](lambda stem: digest(stem)[:8])


@dataclass(frozen=True, repr=False)
class Words:
    stems: list[str]
    hashes: NDArray[np.uint64]
    """Of the stems."""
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
    capitalised: NDArray[np.bool_] | None = None
    """For each word, whether it is written as a name is, if that has been worked out."""

    @functools.cached_property
    def setbacks(self) -> NDArray[np.float32]:
        """From 0 to 1. Of two like mentions, the one with the less stands for both."""
        stated = self.sections == SECTION_KINDS.index("diagnosis")
        aside = np.logical_or(
            *(self.sections == SECTION_KINDS.index(k) for k in ("family", "plan"))
        )
        by_section = np.where(aside, 0.5, 0.25 * stated.any() * ~stated).astype(np.float32)
        return functools.reduce(np.maximum, [*self.cues.T, self.conditions, by_section])


_FACTS = np.dtype([("kind", "u1"), ("hash", ">u8"), ("cue", "i4"), ("condition", "i4")])
_packed = struct.Struct("=B8sii").pack
# Its `_FACTS`, its stem and its spellings. Unlike a named tuple, a plain one is ignored by the
# garbage collector.
_Token = tuple[bytes, str, tuple[str, ...]]


class Reader:
    """Reads by one language's rules."""

    def __init__(self, language: Language) -> None:
        self._abbreviations = language.abbreviations
        self.speller = speller_of(language)
        self._cues = CueFinder(language)
        self._sections = SectionFinder(language.layout) if language.layout else None
        self._tokens = Memo(self._find_token)
        # Built now and bounded, so that no word of a note can set off work that a bundle chose.
        self._synonyms: dict[str, list[str]] = defaultdict(list)
        for group in language.synonyms:
            spellings = self.speller.title(" ".join(group))
            for spelling in spellings:
                own = self._synonyms[spelling]
                own += spellings[: _MOST_SYNONYMS - len(own)]

    def _find_token(self, written: str) -> _Token:
        numbers = self._cues.numbers_of(written)
        if not written[0].isalnum():
            return _packed(_COMMA if written == "," else _END, b"", *numbers), "", ()
        if not (forms := self.speller.forms[written]):
            return _packed(_STOP_WORD, b"", *numbers), "", ()
        own: tuple[str, ...] = (forms.spelling,)
        if written in self._abbreviations:
            own += self.speller.title(self._abbreviations[written])
        meanings = chain(own, *[self._synonyms.get(spelling, ()) for spelling in own])
        facts = _packed(_KEPT, _HASHES[forms.stem], *numbers)
        return facts, forms.stem, tuple(dict.fromkeys(meanings))

    def _cut(self, text: str) -> tuple[list[str], NDArray[np.int32]]:
        """Its tokens, and where each starts and ends."""
        parts = _TOKEN.split(text)
        ends = np.fromiter(map(len, parts), np.int32, len(parts)).cumsum(dtype=np.int32)
        written, spans = parts[1::2], ends[:-1].reshape(-1, 2)
        if self._sections and (inside := list(wraps(text, written, spans))):
            kept = np.ones(len(written), bool)
            kept[inside] = False
            return list(compress(written, kept.tolist())), spans[kept]
        return written, spans

    def read(self, text: str) -> Words:
        written, spans = self._cut(text)
        tokens = self._tokens.of_all(written)
        facts = np.frombuffer(b"".join([token[0] for token in tokens]), _FACTS)
        kinds = facts["kind"]
        is_mark = kinds >= _COMMA
        if self._sections:
            sections = self._sections.find(written, np.flatnonzero(is_mark).tolist())
        else:
            nowhere = np.full(len(tokens), NO_SECTION, np.int8)
            sections = Sections(nowhere, np.zeros(len(tokens), bool), [])
        kept = np.flatnonzero((kinds == _KEPT) & ~sections.is_heading)
        words = list(map(tokens.__getitem__, kept.tolist()))
        headings = np.searchsorted(kept, np.array(sections.others, np.intp).reshape(-1, 2))
        return Words(
            [word[1] for word in words],
            facts["hash"][kept].astype(np.uint64),
            [word[2] for word in words],
            spans.take(kept, axis=0),
            (kinds == _END).cumsum(dtype=np.int32)[kept],
            is_mark.cumsum(dtype=np.int32)[kept],
            self._cues.qualified(written, facts["cue"]).take(kept, axis=0),
            self._cues.conditional(facts["condition"])[kept],
            sections.kinds[kept],
            headings[headings[:, 0] < headings[:, 1]],
        )


class Readers:
    def __init__(self, languages: Mapping[str, Mapping[str, Any]], of_notes: Sequence[str]) -> None:
        self._readers = {
            name: Reader(Language.model_validate(rules)) for name, rules in languages.items()
        }
        self._of_notes = of_notes
        # The heads of diagnoses and of procedures read a note in turn.
        self.read = functools.lru_cache(maxsize=1)(self._read)

    def _suited_to(self, texts: Sequence[str], choices: Sequence[str]) -> Reader:
        if len(choices) == 1:
            return self._readers[choices[0]]
        written, is_foreign = opening_of(*texts)
        if NEUTRAL in choices and is_foreign:
            return self._readers[NEUTRAL]
        words = FOLDED.of_all(written)
        readers = (self._readers[name] for name in choices)
        return max(readers, key=lambda own: sum(map(own.speller.stop_words.__contains__, words)))

    def for_titles(self, terms: Collection[list[str]]) -> Reader:
        sample = list(terms)[:: 1 + len(terms) // SAMPLE_TEXTS]
        choices = list(dict.fromkeys([*self._of_notes, *sorted(self._readers)]))
        return self._suited_to([texts[0] for texts in sample], choices)

    def _read(self, text: str) -> Words:
        """Its language is told from this text alone, so no note changes how another is read."""
        return self._suited_to([text], self._of_notes).read(text)


def shared_readers(languages: Mapping[str, Mapping[str, Any]], of_notes: Sequence[str]) -> Readers:
    """One for all the models of a process that have these rules."""
    return _readers_of(json.dumps([languages, of_notes], sort_keys=True))


@functools.lru_cache(maxsize=2)
def _readers_of(rules: str) -> Readers:
    return Readers(*json.loads(rules))
