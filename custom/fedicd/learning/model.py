"""A head with all that it is built from, on its way to or from a bundle."""

from collections.abc import Callable, Iterable, Iterator
from typing import Self

import numpy as np
import torch

from fedicd.corpus.notes import Note
from fedicd.errors import InputError
from fedicd.evaluation.counts import ScoredNote
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.codes import all_at_level
from fedicd.icd.labels import LabelSet
from fedicd.learning.bundle import Bundle
from fedicd.learning.cache import StateCache
from fedicd.learning.checkpoint import Checkpoint
from fedicd.learning.encoder import Encoder
from fedicd.learning.head import Example, Head
from fedicd.learning.linear import LinearHead
from fedicd.learning.mention.phrases import PhraseTable
from fedicd.learning.mention.ranker import MentionHead
from fedicd.learning.training import Labelled, logits_of
from fedicd.settings import Settings

_PHRASE_KEYS, _PHRASE_COUNTS = "phrases.keys", "phrases.counts"


def open_encoder(
    checkpoint: Checkpoint | None,
    settings: Settings,
    device: torch.device,
    cache: StateCache | None = None,
) -> Encoder | None:
    if checkpoint is None:
        return None
    return Encoder(
        checkpoint,
        chunk_tokens=settings.chunk_tokens,
        max_tokens=settings.max_tokens,
        device=device,
        cache=cache,
    )


class Model:
    def __init__(
        self,
        settings: Settings,
        labels: LabelSet,
        catalogue: Catalogue,
        encoder: Encoder | None,
        device: torch.device,
    ) -> None:
        self.settings = settings
        self.labels = labels
        self.catalogue = catalogue
        self._encoder = encoder
        self.head: Head
        if settings.head == "linear" and encoder is not None:
            self.head = LinearHead(labels, encoder)
        else:
            self.head = MentionHead(labels, catalogue, encoder, settings.seed)
        self.head.to(device)

    def embed_titles(self) -> None:
        """Needed before training. A bundle already holds the result."""
        if isinstance(self.head, MentionHead) and self.head.meaning is not None:
            self.head.meaning.embed_titles(self.catalogue)

    @classmethod
    def from_bundle(cls, bundle: Bundle, encoder: Encoder | None, device: torch.device) -> Self:
        model = cls(bundle.settings, bundle.labels, bundle.catalogue, encoder, device)
        tensors = dict(bundle.tensors)
        try:
            if isinstance(model.head, MentionHead):
                table = PhraseTable(tensors.pop(_PHRASE_KEYS), tensors.pop(_PHRASE_COUNTS))
                table.check(len(bundle.labels.patients))
                model.head.phrases = table
            if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
                raise ValueError("not finite")
            model.head.load_state_dict({name: torch.tensor(t) for name, t in tensors.items()})
        except (KeyError, ValueError, TypeError, RuntimeError):
            raise InputError(
                "The model's tensors do not fit its manifest. Use the bundle as it was written."
            ) from None
        return model

    def to_bundle(self, threshold: float) -> Bundle:
        tensors = {name: t.cpu().numpy() for name, t in self.head.state_dict().items()}
        if isinstance(self.head, MentionHead):
            table = self.head.phrases
            tensors |= {_PHRASE_KEYS: table.keys.copy(), _PHRASE_COUNTS: table.counts.copy()}
        encoder_digest = self._encoder.checkpoint.digest if self._encoder else None
        return Bundle(
            self.settings, self.labels, self.catalogue, tensors, threshold, encoder_digest
        )

    def gold(self, note: Note) -> frozenset[str]:
        return all_at_level(note.codes or (), self.labels.level)

    def labelled(self, note: Note) -> Labelled:
        example = self.head.training_example(note)
        return Labelled(example, self.head.targets(example, self.gold(note)))

    def score(
        self, notes: Iterable[Note], example_of: Callable[[Note], Example] | None = None
    ) -> Iterator[ScoredNote]:
        for note in notes:
            example = example_of(note) if example_of else self.head.example(note.text)
            logits = logits_of(self.head, example)
            codes = [self.head.codes[position] for position in example.candidates]
            yield ScoredNote.of(note.subject, self.gold(note), codes, logits)
