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

_CURVE = ec.SECP256R1()


def _point(x: bytes) -> ec.EllipticCurvePublicKey:
    return ec.EllipticCurvePublicKey.from_encoded_point(_CURVE, b"\x02" + x)


def _hashed(item: bytes) -> ec.EllipticCurvePublicKey:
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

    def __init__(self, items: Sequence[bytes], pulse: Callable[[int], None]) -> None:
        """`pulse` is told how many points of a list are done."""
        self._items = items
        self._pulse = pulse
        self._blind, self._factor = _secret_scalar(), _secret_scalar()

    def blinded(self, length: int) -> Points:
        """Filled up with random points, so that every site's list is as long."""
        filling = (secrets.token_bytes(32) for _ in range(length - len(self._items)))
        return self._times(self._blind, map(_hashed, itertools.chain(self._items, filling)))

    def passed_on(self, points: Points) -> Points:
        """Another site's list, with this site's factor."""
        return self._times(self._factor, map(_read, points))

    def tags(self, own: Points) -> NDArray[np.uint64]:
        """One for each item, from this site's list once it has the factors of all the others."""
        order = _CURVE.group_order
        scalar = self._factor * pow(self._blind, -1, order) % order
        # The filling too, so that neither the time nor a refusal tells how many items there are.
        final = self._times(scalar, map(_read, own))
        if len(np.unique(final, axis=0)) < len(final):
            raise ProtocolError("altered_sum", "two blinded words came back as one")
        final = final[: len(self._items)]
        return np.frombuffer(b"".join(digest(row.tobytes())[:8] for row in final), np.uint64)

    def _times(self, scalar: int, points: Iterable[ec.EllipticCurvePublicKey]) -> Points:
        key, products = ec.derive_private_key(scalar, _CURVE), bytearray()
        for done, point in enumerate(points):
            self._pulse(done)
            products += key.exchange(ec.ECDH(), point)
        return np.frombuffer(products, np.int64).reshape(-1, POINT_WORDS)


def _read(row: Points) -> ec.EllipticCurvePublicKey:
    try:
        return _point(row.tobytes())
    except ValueError:
        raise ProtocolError("altered_sum", "a blinded word is no point of the curve") from None
