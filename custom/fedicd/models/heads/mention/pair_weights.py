"""The learned channel: a linear model for each code, over the TF-IDF of a note's short phrases.

A count scores each phrase alone. Weights add up many weak signs, and let one speak against a code.
There is one only for a pair of a phrase and a code that the table counts, so they keep to shared
words and the floor. A full matrix would have weights that a single patient moved.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.models.heads.mention.phrases import CODE_MASK, IN_NOTE, RELATIONS, PhraseTable
from fedicd.models.heads.mention.runs import Places, find, ranges
from fedicd.secagg.sparse import Keys

# With no floor the table has every phrase of a training note, and only some of a new one's. The
# rare ones would lengthen the first's vector, so that new notes scored too high.
_FEWEST_PATIENTS = 5

Floats = NDArray[np.float32]


@dataclass(frozen=True, repr=False)
class Bag:
    """A note's phrases that the table has, as a vector of length 1."""

    phrases: NDArray[np.int32]
    values: Floats


@dataclass(frozen=True, repr=False)
class Terms:
    """An entry for each weight that a phrase of a note has, in the order of the weights."""

    pairs: Places
    codes: Places
    values: Floats

    def scores(self, weights: Floats, bias: Floats) -> Floats:
        sums = np.bincount(self.codes, weights.take(self.pairs) * self.values, len(bias))
        return sums.astype(np.float32) + bias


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
        """`keys` are distinct and sorted."""
        places, known = find(keys, self._phrases)
        values = (1 + np.log(repeats[known], dtype=np.float32)) * self._rarity[places]
        return Bag(places.astype(np.int32), values / (np.linalg.norm(values) or 1))

    def terms(self, bag: Bag) -> Terms:
        sizes = self._sizes[bag.phrases]
        pairs = ranges(self._starts[bag.phrases], sizes)
        return Terms(pairs, self.codes.take(pairs), np.repeat(bag.values, sizes))

    def arrays(self) -> tuple[Floats, Floats]:
        """The weights and the bias. Writing to them changes the model."""
        return self.weights.detach().numpy(), self.bias.detach().numpy()

    def scores(self, bag: Bag, without: Places | None = None) -> Floats:
        """For each supported code. The pairs in `without` count for nothing."""
        terms = self.terms(bag)
        if without is not None:
            terms.values[find(without, terms.pairs)[0]] = 0
        return terms.scores(*self.arrays())
