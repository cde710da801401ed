"""A site's side of one secure sum: offer, upload, reveal, and open.

The class decides who can read the total. An `Update` gives its seed to the server, and `Counts`
has no way to: it only seals its seed to the other sites. Both verify the total that they are sent.
"""

import itertools
import os
from abc import ABC, abstractmethod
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

from fedicd.digest import digest
from fedicd.secagg import fixed_point
from fedicd.secagg.check import PRIME, TAG_BYTES, Tag, add_up
from fedicd.secagg.identity import Identity, Trust
from fedicd.secagg.masks import (
    CHUNK_BYTES,
    KEY_BYTES,
    apply_masks,
    chunk_lengths,
    close_chunk,
    mask_chunks,
    piece_chunks,
)
from fedicd.secagg.messages import Offer, ProtocolError, Words, ring, roster_digest
from fedicd.secagg.total import unmasked

# It leaves room in a word for the carries of 32,768 sites.
MODULUS = 2**48

_State = Literal["held", "offered", "joined", "uploading", "uploaded", "revealed", "spent"]
_Step = Literal["offer", "join", "upload", "continue", "reveal", "open"]

# step: (the states it may start from, the state if it fails, the state if it succeeds).
# No path leads back from "revealed", so a vector is revealed at most once. A failed upload burns
# the offer, so a key and a seed mask one vector for one roster. A site looks at one total only, so
# the server has one guess at the check.
_TRANSITIONS: dict[_Step, tuple[set[_State], _State, _State]] = {
    "offer": ({"held", "offered", "joined", "uploading", "uploaded"}, "held", "offered"),
    "join": ({"offered"}, "held", "joined"),
    "upload": ({"joined"}, "held", "uploading"),
    "continue": ({"uploading"}, "held", "uploading"),  # "uploaded" after the last piece
    "reveal": ({"uploaded"}, "held", "revealed"),
    "open": ({"revealed"}, "spent", "spent"),
}

# Each sealing key encrypts one message of one site, for one roster of fresh keys.
_NONCE = bytes(12)


class Contribution(ABC):
    def __init__(self, identity: Identity, trust: Trust, size: int, word_bytes: int) -> None:
        self.size = size
        self.threads = 1
        self._lengths = list(chunk_lengths(size, word_bytes))
        self._word_bytes = word_bytes
        self._identity = identity
        self._trust = trust
        self._state: _State = "held"
        self._secrets: dict[str, bytes] = {}
        self.sealed_keys: dict[str, bytes] = {}
        """From the roster's first site alone: the sites' key for this sum, sealed to each other."""

    @abstractmethod
    def _chunks(self) -> Iterator[Words]:
        """The vector in new arrays, each with room for a check word."""

    @abstractmethod
    def _own_tag(self) -> int: ...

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

    def _join(self, sent: Sequence[Offer], sites: Iterable[str]) -> None:
        """Accept a roster of exactly `sites`, and agree on a secret with each other site in it."""
        self._begin("join")
        key, self._key = self._key, None
        assert key is not None
        roster = self._trust.check_roster(sent, self._offer, datetime.now(UTC))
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
        self._sites = sorted(offer.site for offer in roster)
        self._sites_key, self.sealed_keys = b"", {}
        self._succeed("join")

    @property
    def _deals(self) -> bool:
        return self._identity.name == self._sites[0]

    def _deal_key(self) -> None:
        self._sites_key = os.urandom(KEY_BYTES)
        self.sealed_keys = {
            peer: AESGCM(self._derive(secret, "key")).encrypt(_NONCE, self._sites_key, None)
            for peer, secret in self._secrets.items()
        }

    def _take_key(self, sealed_keys: Mapping[str, bytes]) -> None:
        """Unless this site has it already."""
        if not self._sites_key:
            key = self._derive(self._secrets[self._sites[0]], "key")
            self._sites_key = _unsealed(key, sealed_keys.get(self._identity.name, b""))

    def _derive(self, secret: bytes, *label: bytes | str) -> bytes:
        info = digest("fedicd secure sum 2", self._offer.context, *label)
        return HKDF(hashes.SHA256(), KEY_BYTES, self._roster, info).derive(secret)

    def _pairwise(self, *label: bytes | str) -> tuple[list[bytes], list[bytes]]:
        """What this site adds and what it subtracts. Its peers do the opposite."""
        own = self._identity.name
        keys = {
            peer: self._derive(secret, *label, *sorted((own, peer)))
            for peer, secret in self._secrets.items()
        }
        return [keys[p] for p in keys if own < p], [keys[p] for p in keys if own > p]

    def _mask(self) -> list[Words]:
        self._add, self._subtract = self._pairwise("mask")
        self._add.append(self._seed)
        self._unsent, self._sent = self._chunks(), 0
        self._succeed("upload")
        return self.next_piece()

    @property
    def uploading(self) -> bool:
        return self._state == "uploading"

    def next_piece(self) -> list[Words]:
        """Masked only when it is asked for, so that a site never holds a whole upload."""
        self._begin("continue")
        chunks = map(close_chunk, itertools.islice(self._unsent, piece_chunks(self._word_bytes)))
        piece = mask_chunks(chunks, self._sent, self._add, self._subtract, self.threads)
        self._sent += len(piece)
        self._succeed("continue")
        if self._sent == len(self._lengths):
            self._state, self._unsent, self._add, self._subtract = "uploaded", iter(()), [], []
        return piece

    def _begin_reveal(self, roster: bytes) -> None:
        self._begin("reveal")
        if roster != self._roster:
            raise ProtocolError(
                "bad_roster", "The reveal is for a roster that was not uploaded to."
            )

    def _confirm(self, roster: bytes, sealed_keys: Mapping[str, bytes], seed: bytes) -> bytes:
        """This site's masked tag and `seed`, sealed to all sites of the roster."""
        self._begin_reveal(roster)
        self._take_key(sealed_keys)
        # Tags under two keys would add up to more than the total says. With the key in the
        # masks, they add up to noise.
        add, subtract = self._pairwise("tag", self._sites_key)
        masks = sum(map(_number, add)) - sum(map(_number, subtract))
        masked = (self._own_tag() + masks) % PRIME
        self._seed, self._secrets = b"", {}
        self._succeed("reveal")
        content = masked.to_bytes(TAG_BYTES, "big") + seed
        key = self._derive(self._sites_key, "seal", self._identity.name)
        return AESGCM(key).encrypt(_NONCE, content, None)

    def _new_tag(self) -> Tag:
        return Tag(self._derive(self._sites_key, "check"), self._word_bytes)

    def _tag(self, parts: Iterable[Words]) -> int:
        tag = self._new_tag()
        for part in parts:
            tag.add(part)
        return tag.finish()

    def _unseal(self, sealed: Mapping[str, bytes]) -> tuple[int, list[bytes]]:
        """The sum of the tags, and the seeds, from what each site sealed."""
        self._begin("open")
        contents = [
            _unsealed(self._derive(self._sites_key, "seal", site), sealed.get(site, b""))
            for site in self._sites
        ]
        tags = sum(_number(content[:TAG_BYTES]) for content in contents)
        return tags % PRIME, [content[TAG_BYTES:] for content in contents]

    def _verify(self, total: Sequence[Words], expected: int) -> None:
        if not add_up(expected, len(self._sites), self._tag(total)):
            raise ProtocolError("altered_sum", "The total is not the sum of the sites' vectors.")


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
        """The first piece. `share` is n_k / N, with N counted over `sites`.

        The update is tagged as it is encoded, so the sites' key must come with the roster. The
        first site therefore answers its first call with that key alone, and uploads at the next,
        to the roster and with the share that it has accepted.
        """
        if self._state != "joined":
            self._join(roster, sites)
            self._share = share
            if self._deals:
                self._deal_key()
                return []
        self._begin("upload")
        if not 0 <= self._share <= 1:
            raise ProtocolError("bad_update", "A share lies between 0 and 1.")
        self._take_key({offer.site: offer.sealed_key for offer in roster})
        self._running_tag, self.sealed_keys = self._new_tag(), {}
        return self._mask()

    def _chunks(self) -> Iterator[Words]:
        read = self._running_tag.add
        return fixed_point.encode(self._tensors, self._share, self._value_range, read)

    def _own_tag(self) -> int:
        return self._running_tag.finish()

    def reveal(self, roster: bytes, sealed_keys: Mapping[str, bytes]) -> tuple[bytes, bytes]:
        """The seed, for the server, and the sealed tag."""
        seed, sealed = self._seed, self._confirm(roster, sealed_keys, b"")
        self._tensors = {}
        return seed, sealed

    def verify(self, total: Sequence[Words], sealed: Mapping[str, bytes]) -> None:
        """Raises unless `total`, as the server opened it, is the sum of the sites' updates."""
        expected, _ = self._unseal(sealed)
        _require_shape(total, [length - 1 for length in self._lengths], np.uint32)
        self._verify(total, expected)


class Counts(Contribution):
    """Integers whose total only the sites open. That total too must fit into 64 bits.

    With words so wide, a count never needs splitting into limbs, whose carries would say
    something about the parts beyond their total.
    """

    def __init__(self, identity: Identity, trust: Trust, counts: NDArray[np.int64]) -> None:
        super().__init__(identity, trust, counts.size, 8)
        self._counts = counts.astype(np.int64, casting="safe").reshape(-1)
        self._shape = counts.shape

    def upload(self, roster: Sequence[Offer], sites: Iterable[str]) -> list[Words]:
        self._join(roster, sites)
        self._begin("upload")
        if self._deals:
            self._deal_key()
        return self._mask()

    def _chunks(self) -> Iterator[Words]:
        start = 0
        for length in self._lengths:
            yield np.append(self._counts[start : start + length - 1], 0).view(np.uint64)
            start += length - 1

    def _own_tag(self) -> int:
        return self._tag([self._counts.view(np.uint64)])

    def reveal(self, roster: bytes, sealed_keys: Mapping[str, bytes]) -> bytes:
        """The seed and the tag, sealed."""
        sealed = self._confirm(roster, sealed_keys, self._seed)
        self._counts = np.zeros(0, np.int64)
        return sealed

    def open(self, masked: Sequence[Words], sealed: Mapping[str, bytes]) -> NDArray[np.int64]:
        """The verified total, from the server's sum of the uploads and what each site sealed."""
        expected, seeds = self._unseal(sealed)
        _require_shape(masked, self._lengths, np.uint64)
        total = unmasked([chunk.copy() for chunk in masked], seeds, self.threads)
        self._verify(total, expected)
        return np.concatenate(total).view(np.int64).reshape(self._shape)


class Residues(Counts):
    """Numbers of which the sites may learn only the total modulo `MODULUS`.

    The check is over the integers, and would show how often that total wrapped around. So each
    number first gets pairwise masks modulo `MODULUS`, after which the carries are mere chance.
    """

    def __init__(self, identity: Identity, trust: Trust, counts: NDArray[np.int64]) -> None:
        super().__init__(identity, trust, counts)
        self._residues = self._counts

    def _mask(self) -> list[Words]:
        words = self._residues.astype(np.uint64)
        apply_masks(words, 0, *self._pairwise("residues"))
        self._counts = (words % np.uint64(MODULUS)).view(np.int64)
        return super()._mask()

    def open(self, masked: Sequence[Words], sealed: Mapping[str, bytes]) -> NDArray[np.int64]:
        return super().open(masked, sealed) % MODULUS


class Relay(Counts):
    """Numbers that are added to nothing. Each site's go to the site before it, in a ring.

    They are sealed to that site alone, under the roster's keys, so the server only carries them.
    """

    def upload(self, roster: Sequence[Offer], sites: Iterable[str]) -> list[Words]:
        self._join(roster, sites)
        self._begin("upload")
        own, senders = self._identity.name, ring(self._sites)
        (recipient,) = (site for site, sender in senders.items() if sender == own)
        sending = self._derive(self._secrets[recipient], "relay", own, recipient)
        self._receiving = self._derive(self._secrets[senders[own]], "relay", senders[own], own)
        sealed = AESGCM(sending).encrypt(_NONCE, self._counts.tobytes(), None)
        words, step = np.frombuffer(sealed, np.uint64), CHUNK_BYTES // self._word_bytes
        self._state = "uploaded"
        return [words[start : start + step] for start in range(0, len(words), step)]

    def reveal(self, roster: bytes, sealed_keys: Mapping[str, bytes]) -> bytes:
        """There is no seed and no tag."""
        self._begin_reveal(roster)
        self._secrets = {}
        self._succeed("reveal")
        return b""

    def open(self, masked: Sequence[Words], sealed: Mapping[str, bytes]) -> NDArray[np.int64]:
        """The next site's numbers."""
        self._begin("open")
        content = _unsealed(self._receiving, b"".join(chunk.tobytes() for chunk in masked))
        if len(content) != self._counts.nbytes:
            raise ProtocolError("altered_sum", "The relayed numbers have the wrong size.")
        return np.frombuffer(content, np.int64).reshape(self._shape)


def _number(content: bytes) -> int:
    return int.from_bytes(content, "big")


def _unsealed(key: bytes, sealed: bytes) -> bytes:
    try:
        return AESGCM(key).decrypt(_NONCE, sealed, None)
    except InvalidTag:
        raise ProtocolError("altered_sum", "What a site sealed is missing or altered.") from None


def _require_shape(total: Sequence[Words], lengths: list[int], word: type) -> None:
    if [len(chunk) for chunk in total] != lengths or any(c.dtype != word for c in total):
        raise ProtocolError("altered_sum", "The total has the wrong size.")
