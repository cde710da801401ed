"""The weights of the pairs, of their fusion with the ranker, and of the headings, as parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.icd.labels import LabelSet
from fedicd.models.heads.mention import fusion
from fedicd.models.heads.mention.pair_weights import Floats, Pairs
from fedicd.models.heads.mention.phrases import PhraseTable, with_rows_of
from fedicd.secagg.sparse import Keys


class LearnedChannel(torch.nn.Module):
    """It stays on the CPU, where its sparse work is."""

    def __init__(self, index: Pairs, labels: LabelSet) -> None:
        super().__init__()
        self.index, self._labels, self.pairs = index, labels, torch.nn.Module()
        self.pairs.weights = torch.nn.Parameter(torch.zeros(len(index.keys)))
        # A score of 1 speaks for a code, and -1 against it.
        self.pairs.bias = torch.nn.Parameter(torch.full((len(labels.supported),), -1.0))
        self.fusion = torch.nn.Parameter(torch.zeros(fusion.FEATURES))

    def arrays(self) -> tuple[Floats, Floats, Floats]:
        """The pairs' weights and bias, and the fusion's. Writing to them changes the model."""
        own = self.pairs.get_parameter("weights"), self.pairs.get_parameter("bias"), self.fusion
        weights, bias, trust = (parameter.detach().numpy() for parameter in own)
        return weights, bias, trust

    def continue_from(
        self, labels: LabelSet, table: PhraseTable, tensors: Mapping[str, NDArray[Any]]
    ) -> None:
        """From a model with other codes and pairs. Raises ValueError if its tensors do not fit."""
        earlier = LearnedChannel(Pairs(table), labels)
        for name, parameter in earlier.named_parameters():
            stored = tensors[f"learned.{name}"]
            if stored.shape != parameter.shape or not np.isfinite(stored).all():
                raise ValueError(name)
            parameter.detach().copy_(torch.tensor(stored))
        (weights, bias, trust), (old_weights, old_bias, old_trust) = self.arrays(), earlier.arrays()
        codes, old_codes = self._labels.supported, labels.supported
        keys, kept = with_rows_of(earlier.index.keys, old_codes, codes)
        _, places, old = np.intersect1d(self.index.keys, keys, True, return_indices=True)
        weights[places] = old_weights[kept][old]
        _, places, old = np.intersect1d(codes, old_codes, return_indices=True)
        bias[places], trust[:] = old_bias[old], old_trust


class HeadingWeights(torch.nn.Module):
    def __init__(self, keys: Keys) -> None:
        super().__init__()
        self.keys = keys
        self.weights = torch.nn.Parameter(torch.zeros(len(keys)))

    def forward(self, numbers: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.pad(self.weights, (1, 0)).index_select(0, numbers.long())

    def continue_from(self, keys: Keys, weights: NDArray[np.float32]) -> None:
        if weights.shape != keys.shape or not np.isfinite(weights).all():
            raise ValueError("not the weights of these headings")
        _, places, old = np.intersect1d(self.keys, keys, return_indices=True)
        taken = np.zeros(len(self.keys), np.float32)
        taken[places] = weights[old]
        self.weights.detach().copy_(torch.tensor(taken))
