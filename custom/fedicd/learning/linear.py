"""The head of Lebeña et al.: dropout and one linear layer over the note's mean state."""

from collections.abc import Sequence

import numpy as np
import torch

from fedicd.icd.labels import LabelSet
from fedicd.learning.clipping import Gradients, clip_factors
from fedicd.learning.encoder import Encoder
from fedicd.learning.head import Example, Head, Span, logit_gradients

_DROPOUT = 0.1


class LinearHead(Head):
    default_learning_rate = 0.02
    clips_at_once = True

    def __init__(self, labels: LabelSet, encoder: Encoder) -> None:
        super().__init__()
        # No weight is shared between codes, so a code under the floor cannot be scored at all.
        self.codes = labels.supported
        self._encoder = encoder
        # Under differential privacy the noise regularises enough.
        self._drops_out = not labels.private
        self._all = np.arange(len(self.codes), dtype=np.int32)
        self.weight = torch.nn.Parameter(torch.zeros(len(self.codes), encoder.width))
        self.bias = torch.nn.Parameter(torch.full((len(self.codes),), -3.0))

    def example(self, text: str) -> Example:
        mean = np.zeros(0) if self._encoder.tuned else self._encoder.states(text).mean()
        return Example(text, self._all, mean)

    def rows_by_code(self, labels: LabelSet) -> dict[str, list[str]]:
        return dict.fromkeys(("weight", "bias"), labels.supported)

    def forward(
        self, batch: Sequence[Example], dropout: np.random.RandomState | None = None
    ) -> list[torch.Tensor]:
        if self._encoder.tuned:
            states = torch.stack([r.mean() for r in self._encoder.read([e.text for e in batch])])
        else:
            states = self.tensor(np.stack([example.features for example in batch]))
        if dropout is not None and self._drops_out:
            states = (
                states
                * self.tensor(dropout.random_sample(states.shape) >= _DROPOUT)
                / (1 - _DROPOUT)
            )
        return list(states @ self.weight.T + self.bias)

    def clipped_sum(
        self, batch: Sequence[Example], targets: torch.Tensor, owners: torch.Tensor, clip: float
    ) -> Gradients:
        """A patient's gradient is a sum of outer products, whose norm needs only their factors.

        In float64, or large terms that cancel within one patient would round away the others'.
        """
        states = self.tensor(np.stack([example.features for example in batch]))
        errors = logit_gradients(states @ self.weight.T + self.bias, targets, owners).double()
        states = states.double()
        products = (errors @ errors.T) * (states @ states.T + 1)
        by_note = torch.where(owners[:, None] == owners, products, 0).sum(dim=1)
        errors *= clip_factors(owners.bincount(by_note), clip)[owners, None]
        errors, states = errors.nan_to_num_(0, 0, 0), states.nan_to_num_(0, 0, 0)
        return {"weight": (errors.T @ states).float(), "bias": errors.sum(dim=0).float()}

    def evidence(self, example: Example, chosen: Sequence[int]) -> list[list[Span]]:
        (words,) = self._encoder.read([example.text])
        if not len(words.spans):
            return [[] for _ in chosen]
        best = (words.states @ self.weight[list(chosen)].T).argmax(dim=0)
        return [[(start, end)] for start, end in words.spans[best.tolist()].tolist()]
