"""One site's model and notes for the length of a job."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.corpus.notes import Note, SplitName
from fedicd.evaluation.counts import ScoredNote
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.learning.bundle import Bundle
from fedicd.learning.cache import StateCache
from fedicd.learning.checkpoint import Checkpoint
from fedicd.learning.encoder import choose_device
from fedicd.learning.head import Example
from fedicd.learning.mention.phrases import PhraseTable
from fedicd.learning.mention.ranker import MentionHead
from fedicd.learning.model import Model, open_encoder
from fedicd.learning.training import Labelled, Pulse, Weights, train_round
from fedicd.settings import Settings


class Learner:
    def __init__(
        self,
        settings: Settings,
        checkpoint: Checkpoint | None,
        device: str = "auto",
        cache: StateCache | None = None,
    ) -> None:
        self._settings = settings
        self._device = choose_device(device)
        self.encoder = open_encoder(checkpoint, settings, self._device, cache)
        self._training: list[Labelled] = []
        self._examples: dict[str, Example] = {}

    def begin(self, labels: LabelSet, catalogue: Catalogue) -> Self:
        self.model = Model(self._settings, labels, catalogue, self.encoder, self._device)
        self.weights = Weights(self.model.head)
        self._titles_embedded = False
        return self

    def load(self, bundle: Bundle) -> None:
        self.model = Model.from_bundle(bundle, self.encoder, self._device)

    def count_phrases(self, notes: Sequence[Note]) -> PhraseTable:
        assert isinstance(self.model.head, MentionHead)
        return self.model.head.count_phrases(notes)

    def use_phrases(self, keys: NDArray[np.uint64], counts: NDArray[np.int64]) -> None:
        assert isinstance(self.model.head, MentionHead)
        self.model.head.phrases = PhraseTable(keys, counts)

    def move_to(self, offset: NDArray[np.float32] | None) -> None:
        if not self._titles_embedded:
            self.model.embed_titles()
            self._titles_embedded = True
        self.weights.move_to(offset)

    def train(
        self, notes: Sequence[Note], offset: NDArray[np.float32] | None, number: int, pulse: Pulse
    ) -> Mapping[str, NDArray[np.float32]]:
        """One round from `offset`. Returns how far each tensor moved."""
        for done in range(len(self._training), len(notes)):
            pulse("reading notes", done, len(notes))
            self._training.append(self.model.labelled(notes[done]))
            if self.encoder and self.encoder.cache and self.encoder.cache.has_room:
                self.encoder.states(notes[done].text)
        self.move_to(offset)
        before = self.weights.snapshot()
        train_round(self.model.head, self._training, self._settings, number, pulse)
        return {name: after - before[name] for name, after in self.weights.snapshot().items()}

    def score(self, notes: Sequence[Note], split: SplitName, pulse: Pulse) -> Iterator[ScoredNote]:
        def example_of(note: Note) -> Example:
            example = self._examples.get(note.id) or self.model.head.example(note.text)
            if split == "validation":
                self._examples[note.id] = example
            return example

        for done, scored in enumerate(self.model.score(notes, example_of)):
            pulse(f"scoring {split} notes", done, len(notes))
            yield scored


def limit_threads(threads: int) -> None:
    torch.set_num_threads(threads)
