"""Labels as small numbers, since scoring asks about each candidate of each note in each round."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int32]


class Numbering:
    """Of the labels that it has met. The numbers start at 1, and hold only in this process."""

    def __init__(self, lineage: Callable[[str], Iterable[str]], longest: int) -> None:
        self._lineage, self._numbers = lineage, dict[str, int]()
        self.labels = np.array([""], object)
        self.lineages = np.zeros((1, longest), np.int32)
        """A row for each number: itself, those of its ancestors, and 0 to fill up."""
        self._lock = threading.RLock()

    def of(self, labels: Iterable[str]) -> "Numbered":
        numbers = [self._numbers.get(label) or self._add(label) for label in labels]
        return Numbered(self, np.array(numbers, np.int32))

    def _add(self, label: str) -> int:
        with self._lock:
            if label not in self._numbers:
                _, *above = self._lineage(label)
                ancestors, number = self.of(above).numbers, len(self._numbers) + 1
                if number == len(self.labels):
                    self.labels = np.append(self.labels, self.labels)
                    self.lineages = np.vstack([self.lineages, np.zeros_like(self.lineages)])
                self.labels[number] = label
                self.lineages[number, : 1 + len(above)] = number, *ancestors
                self._numbers[label] = number
            return self._numbers[label]


@dataclass(frozen=True, repr=False)
class Numbered:
    """Some labels, in order."""

    numbering: Numbering
    numbers: Numbers

    def __len__(self) -> int:
        return len(self.numbers)

    def names(self) -> list[str]:
        names: list[str] = self.numbering.labels.take(self.numbers).tolist()
        return names

    def take(self, rows: NDArray[np.integer]) -> "Numbered":
        return Numbered(self.numbering, self.numbers.take(rows))

    def among(self, others: "Numbered") -> NDArray[np.bool_]:
        flags = np.zeros(len(self.numbering.labels), bool)
        flags.put(others.numbers, True)
        return flags.take(self.numbers)

    def lineages(self) -> Numbers:
        return self.numbering.lineages.take(self.numbers, axis=0)

    def ancestors(self) -> "Numbered":
        """Of any of them."""
        above = self.lineages()[:, 1:]
        return Numbered(self.numbering, above[above > 0])
