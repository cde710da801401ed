"""Which of a site's items another site has too, without a site learning any item that it lacks.

Each item becomes a tag under a key of which every site holds one factor, so nobody can tag a guess.
It is the Diffie-Hellman set intersection of Meadows (1986), with the blinding of an oblivious PRF.
A site blinds its list, every other site multiplies it by its factor in turn, and the owner lifts
the blind and adds its own factor. Only x coordinates travel, and those of P and -P are the same.
"""

import itertools
import secrets
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric import ec
from numpy.typing import NDArray

from fedicd.digest import digest
from fedicd.secagg.messages import ProtocolError

POINT_WORDS = 4
Points = NDArray[np.int64]
"""A row of `POINT_WORDS` for each."""

Spread = Callable[[Callable[[int], bytes], Sequence[int]], Iterable[bytes]]
"""As `map`, perhaps on several cores."""

_CURVE, _POINTS_AT_ONCE = ec.SECP256R1(), 128
_Point = ec.EllipticCurvePublicKey


def _point(x: bytes) -> _Point:
    return ec.EllipticCurvePublicKey.from_encoded_point(_CURVE, b"\x02" + x)


def _hashed(item: bytes) -> _Point:
    """Half of all numbers are the x of a point."""
    for attempt in itertools.count():
        try:
            return _point(digest("fedicd overlap", str(attempt), item))
        except ValueError:
            continue
    raise AssertionError


def _secret_scalar() -> int:
    return 1 + secrets.randbelow(_CURVE.group_order - 1)


class Overlap:
    """One site's part. Its secrets are new for each object, so no two jobs' tags can be linked."""

    def __init__(
        self, items: Sequence[bytes], pulse: Callable[[int], None], spread: Spread = map
    ) -> None:
        """`pulse` is told how many points of a list are done."""
        self._items = items
        self._pulse, self._spread = pulse, spread
        self._blind, self._factor = _secret_scalar(), _secret_scalar()

    def blinded(self, length: int) -> Points:
        """Filled up with random points, so that every site's list is as long."""
        filling = (secrets.token_bytes(32) for _ in range(length - len(self._items)))
        return self._times(self._blind, _hashed, [*self._items, *filling])

    def passed_on(self, points: Points) -> Points:
        """Another site's list, with this site's factor."""
        return self._times(self._factor, _read, [row.tobytes() for row in points])

    def tags(self, own: Points) -> NDArray[np.uint64]:
        """One for each item, from this site's list once it has the factors of all the others."""
        order = _CURVE.group_order
        scalar = self._factor * pow(self._blind, -1, order) % order
        # The filling too, so that neither the time nor a refusal tells how many items there are.
        final = self._times(scalar, _read, [row.tobytes() for row in own])
        if len(np.unique(final, axis=0)) < len(final):
            raise ProtocolError("altered_sum", "two blinded words came back as one")
        final = final[: len(self._items)]
        return np.frombuffer(b"".join(digest(row.tobytes())[:8] for row in final), np.uint64)

    def _times(
        self, scalar: int, point_of: Callable[[bytes], _Point], items: Sequence[bytes]
    ) -> Points:
        key, products = ec.derive_private_key(scalar, _CURVE), bytearray()

        def from_place(start: int) -> bytes:
            points = map(point_of, items[start : start + _POINTS_AT_ONCE])
            return b"".join(key.exchange(ec.ECDH(), point) for point in points)

        for number, own in enumerate(
            self._spread(from_place, range(0, len(items), _POINTS_AT_ONCE))
        ):
            self._pulse(number * _POINTS_AT_ONCE)
            products += own
        return np.frombuffer(products, np.int64).reshape(-1, POINT_WORDS)


def _read(x: bytes) -> _Point:
    try:
        return _point(x)
    except ValueError:
        raise ProtocolError("altered_sum", "a blinded word is no point of the curve") from None
