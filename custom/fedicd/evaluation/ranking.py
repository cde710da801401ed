"""A note's codes from best to worst, and which of them are suggested at a threshold."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedicd.icd.codes import lineage

# One absurd logit must not overflow the pooled loss.
LARGEST_LOGIT = 100.0


@functools.lru_cache(maxsize=1 << 17)
def ancestors(code: str) -> tuple[str, ...]:
    return tuple(lineage(code))[1:]


def probabilities_of(logits: NDArray[np.floating]) -> NDArray[np.float64]:
    return 1 / (1 + np.exp(-logits.astype(np.float64).clip(-LARGEST_LOGIT)))


@dataclass(frozen=True, repr=False)
class Ranking:
    """A code is suggested when its score reaches the threshold and no descendant's score does.

    So E11.9 displaces E11, which keeps its place in the ranking.
    """

    codes: Sequence[str]
    probabilities: NDArray[np.float64]
    best_below: NDArray[np.float64]
    """The best score among each code's descendants, or -1 if none of them is ranked."""

    @classmethod
    def of(
        cls, codes: Sequence[str], logits: NDArray[np.floating]
    ) -> tuple[Self, NDArray[np.intp]]:
        """The ranking, and the position in `codes` of each of its rows."""
        order = np.argsort(-logits, kind="stable")
        probabilities = probabilities_of(logits[order])
        ranked = [codes[position] for position in order.tolist()]
        # From worst to best, so that the best descendant is the last to write.
        rows = zip(reversed(ranked), probabilities[::-1].tolist(), strict=True)
        below = {ancestor: score for code, score in rows for ancestor in ancestors(code)}
        best_below = np.array([below.get(code, -1.0) for code in ranked], np.float64)
        return cls(ranked, probabilities, best_below), order

    def reach(self, thresholds: Sequence[float] | NDArray[np.float64]) -> NDArray[np.intp]:
        """Rows `first` and `end`: each code is suggested at `thresholds[first:end]`, which rise."""
        scores = [np.minimum(self.best_below, self.probabilities), self.probabilities]
        return np.searchsorted(thresholds, scores, side="right")

    def suggested(self, threshold: float) -> NDArray[np.bool_]:
        first, end = self.reach([threshold])
        return first < end

    @property
    def most_suggestions(self) -> int:
        return int((self.best_below < 0).sum())
