"""The learned channel: a linear model for each code, over the TF-IDF of a note's short phrases.

A count scores each phrase alone. Weights add up many weak signs, and let one speak against a code.
There is one only for a pair of a phrase and a code that the table counts, so they keep to shared
words and the floor. A full matrix would have weights that a single patient moved.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedicd.compiled import compiled
from fedicd.lanes import prefetch
from fedicd.models.heads.example import Example
from fedicd.models.heads.mention.phrases import CODE_MASK, IN_NOTE, RELATIONS, PhraseTable
from fedicd.models.heads.mention.runs import Unsigned, find
from fedicd.secagg.sparse import Keys

# With no floor the table has every phrase of a training note, and only some of a new one's. The
# rare ones would lengthen the first's vector, so that new notes scored too high.
_FEWEST_PATIENTS = 5
# By how many phrases their pairs are fetched ahead.
_AHEAD = 6

Floats = NDArray[np.float32]
Int32s = NDArray[np.int32]


@dataclass(frozen=True, repr=False)
class Bag:
    """A note's phrases that have weights, from the vector of length 1 of all that the table has."""

    phrases: Int32s
    values: Floats


@dataclass(frozen=True, repr=False)
class Bagged(Example):
    """The ranker trains on plain examples, and so never sees a score fitted to the same note."""

    bag: Bag


class Pairs:
    """Those that have a weight, in the order of the weights."""

    def __init__(self, table: PhraseTable) -> None:
        suffixes = (table.keys & CODE_MASK).astype(np.int32)
        alone = (suffixes == 0) & (table.counts >= _FEWEST_PATIENTS)
        self.phrases, patients = table.keys[alone], table.counts[alone]
        rows, relations = np.divmod(suffixes - 1, len(RELATIONS))
        paired = np.flatnonzero((suffixes > 0) & (relations == IN_NOTE))
        paired = paired[find(table.keys[paired] & ~CODE_MASK, self.phrases)[1]]
        self.keys, self.codes = table.keys[paired], rows[paired].astype(np.uint32)
        self._rarity = (1 + np.log(patients.max(initial=1) / patients)).astype(np.float32)
        starts = np.searchsorted(self.keys, self.phrases)
        self.edges = np.append(starts, len(self.keys)).astype(np.uint32)
        self._has_pairs = np.diff(self.edges) > 0

    def bag(self, keys: Keys, repeats: NDArray[np.integer]) -> Bag:
        """`keys` are distinct and sorted."""
        places, known = find(keys, self.phrases)
        values = (1 + np.log(repeats[known], dtype=np.float32)) * self._rarity[places]
        values /= np.linalg.norm(values) or 1
        # Those with no weight only add to the length.
        weighed = np.flatnonzero(self._has_pairs.take(places))
        return Bag(places.take(weighed).astype(np.int32), values.take(weighed))

    def scores(self, bag: Bag, weights: Floats, bias: Floats) -> Floats:
        """For each supported code."""
        sums = _sums(self.edges, self.codes, weights, bag.phrases, bag.values, len(bias))
        return sums.astype(np.float32) + bias


@compiled
def _sums(
    edges: Unsigned, codes: Unsigned, weights: Floats, phrases: Int32s, values: Floats, size: int
) -> NDArray[np.float64]:
    sums = np.zeros(size)
    for number in range(len(phrases)):
        coming = edges[phrases[min(number + _AHEAD, len(phrases) - 1)]]
        prefetch(codes, coming)
        prefetch(weights, coming)
        phrase, value = phrases[number], values[number]
        for pair in range(edges[phrase], edges[phrase + 1]):
            sums[codes[pair]] += weights[pair] * value
    return sums
