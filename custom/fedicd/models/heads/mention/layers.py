"""The ranker's compiled layers, as a step that autograd can go back through."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.models.heads.mention import ranking


class Layers(torch.autograd.Function):
    """Only the last input is trained: it is a heading's weight, and `last` takes its place."""

    @staticmethod
    def forward(ctx: Any, features: NDArray[np.float16], *tensors: torch.Tensor) -> torch.Tensor:
        """`tensors` are `last`, and then the weights in their order, as the head holds them."""
        last, *others = (tensor.detach().numpy() for tensor in tensors)
        weights = ranking.Weights.of(*others)
        logits, reached = ranking.forward(features, last, weights)
        ctx.arrays = features, last, weights, reached
        return torch.from_numpy(logits)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        features, last, weights, reached = ctx.arrays
        errors = gradients[0].contiguous().numpy()
        of_last, (hidden, *others) = ranking.backward(features, last, weights, reached, errors)
        return None, *map(torch.from_numpy, (of_last, ranking.transposed(hidden), *others))
