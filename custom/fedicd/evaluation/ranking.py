"""A note's codes from best to worst, and which of them are suggested at a threshold."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedicd.icd.label_system import LabelSystem
from fedicd.icd.numbering import Numbered

# One absurd logit must not overflow the pooled loss.
LARGEST_LOGIT = 100.0
# Any threshold would do for a ranking that is decided.
DECIDED = 0.5
_UNTUNED = 0.5
# The best threshold for calibrated scores is half of the F1 that they reach.
UNTUNED_FOR_PROCEDURES = 0.27


def probabilities_of(logits: NDArray[np.floating]) -> NDArray[np.float64]:
    return 1 / (1 + np.exp(-logits.astype(np.float64).clip(-LARGEST_LOGIT)))


@dataclass(frozen=True)
class Decision:
    threshold: float
    by_code: Mapping[str, float] = field(default_factory=dict)
    """The codes that have a threshold of their own."""
    procedures: float = UNTUNED_FOR_PROCEDURES
    """The threshold for those."""

    @classmethod
    def of(cls, scores: Mapping[str, float], by_code: Mapping[str, float]) -> Self:
        """From a round's validation."""
        procedures = scores.get("procedure_threshold", UNTUNED_FOR_PROCEDURES)
        return cls(scores.get("threshold", _UNTUNED), by_code, procedures)


@dataclass(frozen=True, repr=False)
class Ranking:
    """A code is suggested when its score reaches the threshold and no descendant's score does.

    So E11.9 displaces E11, which keeps its place in the ranking.
    """

    system: LabelSystem
    labels: Numbered
    probabilities: NDArray[np.float64]
    merits: NDArray[np.float64]
    """What a threshold is held against: the probabilities or, once it is decided, 1 and 0."""
    is_decided: bool = False

    @property
    def codes(self) -> list[str]:
        return self.labels.names()

    def codes_where(self, flags: NDArray[np.bool_]) -> list[str]:
        return self.labels.take(np.flatnonzero(flags)).names()

    @functools.cached_property
    def best_below(self) -> NDArray[np.float64]:
        """The best merit among each code's descendants, or -1 if none of them is ranked."""
        lineages = self.labels.lineages()
        best = np.full(lineages.max(initial=0) + 1, -1.0)
        for ancestors in lineages.T[1:]:
            np.maximum.at(best, ancestors, self.merits)
        return best[lineages[:, 0]]

    @classmethod
    def of(
        cls, codes: Numbered | Sequence[str], logits: NDArray[np.floating], system: LabelSystem
    ) -> tuple[Self, NDArray[np.intp]]:
        """The ranking, and the position in `codes` of each of its rows.

        Where a note has a single label, the best is suggested whatever the threshold.
        """
        order = np.argsort(-logits, kind="stable")
        probabilities = probabilities_of(logits[order])
        ranked = (codes if isinstance(codes, Numbered) else system.numbered(codes)).take(order)
        ranking = cls(system, ranked, probabilities, probabilities)
        if system.single:
            return ranking._deciding(ranked, probabilities, np.arange(len(ranked)) == 0), order
        return ranking, order

    def _deciding(
        self, codes: Numbered, probabilities: NDArray[np.float64], passes: NDArray[np.bool_]
    ) -> Self:
        return type(self)(
            self.system, codes, probabilities, passes.astype(np.float64), is_decided=True
        )

    def decided(self, decision: Decision) -> Self:
        if self.is_decided:
            return self
        own: float | NDArray[np.float64] = decision.threshold
        if decision.by_code:
            own = np.array([decision.by_code.get(code, own) for code in self.codes])
        return self._deciding(self.labels, self.probabilities, self.probabilities >= own)

    def at_level(self, level: str) -> Self:
        """Of a decided ranking. A parent has its best code's score, and any code's suggestion."""
        parents = [self.system.at_level(code, level) for code in self.codes]
        best = dict(zip(reversed(parents), self.probabilities[::-1].tolist(), strict=True))
        chosen = {parents[row] for row in np.flatnonzero(self.merits).tolist()}
        ranked = list(dict.fromkeys(parents))
        passes = np.array([parent in chosen for parent in ranked], bool)
        probabilities = np.array([best[parent] for parent in ranked])
        return self._deciding(self.system.numbered(ranked), probabilities, passes)

    def reach(self, thresholds: Sequence[float] | NDArray[np.float64]) -> NDArray[np.intp]:
        """Rows `first` and `end`: each code is suggested at `thresholds[first:end]`, which rise."""
        scores = [np.minimum(self.best_below, self.merits), self.merits]
        return np.searchsorted(thresholds, scores, side="right")

    def suggested(self, threshold: float) -> NDArray[np.bool_]:
        passes = self.merits >= threshold
        return passes & ~self.labels.among(self.labels.take(np.flatnonzero(passes)).ancestors())

    @property
    def most_suggestions(self) -> int:
        return int((self.best_below < 0).sum())
