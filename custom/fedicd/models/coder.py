"""Suggesting codes from a trained bundle."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from fedicd.corpus.notes import Note, labelled
from fedicd.errors import InputError
from fedicd.evaluation.ranking import DECIDED, Decision, Ranking
from fedicd.evaluation.scorecard import sections
from fedicd.files import is_unicode
from fedicd.models.bundle import Bundle, find_bundle, read_bundle_files
from fedicd.models.hardware import Hardware, needing_memory
from fedicd.models.model import Model
from fedicd.models.suggestion import Evidence, Parent, Suggestion

DEFAULT_TOP = 10
_REMEDY = "Stop what else holds it or, in place of a GPU, use `--device cpu`."


class Coder:
    """Suggests codes for a person to check. It works offline, from the bundle alone."""

    def __init__(self, model: Model, decision: Decision) -> None:
        self._model, self._decision = model, decision
        # None where no one threshold says what is suggested.
        self.threshold = None if model.system.single or decision.by_code else decision.threshold

    @classmethod
    @needing_memory("while the model was loaded", _REMEDY)
    def load(cls, path: str | Path, device: str = "auto") -> Self:
        folder = find_bundle(Path(path))
        bundle = Bundle.from_files(read_bundle_files(folder), str(folder))
        model = Model.from_bundle(bundle, bundle.own_encoder(folder), Hardware.choose(device))
        return cls(model, bundle.decision)

    def predict(self, texts: Iterable[str], top: int = DEFAULT_TOP) -> list[list[Suggestion]]:
        """For each text, best first: every suggested code, filled up to `top`."""
        if isinstance(texts, str):
            raise InputError("predict takes a list of texts. For one note, pass [text].")
        if top < 0:
            raise InputError("`top` is negative. Give 0 for just the suggested codes, or more.")
        return [self._suggest(text, top) for text in texts]

    @needing_memory("while a note was coded", _REMEDY)
    @torch.no_grad()
    def _suggest(self, text: str, top: int) -> list[Suggestion]:
        if not isinstance(text, str) or not is_unicode(text):
            raise InputError("A note is not a string of whole characters. Pass each as text.")
        head, system = self._model.head, self._model.system
        example = head.example(text)
        codes = [head.codes[position] for position in example.candidates.tolist()]
        ranking, order = Ranking.of(codes, self._model.logits(example), system)
        suggested = ranking.decided(self._decision).suggested(DECIDED)
        rows = np.flatnonzero(suggested | (np.cumsum(~suggested) <= top - suggested.sum())).tolist()
        chosen = order[rows].tolist()
        reasons = zip(
            head.evidence(example, chosen), self._model.ancestors(example, chosen), strict=True
        )
        return [
            Suggestion(
                system.shown(ranking.codes[row]),
                round(float(ranking.probabilities[row]), 6),
                bool(suggested[row]),
                self._model.catalogue.describe(ranking.codes[row]),
                [Evidence(*span) for span in spans],
                [
                    Parent(
                        above.code, round(above.score, 6), above.score >= self._decision.threshold
                    )
                    for above in ancestors
                ],
            )
            for row, (spans, ancestors) in zip(rows, reasons, strict=True)
        ]

    @needing_memory("while a note was scored", _REMEDY)
    def evaluate(self, notes: Iterable[Note]) -> dict[str, Any]:
        """Scores on the coded notes. Every gold code counts, also those outside the label set."""
        given = labelled(notes, self._model.system)
        scored = list(self._model.score(note for note in given if note.codes is not None))
        card = self._model.scorecard(scored, self._decision)
        found = dict(sections(card.parts(), card.duplicates))
        # A bundle knows nothing of its training texts.
        found["duplicates"] = {n: c for n, c in found["duplicates"].items() if "training" not in n}
        return {"notes": len(scored), **card.scores(self._decision.threshold), **found}
