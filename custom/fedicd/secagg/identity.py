"""Who a site is, whom it trusts, and which rosters it accepts."""

import contextlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ed25519, padding, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from cryptography.x509.oid import NameOID

from fedicd.digest import digest
from fedicd.secagg.messages import Offer, ProtocolError, SiteSignature, Subject, signed_bytes

SigningKey = rsa.RSAPrivateKey | ed25519.Ed25519PrivateKey

_PSS = (padding.PSS(padding.MGF1(hashes.SHA256()), padding.PSS.DIGEST_LENGTH), hashes.SHA256())


def fingerprint(certificate: x509.Certificate) -> str:
    """The SHA-256 of the public key, as `openssl pkey -pubin -outform DER | sha256sum` gives it."""
    state = hashes.Hash(hashes.SHA256())
    state.update(
        certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    )
    return state.finalize().hex()


def common_name(certificate: x509.Certificate) -> str:
    names = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    return str(names[0].value) if len(names) == 1 else ""


@dataclass(frozen=True)
class Identity:
    certificate: x509.Certificate
    key: SigningKey = field(repr=False)

    @property
    def name(self) -> str:
        return common_name(self.certificate)

    def offer(self, context: bytes, key: bytes) -> Offer:
        signature = self._signature("offer", digest(self.name, context, key))
        return Offer(
            self.name, context, key, self.certificate.public_bytes(Encoding.DER), signature
        )

    def sign(self, subject: Subject, content: bytes) -> SiteSignature:
        parts = self.certificate.public_bytes(Encoding.DER), self._signature(subject, content)
        return SiteSignature(self.name, *(b64encode(part).decode() for part in parts))

    def _signature(self, subject: Subject, content: bytes) -> bytes:
        if isinstance(self.key, rsa.RSAPrivateKey):
            return self.key.sign(signed_bytes(subject, content), *_PSS)
        return self.key.sign(signed_bytes(subject, content))


def signer_of(signed: SiteSignature, subject: Subject, content: bytes) -> x509.Certificate:
    """The certificate whose key made the signature. The caller decides whether to trust it."""
    with contextlib.suppress(ValueError, TypeError, UnsupportedAlgorithm, x509.InvalidVersion):
        certificate = x509.load_der_x509_certificate(b64decode(signed.certificate))
        signature, message = b64decode(signed.signature), signed_bytes(subject, content)
        if common_name(certificate) == signed.site and _made(certificate, signature, message):
            return certificate
    raise ProtocolError("untrusted_peer", f"The signature of {signed.site!r} is false.")


def _made(certificate: x509.Certificate, signature: bytes, message: bytes) -> bool:
    key = certificate.public_key()
    try:
        if isinstance(key, rsa.RSAPublicKey):
            key.verify(signature, message, *_PSS)
        elif isinstance(key, ed25519.Ed25519PublicKey):
            key.verify(signature, message)
        else:
            return False
    except InvalidSignature:
        return False
    return True


@dataclass(frozen=True)
class Trust:
    root: x509.Certificate
    pins: Mapping[str, str]
    """The fingerprint of every member of the federation, this site included."""
    min_sites: int = 2
    allow_absent_sites: bool = False
    _certificates: dict[str, bytes] = field(default_factory=dict, init=False, compare=False)
    """From the rosters that passed, so that later ones can leave them out."""

    @property
    def fewest_sites(self) -> int:
        return max(self.min_sites, 2, 0 if self.allow_absent_sites else len(self.pins))

    def check_names(self, names: Sequence[str]) -> None:
        if len(set(names)) != len(names):
            raise ProtocolError("bad_roster", "A site appears twice in the roster.")
        if not set(names) <= self.pins.keys():
            raise ProtocolError("untrusted_peer", "The roster names a site that is not pinned.")
        if len(names) < max(self.min_sites, 2):
            raise ProtocolError("min_sites", f"The roster has only {len(names)} sites.")
        if not self.allow_absent_sites and (absent := sorted(self.pins.keys() - set(names))):
            raise ProtocolError("allow_absent_sites", f"The roster lacks {', '.join(absent)}.")

    def check_roster(self, sent: Sequence[Offer], own: Offer, now: datetime) -> list[Offer]:
        """The whole roster. Whatever the server left out is checked as if it had been sent."""
        self.check_names([offer.site for offer in sent])
        roster = [
            replace(
                offer,
                context=offer.context or own.context,
                certificate=offer.certificate or self._certificates.get(offer.site, b""),
            )
            for offer in sent
        ]
        if own not in roster:
            raise ProtocolError("bad_roster", "The roster lacks this site's current offer.")
        if len({offer.key for offer in roster}) != len(roster):
            raise ProtocolError("bad_roster", "Two offers in the roster share a key.")
        if len({self.pins[offer.site] for offer in roster}) != len(roster):
            raise ProtocolError("bad_roster", "Two sites in the roster share a signing key.")
        for offer in roster:
            self._check_signature(offer, now)
            if offer.context != own.context:
                raise ProtocolError("context_mismatch", f"{offer.site} signed a different task.")
        self._certificates.update({offer.site: offer.certificate for offer in roster})
        return roster

    def _check_signature(self, offer: Offer, now: datetime) -> None:
        def untrusted(reason: str) -> ProtocolError:
            return ProtocolError("untrusted_peer", f"The offer of {offer.site} {reason}.")

        try:
            certificate = x509.load_der_x509_certificate(offer.certificate)
            certificate.verify_directly_issued_by(self.root)
        except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion):
            raise untrusted("has a certificate that the federation's root did not issue") from None
        for link in (certificate, self.root):
            if not link.not_valid_before_utc <= now <= link.not_valid_after_utc:
                raise untrusted("has a certificate that is expired or not yet valid")
        if common_name(certificate) != offer.site:
            raise untrusted("has another participant's certificate")
        if fingerprint(certificate) != self.pins[offer.site]:
            raise untrusted("has a certificate whose key is not the pinned one")
        message = signed_bytes("offer", digest(offer.site, offer.context, offer.key))
        if not _made(certificate, offer.signature, message):
            raise untrusted("has a false signature")

    def signers(
        self, signatures: Iterable[SiteSignature], subject: Subject, content: bytes
    ) -> set[str]:
        """The members whose pinned keys made one of these. Any other signature counts for nothing.

        No certificate's dates matter here: the signature may be older than its renewal.
        """
        found = {}
        for signed in signatures:
            with contextlib.suppress(ProtocolError):
                key = fingerprint(signer_of(signed, subject, content))
                if key == self.pins.get(signed.site):
                    found[key] = signed.site
        return set(found.values())


class ThrowawayAuthority:
    """Certifies sites that all live on one machine, so that they run the real checks."""

    def __init__(self) -> None:
        self._key = ed25519.Ed25519PrivateKey.generate()
        self._name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "throwaway root")])
        self.root = self._certify(self._name, self._key)

    def issue(self, name: str) -> Identity:
        key = ed25519.Ed25519PrivateKey.generate()
        subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
        return Identity(self._certify(subject, key), key)

    def _certify(self, subject: x509.Name, key: ed25519.Ed25519PrivateKey) -> x509.Certificate:
        now = datetime.now(UTC)
        return x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + timedelta(days=365),
        ).sign(self._key, None)


def pins_of(identities: Sequence[Identity]) -> dict[str, str]:
    return {identity.name: fingerprint(identity.certificate) for identity in identities}
