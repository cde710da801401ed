"""Suggesting codes from a trained bundle."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from fedicd.corpus.notes import Note, labelled
from fedicd.errors import InputError
from fedicd.evaluation.counts import ScoredNote
from fedicd.evaluation.filing import FilingCounts, filing_parts
from fedicd.evaluation.ranking import Decision
from fedicd.evaluation.scorecard import sections
from fedicd.files import is_unicode
from fedicd.filing.sheet import Sheet
from fedicd.models.bundle import Bundle, find_bundle, read_bundle_files
from fedicd.models.frozen import FrozenModel, can_be_frozen
from fedicd.models.memory import needing_memory
from fedicd.models.prediction import filed, predict
from fedicd.models.scoring import WholeModel
from fedicd.models.suggestion import Prediction, Suggestion
from fedicd.models.workers import streamed

DEFAULT_TOP = 10
_REMEDY = "Stop what else holds it or, in place of a GPU, use `--device cpu`."


class Coder:
    """Suggests codes for a person to check. It works offline, from the bundle alone."""

    def __init__(self, model: WholeModel, decision: Decision) -> None:
        self._model, self._decision = model, decision
        # None where no one threshold says what is suggested.
        self.threshold = None if model.system.single or decision.by_code else decision.threshold

    @classmethod
    @needing_memory("while the model was loaded", _REMEDY)
    def load(cls, path: str | Path, device: str = "auto") -> Self:
        folder = find_bundle(Path(path))
        bundle = Bundle.from_files(read_bundle_files(folder), str(folder))
        # A GPU would add nothing to its few weights.
        if can_be_frozen(bundle) and device in ("auto", "cpu"):
            return cls(FrozenModel.from_bundle(bundle), bundle.decision)
        from fedicd.models.hardware import Hardware
        from fedicd.models.model import Model

        model = Model.from_bundle(bundle, bundle.own_encoder(folder), Hardware.choose(device))
        return cls(model, bundle.decision)

    def predict(self, texts: Iterable[str], top: int = DEFAULT_TOP) -> list[list[Suggestion]]:
        """For each text, best first: every suggested code, filled up to `top`."""
        return [prediction.codes for prediction in self._all(texts, top, drafts=False)]

    def sheets(self, texts: Iterable[str]) -> list[Sheet]:
        if not self._model.system.published:
            raise InputError("This model gives classes, which have no sheet. Use `predict`.")
        return [own.sheet for own in self.predictions(texts, 0) if own.sheet]

    def predictions(self, texts: Iterable[str], top: int = DEFAULT_TOP) -> list[Prediction]:
        """For each text: its codes and procedures as `predict` ranks them, and its sheet."""
        return self._all(texts, top, drafts=True)

    @property
    def copies(self) -> int:
        """How many forked processes can code at once."""
        # An encoder has threads of its own, and a GPU does not survive a fork.
        return self._model.cores if isinstance(self._model, FrozenModel) else 1

    def on_all_cores(
        self, notes: Iterable[Note], top: int = DEFAULT_TOP
    ) -> Iterator[tuple[Note, Prediction]]:
        """Each note with its prediction, in order."""
        return streamed(lambda note: self.predictions([note.text], top)[0], notes, self.copies)

    def _all(self, texts: Iterable[str], top: int, *, drafts: bool) -> list[Prediction]:
        if isinstance(texts, str):
            raise InputError("predict takes a list of texts. For one note, pass [text].")
        if top < 0:
            raise InputError("`top` is negative. Give 0 for just the suggested codes, or more.")
        return [self._predict(text, top, drafts) for text in texts]

    @needing_memory("while a note was coded", _REMEDY)
    def _predict(self, text: str, top: int, drafts: bool) -> Prediction:
        if not isinstance(text, str) or not is_unicode(text):
            raise InputError("A note is not a string of whole characters. Pass each as text.")
        return predict(self._model, self._decision, text, top, drafts=drafts)

    @needing_memory("while a note was scored", _REMEDY)
    def evaluate(self, notes: Iterable[Note]) -> dict[str, Any]:
        """Scores on the coded notes. Every gold code counts, also those outside the label set."""
        model, scored, filing = self._model, list[ScoredNote](), FilingCounts()
        for note in labelled(notes, model.system):
            if note.codes is not None:
                scored += model.score([note])
                filing.add(filed(model, self._decision, note))
        card = model.scorecard(scored, self._decision)
        found = dict(sections([*card.parts(), *filing_parts(filing.table)], card.duplicates))
        # A bundle knows nothing of its training texts.
        found["duplicates"] = {n: c for n, c in found["duplicates"].items() if "training" not in n}
        return {"notes": len(scored), **card.scores(self._decision.threshold), **found}
