"""A large site's notes, whose texts lie on disk until they are read."""

from dataclasses import fields

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.notes import Note
from fedicd.models.shelf import Shelf


class _ShelvedNote(Note):
    _stored: NDArray[np.uint8]

    @property
    def text(self) -> str:
        return str(self._stored.data, "utf-8", "surrogatepass")

    @text.setter
    def text(self, text: str) -> None:
        object.__setattr__(self, "_stored", _encoded(text))


def _encoded(text: str) -> NDArray[np.uint8]:
    return np.frombuffer(text.encode("utf-8", "surrogatepass"), np.uint8)


def shelved(shelf: Shelf, note: Note) -> Note:
    """The note itself, for as long as the shelf keeps things in memory."""
    encoded = _encoded(note.text)
    if (stored := shelf.keep(encoded)) is encoded:
        return note
    kept = _ShelvedNote(**{own.name: getattr(note, own.name) for own in fields(note)})
    object.__setattr__(kept, "_stored", stored)
    return kept
