"""Storing features in half precision, as numpy would but several times as fast."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedicd.compiled import compiled_unchecked
from fedicd.models.heads.mention.runs import Places

_DROPPED_BITS, _EXPONENT_GAP = 13, (127 - 15) << 10
_SIGN, _INFINITY, _NOT_A_NUMBER = 0x8000, 0x7C00, 0x7E00
_SMALLEST_NORMAL = np.float32(2**-14)
# Adding this to a smaller number leaves that number's steps of 2^-24 in the sum's last bits.
_HALF = np.float32(0.5)

Part = tuple[NDArray[Any], Places | None]
"""Some columns, and which of their rows are wanted, if not all. Several may lie side by side."""


def side_by_side(parts: Sequence[Part]) -> NDArray[np.float16]:
    return np.hstack(
        [
            halved(own) if rows is None else halved(own).take(rows, axis=0).reshape(len(rows), -1)
            for own, rows in parts
        ]
    )


def halved(values: NDArray[np.floating]) -> NDArray[np.float16]:
    if values.dtype == np.float16:
        return values.astype(np.float16, copy=False)
    return _bits(values.ravel()).view(np.float16).reshape(values.shape)


@compiled_unchecked
def _bits(values: NDArray[np.floating]) -> NDArray[np.uint16]:
    """Each is rounded to the nearest, and of two to the even."""
    halves = np.empty(len(values), np.uint16)
    for place in range(len(values)):
        exact = abs(values[place])
        size = np.float32(exact)
        # A double is first cut short, with its last bit set, so that rounding twice does no harm.
        bits = (int(size.view(np.int32)) - (size > exact)) | (size != exact)
        size = np.int32(bits).view(np.float32)
        half = (bits + (1 << _DROPPED_BITS - 1) - 1 + (bits >> _DROPPED_BITS & 1)) >> _DROPPED_BITS
        half = min(half - _EXPONENT_GAP, _INFINITY)
        if size < _SMALLEST_NORMAL:
            half = int(np.float32(size + _HALF).view(np.int32)) & 0xFFFF
        if size != size:
            half = _NOT_A_NUMBER
        halves[place] = half | np.float32(values[place]).view(np.int32) >> 16 & _SIGN
    return halves
