"""From a model and some signed sheets to a refitted model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fedicd.corpus.notes import Note, labelled
from fedicd.dp.guarantee import UNBOUNDED
from fedicd.models.bundle import Bundle
from fedicd.models.coder import Coder
from fedicd.models.hardware import Hardware
from fedicd.models.model import Model
from fedicd.models.pulse import Pulse
from fedicd.models.training.assembly import Assembly
from fedicd.review.corrections import Drafted, taught_wordings
from fedicd.site.alone import Alone
from fedicd.site.own_model import refit_own_model

FEWEST_TO_RETRAIN = 100
"""Patients. On fewer, a model can forget more than it learns, so it is only taught wordings."""
_MOST_SEARCHED = 5000
_MARGIN = 0.01


class Fitter:
    def __init__(self, bundle: Bundle, folder: Path, hardware: Hardware, pulse: Pulse) -> None:
        self._bundle, self._hardware, self._pulse = bundle, hardware, pulse
        self.encoder_files = bundle.own_encoder(folder)
        self._model = Model.from_bundle(bundle, self.encoder_files, hardware)
        self._drafts: dict[str, Drafted] = {}

    def coder(self, bundle: Bundle) -> Coder:
        return Coder(Model.from_bundle(bundle, self.encoder_files, self._hardware), bundle.decision)

    def fitted(self, notes: Sequence[Note]) -> Bundle:
        """It keeps the model's thresholds, which more patients have set."""
        bundle, model, decision = self._bundle, self._model, self._bundle.decision
        least = max(decision.threshold, decision.procedures, *decision.by_code.values()) + _MARGIN
        drafts = self._drafted(notes[-_MOST_SEARCHED:])
        taught = taught_wordings(drafts, model.own_head.patients_with, min(least, 1 - _MARGIN))
        if len({note.subject for note in notes}) >= FEWEST_TO_RETRAIN:
            alone = Alone(Assembly(self.encoder_files, self._hardware), self._pulse)
            model = refit_own_model(alone, model, bundle, list(labelled(notes, model.system)))
            bundle = model.to_bundle(decision, UNBOUNDED)
        wordings = (
            *self._bundle.wordings,
            *(w for w in taught if model.procedures or not w.procedure),
        )
        return replace(bundle, guarantee=UNBOUNDED, own=True, wordings=wordings)

    def _drafted(self, notes: Sequence[Note]) -> list[Drafted]:
        """Anew, since the drafts that coders saw may be of a refit that had learnt the wordings."""
        coder = Coder(self._model, self._bundle.decision)
        for done, note in enumerate(notes):
            self._pulse("finding what the model misses", done, len(notes))
            if note.id not in self._drafts:
                self._drafts[note.id] = Drafted(note, *coder.sheets([note.text]))
        return [self._drafts[note.id] for note in notes]
