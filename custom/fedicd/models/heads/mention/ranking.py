"""The ranker's two layers on a CPU, where it has no encoder.

Two features in three are zero, and so are three hidden units in four. The way forward leaves out
the first, and the way back the second. Nothing here needs torch, which takes a second to load.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedicd.compiled import compiled, compiled_unchecked
from fedicd.lanes import (
    LANES,
    WORD_BITS,
    gated,
    load,
    lowest_bit,
    nonzero_bits,
    open_bits,
    prefetch,
    repeated,
    store,
    total,
    widened,
)
from fedicd.models.heads.example import Example

HIDDEN = 2 * LANES
# A code's bias has far less gradient than the shared weights. Stored smaller by this factor, it
# gets a fair part of each patient's clipped gradient, and stands out from the noise.
CODE_BIAS_SCALE = 16.0

_HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
# A row's inputs take this many lots of lanes, and this many rows fit the processor's nearest cache.
_LOTS, _BLOCK = 5, 40
_ROWS_AHEAD, _HALVES_IN_A_LINE = 8, 32

Floats = NDArray[np.float32]
Halves = NDArray[np.uint16]


class Weights(NamedTuple):
    hidden: Floats
    """A row for each input."""
    bias: Floats
    output: Floats
    direct: Floats
    headings: Floats
    """If it has any, the last feature is a place in it, and the weight there is the last input."""

    @classmethod
    def of(
        cls, by_unit: Floats, bias: Floats, output: Floats, direct: Floats, headings: Floats | None
    ) -> "Weights":
        # The number 0 is for no heading.
        padded = bias[:0] if headings is None else np.append(np.float32(0), headings)
        return cls(_transposed(by_unit), bias, output, direct, padded)


def ranked(example: Example, weights: Mapping[str, Floats]) -> Floats:
    """`weights` are those of a head with no encoder, by their names in a bundle."""
    by_unit, bias, output, direct = (
        weights[name] for name in ("hidden_weight", "hidden_bias", "output_weight", "direct_weight")
    )
    own = Weights.of(by_unit, bias, output, direct, weights.get("headings.weights"))
    logits, _ = forward(example.features, own)
    with np.errstate(all="ignore"):
        logits += weights["bias"]
        if "code_bias" in weights:
            logits += CODE_BIAS_SCALE * weights["code_bias"][example.candidates]
    return logits


def forward(features: NDArray[np.float16], weights: Weights) -> tuple[Floats, NDArray[np.int64]]:
    """Each row's logit, and a bit for each of its hidden units that is active."""
    return _forward(features.view(np.uint16), _HALVES, weights)


def gradients(
    features: Sequence[NDArray[np.float16]],
    active: Sequence[NDArray[np.int64]],
    errors: Floats,
    weights: Weights,
) -> tuple[Floats, ...]:
    """Of all that `Weights.of` was given. `errors` are those of all the logits, end to end."""
    sums = np.zeros((HIDDEN + 1, _LOTS * LANES), np.float32)
    of_headings, start = np.zeros_like(weights.headings), 0
    for own, bits in zip(features, active, strict=True):
        rows = slice(start, start := start + len(own))
        _backward(own.view(np.uint16), _HALVES, weights, bits, errors[rows], sums, of_headings)
    return *_gradients(sums, weights), of_headings[1:]


def gradients_by_note(
    features: Sequence[NDArray[np.float16]],
    active: Sequence[NDArray[np.int64]],
    errors: Floats,
    weights: Weights,
) -> list[Floats]:
    """Those of the first four, with a row for each note, as `errors` have."""
    sums = np.zeros((HIDDEN + 1, _LOTS * LANES), np.float32)
    of_headings, found = np.zeros_like(weights.headings), []
    for own, bits, row in zip(features, active, errors, strict=True):
        _backward(own.view(np.uint16), _HALVES, weights, bits, row, sums, of_headings)
        found.append(_gradients(sums, weights))
        sums.fill(0)
    return list(map(np.array, zip(*found, strict=True)))


@compiled_unchecked
def _transposed(matrix: Floats) -> Floats:
    """numba, unlike numpy, starts an array where lanes are quickest to load."""
    turned = np.empty(matrix.shape[::-1], np.float32)
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            turned[column, row] = matrix[row, column]
    return turned


@compiled_unchecked
def _forward(
    features: Halves, halves: Floats, weights: Weights
) -> tuple[Floats, NDArray[np.int64]]:
    """`halves` has the value of each feature's bits."""
    (rows, width), (weight, bias, output, direct, headings) = features.shape, weights
    assert (len(halves), len(direct)) == (1 << 16, width)
    logits, active = np.empty(rows, np.float32), np.empty(rows, np.int64)
    for row in range(rows):
        for line in range(0, width, _HALVES_IN_A_LINE):
            prefetch(features, (row + _ROWS_AHEAD) * width + line)
        last = halves[features[row, -1]]
        if len(headings):
            assert 0 <= last < len(headings)
            last = headings[int(last)]
        logit = last * direct[-1]
        low = load(bias, 0) + repeated(last) * load(weight, 2 * width - 2)
        high = load(bias, 1) + repeated(last) * load(weight, 2 * width - 1)
        for start in range(0, width - 1, WORD_BITS):
            filled = nonzero_bits(features, row * width + start, (row + 1) * width - 1)
            while filled:
                column = np.uint32(start + lowest_bit(filled))
                filled &= filled - 1
                value = halves[features[row, column]]
                logit += value * direct[column]
                low += repeated(value) * load(weight, 2 * column)
                high += repeated(value) * load(weight, 2 * column + 1)
        active[row] = open_bits(low) | open_bits(high) << LANES
        low, high = gated(low, low), gated(high, high)
        logits[row] = logit + total(low * load(output, 0) + high * load(output, 1))
    return logits, active


@compiled_unchecked
def _backward(
    features: Halves,
    halves: Floats,
    weights: Weights,
    active: NDArray[np.int64],
    errors: Floats,
    sums: Floats,
    of_headings: Floats,
) -> None:
    """Adds each row's inputs, times its error, to the `sums` of its active units and to the last.

    Lots overlap so as to end with the row. The last lot's first lane, which is then a repeat, holds
    an input of 1 for the biases.
    """
    (rows, width), (weight, _, output, direct, headings) = features.shape, weights
    assert (len(halves), len(active), len(errors), len(direct)) == (1 << 16, rows, rows, width)
    assert (weight.shape, len(output), len(of_headings)) == ((width, HIDDEN), HIDDEN, len(headings))
    assert (width < _LOTS * LANES) & (width % LANES > 0)
    inputs = np.zeros((_BLOCK, _LOTS * LANES), np.float32)
    listed, sizes = np.zeros((HIDDEN + 1, _BLOCK), np.uint8), np.zeros(HIDDEN + 1, np.uint8)
    for first in range(0, rows, _BLOCK):
        for own in range(min(_BLOCK, rows - first)):
            row = first + own
            error, bits = errors[row], active[row]
            for lot in range(_LOTS):
                start = row * width + min(lot * LANES, width - LANES)
                store(inputs, _LOTS * own + lot, repeated(error) * widened(features, start))
            inputs[own, -LANES], last = error, halves[features[row, -1]]
            if len(headings) and last != 0:
                assert 0 < last < len(headings)
                inputs[own, -1], through = error * headings[int(last)], direct[-1]
                for unit in range(HIDDEN):
                    through += np.float32(bits >> unit & 1) * output[unit] * weight[-1, unit]
                of_headings[int(last)] += error * through
            while bits:
                lowest = np.uint32(lowest_bit(bits))
                bits &= bits - 1
                listed[lowest, sizes[lowest]] = own
                sizes[lowest] += 1
            listed[HIDDEN, own], sizes[HIDDEN] = own, own + 1
        for unit in range(HIDDEN + 1):
            if not sizes[unit]:
                continue
            # In two passes, since a processor has no room for five lots at once.
            place = _LOTS * unit
            one, two, three = load(sums, place), load(sums, place + 1), load(sums, place + 2)
            for number in range(sizes[unit]):
                start = _LOTS * listed[unit, number]
                one, two = one + load(inputs, start), two + load(inputs, start + 1)
                three += load(inputs, start + 2)
            store(sums, place, one)
            store(sums, place + 1, two)
            store(sums, place + 2, three)
            one, two = load(sums, place + 3), load(sums, place + 4)
            for number in range(sizes[unit]):
                start = _LOTS * listed[unit, number]
                one, two = one + load(inputs, start + 3), two + load(inputs, start + 4)
            store(sums, place + 3, one)
            store(sums, place + 4, two)
            sizes[unit] = 0


@compiled
def _gradients(sums: Floats, weights: Weights) -> tuple[Floats, Floats, Floats, Floats]:
    weight, bias, output, direct, _ = weights
    width = len(direct)
    of_weight, of_direct = np.empty((HIDDEN, width), np.float32), np.empty(width, np.float32)
    of_bias, of_output = np.empty(HIDDEN, np.float32), np.empty(HIDDEN, np.float32)
    for unit in range(HIDDEN):
        of_bias[unit] = sums[unit, -LANES] * output[unit]
        of_output[unit] = sums[unit, -LANES] * bias[unit]
    for column in range(width):
        place = column if column < (width - 1) // LANES * LANES else column - width + _LOTS * LANES
        of_direct[column] = sums[HIDDEN, place]
        for unit in range(HIDDEN):
            of_weight[unit, column] = sums[unit, place] * output[unit]
            of_output[unit] += sums[unit, place] * weight[column, unit]
    return of_weight, of_bias, of_output, of_direct
