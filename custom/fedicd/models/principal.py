"""Which of a note's codes is the principal diagnosis, as the hospitals' coders choose it.

These weights are added to the rule of sections, and start at zero. So the rule stands wherever no
hospital's notes name a principal.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from fedicd.digest import digest
from fedicd.filing.principal import FEATURES, Standing
from fedicd.icd.labels import LabelSet

_WORD_SLOTS = 2048
_RATES = {"features": 0.15, "words": 0.1, "categories": 0.1}
# It keeps each weight under 7, and so an update within the secure sum's default range.
_DECAY = 0.15
# With no principal to learn from, noise alone must not carry the weights away from the rule.
_RATE_UNDER_NOISE = 0.02


@dataclass(frozen=True, repr=False)
class Choice:
    """A training note's codes, of which the first is its principal."""

    subject: str
    standings: Sequence[Standing]


def under_floor(choices: Sequence[Choice], floor: int) -> list[Choice]:
    """Without the words and categories that too few of this site's patients have."""
    holders = defaultdict(set)
    for choice in choices:
        for standing in choice.standings:
            for word in standing.words:
                holders["word", word].add(choice.subject)
            holders["category", standing.category].add(choice.subject)

    def floored(standing: Standing) -> Standing:
        words = tuple(word for word in standing.words if len(holders["word", word]) >= floor)
        common = len(holders["category", standing.category]) >= floor
        return replace(standing, words=words, category=standing.category if common else "")

    return [replace(choice, standings=list(map(floored, choice.standings))) for choice in choices]


def _categories(labels: LabelSet) -> list[str]:
    """Under differential privacy none is counted, and noise would drown their weights."""
    return sorted({code[:3] for code in labels.patients})


class PrincipalWeights(torch.nn.Module):
    def __init__(self, labels: LabelSet) -> None:
        super().__init__()
        self._private = labels.private
        self._rows = {category: row for row, category in enumerate(_categories(labels))}
        self.features = torch.nn.Parameter(torch.zeros(FEATURES))
        self.words = torch.nn.Parameter(torch.zeros(0 if labels.private else _WORD_SLOTS))
        self.categories = torch.nn.Parameter(torch.zeros(len(self._rows)))

    def forward(self, standings: Sequence[Standing]) -> torch.Tensor:
        words, categories = (
            np.zeros((len(standings), len(weights)), np.float32)
            for weights in (self.words, self.categories)
        )
        for row, standing in enumerate(standings):
            if not self._private:
                words[row, [_slot(word) for word in standing.words]] = 1
            if standing.category in self._rows:
                categories[row, self._rows[standing.category]] = 1
        inputs = np.hstack([[standing.features for standing in standings], words, categories])
        weights = torch.cat([self.features, self.words, self.categories])
        by_rule = weights.new_tensor([standing.by_rule for standing in standings])
        return by_rule + weights.new_tensor(inputs) @ weights

    def loss(self, choice: Choice) -> torch.Tensor:
        return -self.forward(choice.standings).log_softmax(dim=0)[0]

    @torch.no_grad()
    def scores(self, standings: Sequence[Standing]) -> list[float]:
        return self.forward(standings).nan_to_num().tolist()

    def rows_by_code(self, labels: LabelSet) -> dict[str, list[str]]:
        slots = [] if labels.private else list(map(str, range(_WORD_SLOTS)))
        return {"categories": _categories(labels), "words": slots}

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [
            {
                "params": [parameter],
                "lr": _RATE_UNDER_NOISE if self._private else _RATES[name],
                "weight_decay": _DECAY,
            }
            for name, parameter in self.named_parameters()
        ]


def _slot(word: str) -> int:
    return int.from_bytes(digest(word)[:4], "big") % _WORD_SLOTS
