"""Whether a model's folder holds what its sites signed, and who they are."""

from pathlib import Path

import numpy as np

from fedicd.errors import FedicdError, SecureSumError
from fedicd.models.bundle import Bundle, find_bundle, is_derived, read_bundle_files
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.signatures import Signer, read_signatures, signed_digest, signer

_REMEDY = "Do not use it. Take the copy that a site kept, or download the run's `model` again."
# Of a row's length. Processors and GPUs round differently.
_ROUNDING = 0.05


def signers(path: str | Path) -> list[Signer]:
    """The sites that signed the model at `path`. Compare their keys with the federation's members.

    Raises FedicdError if the model is not the one that they signed.
    """
    folder = find_bundle(Path(path))
    files = read_bundle_files(folder)
    bundle = Bundle.from_files(files, str(folder))
    encoder_files, signed = bundle.own_encoder(folder), signed_digest(files)
    try:
        found = [signer(signature, signed) for signature in read_signatures(folder)]
    except SecureSumError as error:
        raise FedicdError(f"{folder} is not the model that was signed. {error} {_REMEDY}") from None
    if found and any(map(is_derived, bundle.tensors)):
        _require_true_titles(bundle, encoder_files, folder)
    return found


def _require_true_titles(bundle: Bundle, encoder_files: EncoderFiles | None, folder: Path) -> None:
    """No signature covers the titles' embeddings, but they follow from what is signed."""
    # They bring torch.
    from fedicd.models.hardware import Hardware
    from fedicd.models.model import Model

    model = Model.from_bundle(bundle, encoder_files, Hardware.choose("cpu"), derive=True)
    for name, own in model.to_bundle(bundle.decision, bundle.guarantee).tensors.items():
        if is_derived(name):
            apart = np.linalg.norm(bundle.tensors[name] - own, axis=-1)
            if not np.all(apart <= _ROUNDING * np.linalg.norm(own, axis=-1)):
                raise FedicdError(f"{name} in {folder} is not what its encoder gives. {_REMEDY}")
