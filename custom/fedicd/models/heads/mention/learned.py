"""The pair weights, and their fusion with the ranker: all that they add to a note's logits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.icd.labels import LabelSet
from fedicd.models.heads.head import Example
from fedicd.models.heads.mention import features, fusion
from fedicd.models.heads.mention.pair_weights import Bag, Floats, PairWeights
from fedicd.models.heads.mention.phrases import PhraseTable, with_rows_of
from fedicd.models.heads.mention.runs import Places


@dataclass(frozen=True, repr=False)
class Bagged(Example):
    """The ranker trains on plain examples, and so never sees a score fitted to the same note."""

    bag: Bag


class LearnedChannel(torch.nn.Module):
    def __init__(self, table: PhraseTable, labels: LabelSet, rows: Places, *, single: bool) -> None:
        """`rows` has each of the head's codes' position among the supported ones, or -1."""
        super().__init__()
        self._labels, self._rows, self._single = labels, rows, single
        self.pairs = PairWeights(table, len(labels.supported))
        self.fusion = torch.nn.Parameter(torch.zeros(fusion.FEATURES))

    def inputs(self, example: Example, logits: Floats, scores: Floats) -> tuple[Floats, Floats]:
        """The fusion's features, and the log-odds that it corrects."""
        if self._single:
            # Here, since coding a note need not wait for it to load.
            from scipy.special import logit, softmax

            logits = logit(softmax(logits.astype(np.float64)).clip(1e-6, 1 - 1e-6))
        supported, common = example.features[:, [features.SUPPORTED, features.COMMON]].T
        learned = np.append(scores, 0)[self._rows[example.candidates]]
        found = fusion.fusion_features(logits, learned, supported, common.astype(np.float32))
        return found.astype(np.float32), logits

    def corrected(self, example: Bagged, logits: torch.Tensor) -> torch.Tensor:
        # A crafted model must not fail on just the notes that hold some word.
        with np.errstate(all="ignore"):
            own = logits.detach().cpu().numpy()
            found, _ = self.inputs(example, own, self.pairs.scores(example.bag))
            return logits + torch.tensor(found @ self.fusion.detach().numpy(), device=logits.device)

    def continue_from(
        self, labels: LabelSet, table: PhraseTable, tensors: Mapping[str, NDArray[Any]]
    ) -> None:
        """From a model with other codes and pairs. Raises ValueError if its tensors do not fit."""
        earlier = LearnedChannel(table, labels, self._rows, single=self._single)
        for name, parameter in earlier.named_parameters():
            stored = tensors[f"learned.{name}"]
            if stored.shape != parameter.shape or not np.isfinite(stored).all():
                raise ValueError(name)
            parameter.detach().copy_(torch.tensor(stored))
        (weights, bias), (old_weights, old_bias) = self.pairs.arrays(), earlier.pairs.arrays()
        codes, old_codes = self._labels.supported, labels.supported
        keys, kept = with_rows_of(earlier.pairs.keys, old_codes, codes)
        _, places, old = np.intersect1d(self.pairs.keys, keys, return_indices=True)
        weights[places] = old_weights[kept][old]
        _, places, old = np.intersect1d(codes, old_codes, return_indices=True)
        bias[places] = old_bias[old]
        self.fusion.detach().copy_(earlier.fusion.detach())
