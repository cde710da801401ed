"""Which of a note's codes is the principal diagnosis, as the hospitals' coders choose it.

These weights are added to the rule of sections, and start at zero. So the rule stands wherever no
hospital's notes name a principal.
"""

import functools
import string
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
_RATES = {"features": 0.15, "words": 0.1, "groups": 0.1}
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
    """Without the words and groups of codes that too few of this site's patients have."""
    by_word, by_group = defaultdict(set), defaultdict(set)
    for choice in choices:
        for standing in choice.standings:
            for word in standing.words:
                by_word[word].add(choice.subject)
            for group in standing.groups:
                by_group[group].add(choice.subject)

    def floored(standing: Standing) -> Standing:
        return replace(
            standing,
            words=tuple(word for word in standing.words if len(by_word[word]) >= floor),
            groups=tuple(group for group in standing.groups if len(by_group[group]) >= floor),
        )

    return [replace(choice, standings=list(map(floored, choice.standings))) for choice in choices]


def _groups(labels: LabelSet) -> list[str]:
    """Under differential privacy no category is counted, and noise would drown their weights."""
    return sorted({*string.ascii_uppercase, *(code[:3] for code in labels.patients)})


class PrincipalWeights(torch.nn.Module):
    def __init__(self, labels: LabelSet) -> None:
        super().__init__()
        self._private = labels.private
        self._rows = {group: row for row, group in enumerate(_groups(labels))}
        self.features = torch.nn.Parameter(torch.zeros(FEATURES))
        self.words = torch.nn.Parameter(torch.zeros(0 if labels.private else _WORD_SLOTS))
        self.groups = torch.nn.Parameter(torch.zeros(len(self._rows)))

    def forward(self, standings: Sequence[Standing]) -> torch.Tensor:
        words, groups = (
            np.zeros((len(standings), len(weights)), np.float32)
            for weights in (self.words, self.groups)
        )
        for row, standing in enumerate(standings):
            if not self._private:
                words[row, [_slot(word) for word in standing.words]] = 1
            groups[row, [self._rows[own] for own in standing.groups if own in self._rows]] = 1
        inputs = np.hstack([[own.features for own in standings], words, groups], dtype=np.float32)
        weights = torch.cat([self.features, self.words, self.groups])
        by_rule = weights.new_tensor([standing.by_rule for standing in standings])
        return by_rule + weights.new_tensor(inputs) @ weights

    def loss(self, choice: Choice) -> torch.Tensor:
        return -self.forward(choice.standings).log_softmax(dim=0)[0]

    @torch.no_grad()
    def scores(self, standings: Sequence[Standing]) -> list[float]:
        return self.forward(standings).nan_to_num().tolist()

    def rows_by_code(self, labels: LabelSet) -> dict[str, list[str]]:
        slots = [] if labels.private else list(map(str, range(_WORD_SLOTS)))
        return {"groups": _groups(labels), "words": slots}

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [
            {
                "params": [parameter],
                "lr": _RATE_UNDER_NOISE if self._private else _RATES[name],
                "weight_decay": _DECAY,
            }
            for name, parameter in self.named_parameters()
        ]


@functools.lru_cache(maxsize=1 << 14)
def _slot(word: str) -> int:
    return int.from_bytes(digest(word)[:4], "big") % _WORD_SLOTS
