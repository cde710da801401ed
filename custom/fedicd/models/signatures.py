"""The sites' signatures on a bundle, which lie beside its files. Checking them needs no torch."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from safetensors.numpy import load

from fedicd.digest import digest_all
from fedicd.documents import Document, read_document, write_document
from fedicd.models.bundle import MANIFEST, TENSORS, is_derived
from fedicd.protocol.signatures import BundleSignature, bundle_statement
from fedicd.secagg.identity import fingerprint, signer_of

SIGNATURES = "signatures.json"
# A job may be resumed with other values of these after the sites have signed.
_UNSIGNED_SETTINGS = ("task_deadline_minutes", "site_wait_minutes", "retries", "resume")


class _Signatures(Document):
    format: Literal[1] = 1
    signatures: list[BundleSignature]


@dataclass(frozen=True)
class Signer:
    site: str
    key: str
    """Its fingerprint, as a federation's list of members has it."""
    unverified_rounds: int


def signed_digest(files: Mapping[str, bytes]) -> bytes:
    """Of a bundle's files as they are stored, so that no later release's defaults change it.

    The manifest has the digests of the catalogue and the encoder.
    """
    manifest, tensors = json.loads(files[MANIFEST]), load(files[TENSORS])
    del manifest["digests"][TENSORS]
    for name in _UNSIGNED_SETTINGS:
        manifest["settings"].pop(name, None)
    manifest["settings"].get("dp", {}).pop("spare_epsilon", None)
    parts: list[str | memoryview] = [json.dumps(manifest)]
    for name, tensor in sorted(tensors.items()):
        content = "" if is_derived(name) else tensor.data
        parts += [name, f"{tensor.dtype.str} {tensor.shape}", content]
    return digest_all(parts)


def signer(signature: BundleSignature, bundle: bytes) -> Signer:
    """Raises SecureSumError unless it is a signature of the bundle with this digest."""
    statement = bundle_statement(bundle, signature.unverified_rounds)
    certificate = signer_of(signature.signed, "bundle", statement)
    return Signer(signature.signed.site, fingerprint(certificate), signature.unverified_rounds)


def write_signatures(folder: Path, signatures: Sequence[BundleSignature]) -> None:
    by_site = {signature.signed.site: signature for signature in signatures}
    ordered = [by_site[site] for site in sorted(by_site)]
    write_document(folder / SIGNATURES, _Signatures(signatures=ordered))


def read_signatures(folder: Path) -> list[BundleSignature]:
    path = folder / SIGNATURES
    return read_document(_Signatures, path).signatures if path.exists() else []
