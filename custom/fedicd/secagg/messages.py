"""What the parties to a secure sum send each other, and how they reject it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fedicd.digest import digest_all
from fedicd.errors import SecureSumError

Words = NDArray[np.unsignedinteger[Any]]

Fault = Literal[
    "untrusted_peer",
    "context_mismatch",
    "bad_roster",
    "min_sites",
    "allow_absent_sites",
    "out_of_order",
    "altered_sum",
    "bad_update",
]


class ProtocolError(SecureSumError):
    """A step was refused. `fault` may leave the site; the text is for its own log."""

    def __init__(self, fault: Fault, text: str) -> None:
        super().__init__(text)
        self.fault: Fault = fault


@dataclass(frozen=True)
class Offer:
    site: str
    context: bytes
    key: bytes
    """A fresh X25519 public key."""
    certificate: bytes
    signature: bytes


@dataclass(frozen=True)
class SiteSignature:
    """Its certificate and signature are in base64, since it is stored as well as sent."""

    site: str
    certificate: str
    signature: str


Subject = Literal["offer", "round", "bundle"]


def signed_bytes(subject: Subject, content: bytes) -> bytes:
    # The kit's key also signs TLS handshakes and NVFlare's login challenges, whose text the
    # server partly chooses. Neither can start with 0xFF, so neither can be passed off as this.
    return b"\xfffedicd " + subject.encode() + b" 1" + content


def roster_digest(roster: Sequence[Offer]) -> bytes:
    return digest_all(
        part
        for offer in sorted(roster, key=lambda offer: offer.site)
        for part in (offer.site, offer.context, offer.key, offer.certificate)
    )
