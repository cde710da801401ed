"""The coding stage at one site: its notes, and the loss on their codes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import binary_cross_entropy_with_logits

from fedicd.corpus.notes import Note, SplitName, labelled
from fedicd.evaluation import private
from fedicd.evaluation.counts import GRID_SIZE, ScoredNote, count_grid
from fedicd.evaluation.ranking import DECIDED
from fedicd.evaluation.scores import Scores
from fedicd.evaluation.validation import procedure_scores, validation_counts, validation_scores
from fedicd.icd.pcs import PROCEDURES
from fedicd.models.bundle import Bundle
from fedicd.models.heads.head import Lessons, Table
from fedicd.models.model import Model
from fedicd.models.prediction import with_procedures
from fedicd.models.principal import Choice, under_floor
from fedicd.models.pulse import Pulse
from fedicd.models.readings import Readings
from fedicd.models.shared_words import SharedWords
from fedicd.models.shelf import Shelf
from fedicd.models.training.choices import principal_choice
from fedicd.models.training.class_weights import class_weights, weighted_loss
from fedicd.models.training.clipping import Gradients
from fedicd.models.training.course import Course, Taught
from fedicd.models.training.loop import Counts, GradientSource, Items, Objective, Placed
from fedicd.models.training.weights import Parameters
from fedicd.settings import Settings

_ENCODER_RATES = {"full": 2e-5, "lora": 3e-4}
# Two notes of 800 words, with their activations, leave BERT-base within 8 GB.
_TUNED_MICRO_BATCH = 2
_ADAPTING_RATE_SHARE = 0.6


@dataclass(repr=False)
class _Item:
    """What each part of the model learns from one note."""

    codes: Taught | None = None
    procedures: Taught | None = None
    principal: Choice | None = None


class Coding(Objective):
    def __init__(self, model: Model, readings: Readings | None = None) -> None:
        """What it keeps of a large site's notes goes on the shelf of `readings`."""
        self.model, self.shelf = model, readings.shelf if readings else Shelf()
        for scorer in model.scorers.values():
            scorer.own_head.readings = readings
        self.hardware, self.transformer, self.light = model.hardware, model.transformer, model.light
        self.micro_batch = _TUNED_MICRO_BATCH if model.transformer else model.settings.batch_size
        self._class_weights = (
            class_weights(model.labels, model.head.codes) if model.settings.class_weights else None
        )
        self._codes = Course(model, self.shelf)
        self._procedures = Course(model.procedures, self.shelf) if model.procedures else None
        self._courses = [course for course in (self._codes, self._procedures) if course]
        self._training: list[_Item] = []
        self._rate_share = 1.0
        self._validation: list[Note] = []
        self._items: dict[str, list[int]] = defaultdict(list)

    @property
    def lessons(self) -> Lessons | None:
        return self._codes.lessons

    def start(self, earlier: Bundle | None) -> None:
        self.model.embed_titles()
        if earlier:
            self.model.continue_from(earlier)

    def expect(self, notes: Sequence[Note], pulse: Pulse) -> None:
        self.model.own_head.expect(notes, pulse)

    def words(self, text: str) -> set[str]:
        return self.model.own_head.words(text)

    def keep_to(self, shared: SharedWords) -> None:
        for course in self._courses:
            course.scorer.own_head.shared_words = shared

    def count(self, statistic: str, notes: Sequence[Note], pulse: Pulse) -> Table:
        head, second = self.model.own_head, self.model.procedures
        head.expect(notes, pulse)
        own = head.count(statistic, notes)
        if second is None:
            return own
        # Of all notes, or two counts of a phrase would differ by the few that lack procedures.
        coded = list(labelled(notes, PROCEDURES))
        return head.joined(statistic, own, second.own_head.count(statistic, coded))

    def use(self, statistic: str, pooled: Table) -> None:
        head, second = self.model.own_head, self.model.procedures
        if second:
            pooled, of_second = head.parted(statistic, pooled)
            second.own_head.use(statistic, of_second)
        head.use(statistic, pooled)

    def load(self, notes: Placed, total: int, scratch: Path, pulse: Pulse) -> None:
        placed = list(notes)
        self._validation = [note for split, note in placed if split == "validation"]
        self.read([note for split, note in placed if split == "train"], pulse)

    def read(self, notes: Sequence[Note], pulse: Pulse) -> None:
        items: dict[tuple[str, str], _Item] = {}
        self._training, self._items = [], defaultdict(list)
        read = self._codes.read(notes, pulse)
        for (note, example), choice in zip(read, self._choices(read, pulse), strict=True):
            items[note.subject, note.id] = self._add(note, _Item(example, principal=choice))
        done = with_procedures(notes)
        if not self._reach_the_floor(note for note in done if note.codes):
            done = []
        for note, example in self._procedures.read(done, pulse) if self._procedures else ():
            (items.get((note.subject, note.id)) or self._add(note, _Item())).procedures = example
        # Either way each patient's whole gradient is clipped as one.
        self.clips_at_once = self.model.head.clips_at_once and not (
            self.transformer
            or self.model.system.single
            or any(item.procedures or item.principal for item in self._training)
        )

    def _add(self, note: Note, item: _Item) -> _Item:
        self._items[note.subject].append(len(self._training))
        self._training.append(item)
        return item

    def _reach_the_floor(self, notes: Iterable[Note]) -> bool:
        """Or a sum to which only they add would describe them."""
        labels = self.model.labels
        return labels.private or len({note.subject for note in notes}) >= labels.floor

    def _choices(self, read: Sequence[tuple[Note, Taught]], pulse: Pulse) -> list[Choice | None]:
        model, found = self.model, {}
        telling = {
            place: note
            for place, (note, _) in enumerate(read)
            if note.codes and note.principal in note.codes and len(note.codes) > 1
        }
        if model.principal and self._reach_the_floor(telling.values()):
            for place, note in telling.items():
                pulse("reading principal diagnoses", place, len(read))
                found[place] = principal_choice(model, note)
        floor = 1 if model.labels.private else model.labels.floor
        floored = dict(zip(found, under_floor(list(found.values()), floor), strict=True))
        return [floored.get(place) for place in range(len(read))]

    def train(
        self, settings: Settings, number: int, pulse: Pulse, private: GradientSource | None = None
    ) -> None:
        with ExitStack() as lessons:
            for course in self._courses:
                lessons.enter_context(course.lessons_given(settings, number, pulse))
            super().train(settings, number, pulse, private)

    def adapt(self, shared: Bundle) -> None:
        """Starts at the shared model, of which a site's own is to forget little."""
        self.start(shared)
        self._rate_share = _ADAPTING_RATE_SHARE
        for course in self._courses if shared.labels.procedures else [self._codes]:
            if course.lessons:
                course.lessons.stay_near()

    def parameters(self) -> Parameters:
        return self.model.parameters()

    def parameter_groups(self) -> list[dict[str, Any]]:
        settings, groups = self.model.settings, []
        for head in (course.scorer.head for course in self._courses):
            groups += head.parameter_groups(settings.learning_rate or head.default_learning_rate)
        if self.transformer:
            rate = settings.encoder_learning_rate or settings.learning_rate
            groups += self.transformer.parameter_groups(rate or _ENCODER_RATES[settings.tune])
        if self.model.principal:
            groups += self.model.principal.parameter_groups()
        return [group | {"lr": group["lr"] * self._rate_share} for group in groups]

    def lengths(self) -> NDArray[np.integer]:
        # Notes are never padded: the encoder batches their chunks by length itself.
        return np.zeros(len(self._training), np.int8)

    def patients(self) -> list[Items]:
        return [np.array(items) for items in self._items.values()]

    def collate(self, items: Items, random: np.random.RandomState) -> tuple[list[_Item], float]:
        return [self._training[item] for item in items], self.model.settings.batch_size

    def collate_patient(
        self, items: Items, random: np.random.RandomState
    ) -> tuple[list[_Item], float]:
        return self.collate(items, random)[0], len(items)

    @torch.no_grad()
    def clipped_sum(self, patients: Sequence[Items], clip: float) -> Gradients:
        head = self.model.head
        notes = [own for items in patients for item in items if (own := self._training[item].codes)]
        sizes = np.array([len(items) for items in patients])
        return head.clipped_sum(
            [note.example for note in notes],
            head.tensor(np.stack([note.targets for note in notes])),
            torch.tensor(np.repeat(np.arange(len(sizes)), sizes), device=head.device),
            clip,
        )

    def summed_loss(self, batch: list[_Item], random: np.random.RandomState) -> torch.Tensor:
        model, losses = self.model, []
        if of_codes := [item.codes for item in batch if item.codes]:
            losses.append(self._loss_on_codes(of_codes, random))
        if model.procedures and (notes := [item.procedures for item in batch if item.procedures]):
            head = model.procedures.head
            logits = head.training_logits([note.example for note in notes], random)
            targets = head.tensor(np.concatenate([note.targets for note in notes]))
            losses.append(binary_cross_entropy_with_logits(logits, targets, reduction="sum"))
        if model.principal:
            losses += [model.principal.loss(item.principal) for item in batch if item.principal]
        return torch.stack(losses).sum()

    def _loss_on_codes(self, batch: list[Taught], random: np.random.RandomState) -> torch.Tensor:
        head = self.model.head
        logits = head.training_logits([note.example for note in batch], random)
        if self.model.system.single:
            return self._cross_entropy(batch, logits)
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
        return binary_cross_entropy_with_logits(logits, targets, reduction="sum")

    def _cross_entropy(self, batch: list[Taught], logits: torch.Tensor) -> torch.Tensor:
        """A note whose class the head does not score has no target, and adds nothing."""
        targets = np.concatenate([note.targets for note in batch]).astype(np.float32)
        if self._class_weights is not None:
            targets *= self._class_weights[np.concatenate([n.example.candidates for n in batch])]
        by_note = logits.split([len(note.targets) for note in batch])
        shares = torch.cat([own.log_softmax(dim=0) for own in by_note])
        return -(shares * self.model.head.tensor(targets)).sum()

    def validation_counts(self, number: int, pulse: Pulse) -> Counts:
        counts = self.code_counts(self._validation, pulse)
        if self._procedures is None:
            return counts
        return np.concatenate([counts, self.procedure_counts(self._validation, pulse)])

    def code_counts(self, validation: Sequence[Note], pulse: Pulse) -> Counts:
        codes, selection = self.model.labels.codes, self.model.settings.selection
        return self._codes.counted(
            validation, lambda scored: validation_counts(scored, codes, selection), pulse
        )

    def procedure_counts(self, validation: Sequence[Note], pulse: Pulse) -> Counts:
        assert self._procedures is not None
        notes = with_procedures(validation)
        if not self._reach_the_floor(note for note in notes if note.codes):
            notes = []
        return self._procedures.counted(notes, lambda own: count_grid(own, ()).vector, pulse)

    def validation_scores(self, totals: Counts) -> Scores:
        labels, procedures = self.model.labels, {}
        if self._procedures:
            totals, grid = np.split(totals, [-GRID_SIZE])
            procedures = procedure_scores(grid)
        return validation_scores(totals, labels.codes, self.model.settings.selection) | procedures

    @property
    def _coarse_thresholds(self) -> Sequence[float]:
        return [DECIDED] if self.model.system.single else private.COARSE_THRESHOLDS

    def bounded_validation(self, number: int, pulse: Pulse) -> Counts:
        scored = self.score(self._validation, "validation", pulse)
        return private.coding_sums(scored, self._coarse_thresholds)

    def noised_scores(self, totals: Counts, patients: int, noise: float) -> Scores:
        return private.coding_scores(totals, self._coarse_thresholds, patients, noise)

    def score(self, notes: Sequence[Note], split: SplitName, pulse: Pulse) -> Iterator[ScoredNote]:
        return self._codes.score(notes, split, pulse)
