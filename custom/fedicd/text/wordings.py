"""Wordings that a hospital's coders have taught its own model, and where a note has them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pydantic import Field

from fedicd.corpus.language import WORD, fold
from fedicd.documents import Document

LONGEST = 6

_SENTENCE = re.compile(r"(?:[^.;:,!?()\n]|[.,](?=\w)|\n(?![ \t\r]*\n))+")


class Wording(Document):
    code: str
    procedure: bool = False
    words: str = Field(min_length=1, max_length=400)
    """Without case and accents, and with one space between two."""
    score: float = Field(gt=0, lt=1)
    """The least that its code gets in a note that has it."""


class Run(NamedTuple):
    """Neighbouring words, with no punctuation between them."""

    words: str
    start: int
    end: int


def runs(text: str) -> Iterator[Run]:
    for sentence in _SENTENCE.finditer(text):
        found = list(WORD.finditer(text, *sentence.span()))
        folded = [fold(word[0]) for word in found]
        for first, word in enumerate(found):
            for last in range(first, min(first + LONGEST, len(found))):
                yield Run(" ".join(folded[first : last + 1]), word.start(), found[last].end())


class Wordings:
    def __init__(self, wordings: Iterable[Wording] = ()) -> None:
        self._by_words: dict[str, list[Wording]] = defaultdict(list)
        for wording in wordings:
            self._by_words[wording.words].append(wording)

    def of(self, text: str) -> dict[str, tuple[float, list[tuple[int, int]]]]:
        """For each code that it words, the best score and the places."""
        found: dict[str, tuple[float, list[tuple[int, int]]]] = {}
        for run in runs(text) if self._by_words else ():
            for wording in self._by_words.get(run.words, ()):
                score, spans = found.get(wording.code, (0.0, []))
                found[wording.code] = max(score, wording.score), [*spans, (run.start, run.end)]
        return found
