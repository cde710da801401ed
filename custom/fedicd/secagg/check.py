"""A secret linear function of a vector of integers, by which sites verify a total.

The tags of the sites' vectors add up to the tag of their total. Whoever lacks the key finds another
vector with that tag with a probability under 2^-79. docs/protocol.md has the argument.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from fedicd.secagg.masks import aligned_bytes

PRIME = 2**127 - 1
TAG_BYTES = 16

Integers = NDArray[np.signedinteger[Any]]

# Each row of values becomes `_SUMS` weighted sums. With values under 2^32 and weights within 2^9,
# no partial sum passes 2^53. So float64 gives the very integers, in whatever order it adds them.
_ROW = 1 << 12
_WEIGHT_BITS = 10
_SUMS = 8
# So many stay in the processor's cache, and are too few for BLAS to wake its threads.
_ROWS_AT_ONCE = 8


def tag(key: bytes, chunks: Iterable[Integers]) -> int:
    """Of 32-bit or 64-bit integers. Only vectors that are cut into chunks alike can be compared."""
    stream = Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor()
    point = int.from_bytes(stream.update(bytes(32)), "big") % PRIME
    drawn = np.frombuffer(stream.update(bytes(2 * _ROW * _SUMS)), "<i2")
    weights = (drawn >> (16 - _WEIGHT_BITS)).astype(np.float64).reshape(_ROW, _SUMS)
    result = 0
    for chunk in chunks:
        for weighted in _weighted_sums(chunk, weights):
            result = (result * point + weighted) % PRIME
    return result


def _weighted_sums(chunk: Integers, weights: NDArray[np.float64]) -> Iterator[int]:
    if chunk.itemsize == 4:
        return _of_narrow(chunk, weights)
    high, low = _of_narrow(chunk >> 32, weights), _of_narrow(chunk & 0xFFFFFFFF, weights)
    return ((upper << 32) + lower for upper, lower in zip(high, low, strict=True))


def _of_narrow(values: Integers, weights: NDArray[np.float64]) -> Iterator[int]:
    room = aligned_bytes(8 * _ROWS_AT_ONCE * _ROW).view(np.float64)
    sums = np.empty((-(-len(values) // _ROW), _SUMS))
    for first in range(0, len(sums), _ROWS_AT_ONCE):
        block, out = values[first * _ROW :][: len(room)], sums[first : first + _ROWS_AT_ONCE]
        rows = room[: len(out) * _ROW]
        rows[: len(block)], rows[len(block) :] = block, 0
        np.matmul(rows.reshape(-1, _ROW), weights, out=out)
    return iter(sums.astype(np.int64).reshape(-1).tolist())
