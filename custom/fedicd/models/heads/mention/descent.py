"""Gradient descent on the pair weights, with the squared hinge loss of an SVM."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedicd.compiled import compiled, compiled_unchecked
from fedicd.lanes import LANES, WORD_BITS, load, lowest_bit, prefetch, repeated, store, total
from fedicd.models.heads.mention.pair_weights import Bag, Floats, Int32s, Pairs
from fedicd.models.heads.mention.runs import Places, Unsigned

_BIAS_RATE = 0.02
# By how many phrases their pairs are fetched ahead.
_AHEAD = 6

Flags = NDArray[np.bool_]


@dataclass(frozen=True, repr=False)
class Lesson:
    bag: Bag
    codes: Places
    """The rows of the note's."""


class _Index(NamedTuple):
    edges: Unsigned
    """Where each phrase's pairs start."""
    codes: Unsigned
    may_move: Flags
    """For each phrase."""


class _Batch(NamedTuple):
    """Up to `LANES` notes. They share their common phrases, whose weights are then read once."""

    phrases: Unsigned
    values: Floats
    """A row for each phrase, and a column for each lane."""


class Descent:
    def __init__(self, pairs: Pairs, may_move: Flags, may_rise: Flags) -> None:
        """The first flags are of each phrase, and the second of each code."""
        self._index, self._may_rise = _Index(pairs.edges, pairs.codes, may_move), may_rise

    def steps(
        self, lessons: Sequence[Lesson], rate: float, weights: Floats, bias: Floats
    ) -> Iterator[int]:
        """Before each, how many lessons are done. Its work on them leaves other threads free."""
        for start in range(0, len(lessons), LANES):
            yield start
            batch, has_code = self._side_by_side(notes := lessons[start : start + LANES])
            errors = _scores(self._index, weights, bias, batch)
            _hinge(errors, has_code, len(notes), rate, self._may_rise, bias)
            _step(self._index, weights, batch, errors)

    def _side_by_side(self, notes: Sequence[Lesson]) -> tuple[_Batch, Flags]:
        batch = _batch_of(
            np.concatenate([note.bag.phrases for note in notes]),
            np.concatenate([note.bag.values for note in notes]),
            np.array([len(note.bag.phrases) for note in notes]),
            len(self._index.may_move),
        )
        lanes = np.arange(len(notes)).repeat([len(note.codes) for note in notes])
        has_code = np.zeros((len(self._may_rise), LANES), bool)
        has_code[np.concatenate([note.codes for note in notes]), lanes] = True
        return batch, has_code


@compiled
def _batch_of(phrases: Int32s, values: Floats, sizes: Places, known: int) -> _Batch:
    """The bags are end to end. There are `known` phrases in all."""
    marks, rows = np.zeros(known // WORD_BITS + 1, np.int64), np.empty(known, np.uint32)
    for phrase in phrases:
        marks[phrase // WORD_BITS] |= 1 << phrase % WORD_BITS
    found, size = np.empty(len(phrases), np.uint32), 0
    for word, bits in enumerate(marks):
        while bits:
            found[size] = word * WORD_BITS + lowest_bit(bits)
            rows[found[size]], size = size, size + 1
            bits &= bits - 1
    table, start = np.zeros((size, LANES), np.float32), 0
    for lane in range(len(sizes)):
        for number in range(start, start + sizes[lane]):
            table[rows[phrases[number]], lane] = values[number]
        start += sizes[lane]
    return _Batch(found[:size], table)


@compiled
def _scores(index: _Index, weights: Floats, bias: Floats, batch: _Batch) -> Floats:
    """A row for each code, and a column for each lane."""
    (edges, codes, _), scores = index, np.empty((len(bias), LANES), np.float32)
    for code in range(len(bias)):
        store(scores, code, repeated(bias[code]))
    for row, phrase in enumerate(batch.phrases):
        coming = edges[batch.phrases[min(row + _AHEAD, len(batch.phrases) - 1)]]
        prefetch(codes, coming)
        prefetch(weights, coming)
        values = load(batch.values, row)
        for pair in range(edges[phrase], edges[phrase + 1]):
            code = codes[pair]
            store(scores, code, load(scores, code) + repeated(weights[pair]) * values)
    return scores


@compiled
def _hinge(
    scores: Floats, has_code: Flags, notes: int, rate: float, may_rise: Flags, bias: Floats
) -> None:
    """Turns the scores of the first `notes` lanes into steps, and moves each code's bias."""
    for code in range(len(bias)):
        moved = 0.0
        for lane in range(notes):
            sign = 1.0 if has_code[code, lane] else -1.0
            shortfall = 1 - sign * scores[code, lane]
            # A crafted model's sum may be no number on just the notes that hold some word.
            error = rate * sign * (min(shortfall, 2.0) if shortfall > 0 else 0.0)
            scores[code, lane] = error if sign < 0 or may_rise[code] else 0.0
            moved += error
        for lane in range(notes, LANES):
            scores[code, lane] = 0
        bias[code] += _BIAS_RATE * moved


@compiled
def _step(index: _Index, weights: Floats, batch: _Batch, errors: Floats) -> None:
    edges, codes, may_move = index
    for row, phrase in enumerate(batch.phrases):
        coming = edges[batch.phrases[min(row + _AHEAD, len(batch.phrases) - 1)]]
        prefetch(codes, coming)
        prefetch(weights, coming)
        if may_move[phrase]:
            values = load(batch.values, row)
            for pair in range(edges[phrase], edges[phrase + 1]):
                weights[pair] += total(load(errors, codes[pair]) * values)


@compiled_unchecked
def draw_towards(weights: Floats, anchors: Floats, share: np.float32) -> None:
    assert len(weights) == len(anchors)
    for place in range(len(weights)):
        weights[place] -= share * (weights[place] - anchors[place])


@compiled_unchecked
def keep_within(weights: Floats, starts: Floats, reach: np.float32) -> None:
    """A weight that is no number stays so."""
    assert len(weights) == len(starts)
    for place in range(len(weights)):
        weight, low, high = weights[place], starts[place] - reach, starts[place] + reach
        weights[place] = low if weight < low else high if weight > high else weight
