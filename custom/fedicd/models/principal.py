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

from fedicd.filing.principal import Standing
from fedicd.icd.labels import LabelSet
from fedicd.models.principal_inputs import PrincipalInputs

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


class PrincipalWeights(torch.nn.Module):
    def __init__(self, labels: LabelSet) -> None:
        super().__init__()
        self._private, self._inputs = labels.private, PrincipalInputs(labels)
        self.features, self.words, self.groups = (
            torch.nn.Parameter(torch.zeros(size)) for size in self._inputs.sizes.values()
        )

    def forward(self, standings: Sequence[Standing]) -> torch.Tensor:
        words, groups = (
            np.zeros((len(standings), len(weights)), np.float32)
            for weights in (self.words, self.groups)
        )
        for row, standing in enumerate(standings):
            words[row, self._inputs.words_of(standing)] = 1
            groups[row, self._inputs.groups_of(standing)] = 1
        inputs = np.hstack([[own.features for own in standings], words, groups], dtype=np.float32)
        weights = torch.cat([self.features, self.words, self.groups])
        by_rule = weights.new_tensor([standing.by_rule for standing in standings])
        return by_rule + weights.new_tensor(inputs) @ weights

    def loss(self, choice: Choice) -> torch.Tensor:
        return -self.forward(choice.standings).log_softmax(dim=0)[0]

    def scores(self, standings: Sequence[Standing]) -> list[float]:
        weights = {name: own.detach().cpu().numpy() for name, own in self.named_parameters()}
        return self._inputs.scores(standings, weights)

    def rows_by_code(self, labels: LabelSet) -> dict[str, list[str]]:
        inputs = PrincipalInputs(labels)
        return {"groups": inputs.groups, "words": list(map(str, range(inputs.sizes["words"])))}

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [
            {
                "params": [parameter],
                "lr": _RATE_UNDER_NOISE if self._private else _RATES[name],
                "weight_decay": _DECAY,
            }
            for name, parameter in self.named_parameters()
        ]
