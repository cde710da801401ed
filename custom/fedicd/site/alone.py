"""Training on one machine's own notes, as a job would but with nothing to sum.

It is the baseline against which federating is judged, and has no noise.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedicd.corpus.notes import Note, SplitName
from fedicd.dp.guarantee import UNBOUNDED
from fedicd.evaluation.counts import About, ScoredNote
from fedicd.evaluation.ranking import Decision
from fedicd.evaluation.scores import rounded
from fedicd.evaluation.validation import (
    code_thresholds,
    count_by_code,
    is_best,
    procedure_scores,
    steadied_threshold,
    validation_scores,
)
from fedicd.icd.labels import LabelSet
from fedicd.job import Job, catalogue_for
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.model import Model
from fedicd.models.pulse import Pulse
from fedicd.models.training.assembly import Assembly
from fedicd.models.training.coding import Coding
from fedicd.models.training.loop import Objective
from fedicd.protocol.schedule import Schedule
from fedicd.reports.job_report import RoundEntry
from fedicd.settings import LabelSettings, Settings
from fedicd.site.sums.label_walk import walk_together

# Among fewer, the best round is mostly chance.
_FEWEST_TO_CHOOSE_A_ROUND = 50


@dataclass(frozen=True, repr=False)
class Trained:
    model: Model | None
    """None if the notes have no code that the head could learn."""
    decision: Decision
    rounds: list[RoundEntry]
    best_round: int | None

    def decided(self, notes: Iterable[Note], labels: LabelSettings) -> list[ScoredNote]:
        if self.model:
            return [note.decided(self.decision) for note in self.model.score(notes)]
        system, decided = labels.label_system, []
        for note in notes:
            gold = system.all_at_level(note.codes or (), labels.level)
            unscored = ScoredNote.of(note.subject, gold, [], np.zeros(0), system)
            decided.append(replace(unscored, about=About.of(note)).decided(self.decision))
        return decided


def own_labels(job: Job, notes: Sequence[Note]) -> LabelSet:
    """With no floor, so only for a model whose scores stay on this machine too."""
    return walk_together(job, [notes], 1)


@dataclass(frozen=True)
class Alone:
    assembly: Assembly
    pulse: Pulse

    def train_head(
        self, job: Job, labels: LabelSet, train: Sequence[Note], validation: Sequence[Note]
    ) -> Trained:
        settings = job.settings
        if not labels.patients and not settings.head_spec.knows_catalogue:
            return Trained(None, Decision(0.5), [], None)
        coding = self.assembly.coding(settings, labels, catalogue_for(settings, job))
        for statistic in settings.statistics:
            coding.use(statistic.name, coding.count(statistic.name, train, self.pulse))
        self._load(coding, {"train": train, "validation": validation}, Path())
        coding.start(job.earlier_model())
        few = len({note.subject for note in validation}) < _FEWEST_TO_CHOOSE_A_ROUND
        rounds, best = self._walk(coding, settings, keeps_last=few and settings.select_by is None)
        assert best.validation is not None
        decision = self.decide(coding, validation, Decision.of(best.validation, {}))
        return Trained(coding.model, decision, rounds, best.round)

    def decide(self, coding: Coding, validation: Sequence[Note], otherwise: Decision) -> Decision:
        """The thresholds that one site's validation notes give, if they have any code."""
        settings, labels = coding.model.settings, coding.model.labels
        if labels.procedures:
            found = procedure_scores(coding.procedure_counts(validation, self.pulse))
            otherwise = replace(
                otherwise, procedures=found.get("procedure_threshold", otherwise.procedures)
            )
        if not (gold := sum(len(coding.model.gold(note)) for note in validation)):
            return otherwise
        counts = coding.code_counts(validation, self.pulse)
        scores = validation_scores(counts, labels.codes, settings.selection)
        threshold, own = scores["threshold"], []
        if settings.selection == "micro_f1" and not settings.class_weights:
            threshold = steadied_threshold(scores, gold)
        if settings.thresholds == "per_code":
            scored = coding.score(validation, "validation", self.pulse)
            by_code = count_by_code(scored, labels.codes)
            own = code_thresholds(by_code, labels.codes, threshold, labels.floor)
        return Decision(
            threshold, {entry.code: entry.threshold for entry in own}, otherwise.procedures
        )

    def pretrain(
        self, settings: Settings, notes: Mapping[SplitName, Iterable[Note]], folder: Path
    ) -> EncoderFiles:
        """Writes the encoder into `folder`."""
        pretraining = self.assembly.pretraining(settings)
        self._load(pretraining, notes, folder.parent)
        self._walk(pretraining, settings)
        return pretraining.save(folder, UNBOUNDED)

    def _load(
        self, objective: Objective, notes: Mapping[SplitName, Iterable[Note]], scratch: Path
    ) -> None:
        placed = [(split, note) for split, own in notes.items() for note in own]
        objective.load(placed, len(placed), scratch, self.pulse)

    def _walk(
        self, objective: Objective, settings: Settings, *, keeps_last: bool = False
    ) -> tuple[list[RoundEntry], RoundEntry]:
        """The job's own schedule, in which this machine's counts are the totals.

        It leaves the weights at the best round's. With no validation notes, that is the last.
        """
        # With no shared model, FedProx has nothing to stay near.
        settings = settings.model_copy(update={"fedprox_mu": 0.0})
        parameters, rounds, kept = objective.parameters(), [], {}
        best: RoundEntry | None = None
        for row in Schedule(settings).resumable:
            if row.sum == "update":
                objective.train(settings, row.round, self.pulse)
            elif row.sum == "validation" and row.round:
                counts = objective.validation_counts(row.round, self.pulse)
                scores = rounded(objective.validation_scores(counts))
                rounds.append(RoundEntry(round=row.round, stage=settings.stage, validation=scores))
                so_far = best.validation if best and not keeps_last else None
                if is_best(scores, so_far, settings.selection):
                    best = rounds[-1]
                    kept = {name: p.detach().cpu().clone() for name, p in parameters.items()}
        for name, tensor in kept.items():
            parameters[name].detach().copy_(tensor)
        assert best is not None
        return rounds, best
