"""A finished `mention` model with no encoder, which codes without torch."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedicd.errors import InputError
from fedicd.filing.drafter import by_rule
from fedicd.filing.principal import Standing
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.models.bundle import MISFIT, PRINCIPAL_PREFIX, PROCEDURES_PREFIX, Bundle, stored
from fedicd.models.encoders.cache import Arrays
from fedicd.models.heads.example import Example, Span
from fedicd.models.heads.mention import context, features, fusion
from fedicd.models.heads.mention.matcher import LEARNED, Matcher
from fedicd.models.heads.mention.ranking import HIDDEN
from fedicd.models.principal_inputs import PrincipalInputs, weighs_principals
from fedicd.models.scoring import Scoring, WholeModel, procedure_catalogue
from fedicd.models.workers import usable_cores
from fedicd.settings import Settings


def can_be_frozen(bundle: Bundle) -> bool:
    settings = bundle.settings
    return (settings.head, settings.hierarchy, bundle.encoder_digest) == ("mention", "none", None)


class FrozenScorer(Scoring):
    def __init__(
        self,
        settings: Settings,
        labels: LabelSet,
        catalogue: Catalogue,
        tensors: Arrays,
        prefix: str = "",
    ) -> None:
        super().__init__(settings, labels, catalogue)
        self.matcher = Matcher(labels, catalogue, settings)
        self.codes = self.matcher.featuriser.families.codes
        try:
            self.matcher.use({own: tensors[f"{prefix}phrases.{own}"] for own in ("keys", "counts")})
        except (KeyError, ValueError):
            raise InputError(MISFIT) from None
        self._weights = {
            name: stored(tensors, prefix + name, shape) for name, shape in self._shapes().items()
        }

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        matcher = self.matcher
        width = features.FEATURES + context.LAYOUT_FEATURES * matcher.featuriser.reads_layout
        sizes = {"hidden_bias": HIDDEN, "output_weight": HIDDEN, "direct_weight": width, "bias": 1}
        if matcher.biases_codes:
            sizes["code_bias"] = len(self.codes)
        if matcher.weighs_headings:
            sizes["headings.weights"] = len(matcher.headings)
        if matcher.pairs:
            learned = len(matcher.pairs.keys), len(self.labels.supported), fusion.FEATURES
            sizes |= zip(LEARNED, learned, strict=True)
        return {"hidden_weight": (HIDDEN, width), **{name: (size,) for name, size in sizes.items()}}

    @property
    def cores(self) -> int:
        return usable_cores()

    def example(self, text: str) -> Example:
        return self.matcher.example(text)

    def head_logits(self, example: Example) -> NDArray[np.float32]:
        return self.matcher.logits(example, self._weights)

    def evidence(self, example: Example, chosen: Sequence[int]) -> list[list[Span]]:
        return self.matcher.evidence(example, chosen)


class FrozenModel(FrozenScorer, WholeModel):
    _principal: tuple[PrincipalInputs, Arrays] | None = None

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        settings, labels, tensors = bundle.settings, bundle.labels, bundle.tensors
        model = cls(settings, labels, bundle.catalogue, tensors)
        model.procedures = None
        if labels.procedures:
            words = procedure_catalogue(settings, bundle.catalogue)
            model.procedures = FrozenScorer(
                settings.for_procedures(), labels.procedures, words, tensors, PROCEDURES_PREFIX
            )
        if weighs_principals(model.system, labels):
            inputs = PrincipalInputs(labels)
            sizes = inputs.sizes.items()
            weights = {name: stored(tensors, PRINCIPAL_PREFIX + name, [n]) for name, n in sizes}
            model._principal = inputs, weights
        model.teach(bundle.wordings)
        return model

    def weigh(self, standings: Sequence[Standing]) -> list[float]:
        if self._principal is None:
            return by_rule(standings)
        inputs, weights = self._principal
        return inputs.scores(standings, weights)
