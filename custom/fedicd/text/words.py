"""Text as a sequence of stems, each with its place in the text as given."""

import functools
import json
import struct
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedicd.compiled import compiled
from fedicd.corpus.language import SAMPLE_TEXTS, opening_of
from fedicd.digest import digest
from fedicd.languages.rules import NEUTRAL, SECTION_KINDS, Language
from fedicd.text.cues import CueFinder
from fedicd.text.layout import NO_SECTION, SectionFinder, Sections, wraps
from fedicd.text.lexicon import Lexicon
from fedicd.text.memo import Memo
from fedicd.text.spelling import FOLDED, speller_of
from fedicd.text.tokens import Cutter

_TOKENS = Cutter("\n", unless_before_a_word=",.;:!?")
_MOST_SYNONYMS = 100
# A reader then starts afresh, or a service would grow with every word that it ever met.
_MOST_FORMS = 1 << 17
# The kinds of token, of which the last two are marks.
_KEPT, _STOP_WORD, _COMMA, _END = range(4)
_HASHES = Memo[str, bytes](lambda stem: digest(stem)[:8])

Floats = NDArray[np.float32]


@dataclass(frozen=True, repr=False)
class Words:
    lexicon: Lexicon
    forms: NDArray[np.int32]
    """Their numbers in it."""
    hashes: NDArray[np.uint64]
    """Of the stems."""
    spans: NDArray[np.int32]
    sentences: NDArray[np.int32]
    clauses: NDArray[np.int32]
    """Commas end these too."""
    cues: Floats
    """For each word and kind of cue, how surely one qualifies it."""
    conditions: Floats
    """For each word, how surely it is only a condition."""
    sections: NDArray[np.int8]
    """For each word, its section's place in `SECTION_KINDS`."""
    headings: NDArray[np.intp]
    """The first word and the end of each heading that the language's data lacks."""
    capitalised: NDArray[np.bool_] | None = None
    """For each word, whether it is written as a name is, if that has been worked out."""

    @property
    def size(self) -> int:
        return len(self.forms)

    @property
    def stems(self) -> list[str]:
        return [self.lexicon.forms[number][0] for number in self.forms.tolist()]

    @functools.cached_property
    def setbacks(self) -> Floats:
        """From 0 to 1. Of two like mentions, the one with the less stands for both."""
        stated, *aside = map(SECTION_KINDS.index, ("diagnosis", "family", "plan"))
        return _setbacks(self.sections, stated, tuple(aside), self.cues, self.conditions)


@compiled
def _setbacks(
    sections: NDArray[np.int8],
    stated: int,
    aside: tuple[int, ...],
    cues: Floats,
    conditions: Floats,
) -> Floats:
    setbacks, any_stated = conditions.copy(), False
    for section in sections:
        any_stated |= section == stated
    for word, section in enumerate(sections):
        own = 0.5 if section in aside else 0.25 * (any_stated and section != stated)
        for kind in range(cues.shape[1]):
            own = max(own, cues[word, kind])
        setbacks[word] = max(setbacks[word], own)
    return setbacks


_FACTS = np.dtype(
    [("kind", "u1"), ("form", "i4"), ("hash", ">u8"), ("cue", "i4"), ("condition", "i4")]
)
_packed = struct.Struct("=Bi8sii").pack


class Reader:
    """Reads by one language's rules."""

    def __init__(self, language: Language) -> None:
        self._abbreviations = language.abbreviations
        self.speller = speller_of(language)
        self._cues = CueFinder(language)
        self._sections = SectionFinder(language.layout) if language.layout else None
        self._met = self._afresh()
        # Built now and bounded, so that no word of a note can set off work that a bundle chose.
        self._synonyms: dict[str, list[str]] = defaultdict(list)
        for group in language.synonyms:
            spellings = self.speller.title(" ".join(group))
            for spelling in spellings:
                own = self._synonyms[spelling]
                own += spellings[: _MOST_SYNONYMS - len(own)]

    def _afresh(self) -> tuple[Lexicon, Memo[str, bytes]]:
        lexicon = Lexicon()
        return lexicon, Memo(functools.partial(self._facts_of, lexicon))

    def _facts_of(self, lexicon: Lexicon, written: str) -> bytes:
        numbers = self._cues.numbers_of(written)
        if not written[0].isalnum():
            return _packed(_COMMA if written == "," else _END, 0, b"", *numbers)
        if not (forms := self.speller.forms[written]):
            return _packed(_STOP_WORD, 0, b"", *numbers)
        own: tuple[str, ...] = (forms.spelling,)
        if written in self._abbreviations:
            own += self.speller.title(self._abbreviations[written])
        meanings = chain(own, *[self._synonyms.get(spelling, ()) for spelling in own])
        form = lexicon.number((forms.stem, tuple(dict.fromkeys(meanings))))
        return _packed(_KEPT, form, _HASHES[forms.stem], *numbers)

    def _cut(self, text: str) -> tuple[list[str], NDArray[np.int32]]:
        """Its tokens, and where each starts and ends."""
        written, spans = _TOKENS.cut(text)
        if self._sections and (inside := list(wraps(text, written, spans))):
            kept = np.ones(len(written), bool)
            kept[inside] = False
            return list(compress(written, kept.tolist())), spans[kept]
        return written, spans

    def read(self, text: str) -> Words:
        if len(self._met[0].forms) > _MOST_FORMS:
            self._met = self._afresh()
        (lexicon, tokens), (written, spans) = self._met, self._cut(text)
        facts = np.frombuffer(b"".join(tokens.of_all(written)), _FACTS)
        kinds = facts["kind"]
        is_mark = kinds >= _COMMA
        if self._sections:
            sections = self._sections.find(written, np.flatnonzero(is_mark).tolist())
        else:
            nowhere = np.full(len(written), NO_SECTION, np.int8)
            sections = Sections(nowhere, np.zeros(len(written), bool), [])
        kept = np.flatnonzero((kinds == _KEPT) & ~sections.is_heading)
        headings = np.searchsorted(kept, np.array(sections.others, np.intp).reshape(-1, 2))
        return Words(
            lexicon,
            facts["form"][kept],
            facts["hash"][kept].astype(np.uint64),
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
