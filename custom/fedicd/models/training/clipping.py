"""Bounding what one patient adds to a gradient."""

from collections.abc import Iterable

import torch

Gradients = dict[str, torch.Tensor]

# Leaves room for the rounding of the norm, and of scaling in float32.
_MARGIN = 1 - 1e-5
# Below this, float32 has too few digits left to keep within the margin.
_SMALLEST_FACTOR = 1e-30


def clip_factors(squared_norms: torch.Tensor, clip: float) -> torch.Tensor:
    """Zero for a norm that is absurd, or not finite.

    Failing on it would let a crafted model ask whether the site has some patient.
    """
    factors = (_MARGIN * clip / squared_norms.clamp(min=0).sqrt()).clamp(max=1)
    return torch.where(factors >= _SMALLEST_FACTOR, factors, 0).float()


def squared_norm(tensors: Iterable[torch.Tensor]) -> torch.Tensor:
    """Row by row, since one float32 sum over a whole embedding table can fall short by 1%."""
    rows = [torch.linalg.vector_norm(tensor, dim=-1).view(-1) for tensor in tensors]
    return torch.cat(rows).double().square().sum()
