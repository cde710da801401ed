"""Headings that the language's data lacks, and that recur: each learns a weight of its own.

They are counted in the table of phrases, so they keep to shared words and the floor.
"""

import numpy as np
from numpy.typing import NDArray

from fedicd.models.heads.mention.phrases import PhraseTable, find_headings
from fedicd.models.heads.mention.runs import find
from fedicd.secagg.sparse import Keys
from fedicd.text.words import Words

# A feature holds a heading's number, and float16 counts exactly to 2,048.
_MOST = 2000


def recurring(table: PhraseTable) -> Keys:
    keys, counts = table.keys[table.is_heading], table.counts[table.is_heading]
    return np.sort(keys[np.argsort(-counts, kind="stable")[:_MOST]])


def numbers_by_word(words: Words, known: Keys) -> NDArray[np.intp]:
    """Of the last known heading before each word, within its section. They count from 1."""
    numbers = np.zeros(words.size, np.intp)
    places, found = find(find_headings(words), known)
    if not len(places):
        return numbers
    edges = np.append(np.flatnonzero(np.diff(words.sections)) + 1, len(numbers))
    for place, start in zip(places, words.headings[found, 0], strict=True):
        numbers[start : edges[np.searchsorted(edges, start, "right")]] = 1 + place
    return numbers
