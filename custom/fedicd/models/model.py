"""A head with all that it is built from, on its way to or from a bundle."""

import pkgutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.corpus.notes import Note
from fedicd.dp.guarantee import Guarantee
from fedicd.errors import InputError
from fedicd.evaluation.counts import About, ScoredNote
from fedicd.evaluation.ranking import Decision
from fedicd.evaluation.scorecard import Scorecard, View
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.models.bundle import Bundle, is_derived
from fedicd.models.encoders.cache import StateCache
from fedicd.models.encoders.encoder import Encoder
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.hardware import Hardware, needing_memory, one_thread
from fedicd.models.heads.head import Ancestor, Example, Head
from fedicd.models.heads.hierarchy import HierarchicalHead
from fedicd.settings import Settings

_PARTS = ("keys", "counts")
_MISFIT = "The model's tensors do not fit its manifest. Use the bundle as it was written."


class Model:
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
        self.settings = settings
        self.labels = labels
        self.catalogue = catalogue
        self.hardware = hardware
        self.system = settings.labels.label_system
        encoder = (
            Encoder.of(settings, encoder_files, hardware, cache, trained=trained)
            if encoder_files
            else None
        )
        self.encoder = encoder
        if encoder and settings.tune != "none":
            encoder.tune(settings)
        self.transformer = encoder.tuned if encoder else None
        build = pkgutil.resolve_name(settings.head_spec.builder)
        self.own_head: Head = build(labels, catalogue, encoder, settings)
        """The one that the job names. Under `hierarchy`, `head` wraps it."""
        self.head = self.own_head
        if settings.hierarchy != "none":
            fuzzy = settings.hierarchy == "fuzzy"
            self.head = HierarchicalHead(self.head, self.system, labels.level, fuzzy=fuzzy)
        self.head.to(hardware.device)
        self.light = self.head.light and not self.transformer

    def parameters(self) -> dict[str, torch.nn.Parameter]:
        tuned = self.transformer.trainable() if self.transformer else {}
        return dict(self.head.named_parameters()) | {f"encoder.{n}": p for n, p in tuned.items()}

    def _tensors(self) -> dict[str, torch.Tensor]:
        return {**dict(self.head.named_buffers()), **self.parameters()}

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
            model.head.embed_titles(bundle.catalogue)
        try:
            for statistic in bundle.settings.head_spec.statistics:
                table = {part: bundle.tensors[f"{statistic.name}.{part}"] for part in _PARTS}
                model.own_head.use(statistic.name, table)
        except (KeyError, ValueError):
            raise InputError(_MISFIT) from None
        for name, tensor in model._tensors().items():
            if not (derive and is_derived(name)):
                tensor.detach().copy_(_stored(bundle, name, tensor.shape))
        return model

    def continue_from(self, bundle: Bundle) -> None:
        """Start at the bundle's weights. A new code starts afresh, and a retired one is dropped."""
        rows = self.head.rows_by_code(self.labels)
        earlier = self.head.rows_by_code(bundle.labels)
        try:
            taken = self.head.continue_from(bundle.labels, bundle.tensors)
        except (KeyError, ValueError):
            raise InputError(_MISFIT) from None
        for name, parameter in self.parameters().items():
            if name in taken:
                continue
            if name not in rows:
                target = parameter.detach()
                if bundle.labels.head_version < self.labels.head_version and name in bundle.tensors:
                    # The inputs that the head has gained since come last, and start afresh.
                    target = target[..., : np.atleast_1d(bundle.tensors[name]).shape[-1]]
                target.copy_(_stored(bundle, name, target.shape))
                continue
            if not earlier[name]:
                continue
            old = _stored(bundle, name, (len(earlier[name]), *parameter.shape[1:]))
            places = {code: row for row, code in enumerate(earlier[name])}
            kept = [row for row, code in enumerate(rows[name]) if code in places]
            parameter.detach()[kept] = old[[places[rows[name][row]] for row in kept]].to(parameter)

    def to_bundle(self, decision: Decision, guarantee: Guarantee) -> Bundle:
        tensors = {name: t.detach().cpu().numpy() for name, t in self._tensors().items()}
        for statistic in self.settings.head_spec.statistics:
            table = self.own_head.statistic(statistic.name)
            tensors |= {f"{statistic.name}.{part}": table[part].copy() for part in _PARTS}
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

    def gold(self, note: Note) -> frozenset[str]:
        return self.system.all_at_level(note.codes or (), self.labels.level)

    @torch.no_grad()
    def logits(self, example: Example) -> NDArray[np.float32]:
        """One note at a time, so that a note's scores do not depend on the notes beside it."""
        if self.encoder and not self.transformer and self.head.reads_words:
            # Encoded now, with every thread, and remembered for the head.
            self.encoder.states(example.text)
        with one_thread(self.light):
            logits = self.head([example])[0]
        # Failing here would let a crafted model ask one site whether some note holds some word.
        logits = logits.nan_to_num(nan=-1e4)
        return (_softmax_logits(logits) if self.system.single else logits).cpu().numpy()

    @torch.no_grad()
    def ancestors(self, example: Example, chosen: Sequence[int]) -> list[list[Ancestor]]:
        """With the threads of `logits`, so that no rounding puts a parent under its child."""
        with one_thread(self.light):
            return self.head.ancestors(example, chosen)

    def score(
        self, notes: Iterable[Note], example_of: Callable[[Note], Example] | None = None
    ) -> Iterator[ScoredNote]:
        for note in notes:
            example = example_of(note) if example_of else self.head.example(note.text)
            codes = [self.head.codes[position] for position in example.candidates.tolist()]
            logits = self.logits(example)
            scored = ScoredNote.of(note.subject, self.gold(note), codes, logits, self.system)
            yield replace(scored, about=About.of(note))

    def scorecard(
        self,
        scored: Iterable[ScoredNote],
        decision: Decision,
        training: Collection[bytes] = (),
        groups: Collection[View] | None = None,
    ) -> Scorecard:
        decided = [note.decided(decision) for note in scored]
        labels = self.labels
        return Scorecard.of(decided, labels.codes, self.system, labels.level, training, groups)


def _softmax_logits(logits: torch.Tensor) -> torch.Tensor:
    """Whose sigmoids are the softmax, so that a class is ranked and scored as a code is."""
    shares = logits.double().clamp(-1e4, 1e4).softmax(dim=0)
    return shares.logit(eps=1e-15).float()


def _stored(bundle: Bundle, name: str, shape: Iterable[int]) -> torch.Tensor:
    array = bundle.tensors.get(name)
    if array is None or (array.shape, array.dtype.name) != (tuple(shape), "float32"):
        raise InputError(_MISFIT)
    if not np.isfinite(array).all():
        raise InputError("The model holds NaN or infinity. Train it again.")
    return torch.tensor(array)
