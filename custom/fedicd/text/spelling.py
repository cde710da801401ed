"""A word's stem, and the spelling under which its cognates meet."""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from fedicd.corpus.language import WORD, fold
from fedicd.corpus.stop_words import is_stop_word
from fedicd.languages.rules import Language
from fedicd.text.memo import Memo

_DOUBLED = re.compile(r"(.)\1")
_BRACKETS = re.compile(r"\([^)]*\)|\[[^]]*\]")
_LONGEST_WORD = 40
_SHORTEST_ROOT, _SHORTEST_STEM = 4, 3

FOLDED = Memo(fold)


class Forms(NamedTuple):
    stem: str
    spelling: str


class Speller:
    def __init__(
        self,
        stop_words: Sequence[str],
        fillers: Sequence[str],
        stem_endings: Sequence[str],
        stem_length: int,
        spellings: Sequence[str],
        endings: Sequence[str],
    ) -> None:
        self.stop_words = frozenset(stop_words)
        self._fillers, self._stem_length = fillers, stem_length
        self._any_filler = re.compile(rf"\b(?:{'|'.join(map(re.escape, fillers))})\b", re.I)
        self._stem_endings = _Endings(stem_endings, _SHORTEST_STEM)
        self._endings = _Endings(endings, _SHORTEST_ROOT)
        self._replacements = [
            (old, "^" * old.startswith("^") + new + "$" * old.endswith("$"))
            for old, new in map(str.split, spellings)
        ]
        self.forms = Memo(self._find_forms)
        """None for a stop word."""
        self._pieces = Memo(self._find_pieces)

    def stem(self, folded: str) -> str:
        if len(folded) <= _SHORTEST_ROOT:
            return folded
        return self._stem_endings.removed(folded)[: self._stem_length]

    def _find_forms(self, word: str) -> Forms | None:
        if is_stop_word(word, self.stop_words):
            return None
        spelling = folded = FOLDED[word[:_LONGEST_WORD]]
        if len(folded) >= _SHORTEST_ROOT and folded.isalpha():
            spelling = f"^{folded}$"
            for old, new in self._replacements:
                if old in spelling:
                    # Cut, so that a bundle's rules cannot make one chosen word fill the memory.
                    spelling = spelling.replace(old, new)[: 2 * _LONGEST_WORD]
            spelling = spelling.strip("^$")
            if _DOUBLED.search(spelling):
                spelling = _DOUBLED.sub(r"\1", spelling)
            spelling = self._endings.removed(spelling)
        return Forms(self.stem(folded), spelling)

    def _find_pieces(self, piece: str) -> tuple[str, ...]:
        return tuple(own.spelling for own in self.forms.of_all(WORD.findall(piece)) if own)

    def title(self, text: str) -> tuple[str, ...]:
        """Its distinct spellings."""
        # Most titles have none, and this test is far quicker than the search.
        if any(map(text.lower().__contains__, self._fillers)):
            text = self._any_filler.sub(" ", text)
        # Titles differ, but the pieces between their spaces recur.
        pieces = self._pieces.of_all(_BRACKETS.sub(" ", text).split())
        return tuple(dict.fromkeys(chain.from_iterable(pieces)))


_shared = functools.lru_cache(maxsize=8)(Speller)


def speller_of(rules: Language) -> Speller:
    """One for all that have these rules, so that the head and the sheet spell a word once."""
    return _shared(
        rules.stop_words,
        rules.fillers,
        rules.stem_endings,
        rules.stem_length,
        rules.spellings,
        rules.endings,
    )


class _Endings:
    def __init__(self, endings: Sequence[str], shortest: int) -> None:
        self._shortest = shortest
        self._by_last_letter = defaultdict(list)
        for ending in endings:
            self._by_last_letter[ending[-1]].append(ending)

    def removed(self, word: str) -> str:
        """The first that fits."""
        for ending in self._by_last_letter.get(word[-1:], ()):
            if word.endswith(ending) and len(word) - len(ending) >= self._shortest:
                return word[: -len(ending)]
        return word
