"""More weight in the loss for the notes of rare codes, from counts that every site already has."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.icd.labels import LabelSet

_HEAVIEST = 10.0


def class_weights(labels: LabelSet, codes: Sequence[str]) -> NDArray[np.float32]:
    """A code that has no count is taken to be at the floor."""
    commonest = max(labels.patients.values(), default=labels.floor)
    patients = np.array([labels.patients.get(code, labels.floor) for code in codes])
    return np.sqrt(commonest / patients).clip(1, _HEAVIEST).astype(np.float32)


def weighted_loss(
    logits: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    """Weighing a code's notes by w multiplies its odds by w. The loss supplies that factor
    itself, so that the head does not learn it, and its scores remain probabilities."""
    return torch.nn.functional.binary_cross_entropy_with_logits(
        logits + weights.log(), targets, reduction="sum", pos_weight=weights
    )
