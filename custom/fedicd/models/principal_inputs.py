"""Which weights count for a code's claim to be the principal diagnosis, and what they come to."""

import functools
import string
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fedicd.digest import digest
from fedicd.filing.principal import FEATURES, Standing
from fedicd.icd.diagnoses import DIAGNOSES
from fedicd.icd.label_system import LabelSystem
from fedicd.icd.labels import LabelSet

_WORD_SLOTS = 2048


def weighs_principals(system: LabelSystem, labels: LabelSet) -> bool:
    return system is DIAGNOSES and labels.head_version > 1


class PrincipalInputs:
    def __init__(self, labels: LabelSet) -> None:
        # Under differential privacy no category is counted, and noise would drown their weights.
        self.groups = sorted({*string.ascii_uppercase, *(code[:3] for code in labels.patients)})
        self._rows = {group: row for row, group in enumerate(self.groups)}
        slots = 0 if labels.private else _WORD_SLOTS
        self.sizes = {"features": FEATURES, "words": slots, "groups": len(self.groups)}

    def words_of(self, standing: Standing) -> list[int]:
        return sorted(set(map(slot_of, standing.words))) if self.sizes["words"] else []

    def groups_of(self, standing: Standing) -> list[int]:
        return sorted({self._rows[own] for own in standing.groups if own in self._rows})

    def scores(
        self, standings: Sequence[Standing], weights: Mapping[str, NDArray[np.float32]]
    ) -> list[float]:
        """In double precision, where no finite weights can overflow."""
        features = np.array([own.features for own in standings]).reshape(-1, FEATURES)
        of_features = (features * weights["features"].astype(np.float64)).sum(axis=1).tolist()
        word, group = weights["words"].item, weights["groups"].item
        return [
            own.by_rule
            + n
            + sum(map(word, self.words_of(own)))
            + sum(map(group, self.groups_of(own)))
            for own, n in zip(standings, of_features, strict=True)
        ]


@functools.lru_cache(maxsize=1 << 14)
def slot_of(word: str) -> int:
    return int.from_bytes(digest(word)[:4], "big") % _WORD_SLOTS
