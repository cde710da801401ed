"""Per-label attention over every word of every chunk of a note."""

from collections.abc import Sequence

import numpy as np
import torch

from fedicd.icd.labels import LabelSet
from fedicd.learning.encoder import Encoder, Reading
from fedicd.learning.head import Example, Head, Span
from fedicd.learning.title_space import TitleSpace

# States have unit length. This spreads their products enough for a softmax to pick out one word.
_SHARPNESS = 16.0


class AttentionHead(Head):
    """Each code attends with one vector and judges with another. Both start at its title."""

    default_learning_rate = 0.005
    light = False

    def __init__(self, labels: LabelSet, encoder: Encoder) -> None:
        super().__init__()
        self.codes = labels.supported
        self._encoder = encoder
        self._all = np.arange(len(self.codes), dtype=np.int32)
        self.space = TitleSpace(encoder, self.codes)
        self.query_shifts = torch.nn.Parameter(torch.zeros(len(self.codes), encoder.width))
        self.output_shifts = torch.nn.Parameter(torch.zeros(len(self.codes), encoder.width))
        self.bias = torch.nn.Parameter(torch.zeros(len(self.codes)))
        self.shared_bias = torch.nn.Parameter(torch.full((1,), -0.5))

    def rows_by_code(self, labels: LabelSet) -> dict[str, list[str]]:
        return dict.fromkeys(("query_shifts", "output_shifts", "bias"), labels.supported)

    def example(self, text: str) -> Example:
        return Example(text, self._all, np.zeros(0))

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

    def evidence(self, example: Example, chosen: Sequence[int]) -> list[list[Span]]:
        (reading,) = self._encoder.read([example.text])
        if not len(reading.spans):
            return [[] for _ in chosen]
        best = self._attend(reading)[0][list(chosen)].argmax(dim=1)
        return [[(start, end)] for start, end in reading.spans[best.tolist()].tolist()]
