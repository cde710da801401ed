"""Randomness that nobody can repeat: AES-CTR under a key from the operating system.

torch's generators keep as little as 32 bits of a seed, and Opacus's secure mode needs a package
that can no longer be installed.
"""

import math
import os

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

_MANTISSA_BITS = 53
# A block's keystream and draws stay in the processor's cache. A GPU wants fewer, larger calls.
_CPU_BLOCK, _GPU_BLOCK = 1 << 14, 1 << 21
_CPU = torch.device("cpu")


class SecretRandom:
    def __init__(self) -> None:
        self._stream = Cipher(algorithms.AES256(os.urandom(32)), modes.CTR(bytes(16))).encryptor()

    def _words(self, count: int) -> NDArray[np.int64]:
        buffer = bytearray(8 * count + 16)
        self._stream.update_into(bytes(8 * count), buffer)
        return np.frombuffer(buffer, np.int64, count)

    def _uniform(self, count: int, device: torch.device = _CPU) -> torch.Tensor:
        """Above 0, and up to 1."""
        words = torch.from_numpy(self._words(count)).to(device)
        return words.bitwise_and_(2**_MANTISSA_BITS - 1).add_(1).double().mul_(2.0**-_MANTISSA_BITS)

    def seeds(self, count: int) -> list[int]:
        return (self._words(count) & (2**32 - 1)).tolist()

    def sample(self, population: int, rate: float) -> list[int]:
        """Each member independently, which is what the accounting assumes."""
        return (self._uniform(population) <= rate).nonzero()[:, 0].tolist()

    def normal(self, count: int, device: torch.device = _CPU) -> torch.Tensor:
        """Half the sum of four Box-Muller draws, in float64.

        One draw leaves gaps between the values that it can take, from which the number under the
        noise can be recovered (Holohan and Braghin, 2021).
        """
        radii, angles = self._uniform(4 * count, device).view(2, 2, count)
        radii.log_().mul_(-2).sqrt_()
        angles.mul_(2 * math.pi)
        return (radii * angles.cos() + radii * angles.sin()).sum(dim=0) / 2

    def add_noise(self, tensor: torch.Tensor, deviation: float) -> None:
        """Rounded to the tensor's precision only after the addition."""
        for block in tensor.view(-1).split(_CPU_BLOCK if tensor.device == _CPU else _GPU_BLOCK):
            block.copy_(self.normal(len(block), block.device).mul_(deviation).add_(block))
