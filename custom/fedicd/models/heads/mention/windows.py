"""A stretch of a note as windows of a few words, and how well each has each word of the titles."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedicd.compiled import compiled
from fedicd.models.heads.mention.resemblance import Likeness
from fedicd.models.heads.mention.runs import Places, Unsigned
from fedicd.text.words import Words

WINDOW, NARROW_WINDOW = 6, 3
# Bounds the memory of matching a very long note, which is then read in overlapping stretches.
STRETCH = 1024

# Just enough that the tighter of two mentions wins, and one that no cue qualifies.
_FADING, _QUALIFIED = 0.02, 0.02
_PAST_A_COMMA = 0.85

Floats = NDArray[np.float32]
Int32s = NDArray[np.int32]


class Windows(NamedTuple):
    """The last four list, for each spelling in turn, the windows that have a word like it."""

    reach: Floats
    """What a word counts for, by its place in the window and by the window's first word."""
    edges: Unsigned
    """Where each spelling's windows start."""
    firsts: Unsigned
    wide: Floats
    """The highest among the window's words."""
    narrow: Floats
    """The highest among its first few."""
    opening: NDArray[np.bool_]
    """Whether its first word is like the spelling."""


def windows_of(words: Words, likeness: Likeness, start: int) -> Windows:
    reach = _reach(*(n[start : start + STRETCH] for n in (words.sentences, words.clauses)))
    own = slice(*np.searchsorted(likeness.words, [start, start + STRETCH]))
    values = likeness.values[own] * (1 - _QUALIFIED * words.setbacks[likeness.words[own]])
    places, columns = likeness.words[own] - start, likeness.columns[own]
    order = np.argsort(columns * STRETCH + places)
    listed = _list(reach, columns[order], places[order], values[order], len(likeness.anywhere))
    return Windows(reach, *listed)


@compiled
def _reach(sentences: Int32s, clauses: Int32s) -> Floats:
    reach = np.zeros((WINDOW, len(sentences)), np.float32)
    for shift in range(WINDOW):
        for first in range(len(sentences) - shift):
            if sentences[first + shift] == sentences[first]:
                share = 1.0 if clauses[first + shift] == clauses[first] else _PAST_A_COMMA
                reach[shift, first] = share * (1 - _FADING * shift)
    return reach


@compiled
def _list(
    reach: Floats, columns: Places, places: Places, values: Floats, spellings: int
) -> tuple[Unsigned, Unsigned, Floats, Floats, NDArray[np.bool_]]:
    """The entries are sorted by spelling, and then by place."""
    room = WINDOW * len(places)
    edges, firsts = np.zeros(spellings + 1, np.uint32), np.zeros(room, np.uint32)
    wide, narrow = np.zeros(room, np.float32), np.zeros(room, np.float32)
    opening, size = np.zeros(room, np.bool_), 0
    for entry in range(len(places)):
        column, place = columns[entry], places[entry]
        latest = places[entry - 1] if entry and columns[entry - 1] == column else -1
        end = size
        for first in range(max(place - WINDOW + 1, 0), place + 1):
            if reach[place - first, first] == 0:
                continue
            # The windows of the spelling's previous word are the last that were listed.
            row = end - 1 - (latest - first)
            if first > latest:
                row, size = size, size + 1
                firsts[row], opening[row] = first, first == place
                edges[column + 1] += 1
            counted = values[entry] * reach[place - first, first]
            wide[row] = max(wide[row], counted)
            if place - first < NARROW_WINDOW:
                narrow[row] = max(narrow[row], counted)
    for column in range(spellings):
        edges[column + 1] += edges[column]
    return edges, firsts, wide, narrow, opening
