"""Making an encoder's folder from one or more files of word vectors."""

import contextlib
import itertools
import json
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from fedicd.errors import InputError
from fedicd.models.encoders.files import WEIGHTS, WORD_LIST, WORD_VECTORS, EncoderFiles
from fedicd.models.encoders.vector_files import read_vectors
from fedicd.models.encoders.word_vectors import PIECE, TENSOR

_ROWS_AT_ONCE = 1 << 14
_WORDS_BETWEEN_REPORTS = 200_000


def write_word_vectors(
    files: Sequence[Path],
    out: Path,
    *,
    average: bool = False,
    max_words: int | None = None,
    announce: Callable[[str], None] = lambda line: None,
) -> EncoderFiles:
    """It knows the words of all files. Each file counts equally, and not for a word that it lacks.

    `max_words` takes the start of each file, where publishers put the commonest words.
    """
    widths = [_width(path) for path in files]
    if average and len(set(widths)) > 1:
        found = ", ".join(f"{path} has {n}" for path, n in zip(files, widths, strict=True))
        raise InputError(f"Only vectors of one width can be averaged: {found}. Concatenate them.")
    rows: dict[str, int] = {}
    sources = [_read(path, max_words, rows, announce) for path in files]
    width = widths[0] if average else sum(widths)
    table, first = np.zeros((len(rows), width), np.float16), 0
    for own_rows, vectors in sources:
        table[own_rows, first : first + vectors.shape[1]] += vectors
        first += 0 if average else vectors.shape[1]
    for start in range(0, len(table), _ROWS_AT_ONCE):
        part = table[start : start + _ROWS_AT_ONCE]
        # The length of a transformer's states, so that the heads' learning rates suit both.
        part[:] = _unit(part) * width**0.5
    save_file({TENSOR: table}, out / WEIGHTS)
    (out / WORD_LIST).write_bytes("".join(f"{word}\n" for word in rows).encode())
    config = {"model_type": WORD_VECTORS, "hidden_size": width}
    (out / "config.json").write_bytes(json.dumps(config).encode())
    return EncoderFiles(out)


def _width(path: Path) -> int:
    with contextlib.closing(read_vectors(path)) as entries:
        return len(next(entries)[1])


def _unit(vectors: NDArray[np.floating]) -> NDArray[np.float64]:
    exact = vectors.astype(np.float64)
    return exact / np.linalg.norm(exact, axis=-1, keepdims=True).clip(1e-300)


def _read(
    path: Path, max_words: int | None, rows: dict[str, int], announce: Callable[[str], None]
) -> tuple[list[int], NDArray[np.float16]]:
    """Adds the file's words to `rows`. Gives their rows, and their vectors at unit length."""
    own: dict[int, None] = {}
    vectors = bytearray()
    with contextlib.closing(read_vectors(path)) as entries:
        for done, (spelling, vector) in enumerate(itertools.islice(entries, max_words)):
            if done % _WORDS_BETWEEN_REPORTS == 0:
                announce(f"Reading {path}" + (f": {done:,} words" if done else ""))
            word = unicodedata.normalize("NFC", spelling)
            # A note is looked up piece by piece, so no other entry could ever be found.
            if PIECE.fullmatch(word) and (row := rows.setdefault(word, len(rows))) not in own:
                own[row] = None
                vectors += _unit(vector).astype(np.float16).tobytes()
    if not own:
        raise InputError(f"{path} starts with no single words. Raise --max-words, or check it.")
    return list(own), np.frombuffer(vectors, np.float16).reshape(len(own), -1)
