"""A site's training notes as words, each read once however many passes and heads need it."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedicd.digest import digest
from fedicd.languages.rules import CUE_KINDS
from fedicd.models.shared_words import capitalised
from fedicd.models.shelf import Shelf
from fedicd.text.words import Readers, Words

# A cue qualifies a word by 0, a half or 1, which half precision holds exactly.
_WORD = np.dtype(
    [
        ("form", np.int32),
        ("hashes", np.uint64),
        ("spans", np.int32, 2),
        ("sentences", np.int32),
        ("clauses", np.int32),
        ("cues", np.float16, len(CUE_KINDS)),
        ("conditions", np.float16),
        ("sections", np.int8),
        ("capitalised", np.bool_),
    ]
)

Form = tuple[str, tuple[str, ...]]
"""A stem and its spellings."""


class _Numbers(dict[Form, int]):
    def __init__(self) -> None:
        self.stems: list[str] = []
        self.spellings: list[tuple[str, ...]] = []

    def __missing__(self, form: Form) -> int:
        self.stems.append(form[0])
        self.spellings.append(form[1])
        return self.setdefault(form, len(self))

    def __repr__(self) -> str:
        return "_Numbers()"


class Readings:
    def __init__(self, shelf: Shelf) -> None:
        self.shelf, self._numbers = shelf, _Numbers()
        self._kept: dict[Readers, dict[bytes, tuple[NDArray[Any], bytes]]] = defaultdict(dict)

    def of(self, readers: Readers, text: str) -> Words:
        kept, key = self._kept[readers], digest(text)
        if key in kept:
            return self._unpacked(*kept[key])
        words = readers.read(text)
        words = replace(words, capitalised=capitalised(text, words))
        kept[key] = self.shelf.keep(self._packed(words)), words.headings.tobytes()
        return words

    def _packed(self, words: Words) -> NDArray[Any]:
        packed = np.empty(len(words.stems), _WORD)
        forms = zip(words.stems, words.spellings, strict=True)
        packed["form"] = np.fromiter(map(self._numbers.__getitem__, forms), np.int32, len(packed))
        for name in (_WORD.names or ())[1:]:
            packed[name] = getattr(words, name)
        return packed

    def _unpacked(self, packed: NDArray[Any], headings: bytes) -> Words:
        forms = packed["form"].tolist()
        return Words(
            list(map(self._numbers.stems.__getitem__, forms)),
            packed["hashes"].copy(),
            list(map(self._numbers.spellings.__getitem__, forms)),
            packed["spans"].copy(),
            packed["sentences"].copy(),
            packed["clauses"].copy(),
            packed["cues"].astype(np.float32),
            packed["conditions"].astype(np.float32),
            packed["sections"].copy(),
            np.frombuffer(headings, np.intp).reshape(-1, 2),
            packed["capitalised"].copy(),
        )
