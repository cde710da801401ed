"""Trained tensors as one flat offset from where they start.

Every site derives the same start from the settings and the encoder that it holds. So no site is
ever sent the encoder, and the server needs only the offset: the sum of the averaged updates.
"""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.secagg.fixed_point import unflatten

Offset = NDArray[np.float32]
Parameters = Mapping[str, torch.nn.Parameter]


def _by_name(parameters: Parameters, offset: Offset) -> dict[str, Offset]:
    return unflatten(offset, {name: tuple(p.shape) for name, p in parameters.items()})


def shift(parameters: Parameters, offset: Offset) -> None:
    """In place and for good, which spares a copy of the start."""
    for name, part in _by_name(parameters, offset).items():
        parameters[name].detach().add_(torch.tensor(part, device=parameters[name].device))


class Weights:
    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self._start = {name: p.detach().cpu().numpy().copy() for name, p in parameters.items()}
        self.size = sum(array.size for array in self._start.values())
        self._offsets = _by_name(parameters, np.zeros(self.size, np.float32))

    def move_to(self, offset: Offset) -> None:
        self._offsets = _by_name(self._parameters, offset)
        for name, parameter in self._parameters.items():
            parameter.detach().copy_(torch.from_numpy(self._start[name] + self._offsets[name]))

    def movement(self) -> dict[str, Offset]:
        """How far each tensor is from where `move_to` last put it."""
        return {
            name: parameter.detach().cpu().numpy() - (self._start[name] + self._offsets[name])
            for name, parameter in self._parameters.items()
        }
