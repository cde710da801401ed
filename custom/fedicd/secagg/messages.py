"""What the parties to a secure sum send each other, and how they reject it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
    sealed_key: bytes = field(default=b"", compare=False)
    """In an update's roster: the sites' key, as the first site sealed it to this one."""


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


def abridged(roster: Sequence[Offer], *, with_certificates: bool) -> list[Offer]:
    """Without what a site has already, and fills in before it checks the roster.

    Contexts that differ stay, so that the sites can say that they do.
    """
    if len({offer.context for offer in roster}) == 1:
        roster = [replace(offer, context=b"") for offer in roster]
    return [offer if with_certificates else replace(offer, certificate=b"") for offer in roster]


def with_keys(roster: Sequence[Offer], sealed_keys: Mapping[str, bytes]) -> list[Offer]:
    return [replace(offer, sealed_key=sealed_keys.get(offer.site, b"")) for offer in roster]


def ring(sites: Iterable[str]) -> dict[str, str]:
    """For each site, the one whose numbers are relayed to it: the next by name."""
    names = sorted(sites)
    return dict(zip(names, names[1:] + names[:1], strict=True))


def roster_digest(roster: Sequence[Offer]) -> bytes:
    return digest_all(
        part
        for offer in sorted(roster, key=lambda offer: offer.site)
        for part in (offer.site, offer.context, offer.key, offer.certificate)
    )
