"""The coding stage at one site: its notes, and the loss on their codes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.corpus.notes import Note, SplitName
from fedicd.evaluation import private
from fedicd.evaluation.counts import ScoredNote
from fedicd.evaluation.ranking import DECIDED
from fedicd.evaluation.scores import Scores
from fedicd.evaluation.validation import validation_counts, validation_scores
from fedicd.models.bundle import Bundle
from fedicd.models.hardware import one_thread
from fedicd.models.heads.head import Example, Lessons, Table
from fedicd.models.model import Model
from fedicd.models.shared_words import SharedWords
from fedicd.models.training.class_weights import class_weights, weighted_loss
from fedicd.models.training.clipping import Gradients
from fedicd.models.training.loop import Counts, GradientSource, Items, Objective, Placed, Pulse
from fedicd.models.training.weights import Parameters
from fedicd.settings import Settings

_ENCODER_RATES = {"full": 2e-5, "lora": 3e-4}
# Two notes of 800 words, with their activations, leave BERT-base within 8 GB.
_TUNED_MICRO_BATCH = 2
_ADAPTING_RATE_SHARE = 0.6


@dataclass(frozen=True, repr=False)
class _Labelled:
    example: Example
    targets: NDArray[np.bool_]


class Coding(Objective):
    def __init__(self, model: Model) -> None:
        self.model = model
        self.hardware, self.transformer, self.light = model.hardware, model.transformer, model.light
        self.micro_batch = _TUNED_MICRO_BATCH if model.transformer else model.settings.batch_size
        self.clips_at_once = model.head.clips_at_once and not (
            model.transformer or model.system.single
        )
        self._class_weights = (
            class_weights(model.labels, model.head.codes) if model.settings.class_weights else None
        )
        self._training: list[_Labelled] = []
        self._held: list[_Labelled] = []
        self._lessons: Lessons | None = None
        self._rate_share = 1.0
        self._validation: list[Note] = []
        self._items: dict[str, list[int]] = defaultdict(list)
        self._examples: dict[str, Example] = {}

    def start(self, earlier: Bundle | None) -> None:
        self.model.head.embed_titles(self.model.catalogue)
        if earlier:
            self.model.continue_from(earlier)

    def words(self, text: str) -> set[str]:
        return self.model.own_head.words(text)

    def keep_to(self, shared: SharedWords) -> None:
        self.model.own_head.shared_words = shared

    def count(self, statistic: str, notes: Sequence[Note]) -> Table:
        return self.model.own_head.count(statistic, notes)

    def use(self, statistic: str, pooled: Table) -> None:
        self.model.own_head.use(statistic, pooled)

    def load(self, notes: Placed, total: int, scratch: Path, pulse: Pulse) -> None:
        placed = list(notes)
        self._validation = [note for split, note in placed if split == "validation"]
        self.read([note for split, note in placed if split == "train"], pulse)

    def read(self, notes: Sequence[Note], pulse: Pulse) -> None:
        self._lessons = self.model.own_head.lessons(notes)
        notes = self._lessons.notes if self._lessons else notes
        self._training, self._items = self._labelled(notes, pulse), defaultdict(list)
        self._held = self._labelled(self._lessons.held_notes if self._lessons else [], pulse)
        for item, note in enumerate(notes):
            self._items[note.subject].append(item)

    def _labelled(self, notes: Sequence[Note], pulse: Pulse) -> list[_Labelled]:
        head, encoder, labelled = self.model.head, self.model.encoder, []
        for done, note in enumerate(notes):
            pulse("reading notes", done, len(notes))
            example = head.training_example(note)
            labelled.append(_Labelled(example, head.targets(example, self.model.gold(note))))
            if encoder and not encoder.tuned and encoder.cache and encoder.cache.has_room:
                encoder.states(example.text)
        return labelled

    def train(
        self, settings: Settings, number: int, pulse: Pulse, private: GradientSource | None = None
    ) -> None:
        super().train(settings, number, pulse, private)
        if self._lessons:
            examples = [(note.example, note.targets) for note in self._held]
            with one_thread(self.light):
                self._lessons.give(examples, settings, number, pulse)

    def adapt(self, shared: Bundle) -> None:
        """Starts at the shared model, of which a site's own is to forget little."""
        self.start(shared)
        self._rate_share = _ADAPTING_RATE_SHARE
        if self._lessons:
            self._lessons.stay_near()

    def parameters(self) -> Parameters:
        return self.model.parameters()

    def parameter_groups(self) -> list[dict[str, Any]]:
        settings, head = self.model.settings, self.model.head
        groups = head.parameter_groups(settings.learning_rate or head.default_learning_rate)
        if self.transformer:
            rate = settings.encoder_learning_rate or settings.learning_rate
            groups += self.transformer.parameter_groups(rate or _ENCODER_RATES[settings.tune])
        return [group | {"lr": group["lr"] * self._rate_share} for group in groups]

    def lengths(self) -> NDArray[np.integer]:
        # Notes are never padded: the encoder batches their chunks by length itself.
        return np.zeros(len(self._training), np.int8)

    def patients(self) -> list[Items]:
        return [np.array(items) for items in self._items.values()]

    def collate(self, items: Items, random: np.random.RandomState) -> tuple[list[_Labelled], float]:
        return [self._training[item] for item in items], self.model.settings.batch_size

    def collate_patient(
        self, items: Items, random: np.random.RandomState
    ) -> tuple[list[_Labelled], float]:
        return self.collate(items, random)[0], len(items)

    @torch.no_grad()
    def clipped_sum(self, patients: Sequence[Items], clip: float) -> Gradients:
        head = self.model.head
        notes = [self._training[item] for items in patients for item in items]
        sizes = np.array([len(items) for items in patients])
        return head.clipped_sum(
            [note.example for note in notes],
            head.tensor(np.stack([note.targets for note in notes])),
            torch.tensor(np.repeat(np.arange(len(sizes)), sizes), device=head.device),
            clip,
        )

    def summed_loss(self, batch: list[_Labelled], random: np.random.RandomState) -> torch.Tensor:
        head = self.model.head
        by_note = head.training_logits([note.example for note in batch], random)
        if self.model.system.single:
            return self._cross_entropy(batch, by_note)
        logits = torch.cat(by_note)
        targets = head.tensor(np.concatenate([note.targets for note in batch]))
        if self._class_weights is not None:
            # The targets past a note's candidates are ancestors, whose patients nobody counted.
            weights = [
                np.pad(
                    self._class_weights[note.example.candidates],
                    (0, len(note.targets) - len(note.example.candidates)),
                    constant_values=1,
                )
                for note in batch
            ]
            return weighted_loss(logits, targets, head.tensor(np.concatenate(weights)))
        return torch.nn.functional.binary_cross_entropy_with_logits(
            logits, targets, reduction="sum"
        )

    def _cross_entropy(self, batch: list[_Labelled], logits: list[torch.Tensor]) -> torch.Tensor:
        """A note whose class the head does not score has no target, and adds nothing."""
        targets = np.concatenate([note.targets for note in batch]).astype(np.float32)
        if self._class_weights is not None:
            targets *= self._class_weights[np.concatenate([n.example.candidates for n in batch])]
        shares = torch.cat([own.log_softmax(dim=0) for own in logits])
        return -(shares * self.model.head.tensor(targets)).sum()

    def validation_counts(self, number: int, pulse: Pulse) -> Counts:
        scored = list(self.score(self._validation, "validation", pulse))
        return validation_counts(scored, self.model.labels.codes, self.model.settings.selection)

    def validation_scores(self, totals: Counts) -> Scores:
        return validation_scores(totals, self.model.labels.codes, self.model.settings.selection)

    @property
    def _coarse_thresholds(self) -> Sequence[float]:
        return [DECIDED] if self.model.system.single else private.COARSE_THRESHOLDS

    def bounded_validation(self, number: int, pulse: Pulse) -> Counts:
        scored = self.score(self._validation, "validation", pulse)
        return private.coding_sums(scored, self._coarse_thresholds)

    def noised_scores(self, totals: Counts, patients: int, noise: float) -> Scores:
        return private.coding_scores(totals, self._coarse_thresholds, patients, noise)

    def score(self, notes: Sequence[Note], split: SplitName, pulse: Pulse) -> Iterator[ScoredNote]:
        def example_of(note: Note) -> Example:
            example = self._examples.get(note.id) or self.model.head.example(note.text)
            if split == "validation":
                self._examples[note.id] = example
            return example

        for done, scored in enumerate(self.model.score(notes, example_of)):
            pulse(f"scoring {split} notes", done, len(notes))
            yield scored
