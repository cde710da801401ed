"""A site's training notes as words, each read once however many passes and heads need it."""

import os
from array import array
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.notes import Note
from fedicd.digest import digest
from fedicd.languages.rules import CUE_KINDS
from fedicd.models.pulse import Pulse
from fedicd.models.shared_words import capitalised
from fedicd.models.shelf import Shelf
from fedicd.models.workers import on_cores
from fedicd.text.lexicon import Form, Lexicon
from fedicd.text.words import Readers, Words

# A cue qualifies a word by 0, a half or 1, which is kept as so many halves.
_HALF = np.float32(0.5)
_WORD = np.dtype(
    [
        ("forms", np.int32),
        ("hashes", np.uint64),
        ("spans", np.int32, 2),
        ("sentences", np.int32),
        ("clauses", np.int32),
        ("cues", np.uint8, len(CUE_KINDS)),
        ("conditions", np.uint8),
        ("sections", np.int8),
        ("capitalised", np.bool_),
    ]
)

_Read = tuple[NDArray[Any], bytes]
"""A note's `_WORD`s, and its headings."""


class Readings:
    def __init__(self, shelf: Shelf) -> None:
        self.shelf, self._lexicon = shelf, Lexicon()
        self._kept: dict[Readers, dict[bytes, _Read]] = defaultdict(dict)

    def read_all(
        self,
        readers: Readers,
        notes: Sequence[Note],
        cores: int,
        pulse: Pulse,
    ) -> None:
        kept = self._kept[readers]
        new = list({k: note for note in notes if (k := digest(note.text)) not in kept}.items())
        forms = self._lexicon.forms
        reported, numbers = len(forms), dict[int, "array[int]"]()

        def work(own: tuple[bytes, Note]) -> tuple[int, int, list[Form], _Read]:
            """A copy of this process numbers new words in its own way, and says which they are."""
            nonlocal reported
            read = self._read(readers, own[1].text)
            first, reported = reported, len(forms)
            return os.getpid(), first, forms[first:], read

        for done, found in enumerate(on_cores(work, new, cores)):
            pulse("reading words", done, len(new))
            process, first, met, (packed, headings) = found
            if process != os.getpid():
                if process not in numbers:
                    numbers[process] = array("i", range(first))
                numbers[process].extend(map(self._lexicon.number, met))
                packed["forms"] = np.frombuffer(numbers[process], np.intc).take(packed["forms"])
            kept[new[done][0]] = self.shelf.keep(packed), headings

    def of(self, readers: Readers, text: str) -> Words:
        kept, key = self._kept[readers], digest(text)
        if key not in kept:
            packed, headings = self._read(readers, text)
            kept[key] = self.shelf.keep(packed), headings
        packed, headings = kept[key]
        return Words(
            self._lexicon,
            packed["forms"].copy(),
            packed["hashes"].copy(),
            packed["spans"].copy(),
            packed["sentences"].copy(),
            packed["clauses"].copy(),
            packed["cues"] * _HALF,
            packed["conditions"] * _HALF,
            packed["sections"].copy(),
            np.frombuffer(headings, np.intp).reshape(-1, 2),
            packed["capitalised"].copy(),
        )

    def _read(self, readers: Readers, text: str) -> _Read:
        words = readers.read(text)
        packed = np.empty(words.size, _WORD)
        packed["forms"] = words.lexicon.answers(self, words.forms, self._lexicon.number)
        for name in ("hashes", "spans", "sentences", "clauses", "sections"):
            packed[name] = getattr(words, name)
        packed["cues"], packed["conditions"] = words.cues / _HALF, words.conditions / _HALF
        packed["capitalised"] = capitalised(text, words)
        return packed, words.headings.tobytes()
