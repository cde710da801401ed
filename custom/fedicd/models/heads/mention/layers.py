"""The ranker's compiled layers, as a step that autograd can go back through."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.models.heads.mention import ranking


class Layers(torch.autograd.Function):
    """The logits of some notes' features, one note's after another's."""

    @staticmethod
    def forward(
        ctx: Any, features: Sequence[NDArray[np.float16]], *tensors: torch.Tensor | None
    ) -> torch.Tensor:
        """`tensors` are the weights in their order, as the head holds them."""
        arrays: list[Any] = [own if own is None else own.detach().numpy() for own in tensors]
        ctx.features, ctx.weights = features, ranking.Weights.of(*arrays)
        logits, ctx.active = zip(*(ranking.forward(f, ctx.weights) for f in features), strict=True)
        return torch.from_numpy(np.concatenate(logits))

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        errors = gradients[0].contiguous().numpy()
        found = ranking.gradients(ctx.features, ctx.active, errors, ctx.weights)
        pairs = zip(found, ctx.needs_input_grad[1:], strict=True)
        return None, *(torch.from_numpy(own) if needed else None for own, needed in pairs)


class NoteByNote:
    """The same layers for a head with no headings' weights, with each note's gradient apart."""

    def __init__(self, features: Sequence[NDArray[np.float16]], *tensors: torch.Tensor) -> None:
        by_unit, bias, output, direct = (own.detach().numpy() for own in tensors)
        self._features = features
        self._weights = ranking.Weights.of(by_unit, bias, output, direct, None)
        logits, self._active = zip(
            *(ranking.forward(f, self._weights) for f in features), strict=True
        )
        self.logits = torch.from_numpy(np.array(logits))

    def gradients(self, errors: torch.Tensor) -> list[torch.Tensor]:
        """For each of the tensors, a row for each note."""
        given = self._features, self._active, errors.contiguous().numpy(), self._weights
        return list(map(torch.from_numpy, ranking.gradients_by_note(*given)))
