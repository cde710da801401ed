"""Blanco's feed-forward classifier: three hidden layers over the note's mean state."""

from collections.abc import Sequence

import numpy as np
import torch

from fedicd.icd.labels import LabelSet
from fedicd.models.encoders.encoder import Encoder, Reading
from fedicd.models.heads.example import Example
from fedicd.models.heads.head import uniform_parameter
from fedicd.models.heads.rows import MeanStateHead
from fedicd.settings import Settings

_LAYERS = 3
# Notes' mean states differ little, so a plain ReLU that is off for one is off for all, for good.
_LEAK = 0.3
# He's initialisation, which keeps those differences from fading layer by layer.
_GAIN = 6**0.5


class MlpHead(MeanStateHead):
    default_learning_rate = 0.004

    def __init__(self, labels: LabelSet, encoder: Encoder, settings: Settings) -> None:
        size = settings.hidden_size
        super().__init__(labels, encoder, settings, size)
        random = np.random.RandomState(settings.seed)
        widths = [encoder.width] + [size] * (_LAYERS - 1)
        self.hidden_weights = torch.nn.ParameterList(
            uniform_parameter(random, size, width, gain=_GAIN) for width in widths
        )
        self.hidden_biases = torch.nn.Parameter(torch.zeros(_LAYERS, size))
        self.weight = uniform_parameter(random, len(self.codes), size, gain=_GAIN)

    def _layers(self, states: torch.Tensor) -> list[torch.Tensor]:
        layers = []
        for weight, bias in zip(self.hidden_weights, self.hidden_biases, strict=True):
            states = torch.nn.functional.leaky_relu(states @ weight.T + bias, _LEAK)
            layers.append(states)
        return layers

    def _pool(self, batch: Sequence[Example]) -> torch.Tensor:
        return self._layers(super()._pool(batch))[-1]

    def _word_strengths(self, reading: Reading, chosen: list[int]) -> torch.Tensor:
        """Around one note the network is linear, so each code has a direction among the states."""
        directions, layers = self.weight[chosen], self._layers(reading.mean())
        for weight, layer in zip(reversed(self.hidden_weights), reversed(layers), strict=True):
            directions = (directions * torch.where(layer > 0, 1, _LEAK)) @ weight
        return directions @ reading.states.T
