"""Blanco's recurrent classifier: a bidirectional GRU over the words, with mean and max pooling."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from fedicd.icd.labels import LabelSet
from fedicd.models.encoders.encoder import Encoder, Reading
from fedicd.models.heads.example import Example
from fedicd.models.heads.head import uniform_parameter
from fedicd.models.heads.rows import PooledHead
from fedicd.settings import Settings

# From output weights of zero, the GRU would spend its first rounds learning how common codes are.
_OUTPUT_GAIN = 4.0


class BiGruHead(PooledHead):
    default_learning_rate = 0.004
    light = False

    def __init__(self, labels: LabelSet, encoder: Encoder, settings: Settings) -> None:
        size = settings.hidden_size
        super().__init__(labels, encoder, settings, 4 * size)
        # One for each direction, so that padding always comes after the note and cannot reach it.
        # Packed sequences would do too, but their backward pass is slow on a CPU.
        self.onward, self.backward = (
            torch.nn.GRU(encoder.width, size, batch_first=True) for _ in range(2)
        )
        random = np.random.RandomState(settings.seed)
        for parameter in (*self.onward.parameters(), *self.backward.parameters()):
            parameter.detach().copy_(uniform_parameter(random, *parameter.shape).detach())
        self.weight = uniform_parameter(random, *self.weight.shape, gain=_OUTPUT_GAIN)

    def _outputs(self, notes: list[torch.Tensor]) -> list[torch.Tensor]:
        """Both directions' states at each word of each note. No note is empty."""
        onward, _ = self.onward(pad_sequence(notes, batch_first=True))
        backward, _ = self.backward(pad_sequence([n.flip(0) for n in notes], batch_first=True))
        return [
            torch.cat([first[: len(note)], second[: len(note)].flip(0)], dim=1)
            for note, first, second in zip(notes, onward, backward, strict=True)
        ]

    def _pool(self, batch: Sequence[Example]) -> torch.Tensor:
        readings = self._encoder.read([example.text for example in batch])
        blank = self.weight.new_zeros(1, self._encoder.width)
        outputs = self._outputs([r.states if len(r.states) else blank for r in readings])
        return torch.stack([torch.cat([own.mean(dim=0), own.max(dim=0)[0]]) for own in outputs])

    def _word_strengths(self, reading: Reading, chosen: list[int]) -> torch.Tensor:
        """A word gets the units that peak at it, each by how far the peak is above its mean."""
        (outputs,) = self._outputs([reading.states])
        peaks, words = outputs.max(dim=0)
        gains = self.weight[chosen, len(peaks) :] * (peaks - outputs.mean(dim=0))
        strengths = gains.new_full((len(chosen), len(outputs)), -torch.inf)
        return strengths.index_fill_(1, words, 0).index_add_(1, words, gains)
