"""The ranker's logits where nothing trains. They need no torch, which takes a second to load."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from fedicd.compiled import compiled_unchecked
from fedicd.models.heads.example import Example

HIDDEN = 64
# A code's bias has far less gradient than the shared weights. Stored smaller by this factor, it
# gets a fair part of each patient's clipped gradient, and stands out from the noise.
CODE_BIAS_SCALE = 16.0

_HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)

Floats = NDArray[np.float32]


def ranked(example: Example, weights: Mapping[str, Floats]) -> Floats:
    """`weights` are those of a head with no encoder, by their names in a bundle."""
    last = example.features[:, -1].astype(np.float32)
    if "headings.weights" in weights:
        last = np.append(np.float32(0), weights["headings.weights"])[last.astype(np.intp)]
    logits = _layers(
        example.features.view(np.uint16),
        _HALVES,
        last,
        np.ascontiguousarray(weights["hidden_weight"].T),
        *(weights[name] for name in ("hidden_bias", "output_weight", "direct_weight")),
    )
    with np.errstate(all="ignore"):
        logits += weights["bias"]
        if "code_bias" in weights:
            logits += CODE_BIAS_SCALE * weights["code_bias"][example.candidates]
    return logits


@compiled_unchecked
def _layers(
    features: NDArray[np.uint16],
    halves: Floats,
    last: Floats,
    weight: Floats,
    bias: Floats,
    output: Floats,
    direct: Floats,
) -> Floats:
    """`halves` has the value of each feature's bits, but for the last, which is given."""
    rows, width = features.shape
    assert weight.shape == (width, HIDDEN)
    assert (len(halves), len(last), len(direct)) == (1 << 16, rows, width)
    assert len(bias) == len(output) == HIDDEN
    logits, hidden = np.zeros(rows, np.float32), np.zeros(HIDDEN, np.float32)
    columns, values = np.zeros(width + 3, np.uint32), np.zeros(width + 3, np.float32)
    for row in range(rows):
        # Most features are zero. The others are taken four at a time.
        filled = 0
        for column in range(width - 1):
            columns[filled], values[filled] = column, halves[features[row, column]]
            filled += features[row, column] != 0
        columns[filled], values[filled] = width - 1, last[row]
        values[filled + 1] = values[filled + 2] = values[filled + 3] = 0
        logit = np.float32(0)
        for unit in range(HIDDEN):
            hidden[unit] = bias[unit]
        for n in range(0, filled + 1, 4):
            a, b, c, d = columns[n], columns[n + 1], columns[n + 2], columns[n + 3]
            w, x, y, z = values[n], values[n + 1], values[n + 2], values[n + 3]
            logit += (w * direct[a] + x * direct[b]) + (y * direct[c] + z * direct[d])
            for unit in range(HIDDEN):
                early = w * weight[a, unit] + x * weight[b, unit]
                hidden[unit] += early + (y * weight[c, unit] + z * weight[d, unit])
        for unit in range(HIDDEN):
            hidden[unit] = max(hidden[unit], np.float32(0)) * output[unit]
        for n in range(0, HIDDEN, 4):
            logit += (hidden[n] + hidden[n + 1]) + (hidden[n + 2] + hidden[n + 3])
        logits[row] = logit
    return logits
