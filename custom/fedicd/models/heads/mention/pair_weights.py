"""The learned channel: a linear model for each code, over the TF-IDF of a note's short phrases.

A count scores each phrase alone. Weights add up many weak signs, and let one speak against a code.
There is one only for a pair of a phrase and a code that the table counts, so they keep to shared
words and the floor. A full matrix would have weights that a single patient moved.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedicd.compiled import compiled
from fedicd.lanes import LANES, load, repeated, store, total
from fedicd.models.heads.example import Example
from fedicd.models.heads.mention.phrases import CODE_MASK, IN_NOTE, RELATIONS, PhraseTable
from fedicd.models.heads.mention.runs import Places, Unsigned, find
from fedicd.secagg.sparse import Keys

# With no floor the table has every phrase of a training note, and only some of a new one's. The
# rare ones would lengthen the first's vector, so that new notes scored too high.
_FEWEST_PATIENTS = 5

Floats = NDArray[np.float32]
Int32s = NDArray[np.int32]


@dataclass(frozen=True, repr=False)
class Bag:
    """A note's phrases that the table has, as a vector of length 1."""

    phrases: Int32s
    values: Floats


@dataclass(frozen=True, repr=False)
class Bagged(Example):
    """The ranker trains on plain examples, and so never sees a score fitted to the same note."""

    bag: Bag


class Batch(NamedTuple):
    """Up to `LANES` bags. They share their common phrases, whose weights are then read once."""

    phrases: Unsigned
    values: Floats
    """A row for each phrase, and a column for each lane."""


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
        self._edges = np.append(starts, len(self.keys)).astype(np.uint32)

    def bag(self, keys: Keys, repeats: NDArray[np.integer]) -> Bag:
        """`keys` are distinct and sorted."""
        places, known = find(keys, self.phrases)
        values = (1 + np.log(repeats[known], dtype=np.float32)) * self._rarity[places]
        return Bag(places.astype(np.int32), values / (np.linalg.norm(values) or 1))

    def scores(self, bag: Bag, weights: Floats, bias: Floats) -> Floats:
        """For each supported code."""
        sums = _sums(self._edges, self.codes, weights, bag.phrases, bag.values, len(bias))
        return sums.astype(np.float32) + bias

    def batch(self, bags: Sequence[Bag]) -> Batch:
        phrases = np.concatenate([bag.phrases for bag in bags])
        values = np.concatenate([bag.values for bag in bags])
        sizes = np.array([len(bag.phrases) for bag in bags])
        return _side_by_side(phrases, values, sizes, len(self.phrases))

    def batch_scores(self, batch: Batch, weights: Floats, bias: Floats) -> Floats:
        """A row for each supported code, and a column for each lane."""
        return _batch_scores(self._edges, self.codes, weights, bias, batch)

    def step(
        self, batch: Batch, weights: Floats, errors: Floats, may_move: NDArray[np.bool_]
    ) -> None:
        """Moves the notes' weights by each score's error. `may_move` is of each of `phrases`."""
        _step(self._edges, self.codes, weights, batch, errors, may_move)


@compiled
def _sums(
    edges: Unsigned, codes: Unsigned, weights: Floats, phrases: Int32s, values: Floats, size: int
) -> NDArray[np.float64]:
    sums = np.zeros(size)
    for number in range(len(phrases)):
        phrase, value = phrases[number], values[number]
        for pair in range(edges[phrase], edges[phrase + 1]):
            sums[codes[pair]] += weights[pair] * value
    return sums


@compiled
def _side_by_side(phrases: Int32s, values: Floats, sizes: Places, known: int) -> Batch:
    """The bags are end to end. There are `known` phrases in all."""
    rows, found, size = np.zeros(known, np.uint32), np.empty(len(phrases) + 1, np.uint32), 0
    for phrase in phrases:
        rows[phrase] = 1
    for phrase in range(known):
        found[size], taken = phrase, rows[phrase]
        rows[phrase] = size
        size += taken
    table, start = np.zeros((size, LANES), np.float32), 0
    for lane in range(len(sizes)):
        for number in range(start, start + sizes[lane]):
            table[rows[phrases[number]], lane] = values[number]
        start += sizes[lane]
    return Batch(found[:size], table)


@compiled
def _batch_scores(
    edges: Unsigned, codes: Unsigned, weights: Floats, bias: Floats, batch: Batch
) -> Floats:
    scores = np.empty((len(bias), LANES), np.float32)
    for code in range(len(bias)):
        store(scores, code, repeated(bias[code]))
    for row, phrase in enumerate(batch.phrases):
        values = load(batch.values, row)
        for pair in range(edges[phrase], edges[phrase + 1]):
            code = codes[pair]
            store(scores, code, load(scores, code) + repeated(weights[pair]) * values)
    return scores


@compiled
def _step(
    edges: Unsigned,
    codes: Unsigned,
    weights: Floats,
    batch: Batch,
    errors: Floats,
    may_move: NDArray[np.bool_],
) -> None:
    for row, phrase in enumerate(batch.phrases):
        if may_move[phrase]:
            values = load(batch.values, row)
            for pair in range(edges[phrase], edges[phrase + 1]):
                weights[pair] += total(load(errors, codes[pair]) * values)
