"""A secret linear function of a vector of integers, by which sites verify a total.

It is the polynomial of Poly1305, modulo the prime 2^130 - 5. The tags of the sites' vectors add up
to the tag of their total, and whoever lacks the key cannot find another vector with that tag.
docs/protocol.md has the argument, and the probability of a forgery.
"""

import os

import numpy as np
from cryptography.hazmat.primitives.poly1305 import Poly1305

from fedicd.secagg.masks import BLOCK_BYTES, aligned_bytes
from fedicd.secagg.messages import Words

PRIME = 2**130 - 5
TAG_BYTES = 17

# From RFC 8439: the bytes of a coefficient, what is added to each, and the bits of the point.
_TERM_BYTES, _PAD, _CLAMP = 16, 2**128, 0x0FFFFFFC0FFFFFFC0FFFFFFC0FFFFFFF


class Tag:
    """Of a vector that comes in parts, whose words are read as signed integers."""

    def __init__(self, key: bytes, word_bytes: int) -> None:
        self._point = int.from_bytes(key[:_TERM_BYTES], "little") & _CLAMP
        self._state, self._written = Poly1305(key[:_TERM_BYTES] + bytes(16)), 0
        self._room = aligned_bytes(BLOCK_BYTES).view(f"<u{word_bytes}")
        # With half its range added no word is negative, so a term is linear in its words.
        self._half = self._room.dtype.type(1 << (8 * word_bytes - 1))

    def add(self, words: Words) -> None:
        room = self._room
        for start in range(0, len(words), len(room)):
            block = words[start : start + len(room)]
            shifted = np.bitwise_xor(block, self._half, out=room[: len(block)])
            self._state.update(shifted.view(np.uint8).data)
        self._written += words.nbytes

    def finish(self) -> int:
        """The polynomial, less 0 to 3 times 2^128.

        Poly1305 drops the top two bits of its result. Two random terms at the end, which are then
        taken off again, make those bits chance, so that they say nothing of the vector.
        """
        point, written, word = self._point, self._written, self._room.dtype
        zeros = np.full(_TERM_BYTES // word.itemsize, self._half, word).tobytes()
        first, second = os.urandom(_TERM_BYTES), os.urandom(_TERM_BYTES)
        self._state.update(zeros[: -written % _TERM_BYTES] + first + second)
        of_zeros = _term(zeros) * _sum_of_powers(point, -(-written // _TERM_BYTES))
        added = ((of_zeros + _term(first)) * point + _term(second)) * point
        return (int.from_bytes(self._state.finalize(), "little") - added) % PRIME


def add_up(tags: int, count: int, total: int) -> bool:
    """Whether `tags`, the sum of `count` of them, is the tag `total` but for the dropped bits."""
    return any((tags - total + dropped * _PAD) % PRIME == 0 for dropped in range(-3, 3 * count + 1))


def _term(content: bytes) -> int:
    return int.from_bytes(content, "little") + _PAD


def _sum_of_powers(point: int, highest: int) -> int:
    """From the first."""
    return (pow(point, highest + 1, PRIME) - point) * pow(point - 1, -1, PRIME) % PRIME
