"""What the rest of the program may ask about a kind of label, such as diagnoses or classes."""

import functools
import string
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, Protocol

from fedicd.icd.codes import System
from fedicd.icd.numbering import Numbered, Numbering

if TYPE_CHECKING:
    # The scores import this module, and must not bring in what reads files.
    from fedicd.icd.catalogue import Catalogue, Terms

NUMBER_BITS = 37
"""What `to_number` may take. Seven digits or letters fit."""


class Labelled(Protocol):
    """The fields of a note that hold its labels."""

    @property
    def codes(self) -> tuple[str, ...] | None: ...

    @property
    def label(self) -> str | None: ...

    @property
    def procedures(self) -> tuple[str, ...] | None: ...


class LabelSystem(ABC):
    """Labels form a tree in which a child is its parent and one more character.

    Two systems may spell a label alike, so a label alone never says which system it is of.
    """

    noun: str
    plural: str
    lacking: str
    """What to say of a file in which no note has a label, after its name, with the remedy."""

    roots: Sequence[str]
    """Every label that has no parent, sorted and of one length."""
    longest: int
    alphabet = string.digits + string.ascii_uppercase
    levels: Mapping[str, int | None] = {"full": None}
    """How much of the start of a label each level keeps, from the finest to the coarsest."""
    kinds: Sequence[str] = ("R", "ST", "VWXY", "Z", "OP", "C")
    """Six groups of first characters that coders treat alike. Of diagnoses: symptoms, injuries,
    external causes, contacts with health services, pregnancy and birth, and tumours."""

    single = False
    """Whether a note has exactly one label, so that scores are a softmax and need no threshold."""
    published = True
    """Whether labels have editions and titles. Otherwise they are the job's own invention."""
    headline: Literal["micro_f1", "macro_f1"] = "micro_f1"

    @staticmethod
    @abstractmethod
    def parse(spelling: str) -> str | None:
        """The label, at any level, or None if this does not have a label's shape."""

    @classmethod
    def is_label(cls, spelling: str) -> bool:
        """In its exact spelling."""
        return cls.parse(spelling) == spelling

    @abstractmethod
    def gold(self, note: Labelled) -> tuple[str, ...] | None:
        """None if nobody labelled the note."""

    def flaw(self, gold: tuple[str, ...] | None) -> str | None:
        """What to tell the user about notes with these labels, if they teach a head nothing."""
        return None

    @abstractmethod
    def catalogue(
        self,
        edition: System,
        titles: Mapping[str, str],
        synonyms: "Terms",
        languages: Sequence[str],
    ) -> "Catalogue": ...

    def listed(self, label_list: list[str] | None) -> list[str] | None:
        """The public labels that a job keeps to, given the list that it brings."""
        return label_list

    def shown(self, label: str) -> str:
        return label

    @staticmethod
    def characters(label: str) -> str:
        """Without punctuation."""
        return label

    @staticmethod
    def spelt(characters: str) -> str:
        """With punctuation."""
        return characters

    def at_level(self, label: str, level: str) -> str:
        return label[: self.levels[level]]

    def all_at_level(self, labels: Iterable[str], level: str) -> frozenset[str]:
        kept = self.levels[level]
        return frozenset(label[:kept] for label in labels)

    def levels_above(self, level: str) -> list[str]:
        """Nearest first."""
        names = list(self.levels)
        return names[names.index(level) + 1 :]

    def children(self, label: str, level: str) -> Iterator[str]:
        """All that could exist, down to `level`."""
        characters = self.characters(label)
        if len(characters) < (self.levels[level] or self.longest):
            yield from map(self.spelt, map(characters.__add__, self.alphabet))

    def parent(self, label: str) -> str:
        """A root is its own."""
        characters = self.characters(label)
        return self.spelt(characters[:-1]) if len(characters) > len(self.roots[0]) else label

    def lineage(self, label: str) -> Iterator[str]:
        """The label, then each of its ancestors up to its root."""
        characters = self.characters(label)
        yield label
        for length in range(len(characters) - 1, len(self.roots[0]) - 1, -1):
            yield self.spelt(characters[:length])

    def ancestors(self, label: str) -> tuple[str, ...]:
        return tuple(self.lineage(label))[1:]

    def numbered(self, labels: Iterable[str]) -> Numbered:
        return self._numbering.of(labels)

    @functools.cached_property
    def _numbering(self) -> Numbering:
        return Numbering(self.lineage, self.longest)

    def to_number(self, label: str) -> int:
        """For use as a key in a sparse sum."""
        number = 0
        for character in self.characters(label):
            number = number * (len(self.alphabet) + 1) + self.alphabet.index(character) + 1
        return number

    def from_number(self, number: int) -> str:
        characters = ""
        while number:
            number, digit = divmod(number, len(self.alphabet) + 1)
            characters = self.alphabet[digit - 1] + characters
        return self.spelt(characters)
