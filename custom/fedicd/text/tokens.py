"""Cutting a note into its words and marks, three times as fast as a regular expression does."""

import functools

import numpy as np
from numpy.typing import NDArray

from fedicd.compiled import compiled

# What a character can be, as bits.
_ALNUM, _ACCENT, _DIGIT, _UNDERSCORE, _MARK = (1 << bit for bit in range(5))
# Unicode has no letter or digit beyond its first four planes.
_CHARACTERS = 0x40000
_SPACE = ord(" ")

Bits = NDArray[np.uint8]
Letters = NDArray[np.uint32]
Spans = NDArray[np.int32]


def letters_of(text: str) -> Letters:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


class Cutter:
    """A word is what `WORD` matches. Each mark is one character of Latin-1."""

    def __init__(
        self, marks: str, *, unless_before_a_digit: str = "", unless_before_a_word: str = ""
    ) -> None:
        self._marks = np.zeros(256, np.uint8)
        self._marks[letters_of(marks)] = _MARK
        self._marks[letters_of(unless_before_a_digit)] = _MARK | _DIGIT
        self._marks[letters_of(unless_before_a_word)] = _MARK | _ALNUM | _UNDERSCORE

    def cut(self, text: str) -> tuple[list[str], Spans]:
        """Its tokens, and where each starts and ends."""
        spaced, spans = _cut(letters_of(text), _kinds(), self._marks)
        return str(spaced.data, "utf-32-le").split(" ")[:-1], spans


@functools.cache
def _kinds() -> Bits:
    characters = np.arange(_CHARACTERS, dtype=np.uint32).view("U1")
    kinds = np.char.isalnum(characters).view(np.uint8) * np.uint8(_ALNUM)
    kinds[np.char.isdecimal(characters)] |= _DIGIT
    kinds[0x300:0x370] |= _ACCENT
    kinds[ord("_")] |= _UNDERSCORE
    return kinds


@compiled
def _cut(letters: Letters, kinds: Bits, marks: Bits) -> tuple[Letters, Spans]:
    """Each token with a space after it. `marks` has, for each, the kinds that may not follow it."""
    own = np.zeros(len(letters) + 1, np.uint8)
    for place, letter in enumerate(letters):
        own[place] = kinds[letter] if letter < len(kinds) else 0
    spaced, spans = np.empty(2 * len(letters), np.uint32), np.empty((len(letters), 2), np.int32)
    start = size = tokens = 0
    while start < len(letters):
        end, mark = start + 1, marks[letters[start]] if letters[start] < len(marks) else 0
        if own[start] & _ALNUM:
            while own[end] & (_ALNUM | _ACCENT):
                end += 1
        elif not mark or mark & own[end]:
            start = end
            continue
        for place in range(start, end):
            spaced[size + place - start] = letters[place]
        size += end - start + 1
        spaced[size - 1], spans[tokens, 0], spans[tokens, 1] = _SPACE, start, end
        start, tokens = end, tokens + 1
    return spaced[:size], spans[:tokens]
