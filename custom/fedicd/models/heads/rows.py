"""Heads that have a row of weights for each code, and score all of them for every note."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch

from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.models.encoders.encoder import Encoder, Reading
from fedicd.models.heads.ancestry import with_ancestors
from fedicd.models.heads.example import Example, Span
from fedicd.models.heads.head import Head
from fedicd.settings import Settings

_DROPOUT = 0.1


class RowHead(Head):
    """A code under the floor may have no row, so it cannot be scored at all."""

    row_parameters: tuple[str, ...]

    def __init__(self, labels: LabelSet, encoder: Encoder, settings: Settings) -> None:
        super().__init__()
        self._encoder = encoder
        self._hierarchical = settings.hierarchy != "none"
        self._system = settings.labels.label_system
        self.codes = self._rows(labels)
        self._all = np.arange(len(self.codes), dtype=np.int32)

    @classmethod
    def build(
        cls, labels: LabelSet, catalogue: Catalogue, encoder: Encoder, settings: Settings
    ) -> Self:
        return cls(labels, encoder, settings)

    def _rows(self, labels: LabelSet) -> list[str]:
        codes = labels.supported
        return with_ancestors(codes, self._system, labels.level) if self._hierarchical else codes

    def rows_by_code(self, labels: LabelSet) -> dict[str, list[str]]:
        return dict.fromkeys(self.row_parameters, self._rows(labels))

    def example(self, text: str) -> Example:
        return Example(text, self._all, np.zeros(0))

    @abstractmethod
    def _word_strengths(self, reading: Reading, chosen: list[int]) -> torch.Tensor:
        """How much each word speaks for each of the `chosen` codes, with a row for each code."""

    def evidence(self, example: Example, chosen: Sequence[int]) -> list[list[Span]]:
        (reading,) = self._encoder.read([example.text])
        if not len(reading.spans):
            return [[] for _ in chosen]
        best = self._word_strengths(reading, list(chosen)).argmax(dim=1)
        return [[(start, end)] for start, end in reading.spans[best.tolist()].tolist()]


class PooledHead(RowHead):
    """Dropout and one linear layer, over one vector that stands for the whole note."""

    row_parameters = ("weight", "bias")

    def __init__(self, labels: LabelSet, encoder: Encoder, settings: Settings, width: int) -> None:
        super().__init__(labels, encoder, settings)
        # Under differential privacy the noise regularises enough.
        self._drops_out = not labels.private
        self.weight = torch.nn.Parameter(torch.zeros(len(self.codes), width))
        self.bias = torch.nn.Parameter(torch.full((len(self.codes),), -3.0))

    @abstractmethod
    def _pool(self, batch: Sequence[Example]) -> torch.Tensor: ...

    def forward(
        self, batch: Sequence[Example], dropout: np.random.RandomState | None = None
    ) -> list[torch.Tensor]:
        pooled = self._pool(batch)
        if dropout is not None and self._drops_out:
            kept = self.tensor(dropout.random_sample(pooled.shape) >= _DROPOUT)
            pooled = pooled * kept / (1 - _DROPOUT)
        return list(pooled @ self.weight.T + self.bias)


class MeanStateHead(PooledHead):
    """Reads only the mean of the note's states, which a frozen encoder gives once."""

    reads_words = False

    def example(self, text: str) -> Example:
        mean = np.zeros(0) if self._encoder.tuned else self._encoder.mean(text)
        return Example(text, self._all, mean)

    def _pool(self, batch: Sequence[Example]) -> torch.Tensor:
        if self._encoder.tuned:
            return torch.stack([r.mean() for r in self._encoder.read([e.text for e in batch])])
        return self.tensor(np.stack([example.features for example in batch]))
