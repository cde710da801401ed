"""Layers in fewer bits, for a frozen network on a CPU. They take and give float32."""

import math

import torch

from fedicd.models.encoders import int8_kernels as int8
from fedicd.models.encoders.int8_kernels import BLOCK, COLUMNS, ROWS


class Bf16Linear(torch.nn.Module):
    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self._weight, self._bias = layer.weight.detach().bfloat16(), _bias(layer)

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(states.bfloat16(), self._weight) + self._bias


class Int8Linear(torch.nn.Module):
    """Each token is rounded by itself, so its result depends on no other in the batch."""

    @staticmethod
    def fits(layer: torch.nn.Linear) -> bool:
        outputs, inputs = layer.weight.shape
        return outputs > 0 and inputs > 0 and outputs % COLUMNS == inputs % BLOCK == 0

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self._round, self._multiply, self._bias = int8.rounding(), int8.product(), _bias(layer)
        self._outputs, self._inputs = layer.weight.shape
        self._panels, self._blocks = self._outputs // COLUMNS, self._inputs // BLOCK
        blocks = layer.weight.detach().reshape(self._panels, COLUMNS, self._blocks, BLOCK)
        scales = int8.LEAST_SCALE + torch.maximum(
            blocks.norm(dim=3) / int8.WEIGHT_LENGTH, blocks.abs().amax(dim=3) / int8.LARGEST_WEIGHT
        )
        whole = (blocks / scales[..., None]).round_().to(torch.int8)
        self._scales = (scales / 2**16).mT.contiguous()
        # A register's even lanes are eight neighbouring columns, and its odd lanes the next eight.
        lanes = whole[:, torch.arange(COLUMNS).view(-1, 2, 8).mT.flatten()]
        self._weights = lanes.unflatten(3, (-1, 2)).permute(0, 2, 3, 1, 4).contiguous()
        # Sums wrap around, so starting here takes the inputs' offset out again exactly.
        self._starts = (-int8.OFFSET * lanes.sum(dim=3)).to(torch.int16).mT.contiguous()

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        rows = math.prod(states.shape[:-1])
        floats, tiles = states.reshape(rows, self._inputs).float().contiguous(), -(-rows // ROWS)
        inputs = torch.empty(tiles, self._blocks, ROWS, 2 * BLOCK, dtype=torch.uint8)
        scales = floats.new_zeros(tiles, self._blocks, ROWS)
        out = floats.new_empty(tiles * ROWS, self._outputs)
        if tiles:
            self._round(*_addresses(floats, inputs, scales), rows, self._blocks)
            own = self._weights, self._starts, self._scales, self._bias
            arrays = _addresses(inputs, scales, *own, out)
            self._multiply(*arrays, tiles, self._blocks, self._panels)
        return out[:rows].view(*states.shape[:-1], self._outputs)


class Gelu(torch.nn.Module):
    """To three decimals, which is finer than the int8 layer after it reads."""

    def __init__(self) -> None:
        super().__init__()
        self._gelu = int8.gelu()

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        runs, rest = divmod(states.numel(), COLUMNS)
        if rest or not runs:
            return torch.nn.functional.gelu(states)
        floats = states.float().contiguous()
        out = torch.empty_like(floats)
        self._gelu(*_addresses(floats, out), runs)
        return out


def _bias(layer: torch.nn.Linear) -> torch.Tensor:
    bias = torch.zeros(len(layer.weight))
    return bias if layer.bias is None else bias.copy_(layer.bias.detach())


def _addresses(*tensors: torch.Tensor) -> list[int]:
    return [tensor.data_ptr() for tensor in tensors]
