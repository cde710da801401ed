"""The ranker's two layers on a CPU, where it has no encoder.

Two features in three are zero, and are left out. Nothing here needs torch, which takes a second to
load.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedicd.compiled import compiled_unchecked
from fedicd.lanes import (
    LANES,
    WORD_BITS,
    gated,
    load,
    lowest_bit,
    nonzero_bits,
    repeated,
    store,
    total,
)
from fedicd.models.heads.example import Example

HIDDEN = 2 * LANES
# A code's bias has far less gradient than the shared weights. Stored smaller by this factor, it
# gets a fair part of each patient's clipped gradient, and stands out from the noise.
CODE_BIAS_SCALE = 16.0

_HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)

Floats = NDArray[np.float32]


class Weights(NamedTuple):
    hidden: Floats
    """A row for each input."""
    bias: Floats
    output: Floats
    direct: Floats

    @classmethod
    def of(cls, by_unit: Floats, bias: Floats, output: Floats, direct: Floats) -> "Weights":
        return cls(transposed(by_unit), bias, output, direct)


def ranked(example: Example, weights: Mapping[str, Floats]) -> Floats:
    """`weights` are those of a head with no encoder, by their names in a bundle."""
    last = example.features[:, -1].astype(np.float32)
    if "headings.weights" in weights:
        last = np.append(np.float32(0), weights["headings.weights"])[last.astype(np.intp)]
    names = "hidden_weight", "hidden_bias", "output_weight", "direct_weight"
    logits, _ = forward(example.features, last, Weights.of(*(weights[name] for name in names)))
    with np.errstate(all="ignore"):
        logits += weights["bias"]
        if "code_bias" in weights:
            logits += CODE_BIAS_SCALE * weights["code_bias"][example.candidates]
    return logits


def forward(features: NDArray[np.float16], last: Floats, weights: Weights) -> tuple[Floats, Floats]:
    """Each row's logit and hidden layer. `last` stands in for the last feature."""
    return _forward(features.view(np.uint16), _HALVES, last, weights)


def backward(
    features: NDArray[np.float16], last: Floats, weights: Weights, hidden: Floats, errors: Floats
) -> tuple[Floats, Weights]:
    """The gradients of `last` and of the weights, from that of the logits."""
    return _backward(features.view(np.uint16), _HALVES, last, weights, hidden, errors)


@compiled_unchecked
def transposed(matrix: Floats) -> Floats:
    """numba, unlike numpy, starts an array where lanes are quickest to load."""
    turned = np.empty(matrix.shape[::-1], np.float32)
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            turned[column, row] = matrix[row, column]
    return turned


@compiled_unchecked
def _forward(
    features: NDArray[np.uint16], halves: Floats, last: Floats, weights: Weights
) -> tuple[Floats, Floats]:
    """`halves` has the value of each feature's bits."""
    (rows, width), (weight, bias, output, direct) = features.shape, weights
    assert (len(halves), len(last), len(direct)) == (1 << 16, rows, width)
    logits, hidden = np.empty(rows, np.float32), np.empty((rows, HIDDEN), np.float32)
    for row in range(rows):
        logit, lanes = last[row] * direct[-1], repeated(last[row])
        low = load(bias, 0) + lanes * load(weight, 2 * width - 2)
        high = load(bias, 1) + lanes * load(weight, 2 * width - 1)
        for start in range(0, width - 1, WORD_BITS):
            filled = nonzero_bits(features, row * width + start, (row + 1) * width - 1)
            while filled:
                column = np.uint32(start + lowest_bit(filled))
                filled &= filled - 1
                value = halves[features[row, column]]
                logit += value * direct[column]
                low += repeated(value) * load(weight, 2 * column)
                high += repeated(value) * load(weight, 2 * column + 1)
        low, high = gated(low, low), gated(high, high)
        store(hidden, 2 * row, low)
        store(hidden, 2 * row + 1, high)
        logits[row] = logit + total(low * load(output, 0) + high * load(output, 1))
    return logits, hidden


@compiled_unchecked
def _backward(
    features: NDArray[np.uint16],
    halves: Floats,
    last: Floats,
    weights: Weights,
    hidden: Floats,
    errors: Floats,
) -> tuple[Floats, Weights]:
    (rows, width), (weight, _, output, direct) = features.shape, weights
    assert (len(halves), len(last), len(errors), len(direct)) == (1 << 16, rows, rows, width)
    of_weight, of_direct = np.zeros((width, HIDDEN), np.float32), np.zeros(width, np.float32)
    of_bias, of_output = np.zeros(HIDDEN, np.float32), np.zeros(HIDDEN, np.float32)
    of_last, inputs = np.empty(rows, np.float32), 2 * width - 2
    for row in range(rows):
        error = errors[row]
        low = gated(repeated(error) * load(output, 0), load(hidden, 2 * row))
        high = gated(repeated(error) * load(output, 1), load(hidden, 2 * row + 1))
        for half, own in enumerate((low, high)):
            reached = repeated(error) * load(hidden, 2 * row + half)
            store(of_output, half, load(of_output, half) + reached)
            store(of_bias, half, load(of_bias, half) + own)
            by_last = repeated(last[row]) * own
            store(of_weight, inputs + half, load(of_weight, inputs + half) + by_last)
        through = low * load(weight, inputs) + high * load(weight, inputs + 1)
        of_last[row] = error * direct[-1] + total(through)
        of_direct[-1] += error * last[row]
        for start in range(0, width - 1, WORD_BITS):
            filled = nonzero_bits(features, row * width + start, (row + 1) * width - 1)
            while filled:
                column = np.uint32(start + lowest_bit(filled))
                filled &= filled - 1
                value, place = halves[features[row, column]], 2 * column
                of_direct[column] += error * value
                store(of_weight, place, load(of_weight, place) + repeated(value) * low)
                store(of_weight, place + 1, load(of_weight, place + 1) + repeated(value) * high)
    return of_last, Weights(of_weight, of_bias, of_output, of_direct)
