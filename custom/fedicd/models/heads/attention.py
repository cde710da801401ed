"""Per-label attention over every word of every chunk of a note."""

from collections.abc import Sequence

import numpy as np
import torch

from fedicd.icd.labels import LabelSet
from fedicd.models.encoders.encoder import Encoder, Reading
from fedicd.models.heads.ancestry import ANY_BELOW
from fedicd.models.heads.example import Example
from fedicd.models.heads.rows import RowHead
from fedicd.models.heads.title_space import TitleSpace
from fedicd.settings import Settings

# States have unit length. This spreads their products enough for a softmax to pick out one word.
_SHARPNESS = 16.0


class AttentionHead(RowHead):
    """Each code attends with one vector and judges with another. Both start at its title."""

    default_learning_rate = 0.005
    light = False
    row_parameters = ("query_shifts", "output_shifts", "bias")

    def __init__(self, labels: LabelSet, encoder: Encoder, settings: Settings) -> None:
        super().__init__(labels, encoder, settings)
        self.space = TitleSpace(encoder, [code.removesuffix(ANY_BELOW) for code in self.codes])
        self.query_shifts = torch.nn.Parameter(torch.zeros(len(self.codes), encoder.width))
        self.output_shifts = torch.nn.Parameter(torch.zeros(len(self.codes), encoder.width))
        self.bias = torch.nn.Parameter(torch.zeros(len(self.codes)))
        self.shared_bias = torch.nn.Parameter(torch.full((1,), -0.5))

    def _attend(self, reading: Reading) -> tuple[torch.Tensor, torch.Tensor]:
        states = self.space(reading.states)
        scores = (self.space.anchors + self.query_shifts) @ states.T
        return torch.softmax(_SHARPNESS * scores, dim=1), states

    def forward(
        self, batch: Sequence[Example], dropout: np.random.RandomState | None = None
    ) -> list[torch.Tensor]:
        outputs = self.space.anchors + self.output_shifts
        logits = []
        for reading in self._encoder.read([example.text for example in batch]):
            weights, states = self._attend(reading)
            match = ((weights @ states) * outputs).sum(dim=1)
            logits.append(_SHARPNESS * (match + self.shared_bias) + self.bias)
        return logits

    def _word_strengths(self, reading: Reading, chosen: list[int]) -> torch.Tensor:
        return self._attend(reading)[0][chosen]
