"""Gradient descent on the pair weights, with the squared hinge loss of an SVM."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba.typed import List
from numpy.typing import NDArray

from fedicd.compiled import compiled, compiled_unchecked
from fedicd.lanes import LANES, WORD_BITS, load, lowest_bit, prefetch, repeated, store, total
from fedicd.models.heads.mention.pair_weights import Bag, Floats, Int32s, Pairs
from fedicd.models.heads.mention.runs import Places, Unsigned

_BIAS_RATE = 0.02
# By how many phrases their pairs are fetched ahead.
_AHEAD = 6
# Each return to Python waits for the thread that trains the ranker, and holds that one up.
_LESSONS_AT_ONCE = 8 * LANES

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


_NO_LESSON = Lesson(Bag(np.zeros(0, np.int32), np.zeros(0, np.float32)), np.zeros(0, np.intp))
_Note = tuple[Int32s, Floats, Places]
"""A lesson's phrases, values and codes."""


class _Batch(NamedTuple):
    """Up to `LANES` notes. They share their common phrases, whose weights are then read once."""

    phrases: Unsigned
    values: Floats
    """A row for each phrase, and a column for each lane."""


class Descent:
    def __init__(
        self, pairs: Pairs, lessons: Iterable[Lesson], may_move: Flags, may_rise: Flags
    ) -> None:
        """The first flags are of each phrase, and the second of each code."""
        self._index, self._may_rise = _Index(pairs.edges, pairs.codes, may_move), may_rise
        self._notes, self.size = _no_notes(_as_note(_NO_LESSON)), 0
        for lesson in lessons:
            self.size = _add(self._notes, _as_note(lesson))

    def steps(self, order: Places, rate: float, weights: Floats, bias: Floats) -> Iterator[int]:
        """Now and then, how many lessons are done. Its work on them leaves other threads free."""
        for start in range(0, len(order), _LESSONS_AT_ONCE):
            yield start
            chosen = order[start : start + _LESSONS_AT_ONCE]
            _learn(self._index, self._notes, chosen, rate, self._may_rise, weights, bias)


def _as_note(lesson: Lesson) -> _Note:
    """Read-only, as those on disk are, since a compiled list has items of one type."""
    arrays = lesson.bag.phrases, lesson.bag.values, lesson.codes
    for array in arrays:
        array.flags.writeable = False
    return arrays


# The list's own methods would be compiled again in each process.
@compiled
def _no_notes(like: _Note) -> list[_Note]:
    notes: list[_Note] = List()
    notes.append(like)
    notes.pop()
    return notes


@compiled
def _add(notes: list[_Note], note: _Note) -> int:
    notes.append(note)
    return len(notes)


@compiled
def _learn(
    index: _Index,
    notes: list[_Note],
    order: Places,
    rate: float,
    may_rise: Flags,
    weights: Floats,
    bias: Floats,
) -> None:
    for first in range(0, len(order), LANES):
        chosen, has_code = order[first : first + LANES], np.zeros((len(bias), LANES), np.bool_)
        for lane, note in enumerate(chosen):
            for code in notes[note][2]:
                has_code[code, lane] = True
        batch = _batch_of(notes, chosen, len(index.may_move))
        errors = _scores(index, weights, bias, batch)
        _hinge(errors, has_code, len(chosen), rate, may_rise, bias)
        _step(index, weights, batch, errors)


@compiled
def _batch_of(notes: list[_Note], chosen: Places, known: int) -> _Batch:
    """There are `known` phrases in all."""
    marks, rows = np.zeros(known // WORD_BITS + 1, np.int64), np.empty(known, np.uint32)
    for note in chosen:
        for phrase in notes[note][0]:
            marks[phrase // WORD_BITS] |= 1 << phrase % WORD_BITS
    found, size = np.empty(known, np.uint32), 0
    for word, bits in enumerate(marks):
        while bits:
            found[size] = word * WORD_BITS + lowest_bit(bits)
            rows[found[size]], size = size, size + 1
            bits &= bits - 1
    table = np.zeros((size, LANES), np.float32)
    for lane, note in enumerate(chosen):
        phrases, values, _ = notes[note]
        for number in range(len(phrases)):
            table[rows[phrases[number]], lane] = values[number]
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
