"""The head of Lebeña et al.: dropout and one linear layer over the note's mean state."""

from collections.abc import Sequence

import torch

from fedicd.icd.labels import LabelSet
from fedicd.models.encoders.encoder import Encoder, Reading
from fedicd.models.heads.example import Example
from fedicd.models.heads.head import logit_gradients
from fedicd.models.heads.rows import MeanStateHead
from fedicd.models.training.clipping import Gradients, clip_factors
from fedicd.settings import Settings


class LinearHead(MeanStateHead):
    default_learning_rate = 0.02
    clips_at_once = True

    def __init__(self, labels: LabelSet, encoder: Encoder, settings: Settings) -> None:
        super().__init__(labels, encoder, settings, encoder.width)

    def clipped_sum(
        self, batch: Sequence[Example], targets: torch.Tensor, owners: torch.Tensor, clip: float
    ) -> Gradients:
        """A patient's gradient is a sum of outer products, whose norm needs only their factors.

        In float64, or large terms that cancel within one patient would round away the others'.
        """
        states = self._pool(batch)
        errors = logit_gradients(states @ self.weight.T + self.bias, targets, owners).double()
        states = states.double()
        products = (errors @ errors.T) * (states @ states.T + 1)
        by_note = torch.where(owners[:, None] == owners, products, 0).sum(dim=1)
        errors *= clip_factors(owners.bincount(by_note), clip)[owners, None]
        errors, states = errors.nan_to_num_(0, 0, 0), states.nan_to_num_(0, 0, 0)
        return {"weight": (errors.T @ states).float(), "bias": errors.sum(dim=0).float()}

    def _word_strengths(self, reading: Reading, chosen: list[int]) -> torch.Tensor:
        return self.weight[chosen] @ reading.states.T
