"""The split of a site's patients into training, validation and test."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.hazmat.primitives import hashes, hmac

from fedicd.corpus.notes import Note, SplitName, labelled
from fedicd.corpus.reading import read_notes
from fedicd.corpus.source import Source
from fedicd.digest import digest
from fedicd.errors import InputError
from fedicd.icd.label_system import LabelSystem

SPLITS: tuple[SplitName, ...] = ("train", "validation", "test")


@dataclass(frozen=True)
class Splitter:
    """Places a patient by a keyed hash, so that other notes never change where they fall."""

    key: bytes = field(repr=False)
    validation: float
    test: float

    @classmethod
    def from_seed(cls, seed: int, validation: float, test: float) -> "Splitter":
        """For simulations: one key for all sites, so a patient in two files has one split."""
        return cls(digest("split", str(seed)), validation, test)

    def place(self, subject: str) -> SplitName:
        mac = hmac.HMAC(self.key, hashes.SHA256())
        mac.update(subject.encode("utf-8", "surrogatepass"))
        position = int.from_bytes(mac.finalize()[:8], "big") / 2**64
        if position < self.validation:
            return "validation"
        return "test" if 1 - position <= self.test else "train"

    def place_all(
        self, notes: Iterable[Note], stated: Mapping[str, SplitName]
    ) -> Iterator[tuple[SplitName, Note]]:
        return ((stated.get(note.subject) or self.place(note.subject), note) for note in notes)

    def coded_notes(
        self,
        notes: Iterable[Note],
        stated: Mapping[str, SplitName],
        system: LabelSystem,
        keep: Callable[[Note], Note] = lambda note: note,
    ) -> dict[SplitName, list[Note]]:
        coded = [keep(own) for own in labelled(notes, system) if own.codes is not None]
        splits: dict[SplitName, list[Note]] = {name: [] for name in SPLITS}
        # Sorted, so that the order of an export does not change the model.
        for name, note in self.place_all(sorted(coded, key=lambda n: n.id), stated):
            splits[name].append(note)
        return splits


def stated_splits(sources: Iterable[Source | Path]) -> dict[str, SplitName]:
    """A note's own `split` holds for its whole patient. Between files, a held-out one wins."""
    merged: dict[str, SplitName] = {}
    for source in map(Source.of, sources):
        for subject, split in splits_in(source, read_notes(source)).items():
            merged[subject] = max(split, merged.get(subject, split), key=SPLITS.index)
    return merged


def splits_in(source: Source, notes: Iterable[Note]) -> dict[str, SplitName]:
    stated: dict[str, tuple[SplitName, str]] = {}
    for note in notes:
        if note.split:
            split, first = stated.setdefault(note.subject, (note.split, note.id))
            if split != note.split:
                raise InputError(
                    f"{source.notes}: notes {first!r} and {note.id!r} put one patient in two "
                    "splits. Give all of a patient's notes the same `split`."
                )
    return {subject: split for subject, (split, _) in stated.items()}


Subjects = Mapping[SplitName, Counter[str]]


def count_subjects(placed: Iterable[tuple[SplitName, Note]]) -> Subjects:
    """How many notes each patient of each split has."""
    return tally_subjects((name, note.subject) for name, note in placed)


def tally_subjects(of_notes: Iterable[tuple[SplitName, str]]) -> Subjects:
    subjects: Subjects = {name: Counter() for name in SPLITS}
    for name, subject in of_notes:
        subjects[name][subject] += 1
    return subjects


@dataclass(frozen=True)
class SplitSizes:
    notes: Mapping[SplitName, int]
    patients: Mapping[SplitName, int]

    @staticmethod
    def of(subjects: Subjects) -> "SplitSizes":
        return SplitSizes(
            {name: own.total() for name, own in subjects.items()},
            {name: len(own) for name, own in subjects.items()},
        )
