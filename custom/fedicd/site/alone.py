"""Training on one machine's own notes, as a job would but with nothing to sum.

It is the baseline against which federating is judged, and has no noise.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fedicd.corpus.notes import Note, SplitName
from fedicd.dp.guarantee import UNBOUNDED
from fedicd.evaluation.counts import About, ScoredNote
from fedicd.evaluation.ranking import Decision
from fedicd.evaluation.scores import Scores, rounded
from fedicd.evaluation.validation import (
    code_thresholds,
    count_by_code,
    merit,
    validation_counts,
    validation_scores,
)
from fedicd.icd.codes import Level, all_at_level
from fedicd.icd.labels import LabelSet
from fedicd.job import Job, catalogue_for, counts_phrases, listed_labels
from fedicd.models.encoders.cache import StateCache
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.hardware import Hardware
from fedicd.models.model import Model
from fedicd.models.training.coding import Coding
from fedicd.models.training.loop import Objective, Pulse, train_round
from fedicd.models.training.pretraining import Pretraining
from fedicd.settings import Settings
from fedicd.site.sums.labels import LabelWalk

Rounds = list[dict[str, Any]]


@dataclass(frozen=True, repr=False)
class Trained:
    model: Model | None
    """None if the notes have no code that the head could learn."""
    decision: Decision
    rounds: Rounds
    best_round: int | None

    def decided(self, notes: Iterable[Note], level: Level) -> list[ScoredNote]:
        if self.model:
            return [note.decided(self.decision) for note in self.model.score(notes)]
        return [
            replace(
                ScoredNote.of(note.subject, all_at_level(note.codes or (), level), [], np.zeros(0)),
                about=About.of(note),
            ).decided(self.decision)
            for note in notes
        ]


def own_labels(job: Job, notes: Sequence[Note]) -> LabelSet:
    """With no floor, so only for a model whose scores stay on this machine too."""
    listed = listed_labels(job.settings, job.label_list)
    walk = LabelWalk(notes, job.settings.labels, listed, 1, len(notes))
    while not walk.finished:
        walk.advance(walk.counts())
    return walk.label_set()


@dataclass(frozen=True)
class Alone:
    encoder_files: EncoderFiles | None
    hardware: Hardware
    cache: StateCache | None
    pulse: Pulse

    def train_head(
        self, job: Job, labels: LabelSet, train: Sequence[Note], validation: Sequence[Note]
    ) -> Trained:
        settings = job.settings
        if not labels.patients and settings.head != "mention":
            return Trained(None, Decision(0.5), [], None)
        catalogue = catalogue_for(settings, job)
        coding = Coding(
            Model(settings, labels, catalogue, self.encoder_files, self.hardware, self.cache)
        )
        if counts_phrases(settings, labels):
            table = coding.count_phrases(train)
            coding.use_phrases(table.keys, table.counts)
        coding.read(train, self.pulse)
        coding.start(job.earlier_model())

        def validate() -> Scores:
            scored = list(coding.score(validation, "validation", self.pulse))
            totals = validation_counts(scored, labels.codes, settings.selection)
            return validation_scores(totals, labels.codes, settings.selection)

        rounds, best = self._best_of_rounds(coding, settings, validate)
        threshold, own = rounds[best - 1]["validation"]["threshold"], []
        if settings.thresholds == "per_code":
            scored = list(coding.score(validation, "validation", self.pulse))
            own = code_thresholds(
                count_by_code(scored, labels.codes), labels.codes, threshold, labels.floor
            )
        decision = Decision(threshold, {entry.code: entry.threshold for entry in own})
        return Trained(coding.model, decision, rounds, best)

    def pretrain(
        self, settings: Settings, notes: Mapping[SplitName, Iterable[Note]], folder: Path
    ) -> EncoderFiles:
        """Writes the encoder into `folder`."""
        assert self.encoder_files is not None
        pretraining = Pretraining(settings, self.encoder_files, self.hardware)
        placed = [(split, note) for split, own in notes.items() for note in own]
        pretraining.read(placed, len(placed), folder.parent, self.pulse)

        def validate() -> Scores:
            loss, tokens = pretraining.validate(self.pulse)
            return {"loss": loss / max(tokens, 1)}

        self._best_of_rounds(pretraining, settings, validate)
        return pretraining.save(folder, UNBOUNDED)

    def _best_of_rounds(
        self, objective: Objective, settings: Settings, validate: Callable[[], Scores]
    ) -> tuple[Rounds, int]:
        """Leaves the weights at the best round's. With no validation notes, that is the last."""
        # With no shared model, FedProx has nothing to stay near.
        settings = settings.model_copy(update={"fedprox_mu": 0.0})
        parameters, rounds = objective.parameters(), []
        best, best_merit, kept = 0, (-1.0, 0.0), {}
        for number in range(1, settings.rounds + 1):
            train_round(objective, settings, number, self.pulse)
            scores = rounded(validate())
            rounds.append({"round": number, "stage": settings.stage, "validation": scores})
            if merit(scores, settings.selection) >= best_merit:
                best, best_merit = number, merit(scores, settings.selection)
                kept = {name: p.detach().cpu().clone() for name, p in parameters.items()}
        for name, tensor in kept.items():
            parameters[name].detach().copy_(tensor)
        return rounds, best
