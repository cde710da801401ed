"""The learned channel: a linear model for each code, over the TF-IDF of a note's short phrases.

A count scores each phrase alone. Weights add up many weak signs, and let one speak against a code.
There is one only for a pair of a phrase and a code that the table counts, so they keep to shared
words and the floor. A full matrix would have weights that a single patient moved.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.models.heads.mention.phrases import CODE_MASK, IN_NOTE, RELATIONS, PhraseTable
from fedicd.secagg.sparse import Keys

# With no floor the table has every phrase of a training note, and only some of a new one's. The
# rare ones would lengthen the first's vector, so that new notes scored too high.
_FEWEST_PATIENTS = 5

Floats = NDArray[np.float32]
Places = NDArray[np.intp]


@dataclass(frozen=True, repr=False)
class Bag:
    """A note's phrases that the table has, as a vector of length 1."""

    phrases: NDArray[np.int32]
    values: Floats


@dataclass(frozen=True, repr=False)
class Terms:
    """An entry for each weight that a phrase of some notes has."""

    pairs: Places
    cells: Places
    """In a matrix with a row for each note and a column for each code."""
    values: Floats
    notes: int

    def scores(self, weights: Floats, bias: Floats) -> Floats:
        sums = np.bincount(self.cells, weights[self.pairs] * self.values, self.notes * len(bias))
        return sums.astype(np.float32).reshape(self.notes, len(bias)) + bias


class PairWeights(torch.nn.Module):
    """It stays on the CPU, where its sparse work is."""

    def __init__(self, table: PhraseTable, codes: int) -> None:
        super().__init__()
        suffixes = (table.keys & CODE_MASK).astype(np.intp)
        rows, relations = np.divmod(suffixes - 1, len(RELATIONS))
        usual = table.lookup(table.keys & ~CODE_MASK) >= _FEWEST_PATIENTS
        alone, paired = usual & (suffixes == 0), usual & (suffixes > 0) & (relations == IN_NOTE)
        self.keys, self.codes = table.keys[paired], rows[paired]
        self._phrases, patients = table.keys[alone], table.counts[alone]
        self._rarity = (1 + np.log(patients.max(initial=1) / patients)).astype(np.float32)
        self._starts = np.searchsorted(self.keys, self._phrases)
        self._sizes = np.searchsorted(self.keys, self._phrases | CODE_MASK, "right") - self._starts
        self.weights = torch.nn.Parameter(torch.zeros(len(self.keys)))
        # A score of 1 speaks for a code, and -1 against it.
        self.bias = torch.nn.Parameter(torch.full((codes,), -1.0))

    def bag(self, keys: Keys, repeats: NDArray[np.integer]) -> Bag:
        """`keys` are distinct."""
        places = np.searchsorted(self._phrases, keys)
        known = places < len(self._phrases)
        known[known] = self._phrases[places[known]] == keys[known]
        values = (1 + np.log(repeats[known], dtype=np.float32)) * self._rarity[places[known]]
        return Bag(places[known].astype(np.int32), values / (np.linalg.norm(values) or 1))

    def terms(self, bags: Sequence[Bag]) -> Terms:
        phrases = np.concatenate([bag.phrases for bag in bags])
        sizes = self._sizes[phrases]
        offsets = self._starts[phrases] - (np.cumsum(sizes) - sizes)
        pairs = np.arange(sizes.sum()) + np.repeat(offsets, sizes)
        rows = np.repeat(np.arange(len(bags)) * len(self.bias), [len(b.phrases) for b in bags])
        values = np.repeat(np.concatenate([bag.values for bag in bags]), sizes)
        return Terms(pairs, np.repeat(rows, sizes) + self.codes[pairs], values, len(bags))

    def arrays(self) -> tuple[Floats, Floats]:
        """The weights and the bias. Writing to them changes the model."""
        return self.weights.detach().numpy(), self.bias.detach().numpy()

    def scores(self, bag: Bag, without: Places | None = None) -> Floats:
        """For each supported code. The pairs in `without` count for nothing."""
        terms = self.terms([bag])
        if without is not None:
            terms.values[np.isin(terms.pairs, without)] = 0
        return terms.scores(*self.arrays())[0]
