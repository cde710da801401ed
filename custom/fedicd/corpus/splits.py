"""The split of a site's patients into training, validation and test."""

from dataclasses import dataclass, field
from pathlib import Path

from cryptography.hazmat.primitives import hashes, hmac

from fedicd.corpus.notes import Note, SplitName, read_notes
from fedicd.errors import InputError


@dataclass(frozen=True)
class Splitter:
    """Places a patient by a keyed hash, so that other notes never change where they fall."""

    key: bytes = field(repr=False)
    validation: float
    test: float

    def place(self, subject: str) -> SplitName:
        mac = hmac.HMAC(self.key, hashes.SHA256())
        mac.update(subject.encode("utf-8", "surrogatepass"))
        position = int.from_bytes(mac.finalize()[:8], "big") / 2**64
        if position < self.validation:
            return "validation"
        return "test" if 1 - position <= self.test else "train"

    def coded_notes(self, path: Path) -> dict[SplitName, list[Note]]:
        """The file's coded notes by split. A note's own `split` holds for its whole patient."""
        notes = list(read_notes(path))
        stated: dict[str, Note] = {}
        for note in notes:
            if note.split and (other := stated.setdefault(note.subject, note)).split != note.split:
                raise InputError(
                    f"{path}: notes {other.id!r} and {note.id!r} put one patient in two splits. "
                    "Give all of a patient's notes the same `split`."
                )
        splits: dict[SplitName, list[Note]] = {"train": [], "validation": [], "test": []}
        # Sorted, so that the order of an export does not change the model.
        for note in sorted(notes, key=lambda note: note.id):
            if note.codes is not None:
                chosen = stated.get(note.subject, note).split or self.place(note.subject)
                splits[chosen].append(note)
        return splits
