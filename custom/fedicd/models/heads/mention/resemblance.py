"""Which words of the titles a note's words resemble, in spelling or in meaning."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from fedicd.text.words import Words

_SYNONYM = 0.95
# Or a job's titles could exhaust a site's memory only if its notes have some chosen word.
_MOST_LIKE = 256

Floats = NDArray[np.float32]


def rows_to_matrix(sizes: ArrayLike, columns: ArrayLike, width: int) -> sparse.csr_array:
    """With a one at each of `columns`, which lists one row after another."""
    starts, indices = np.append(0, np.cumsum(sizes, dtype=np.intp)), np.array(columns, np.int32)
    return sparse.csr_array(
        (np.ones(len(indices), np.float32), indices, starts), (len(starts) - 1, width)
    )


def _trigrams(spelling: str) -> set[str]:
    padded = f" {spelling} "
    return {padded[start : start + 3] for start in range(len(spelling))}


@dataclass(frozen=True, repr=False)
class Likeness:
    """From 0 to 1, with a column for each spelling of the titles."""

    by_word: sparse.csr_array
    anywhere: Floats
    """The highest in the note."""


class Resemblance:
    def __init__(self, spellings: Iterable[str]) -> None:
        self.columns = {spelling: n for n, spelling in enumerate(dict.fromkeys(spellings))}
        by_word = [sorted(_trigrams(word)) for word in self.columns]
        sizes, trigrams = list(map(len, by_word)), list(chain.from_iterable(by_word))
        self._trigram_ids = {trigram: n for n, trigram in enumerate(dict.fromkeys(trigrams))}
        self._trigram_counts = np.array(sizes, np.float32)
        numbers = list(map(self._trigram_ids.__getitem__, trigrams))
        self._by_trigram = rows_to_matrix(sizes, numbers, len(self._trigram_ids)).T.tocsr()
        self._resembling = functools.lru_cache(maxsize=1 << 16)(self._find_resembling)

    def _spelt_like(self, spelling: str) -> tuple[NDArray[np.intp], Floats]:
        trigrams = _trigrams(spelling)
        starts, words = self._by_trigram.indptr, self._by_trigram.indices
        known = [self._trigram_ids[t] for t in trigrams if t in self._trigram_ids]
        sharing = np.concatenate([words[:0], *(words[starts[t] : starts[t + 1]] for t in known)])
        shared = np.bincount(sharing)
        # With no more than a quarter of these trigrams, a word's cosine cannot pass a half.
        others = np.flatnonzero(shared > len(trigrams) // 4)
        cosine = shared[others] / np.sqrt(len(trigrams) * self._trigram_counts[others])
        close = np.flatnonzero(cosine > 0.5)
        close = close[np.argsort(-cosine[close], kind="stable")[:_MOST_LIKE]]
        return others[close], np.minimum((cosine[close] - 0.5) / 0.4, 1).astype(np.float32)

    def _find_resembling(self, spellings: tuple[str, ...]) -> tuple[NDArray[np.intp], Floats]:
        columns, values = self._spelt_like(spellings[0])
        found = dict(zip(columns.tolist(), values.tolist(), strict=True))
        for column in (self.columns[s] for s in spellings[1:] if s in self.columns):
            found[column] = max(found.get(column, 0), _SYNONYM)
        return np.array(list(found), np.intp), np.array(list(found.values()), np.float32)

    def of(self, words: Words) -> Likeness:
        found = [self._resembling(spellings) for spellings in words.spellings]
        by_word = sparse.csr_array(
            (
                np.concatenate([np.zeros(0, np.float32), *(values for _, values in found)]),
                np.concatenate([np.zeros(0, np.intp), *(columns for columns, _ in found)]),
                np.cumsum([0, *(len(columns) for columns, _ in found)]),
            ),
            (len(found), len(self.columns)),
        )
        anywhere = np.zeros(len(self.columns), np.float32)
        np.maximum.at(anywhere, by_word.indices, by_word.data)
        return Likeness(by_word, anywhere)
