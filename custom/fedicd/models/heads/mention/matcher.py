"""The mention head without its weights: a note's candidates, by one label set and its table."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.models.heads.example import Example, Span
from fedicd.models.heads.mention import features, fusion
from fedicd.models.heads.mention.headings import recurring
from fedicd.models.heads.mention.pair_weights import Bagged, Floats, Pairs
from fedicd.models.heads.mention.phrases import NO_KEYS, PhraseTable
from fedicd.models.heads.mention.ranking import ranked
from fedicd.settings import Settings

_SCORED_CANDIDATES = 1000
LEARNED = ("learned.pairs.weights", "learned.pairs.bias", "learned.fusion")


class Matcher:
    def __init__(self, labels: LabelSet, catalogue: Catalogue, settings: Settings) -> None:
        self._labels, self._system = labels, settings.labels.label_system
        self.featuriser = features.shared_featuriser(labels, catalogue, self._system)
        # Scoring a note and then showing its evidence need the same candidates.
        self.candidates_of = functools.lru_cache(maxsize=1)(self._candidates)
        self.phrases = self.counts = PhraseTable(NO_KEYS, np.zeros(0, np.int64))
        self.headings = NO_KEYS
        """Those that have a weight."""
        self.weighs_headings = self.featuriser.reads_layout and not labels.private
        # The fusion makes each logit a calibrated one, which those two settings ask it not to be.
        plain = settings.hierarchy == "none" and not settings.class_weights
        self._learns = labels.head_version > 1 and plain and not labels.private
        self.pairs: Pairs | None = None
        # Under differential privacy these stand in for the counts that say how common a code is.
        self.biases_codes = labels.private and labels.closed

    def use(self, pooled: Mapping[str, NDArray[Any]]) -> None:
        """Raises ValueError if it is no table of phrases."""
        table = PhraseTable(pooled["keys"], pooled["counts"])
        table.check(len(self._labels.patients))
        self.phrases, self.counts = table, table.without_headings()
        self.candidates_of.cache_clear()
        self.headings = recurring(table) if self.weighs_headings else NO_KEYS
        self.pairs = Pairs(self.counts) if self._learns else None

    def _candidates(self, text: str) -> features.Candidates:
        words, table = self.featuriser.readers.read(text), self.counts
        return self.featuriser.candidates(words, table, _SCORED_CANDIDATES, None, self.headings)

    def example(self, text: str) -> Example:
        found = self.candidates_of(text)
        if self.pairs is None:
            return Example(text, found.codes, found.features)
        bag = self.pairs.bag(*found.phrases.distinct_short())
        return Bagged(text, found.codes, found.features, bag)

    def logits(self, example: Example, weights: Mapping[str, Floats]) -> Floats:
        """`weights` are those of a head with no encoder, by their names in a bundle."""
        logits = ranked(example, weights)
        if isinstance(example, Bagged):
            with np.errstate(all="ignore"):
                logits += self.correction(example, logits, *(weights[name] for name in LEARNED))
        return logits

    def evidence(self, example: Example, chosen: Sequence[int]) -> list[list[Span]]:
        return self.candidates_of(example.text).evidence(chosen)

    def fusion_inputs(
        self, example: Example, logits: Floats, scores: Floats
    ) -> tuple[Floats, Floats]:
        """From the ranker's logits and the pairs' scores. And the log-odds that it corrects."""
        if self._system.single:
            # Here, since coding a note need not wait for it to load.
            from scipy.special import logit, softmax

            logits = logit(softmax(logits.astype(np.float64)).clip(1e-6, 1 - 1e-6))
        supported, common = (
            example.features[:, own].astype(np.float32)
            for own in (features.SUPPORTED, features.COMMON)
        )
        learned = np.append(scores, np.float32(0))[self.featuriser.rows[example.candidates]]
        return fusion.fusion_features(logits.astype(np.float32), learned, supported, common), logits

    def correction(
        self, example: Bagged, logits: Floats, weights: Floats, bias: Floats, trust: Floats
    ) -> Floats:
        """What the pairs' `weights` and `bias`, and the fusion's `trust`, add to the logits."""
        assert self.pairs is not None
        # A crafted model must not fail on just the notes that hold some word.
        with np.errstate(all="ignore"):
            scores = self.pairs.scores(example.bag, weights, bias)
            # Not a matrix product, whose threads would get in the way of other workers.
            return np.einsum("ij,j", self.fusion_inputs(example, logits, scores)[0], trust)
