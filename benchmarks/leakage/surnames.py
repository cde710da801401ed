"""Whether a pretrained encoder shows which surnames stood in a single note.

The stand-ins for surnames are whole words of the encoder's vocabulary that neither the notes nor
the catalogue have. Half are each put into one note. The attack takes the trained rows minus the
public ones. Rows of absent words move in a few common directions, so it ranks the guesses by how
much of their movement lies outside those.
"""

import contextlib
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.encoders.store import find_encoder_files
from fedicd.models.encoders.transformer import Transformer
from fedicd.models.hardware import Hardware
from fedicd.models.shared_words import public_words, whole_words
from fedicd.simulation.demo import write_synthetic_notes
from fedicd.simulation.simulate import simulate

from .names import add_training_notes, unprotected


def _rows(files: EncoderFiles) -> tuple[Any, np.ndarray]:
    transformer = Transformer(files, Hardware.choose("cpu"))
    return transformer.tokenizer, transformer.network.get_input_embeddings().weight.numpy()


def measure(
    folder: Path,
    *,
    protected: bool,
    patients: tuple[int, ...],
    encoder: str,
    guesses: int,
    settings: Sequence[str],
) -> dict[str, Any]:
    notes = write_synthetic_notes(folder / "notes", patients)
    tokenizer, public = _rows(find_encoder_files(encoder))
    known = public_words() | whole_words("".join(p.read_text("utf-8") for p in notes.values()))
    unseen = {
        word: row
        for word, row in tokenizer.get_vocab().items()
        if word.isascii() and word.isalpha() and len(word) > 4 and word.lower() not in known
    }
    chosen = random.Random(0).sample(sorted(unseen), guesses)
    planted = chosen[: guesses // 2]
    for number, path in enumerate(notes.values()):
        own = planted[number :: len(notes)]
        add_training_notes(path, [(f"Acude {name} por fiebre.", []) for name in own])
    overrides = [f"encoder={encoder}", *settings]
    with contextlib.nullcontext() if protected else unprotected():
        simulate("pretrain", notes, folder / "run", overrides=overrides, engine="inprocess")

    moved = _rows(EncoderFiles(folder / "run" / "encoder"))[1] - public
    common = np.linalg.svd(moved, full_matrices=False)[2][: moved.shape[1] // 4]
    own = moved[[unseen[name] for name in chosen]]
    unusual = np.linalg.norm(own - own @ common.T @ common, axis=1) / np.linalg.norm(own, axis=1)
    return {"AUC": float(roc_auc_score([name in planted for name in chosen], unusual))}
