"""The mention head for `hierarchy`, which also scores the ancestors of a note's candidates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from fedicd.corpus.notes import Note
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.models.encoders.encoder import Encoder
from fedicd.models.heads.ancestry import ancestors_of, with_ancestors
from fedicd.models.heads.example import Example
from fedicd.models.heads.mention.ranker import MentionHead
from fedicd.settings import Settings


class LevelledMentionHead(MentionHead):
    """Each level has its own output layer on the ranker, and an ancestor gets the best score that
    this gives any candidate under it. So no ancestor needs features, counts or weights of its own.
    """

    scores_apart = False

    def __init__(
        self, labels: LabelSet, catalogue: Catalogue, encoder: Encoder | None, settings: Settings
    ) -> None:
        super().__init__(labels, catalogue, encoder, settings)
        system, level = settings.labels.label_system, labels.level
        self.clips_at_once = False
        own, self.codes = self.codes, with_ancestors(self.codes, system, level)
        places = {code: place for place, code in enumerate(self.codes)}
        self._ancestors = np.array(
            [[places[above] for above in ancestors_of(code, system, level)] for code in own],
            np.int32,
        )
        levels = len(system.levels_above(level))
        self.level_weight = torch.nn.Parameter(torch.zeros(levels, sum(self.hidden_weight.shape)))
        self.level_bias = torch.nn.Parameter(torch.zeros(levels))

    def _extended(self, example: Example) -> Example:
        above = np.unique(self._ancestors[example.candidates])
        return replace(example, candidates=np.concatenate([example.candidates, above]))

    def example(self, text: str) -> Example:
        return self._extended(super().example(text))

    def training_example(self, note: Note) -> Example:
        return self._extended(super().training_example(note))

    def training_logits(
        self, batch: Sequence[Example], dropout: np.random.RandomState | None
    ) -> torch.Tensor:
        return torch.cat(self.forward(batch))

    def forward(
        self, batch: Sequence[Example], dropout: np.random.RandomState | None = None
    ) -> list[torch.Tensor]:
        plain = [replace(e, candidates=e.candidates[: len(e.features)]) for e in batch]
        inputs = self._inputs(plain)
        hidden, logits = self._rank(plain, inputs)
        shifts = torch.cat([hidden, inputs], dim=1) @ self.level_weight.T + self.level_bias
        sizes = [len(example.candidates) for example in plain]
        results = []
        for example, own, shift in zip(
            plain, logits.split(sizes), shifts.split(sizes), strict=True
        ):
            above, rows = np.unique(self._ancestors[example.candidates], return_inverse=True)
            best = own.new_zeros(len(above)).scatter_reduce(
                0,
                torch.tensor(rows.ravel(), device=self.device),
                (own[:, None] + shift).flatten(),
                "amax",
                include_self=False,
            )
            results.append(torch.cat([own, best]))
        return results


def build_mention_head(
    labels: LabelSet, catalogue: Catalogue, encoder: Encoder | None, settings: Settings
) -> MentionHead:
    kind = MentionHead if settings.hierarchy == "none" else LevelledMentionHead
    return kind(labels, catalogue, encoder, settings)
