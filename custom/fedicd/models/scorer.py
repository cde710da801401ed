"""A head with all that it is built from: it scores the labels of one system."""

import pkgutil
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.models.encoders.encoder import Encoder
from fedicd.models.hardware import Hardware, one_thread
from fedicd.models.heads.example import Ancestor, Example, Span
from fedicd.models.heads.head import Head
from fedicd.models.heads.hierarchy import HierarchicalHead
from fedicd.models.scoring import Scoring
from fedicd.settings import Settings


class Scorer(Scoring):
    def __init__(
        self,
        settings: Settings,
        labels: LabelSet,
        catalogue: Catalogue,
        encoder: Encoder | None,
        hardware: Hardware,
    ) -> None:
        super().__init__(settings, labels, catalogue)
        self.encoder = encoder
        self.hardware = hardware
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
        self.codes = self.head.codes

    @property
    def cores(self) -> int:
        return self.hardware.cores if self.head.scores_apart else 1

    def example(self, text: str) -> Example:
        return self.head.example(text)

    def head_logits(self, example: Example) -> NDArray[np.float32]:
        if self.transformer:
            with torch.no_grad():
                return self.head([example])[0].cpu().numpy()
        if self.encoder and self.head.reads_words:
            with torch.no_grad():
                # Encoded now, with every thread, and remembered for the head.
                self.encoder.states(example.text)
        return self.head.logits(example)

    def evidence(self, example: Example, chosen: Sequence[int]) -> list[list[Span]]:
        return self.head.evidence(example, chosen)

    @torch.no_grad()
    def ancestors(self, example: Example, chosen: Sequence[int]) -> list[list[Ancestor]]:
        """With the threads of the logits, so that no rounding puts a parent under its child."""
        with one_thread(self.light):
            return self.head.ancestors(example, chosen)
