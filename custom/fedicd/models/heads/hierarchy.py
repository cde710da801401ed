"""Blanco's hierarchical model: a head for each level, with children masked by their parents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.corpus.notes import Note
from fedicd.evaluation.ranking import probabilities_of
from fedicd.icd.label_system import LabelSystem
from fedicd.icd.labels import LabelSet
from fedicd.models.heads.ancestry import ANY_BELOW, ancestors_of, with_ancestors
from fedicd.models.heads.example import Ancestor, Example, Span
from fedicd.models.heads.head import Head

# A head starts every label as rare, but a child is not rare once its parent is given. Without
# this shift of its logit, a product of three would start too near zero to recover in a short job.
GIVEN_PARENT = 3.0


@dataclass(frozen=True, repr=False)
class _Masked(Example):
    """Its candidates are those of `joint` at the job's level, which come first there."""

    joint: Example

    @classmethod
    def of(cls, joint: Example, codes: int) -> Self:
        own = int((joint.candidates < codes).sum())
        return cls(joint.text, joint.candidates[:own], joint.features, joint)


def _joint(example: Example) -> Example:
    assert isinstance(example, _Masked)
    return example.joint


def _product(child: torch.Tensor, parent: torch.Tensor) -> torch.Tensor:
    """The logit of the product of two probabilities, finite also where either rounds to 0 or 1."""
    child = child + GIVEN_PARENT
    return -torch.stack([-child, -parent, -child - parent]).logsumexp(dim=0)


class HierarchicalHead(Head):
    """Around a head whose codes and candidates end with their ancestors, in order.

    So the levels share one reading of the note, and each has its own output weights.
    """

    def __init__(self, joint: Head, system: LabelSystem, level: str, *, fuzzy: bool) -> None:
        super().__init__()
        self.joint = joint
        self.codes = [code for code in joint.codes if not code.endswith(ANY_BELOW)]
        self.default_learning_rate = joint.default_learning_rate
        self.light, self.reads_words = joint.light, joint.reads_words
        self.reads_apart = joint.reads_apart
        self._system, self._level, self._fuzzy = system, level, fuzzy
        self._depth = len(system.levels_above(level))
        places = {code: place for place, code in enumerate(joint.codes)}
        # A label of the coarsest level is its own parent.
        self._parents = np.arange(len(places))
        for code in self.codes:
            line = [places[label] for label in (code, *ancestors_of(code, system, level))]
            self._parents[line[:-1]] = line[1:]

    def example(self, text: str) -> Example:
        return _Masked.of(self.joint.example(text), len(self.codes))

    def training_example(self, note: Note) -> Example:
        return _Masked.of(self.joint.training_example(note), len(self.codes))

    def _parent_rows(self, example: Example) -> NDArray[np.intp]:
        own, candidates = len(example.candidates), _joint(example).candidates
        return own + np.searchsorted(candidates[own:], self._parents[candidates])

    def _masked(
        self, batch: Sequence[Example], dropout: np.random.RandomState | None
    ) -> list[torch.Tensor]:
        """Of every level. Each pass carries the mask one level further down."""
        mask = _product if self._fuzzy else torch.minimum
        own = torch.cat(self.joint(list(map(_joint, batch)), dropout))
        sizes = [len(_joint(example).candidates) for example in batch]
        starts = np.cumsum(sizes) - sizes
        rows = [start + self._parent_rows(e) for start, e in zip(starts, batch, strict=True)]
        parents = torch.tensor(np.concatenate(rows), device=own.device)
        is_top = parents == torch.arange(len(own), device=own.device)
        masked = own
        for _ in range(self._depth):
            masked = torch.where(is_top, own, mask(own, masked.index_select(0, parents)))
        return list(masked.split(sizes))

    def forward(
        self, batch: Sequence[Example], dropout: np.random.RandomState | None = None
    ) -> list[torch.Tensor]:
        masked = self._masked(batch, dropout)
        return [logits[: len(e.candidates)] for e, logits in zip(batch, masked, strict=True)]

    def training_logits(
        self, batch: Sequence[Example], dropout: np.random.RandomState
    ) -> torch.Tensor:
        """A product must train as one, or its scores would run low. A minimum must not, or a
        child would get no gradient while its parent scores lower."""
        if self._fuzzy:
            return torch.cat(self._masked(batch, dropout))
        return self.joint.training_logits(list(map(_joint, batch)), dropout)

    def targets(self, example: Example, gold: frozenset[str]) -> NDArray[np.bool_]:
        every = frozenset(with_ancestors(gold, self._system, self._level))
        return self.joint.targets(_joint(example), every)

    def evidence(self, example: Example, chosen: Sequence[int]) -> list[list[Span]]:
        return self.joint.evidence(_joint(example), chosen)

    def ancestors(self, example: Example, chosen: Sequence[int]) -> list[list[Ancestor]]:
        logits = self._masked([example], None)[0].detach().nan_to_num(nan=-1e4)
        scores = probabilities_of(logits.cpu().numpy()).tolist()
        parents, candidates = self._parent_rows(example).tolist(), _joint(example).candidates

        def above(row: int) -> list[Ancestor]:
            if (parent := parents[row]) == row:
                return []
            code = self.joint.codes[candidates[parent]].removesuffix(ANY_BELOW)
            return [Ancestor(code, scores[parent]), *above(parent)]

        return [above(row) for row in chosen]

    def rows_by_code(self, labels: LabelSet) -> dict[str, list[str]]:
        return {f"joint.{name}": rows for name, rows in self.joint.rows_by_code(labels).items()}

    def continue_from(self, labels: LabelSet, tensors: Mapping[str, NDArray[Any]]) -> set[str]:
        return {f"joint.{name}" for name in self.joint.continue_from(labels, tensors)}

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        return self.joint.parameter_groups(learning_rate)
