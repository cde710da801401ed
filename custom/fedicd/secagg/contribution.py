"""A site's side of one secure sum: offer, upload, reveal, and for a blind sum, open.

The class decides who can open the sum. An `Update` gives its seed to the server, and `Counts`
has no way to: it only seals its seed to the other sites.
"""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Literal

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

from fedicd.digest import digest, digest_all
from fedicd.secagg import fixed_point
from fedicd.secagg.identity import Identity, Trust
from fedicd.secagg.masks import KEY_BYTES, PIECE_CHUNKS, chunk_lengths, close_chunk, mask_chunks
from fedicd.secagg.messages import Offer, ProtocolError, Words, chunk_digests, roster_digest
from fedicd.secagg.total import MaskedTotal

_State = Literal["held", "offered", "uploading", "uploaded", "revealed", "spent"]
_Step = Literal["offer", "upload", "continue", "reveal", "open"]

# step: (the states it may start from, the state if it fails, the state if it succeeds).
# No path leads back from "revealed", so a vector is revealed at most once. A failed upload burns
# the offer, so a key and a seed mask one vector for one roster.
_TRANSITIONS: dict[_Step, tuple[set[_State], _State, _State]] = {
    "offer": ({"held", "offered", "uploading", "uploaded"}, "held", "offered"),
    "upload": ({"offered"}, "held", "uploading"),
    "continue": ({"uploading"}, "held", "uploading"),  # "uploaded" after the last piece
    "reveal": ({"uploaded"}, "held", "revealed"),
    "open": ({"revealed"}, "spent", "spent"),
}

# Each sealing key encrypts one message, in one direction, for one roster of fresh keys.
_NONCE = bytes(12)


class Contribution:
    def __init__(self, identity: Identity, trust: Trust, size: int, word_bytes: int) -> None:
        self.size = size
        self.threads = 1
        self._chunk_count = len(list(chunk_lengths(size, word_bytes)))
        self._identity = identity
        self._trust = trust
        self._state: _State = "held"
        self._secrets: dict[str, bytes] = {}

    def offer(self, context: bytes) -> Offer:
        """Start an attempt. An earlier attempt's seed is lost, so its upload stays noise."""
        self._begin("offer")
        self._key: X25519PrivateKey | None = X25519PrivateKey.generate()
        self._seed = os.urandom(KEY_BYTES)
        self._offer = self._identity.offer(context, self._key.public_key().public_bytes_raw())
        self._succeed("offer")
        return self._offer

    def _begin(self, step: _Step) -> None:
        sources, on_failure, _ = _TRANSITIONS[step]
        if self._state not in sources:
            raise ProtocolError("out_of_order", f"Cannot {step} a vector that is {self._state}.")
        self._state = on_failure

    def _succeed(self, step: _Step) -> None:
        self._state = _TRANSITIONS[step][2]

    def _join(self, roster: Sequence[Offer], sites: Iterable[str]) -> None:
        """Accept a roster of exactly `sites`, and agree on a secret with each other site in it."""
        self._begin("upload")
        key, self._key = self._key, None
        assert key is not None
        self._trust.check_roster(roster, self._offer, datetime.now(UTC))
        if {offer.site for offer in roster} != set(sites):
            raise ProtocolError("bad_roster", "The roster is not the sites that were counted.")
        self._roster = roster_digest(roster)
        try:
            self._secrets = {
                offer.site: key.exchange(X25519PublicKey.from_public_bytes(offer.key))
                for offer in roster
                if offer != self._offer
            }
        except ValueError:
            raise ProtocolError("bad_roster", "The roster holds an invalid key.") from None

    def _derive(self, peer: str, *label: str) -> bytes:
        info = digest("fedicd secure sum 1", self._offer.context, *label)
        return HKDF(hashes.SHA256(), KEY_BYTES, self._roster, info).derive(self._secrets[peer])

    def _mask(self, chunks: Iterable[Words]) -> list[Words]:
        own = self._identity.name
        keys = {peer: self._derive(peer, "mask", *sorted((own, peer))) for peer in self._secrets}
        self._add = [self._seed, *(key for peer, key in keys.items() if own < peer)]
        self._subtract = [key for peer, key in keys.items() if own > peer]
        self._unsent, self._sent = iter(chunks), 0
        self._succeed("upload")
        return self.next_piece()

    @property
    def uploading(self) -> bool:
        return self._state == "uploading"

    def next_piece(self) -> list[Words]:
        """Masked only when it is asked for, so that a site never holds a whole upload."""
        self._begin("continue")
        piece = list(itertools.islice(self._unsent, PIECE_CHUNKS))
        for chunk in piece:
            close_chunk(chunk)
        mask_chunks(piece, self._sent, self._add, self._subtract, self.threads)
        self._sent += len(piece)
        self._succeed("continue")
        if self._sent == self._chunk_count:
            self._state, self._unsent, self._add, self._subtract = "uploaded", iter(()), [], []
        return piece

    def _confirm(self, roster: bytes) -> None:
        self._begin("reveal")
        if roster != self._roster:
            raise ProtocolError(
                "bad_roster", "The reveal is for a roster that was not uploaded to."
            )
        self._succeed("reveal")


class Update(Contribution):
    """Tensors whose weighted average the server opens."""

    def __init__(
        self, identity: Identity, trust: Trust, tensors: fixed_point.Tensors, value_range: float
    ) -> None:
        fixed_point.check_tensors(tensors, value_range)
        super().__init__(identity, trust, sum(tensor.size for tensor in tensors.values()), 4)
        self._tensors = tensors
        self._value_range = value_range

    def upload(self, roster: Sequence[Offer], sites: Iterable[str], share: float) -> list[Words]:
        """The first piece. `share` is n_k / N, with N counted over `sites`."""
        self._join(roster, sites)
        if not 0 <= share <= 1:
            raise ProtocolError("bad_update", "A share lies between 0 and 1.")
        return self._mask(fixed_point.encode(self._tensors, share, self._value_range))

    def reveal(self, roster: bytes) -> bytes:
        self._confirm(roster)
        seed, self._seed, self._tensors, self._secrets = self._seed, b"", {}, {}
        return seed


class Counts(Contribution):
    """Integers whose total only the sites open.

    Words are 64 bits, so a count never needs splitting into limbs, whose carries would say
    something about the parts beyond their total.
    """

    def __init__(self, identity: Identity, trust: Trust, counts: NDArray[np.int64]) -> None:
        super().__init__(identity, trust, counts.size, 8)
        self._counts = counts.astype(np.int64, casting="safe").reshape(-1)
        self._shape = counts.shape

    def upload(self, roster: Sequence[Offer], sites: Iterable[str]) -> list[Words]:
        self._join(roster, sites)
        self._digests: list[bytes] = []
        return self._mask(self._chunks())

    def next_piece(self) -> list[Words]:
        piece = super().next_piece()
        self._digests += chunk_digests(piece)
        return piece

    def _chunks(self) -> Iterator[Words]:
        start = 0
        for length in chunk_lengths(self.size, 8):
            yield np.append(self._counts[start : start + length - 1], 0).view(np.uint64)
            start += length - 1

    def reveal(self, roster: bytes) -> dict[str, bytes]:
        """The seed and the upload's digest, sealed to each peer."""
        self._confirm(roster)
        self._counts = np.zeros(0, np.int64)
        self._upload_digest = digest_all(self._digests)
        own = self._identity.name
        return {
            peer: AESGCM(self._derive(peer, "seal", own, peer)).encrypt(
                _NONCE, self._seed + self._upload_digest, None
            )
            for peer in self._secrets
        }

    def open(
        self, uploads: Mapping[str, Sequence[Words]], sealed: Mapping[str, Mapping[str, bytes]]
    ) -> NDArray[np.int64]:
        """The total, from every site's upload and what each site sealed."""
        self._begin("open")
        own = self._identity.name
        try:
            openings = {own: self._seed + self._upload_digest} | {
                peer: AESGCM(self._derive(peer, "seal", peer, own)).decrypt(
                    _NONCE, sealed[peer][own], None
                )
                for peer in self._secrets
            }
        except (KeyError, InvalidTag):
            raise ProtocolError("altered_sum", "A sealed seed is missing or altered.") from None
        finally:
            self._seed, self._secrets = b"", {}
        total = MaskedTotal(openings.keys(), self.size, np.uint64)
        for site, opening in openings.items():
            if digest_all(chunk_digests(uploads.get(site, ()))) != opening[KEY_BYTES:]:
                raise ProtocolError("altered_sum", f"The upload of {site} was altered on the way.")
            total.add(site, uploads[site])
        chunks = total.open(
            {site: opening[:KEY_BYTES] for site, opening in openings.items()}, self.threads
        )
        return np.concatenate(chunks).view(np.int64).reshape(self._shape)
