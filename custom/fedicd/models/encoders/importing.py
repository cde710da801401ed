"""Turning a hub or local checkpoint into plain safetensors that a site may load."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file

from fedicd.errors import InputError
from fedicd.files import atomic_folder
from fedicd.models.encoders.encoder import Encoder
from fedicd.models.encoders.files import DESCRIPTION_FILES, WEIGHTS, EncoderFiles
from fedicd.models.encoders.store import download, locate
from fedicd.models.encoders.tokenizer import mend_tokenizer
from fedicd.models.encoders.transformer import loading_from
from fedicd.models.hardware import Hardware
from fedicd.models.memory import needing_memory

_OLD_WEIGHTS = "pytorch_model.bin"


def import_checkpoint(source: str, target: Path) -> EncoderFiles:
    folder = locate(source)
    if folder is None:
        folder = download(source)
        if not (folder / WEIGHTS).exists():
            folder = download(source, (*DESCRIPTION_FILES, _OLD_WEIGHTS))
    return install(lambda draft: _convert(folder, draft), target)


def install(write: Callable[[Path], EncoderFiles], target: Path) -> EncoderFiles:
    """Importing the same encoder again changes nothing. Another one never replaces it."""
    if not (target / "config.json").exists():
        with atomic_folder(target) as draft:
            write(draft)
        return EncoderFiles(target)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as scratch:
        if write(Path(scratch)).digest != EncoderFiles(target).digest:
            raise InputError(f"A different encoder is already at {target}. Give another --name.")
    return EncoderFiles(target)


@needing_memory("while the encoder was imported", "Free some, or use a smaller encoder.")
def _convert(folder: Path, out: Path) -> EncoderFiles:
    for name in (*DESCRIPTION_FILES, WEIGHTS):
        if (folder / name).is_file():
            shutil.copyfile(folder / name, out / name)
    if not (folder / WEIGHTS).is_file():
        save_file(_read_old_weights(folder / _OLD_WEIGHTS), out / WEIGHTS, {"format": "pt"})
    try:
        encoder_files = EncoderFiles(out)
        if not encoder_files.is_static:
            with loading_from(out):
                mend_tokenizer(out)
        Encoder(encoder_files, chunk_tokens=128, hardware=Hardware.choose("cpu")).encode(["prueba"])
    except InputError as error:
        # The user knows the folder that they gave, and not the draft.
        raise InputError(str(error).replace(str(out), str(folder))) from error
    return encoder_files


def _read_old_weights(path: Path) -> dict[str, torch.Tensor]:
    if not path.is_file():
        raise InputError(f"{path.parent} has neither {WEIGHTS} nor {path.name}. Give a checkpoint.")
    try:
        # The file is a pickle. With weights_only, one that would run code is refused unrun.
        tensors = torch.load(path, map_location="cpu", weights_only=True)
        # Cloned because safetensors refuses tensors that share memory, as tied embeddings do.
        return {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
    except Exception as error:
        raise InputError(
            f"{path} is damaged, or holds more than plain weights ({type(error).__name__}). "
            "Get the checkpoint from its publisher again."
        ) from error
