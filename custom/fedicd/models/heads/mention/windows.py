"""A stretch of a note as windows of a few words, and how well each has each word of the titles."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fedicd.models.heads.mention.resemblance import Likeness
from fedicd.models.heads.mention.runs import opens_a_run
from fedicd.text.words import Words

WINDOW = 6
# Bounds the memory of matching a very long note, which is then read in overlapping stretches.
_STRETCH_BITS = 10
STRETCH = 1 << _STRETCH_BITS

# Just enough that the tighter of two mentions wins, and one that no cue qualifies.
_FADING, _QUALIFIED = 0.02, 0.02
_PAST_A_COMMA = 0.85


class Windows:
    def __init__(self, words: Words, likeness: Likeness, start: int) -> None:
        self.reach = _reach(words, start)
        """What a word counts for, by its place in the window and by the window's first word."""
        self.count = self.reach.shape[1]
        self._spellings = len(likeness.anywhere)
        own = slice(*np.searchsorted(likeness.words, [start, start + STRETCH]))
        places = likeness.words[own] - start
        values = likeness.values[own] * (1 - _QUALIFIED * words.setbacks[likeness.words[own]])
        cells = likeness.columns[own] << _STRETCH_BITS | places
        self._by_shift = []
        for shift in range(WINDOW):
            # A window before the first wraps round to the last ones, which reach no further.
            counted = values * self.reach[shift].take(places - shift, mode="wrap")
            # Positive floats sort as their bits do, so one sort brings each cell's highest last.
            self._by_shift.append(((cells - shift) << 32 | counted.view(np.int32))[counted > 0])

    def likeness(self, width: int) -> sparse.csr_array:
        """For each spelling and window, the highest among its first `width` words."""
        ordered = np.sort(np.concatenate(self._by_shift[:width]))
        ordered = ordered[np.roll(opens_a_run(ordered >> 32), -1)]
        starts = np.zeros(self._spellings + 1, np.int32)
        sizes = np.bincount(ordered >> 32 + _STRETCH_BITS, minlength=self._spellings)
        np.cumsum(sizes, out=starts[1:])
        windows = (ordered >> 32 & STRETCH - 1).astype(np.int32)
        values = ordered.astype(np.int32).view(np.float32)
        return sparse.csr_array((values, windows, starts), (self._spellings, self.count))


def _reach(words: Words, start: int) -> NDArray[np.float32]:
    sentences, clauses = (n[start : start + STRETCH] for n in (words.sentences, words.clauses))
    reach = np.zeros((WINDOW, len(sentences)), np.float32)
    reach[0] = 1
    for shift in range(1, WINDOW):
        same_clause = np.where(clauses[shift:] == clauses[:-shift], 1, _PAST_A_COMMA)
        same_sentence = sentences[shift:] == sentences[:-shift]
        reach[shift, :-shift] = same_sentence * same_clause * (1 - _FADING * shift)
    return reach
