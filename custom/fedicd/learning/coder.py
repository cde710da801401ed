"""Suggesting codes from a trained bundle."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self

import numpy as np
import torch

from fedicd.corpus.notes import Note
from fedicd.errors import InputError
from fedicd.evaluation.counts import count_codes, count_grid
from fedicd.evaluation.ranking import Ranking
from fedicd.evaluation.scores import Scores, code_rows, final_scores, rounded
from fedicd.files import is_unicode
from fedicd.learning.bundle import Bundle, find_bundle, read_bundle_files
from fedicd.learning.hardware import Hardware
from fedicd.learning.model import Model
from fedicd.suggestions.suggestion import Evidence, Suggestion

DEFAULT_TOP = 10


class Coder:
    """Suggests codes for a person to check. It works offline, from the bundle alone."""

    def __init__(self, model: Model, threshold: float) -> None:
        self._model = model
        self.threshold = threshold

    @classmethod
    def load(cls, path: str | Path, device: str = "auto") -> Self:
        folder = find_bundle(Path(path))
        bundle = Bundle.from_files(read_bundle_files(folder), str(folder))
        model = Model.from_bundle(bundle, bundle.own_encoder(folder), Hardware.choose(device))
        return cls(model, bundle.threshold)

    def predict(self, texts: Iterable[str], top: int = DEFAULT_TOP) -> list[list[Suggestion]]:
        """For each text, best first: every suggested code, filled up to `top`."""
        if isinstance(texts, str):
            raise InputError("predict takes a list of texts. For one note, pass [text].")
        if top < 0:
            raise InputError("`top` is negative. Give 0 for just the suggested codes, or more.")
        return [self._suggest(text, top) for text in texts]

    @torch.no_grad()
    def _suggest(self, text: str, top: int) -> list[Suggestion]:
        if not isinstance(text, str) or not is_unicode(text):
            raise InputError("A note is not a string of whole characters. Pass each as text.")
        head = self._model.head
        example = head.example(text)
        codes = [head.codes[position] for position in example.candidates.tolist()]
        ranking, order = Ranking.of(codes, self._model.logits(example))
        suggested = ranking.suggested(self.threshold)
        rows = np.flatnonzero(suggested | (np.cumsum(~suggested) <= top - suggested.sum())).tolist()
        return [
            Suggestion(
                ranking.codes[row],
                round(float(ranking.probabilities[row]), 6),
                bool(suggested[row]),
                self._model.catalogue.describe(ranking.codes[row]),
                [Evidence(*span) for span in spans],
            )
            for row, spans in zip(rows, head.evidence(example, order[rows].tolist()), strict=True)
        ]

    def evaluate(self, notes: Iterable[Note]) -> Scores:
        """Scores on coded notes. Every gold code counts, also those outside the label set."""
        scored = list(self._model.score(notes))
        grid = count_grid(scored, self._model.labels.codes)
        rows = code_rows(count_codes(scored, self.threshold))
        return {"notes": len(scored), **rounded(final_scores(grid, rows, self.threshold))}
