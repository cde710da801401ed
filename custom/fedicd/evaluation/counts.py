"""Counts that add across sites, so that pooled scores are those of the concatenated notes."""

import functools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.duplicates import text_key
from fedicd.corpus.language import WORD, fold
from fedicd.corpus.notes import Note
from fedicd.evaluation.ranking import LARGEST_LOGIT, Decision, Ranking
from fedicd.icd.label_system import LabelSystem
from fedicd.icd.numbering import Numbered

THRESHOLDS = np.arange(1, 100) / 100
CUTOFFS = (5, 8, 15)
# Sums of fractions travel as whole multiples of 1 / UNIT.
UNIT = 2**24
# For the AUC, scores are counted in bins a sixteenth of a logit wide. Bin 0 is for no score at all.
_AUC_EDGES = np.append(0, 1 / (1 + np.exp(-np.arange(-320, 321) / 16)))
NAME_BYTES = 39

_TOTALS = (
    "notes",
    "patients",
    "coded_notes",
    "gold",
    "gold_outside",
    "pairs",
    "most_suggestions",
    "loss",
    "average_precision",
    *(f"hits_at_{cutoff}" for cutoff in CUTOFFS),
)
GRID_SIZE = len(_TOTALS) + 3 * len(THRESHOLDS) + 2 * (len(_AUC_EDGES) + 1)

TRUE, FALSE, MISSED, PATIENTS = range(4)
CodeCounts = Counter[tuple[str, int]]


@dataclass(frozen=True, repr=False)
class About:
    """What scores are grouped by."""

    text: bytes = b""
    service: str = ""
    period: str = ""

    @classmethod
    def of(cls, note: Note) -> Self:
        return replace(cls.without_text(note), text=text_key(note.text))

    @classmethod
    def without_text(cls, note: Note) -> Self:
        """Hospitals differ in how they write a service's case, accents and signs."""
        service = " ".join(WORD.findall(fold(note.service or "")))
        short = service.encode()[:NAME_BYTES].decode(errors="ignore")
        return cls(b"", short.strip(), (note.date or "")[:4])

    def groups(self) -> list[tuple[str, str]]:
        named = {"services": self.service, "periods": self.period}
        return [(kind, name) for kind, name in named.items() if name]


@dataclass(frozen=True, repr=False)
class ScoredNote:
    subject: str
    gold: frozenset[str]
    ranking: Ranking
    hits: NDArray[np.bool_]
    loss: float
    about: About = About()

    @classmethod
    def of(
        cls,
        subject: str,
        gold: frozenset[str],
        codes: Numbered | Sequence[str],
        logits: NDArray[np.floating],
        system: LabelSystem,
    ) -> Self:
        ranking, order = Ranking.of(codes, logits, system)
        hits = _hits(ranking, gold)
        bounded = logits[order].astype(np.float64).clip(-LARGEST_LOGIT, LARGEST_LOGIT)
        loss = float(np.logaddexp(0, np.where(hits, -bounded, bounded)).sum())
        if system.single:
            # Its cross-entropy, once it is divided by the number of codes as every loss is.
            loss = len(codes) * float(np.logaddexp(0, -bounded[hits]).sum())
        return cls(subject, gold, ranking, hits, loss)

    def decided(self, decision: Decision) -> Self:
        return replace(self, ranking=self.ranking.decided(decision))

    def at_level(self, level: str) -> Self:
        ranking = self.ranking.at_level(level)
        gold = ranking.system.all_at_level(self.gold, level)
        return replace(self, gold=gold, ranking=ranking, hits=_hits(ranking, gold))

    def steps(self, thresholds: Sequence[float] | NDArray[np.float64]) -> NDArray[np.int64]:
        """The true and the false suggestions gained on coming down to each threshold.

        A step is negative where a code is displaced by its descendant.
        """
        size = len(thresholds) + 1
        first, end = self.ranking.reach(thresholds) + size * ~self.hits
        steps = np.bincount(end, minlength=2 * size) - np.bincount(first, minlength=2 * size)
        return steps.reshape(2, size)[:, 1:]

    @property
    def average_precision(self) -> float:
        ranks = np.flatnonzero(self.hits) + 1
        return float((np.arange(1, len(ranks) + 1) / ranks).sum() / max(len(self.gold), 1))


def _hits(ranking: Ranking, codes: frozenset[str]) -> NDArray[np.bool_]:
    return ranking.labels.among(ranking.system.numbered(codes))


@dataclass(frozen=True)
class GridCounts:
    """Totals over all codes, and counts at each threshold."""

    vector: NDArray[np.int64]

    def __getitem__(self, name: str) -> int:
        return int(self.vector[_TOTALS.index(name)])

    @property
    def true_and_false(self) -> NDArray[np.int64]:
        return self._by_threshold[:2]

    @property
    def exact(self) -> NDArray[np.int64]:
        """The notes whose suggestions are just their codes."""
        return self._by_threshold[2]

    @property
    def _by_threshold(self) -> NDArray[np.int64]:
        return self.vector[len(_TOTALS) :][: 3 * len(THRESHOLDS)].reshape(3, -1)

    @property
    def histogram(self) -> NDArray[np.int64]:
        """By rising score, the pairs of a note and a label that are right and that are wrong."""
        return self.vector[len(_TOTALS) + 3 * len(THRESHOLDS) : GRID_SIZE].reshape(2, -1)


def _histogram(note: ScoredNote, labels: frozenset[str], numbered: Numbered) -> NDArray[np.int64]:
    listed = note.ranking.labels.among(numbered)
    bins = np.searchsorted(_AUC_EDGES, note.ranking.probabilities, side="right")
    size = len(_AUC_EDGES) + 1
    counts = np.bincount((bins + size * ~note.hits)[listed], minlength=2 * size).reshape(2, size)
    right = len(note.gold & labels)
    counts[:, 0] = np.array([right, len(labels) - right]) - counts.sum(axis=1)
    return counts


@functools.lru_cache(maxsize=4)
def _as_set(system: LabelSystem, labels: tuple[str, ...]) -> tuple[frozenset[str], Numbered]:
    """Remembered, since several cores count a few notes at a time."""
    return frozenset(labels), system.numbered(labels)


def count_grid(notes: Iterable[ScoredNote], label_set: Collection[str]) -> GridCounts:
    of_the_set = None
    totals: Counter[str] = Counter()
    subjects = set()
    grid = np.zeros((3, len(THRESHOLDS)), np.int64)
    histogram = np.zeros((2, len(_AUC_EDGES) + 1), np.int64)
    for note in notes:
        of_the_set = of_the_set or _as_set(note.ranking.system, tuple(label_set))
        labels, numbered = of_the_set
        subjects.add(note.subject)
        ranks = np.flatnonzero(note.hits) + 1
        totals.update(
            notes=1,
            coded_notes=int(bool(note.gold)),
            gold=len(note.gold),
            gold_outside=len(note.gold - labels),
            pairs=len(note.hits),
            most_suggestions=note.ranking.most_suggestions,
            loss=round(note.loss * UNIT),
            average_precision=round(note.average_precision * UNIT),
            **{f"hits_at_{cutoff}": int((ranks <= cutoff).sum()) for cutoff in CUTOFFS},
        )
        true, false = note.steps(THRESHOLDS)[:, ::-1].cumsum(axis=1)[:, ::-1]
        grid += [true, false, (true == len(note.gold)) & (false == 0)]
        histogram += _histogram(note, labels, numbered)
    totals.update(patients=len(subjects))
    return GridCounts(
        np.concatenate([[totals[name] for name in _TOTALS], grid.ravel(), histogram.ravel()])
    )


def count_codes(notes: Iterable[ScoredNote], threshold: float) -> CodeCounts:
    """Every gold code counts, also one that the model could never suggest."""
    counts: CodeCounts = Counter()
    holders: set[tuple[str, str]] = set()
    for note in notes:
        suggested = set(note.ranking.codes_where(note.ranking.suggested(threshold)))
        counts.update((code, TRUE if code in note.gold else FALSE) for code in suggested)
        counts.update((code, MISSED) for code in note.gold - suggested)
        holders.update((code, note.subject) for code in note.gold)
    counts.update((code, PATIENTS) for code, _ in holders)
    return counts
