"""All that a job trains, on its way to or from a bundle."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch

from fedicd.dp.guarantee import Guarantee
from fedicd.errors import InputError
from fedicd.evaluation.ranking import Decision
from fedicd.filing.drafter import by_rule
from fedicd.filing.principal import Standing
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.models.bundle import (
    MISFIT,
    PRINCIPAL_PREFIX,
    PROCEDURES_PREFIX,
    Bundle,
    is_derived,
    stored,
)
from fedicd.models.encoders.cache import Arrays, StateCache
from fedicd.models.encoders.encoder import Encoder
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.hardware import Hardware
from fedicd.models.heads.head import Head
from fedicd.models.memory import needing_memory
from fedicd.models.principal import PrincipalWeights
from fedicd.models.principal_inputs import weighs_principals
from fedicd.models.scorer import Scorer
from fedicd.models.scoring import WholeModel, procedure_catalogue
from fedicd.settings import Settings

Continuable = Head | PrincipalWeights

_PARTS = ("keys", "counts")


class Model(Scorer, WholeModel):
    @needing_memory("while the model was built")
    def __init__(
        self,
        settings: Settings,
        labels: LabelSet,
        catalogue: Catalogue,
        encoder_files: EncoderFiles | None,
        hardware: Hardware,
        cache: StateCache | None = None,
        *,
        trained: bool = False,
    ) -> None:
        if labels.head_version == 1:
            # Such a model's scores are those of an encoder in full precision.
            hardware = replace(hardware, narrows=False)
        encoder = (
            Encoder.of(settings, encoder_files, hardware, cache, trained=trained)
            if encoder_files
            else None
        )
        if encoder and settings.tune != "none":
            encoder.tune(settings)
        super().__init__(settings, labels, catalogue, encoder, hardware)
        self.procedures: Scorer | None = None
        if labels.procedures:
            self.procedures = Scorer(
                settings.for_procedures(),
                labels.procedures,
                procedure_catalogue(settings, catalogue),
                # Where it is optional it adds too little to be run twice.
                encoder if settings.head_spec.needs_encoder else None,
                hardware,
            )
        self.principal: PrincipalWeights | None = None
        if weighs_principals(self.system, labels):
            self.principal = PrincipalWeights(labels).to(hardware.device)

    def weigh(self, standings: Sequence[Standing]) -> list[float]:
        return self.principal.scores(standings) if self.principal else by_rule(standings)

    def parameters(self) -> dict[str, torch.nn.Parameter]:
        tuned = self.transformer.trainable() if self.transformer else {}
        parts = {
            "": self.head.named_parameters(),
            "encoder.": tuned.items(),
            PROCEDURES_PREFIX: self.procedures.head.named_parameters() if self.procedures else (),
            PRINCIPAL_PREFIX: self.principal.named_parameters() if self.principal else (),
        }
        return {prefix + name: p for prefix, named in parts.items() for name, p in named}

    @property
    def scorers(self) -> dict[str, Scorer]:
        """By what the names of their tensors start with."""
        return {"": self} | ({PROCEDURES_PREFIX: self.procedures} if self.procedures else {})

    def _tensors(self) -> dict[str, torch.Tensor]:
        buffers = {
            prefix + name: buffer
            for prefix, scorer in self.scorers.items()
            for name, buffer in scorer.head.named_buffers()
        }
        return {**buffers, **self.parameters()}

    def embed_titles(self) -> None:
        for scorer in self.scorers.values():
            scorer.head.embed_titles(scorer.catalogue)

    @classmethod
    def from_bundle(
        cls,
        bundle: Bundle,
        encoder_files: EncoderFiles | None,
        hardware: Hardware,
        cache: StateCache | None = None,
        *,
        derive: bool = False,
    ) -> Self:
        """`derive` embeds the titles anew, and ignores the bundle's embeddings."""
        model = cls(
            bundle.settings,
            bundle.labels,
            bundle.catalogue,
            encoder_files,
            hardware,
            cache,
            trained=True,
        )
        if derive:
            # As in training, before the encoder has its tuned weights.
            model.embed_titles()
        try:
            for prefix, scorer in model.scorers.items():
                for name in (statistic.name for statistic in bundle.settings.head_spec.statistics):
                    table = {part: bundle.tensors[f"{prefix}{name}.{part}"] for part in _PARTS}
                    scorer.own_head.use(name, table)
        except (KeyError, ValueError):
            raise InputError(MISFIT) from None
        for name, tensor in model._tensors().items():
            if not (derive and is_derived(name)):
                tensor.detach().copy_(_stored(bundle.tensors, name, tensor.shape))
        model.teach(bundle.wordings)
        return model

    def continue_from(self, bundle: Bundle) -> None:
        """Start at the bundle's weights. A new code starts afresh, and a retired one is dropped."""
        for name, parameter in self.parameters().items():
            if name.startswith("encoder."):
                parameter.detach().copy_(_stored(bundle.tensors, name, parameter.shape))
        parts: list[tuple[str, Continuable | None, LabelSet, LabelSet | None]] = [
            ("", self.head, self.labels, bundle.labels)
        ]
        if self.procedures:
            own = self.procedures
            parts.append((PROCEDURES_PREFIX, own.head, own.labels, bundle.labels.procedures))
        if bundle.labels.head_version > 1:
            parts.append((PRINCIPAL_PREFIX, self.principal, self.labels, bundle.labels))
        for prefix, part, labels, earlier in parts:
            tensors = {
                name.removeprefix(prefix): tensor
                for name, tensor in bundle.tensors.items()
                if name.startswith(prefix)
            }
            if part is not None and earlier:
                _continue(part, labels, earlier, tensors)

    def to_bundle(self, decision: Decision, guarantee: Guarantee) -> Bundle:
        tensors = {name: t.detach().cpu().numpy() for name, t in self._tensors().items()}
        for prefix, scorer in self.scorers.items():
            for name in (statistic.name for statistic in self.settings.head_spec.statistics):
                table = scorer.own_head.statistic(name)
                for part in _PARTS:
                    tensors[f"{prefix}{name}.{part}"] = np.ascontiguousarray(table[part])
        encoder_digest = self.encoder.encoder_files.digest if self.encoder else None
        return Bundle(
            self.settings,
            self.labels,
            self.catalogue,
            tensors,
            decision,
            encoder_digest,
            guarantee,
        )


def _continue(part: Continuable, labels: LabelSet, earlier: LabelSet, tensors: Arrays) -> None:
    rows, old_rows = part.rows_by_code(labels), part.rows_by_code(earlier)
    try:
        taken = part.continue_from(earlier, tensors) if isinstance(part, Head) else set()
    except (KeyError, ValueError):
        raise InputError(MISFIT) from None
    for name, parameter in part.named_parameters():
        if name in taken:
            continue
        if name not in rows:
            target = parameter.detach()
            if earlier.head_version < labels.head_version and name in tensors:
                # The inputs that the head has gained since come last, and start afresh.
                target = target[..., : np.atleast_1d(tensors[name]).shape[-1]]
            target.copy_(_stored(tensors, name, target.shape))
        elif old_rows[name]:
            old = _stored(tensors, name, (len(old_rows[name]), *parameter.shape[1:]))
            places = {code: row for row, code in enumerate(old_rows[name])}
            kept = [row for row, code in enumerate(rows[name]) if code in places]
            parameter.detach()[kept] = old[[places[rows[name][row]] for row in kept]].to(parameter)


def _stored(tensors: Arrays, name: str, shape: Iterable[int]) -> torch.Tensor:
    return torch.tensor(stored(tensors, name, shape))
