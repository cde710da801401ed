"""Static word vectors, which stand in for a transformer: one fixed state for each known word."""

import re
import unicodedata

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file

from fedicd.corpus.language import fold
from fedicd.errors import InputError
from fedicd.models.encoders.files import WEIGHTS, WORD_LIST, EncoderFiles

TENSOR = "vectors"
# A word or a punctuation mark. Every kind of encoder gives a state for each.
PIECE = re.compile(r"[\w\u0300-\u036f]+|\S")


class WordVectors:
    def __init__(self, encoder_files: EncoderFiles) -> None:
        folder = encoder_files.folder
        try:
            words = (folder / WORD_LIST).read_text("utf-8").splitlines()
            self._vectors = load_file(folder / WEIGHTS)[TENSOR]
            whole = self._vectors.shape == (len(words), encoder_files.width)
        except (OSError, ValueError, KeyError, SafetensorError):
            whole = False
        if not whole:
            raise InputError(f"The word vectors in {folder} are damaged. Import them again.")
        self._rows = {word: row for row, word in enumerate(words)}

    def _row(self, word: str) -> int:
        word = unicodedata.normalize("NFC", word)
        row = self._rows.get(word, self._rows.get(word.lower()))
        return self._rows.get(fold(word), -1) if row is None else row

    def look_up(
        self, text: str, most_words: int | None
    ) -> tuple[NDArray[np.float16], NDArray[np.int32]]:
        """The vector and the span of each known word among the text's first `most_words`."""
        pieces = list(PIECE.finditer(text))[:most_words]
        rows = np.array([self._row(piece[0]) for piece in pieces], np.intp)
        spans = np.array([piece.span() for piece in pieces], np.int32).reshape(-1, 2)
        return self._vectors[rows[rows >= 0]], spans[rows >= 0]
