"""A head with all that it is built from: it scores the labels of one system."""

import math
import pkgutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.corpus.notes import Note
from fedicd.evaluation.counts import About, ScoredNote
from fedicd.evaluation.ranking import Decision
from fedicd.evaluation.scorecard import Scorecard, View
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.models.encoders.encoder import Encoder
from fedicd.models.hardware import Hardware, one_thread
from fedicd.models.heads.head import Ancestor, Example, Head, Span
from fedicd.models.heads.hierarchy import HierarchicalHead
from fedicd.settings import Settings
from fedicd.text.wordings import Wordings


class Scorer:
    def __init__(
        self,
        settings: Settings,
        labels: LabelSet,
        catalogue: Catalogue,
        encoder: Encoder | None,
        hardware: Hardware,
    ) -> None:
        self.settings = settings
        self.labels = labels
        self.catalogue = catalogue
        self.encoder = encoder
        self.hardware = hardware
        self.system = settings.labels.label_system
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
        self.wordings = Wordings()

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

    def scored(self, example: Example) -> tuple[list[str], NDArray[np.float32]]:
        """The head's candidates, then any other code that the note has a taught wording of."""
        codes = [self.head.codes[position] for position in example.candidates.tolist()]
        logits = self.logits(example)
        if not (worded := self.wordings.of(example.text)):
            return codes, logits
        codes += sorted(worded.keys() - set(codes))
        logits = np.pad(logits, (0, len(codes) - len(logits)), constant_values=-np.inf)
        for code, (score, _) in worded.items():
            row = codes.index(code)
            logits[row] = max(logits[row], math.log(score / (1 - score)))
        return codes, logits

    def reasons(
        self, example: Example, codes: Sequence[str], chosen: Sequence[int]
    ) -> list[tuple[list[Span], list[Ancestor]]]:
        """The evidence and the ancestors of the `chosen` among the `codes` that were scored."""
        worded = self.wordings.of(example.text)
        own = [row for row in chosen if codes[row] not in worded]
        by_head = zip(self.head.evidence(example, own), self.ancestors(example, own), strict=True)
        return [(worded[codes[r]][1], []) if codes[r] in worded else next(by_head) for r in chosen]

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
            codes, logits = self.scored(example)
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
